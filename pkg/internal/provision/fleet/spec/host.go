package spec

import (
	"cmp"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strings"

	"keelson.dev/keelson/pkg/internal/model/clusterinfo"
	"keelson.dev/keelson/pkg/internal/model/config"
	"keelson.dev/keelson/pkg/internal/provision/fleet/remote"
)

// sharedKeys lists the keys that are allowed under spec, under a role and under a host. An inner level adds to or overrides an outer one.
func sharedKeys() []string {
	return []string{"ssh", "config", "packages", "files", "hooks", "environment"}
}

// readHost reads one host. taken records where each value that must be unique was first seen.
func (l *loader) readHost(v config.Value, all fields, roles map[clusterinfo.Role]fields, taken map[string]string) Host {
	if !v.IsMapping() {
		v.Fail(`has an item that is not a host; write "- address: ADDRESS", and "role: server" or "role: agent" under it`)
		return Host{}
	}
	own := v.Fields(append([]string{"address", "role", "name", "internalAddress", "reset"}, sharedKeys()...)...)
	h := Host{
		At: v.At(), Name: own["name"].Checked(config.NodeName), InternalAddress: own["internalAddress"].Checked(config.Address),
		Role:  clusterinfo.Role(own["role"].Required("agent", config.OneOf("role", string(clusterinfo.Server), string(clusterinfo.Agent)))),
		Reset: own["reset"].Bool(false), Hooks: map[Moment][]string{}, Environment: map[string]string{},
	}
	const ours = "is not for a fleet, which joins its hosts by itself; remove it"
	h.Config = l.Embed(all["config"], roles[h.Role]["config"], own["config"], h.Role == clusterinfo.Agent,
		map[string]string{"server": ours, "token": ours, "tokenFile": ours, "nodeName": "is the host's key name here; move it there"})
	if nodeIP, _, _ := strings.Cut(h.Config.Spec().NodeIP, ","); nodeIP != "" && h.InternalAddress != "" && nodeIP != h.InternalAddress {
		own["internalAddress"].Fail("is not the first of the host's nodeIP; remove one of them")
	} else if nodeIP != "" {
		h.InternalAddress = nodeIP
	}
	h.SSH.Address = own["address"].Required("192.168.1.10", remote.CheckAddress)
	for _, from := range []fields{all, roles[h.Role], own} {
		l.readSSH(from["ssh"], &h.SSH)
		for _, item := range from["packages"].Items() {
			h.Packages = append(h.Packages, item.Checked(matching(`[A-Za-z0-9][A-Za-z0-9+._-]*`, "is not a package's name; give each an item of its own")))
		}
		h.Files = l.readFiles(from["files"], h.Files)
		readHooks(from["hooks"], h.Hooks)
		l.readEnvironment(from["environment"], h.Environment)
	}
	if b := h.SSH.Bastion; b != nil {
		b.Key, b.NoAgent, b.Config, b.KnownHosts = cmp.Or(b.Key, h.SSH.Key), h.SSH.NoAgent, h.SSH.Config, h.SSH.KnownHosts
	}
	l.Secrets = slices.Concat(l.Secrets, h.Config.Secrets(), []string{h.SSH.SudoPassword})

	for _, unique := range [][2]string{{"name", h.Name}, {"internalAddress", h.InternalAddress}, {"address", reachedAs(h.SSH)}} {
		if first, seen := taken[unique[0]+unique[1]]; seen && unique[1] != "" {
			own[unique[0]].Fail("is also that of the host at %s; list each host once", first)
		}
		taken[unique[0]+unique[1]] = h.At
	}
	return h
}

func reachedAs(t remote.Target) string {
	if t.Address == "" {
		return ""
	} else if t.Bastion != nil {
		return fmt.Sprint(t.Address, " ", t.Port, " ", reachedAs(*t.Bastion))
	}
	return fmt.Sprint(t.Address, " ", t.Port)
}

func anyAddress(text string) (string, error) {
	address, err := netip.ParseAddr(text)
	if err != nil || address.Zone() != "" {
		return "", errors.New("is not an IP address; write one such as 10.0.0.5")
	}
	return address.String(), nil
}

func (l *loader) readLogin(given fields, t *remote.Target) {
	t.User, t.Port = cmp.Or(given["user"].Text(), t.User), given["port"].Int(t.Port, 65535)
	t.Key, t.HostKey = cmp.Or(l.local(given["key"]), t.Key), cmp.Or(given["hostKey"].Checked(remote.CheckHostKey), t.HostKey)
}

func (l *loader) readSSH(v config.Value, t *remote.Target) {
	given := v.Fields("user", "port", "key", "hostKey", "agent", "config", "knownHosts", "bastion", "sudo", "sudoPassword")
	l.readLogin(given, t)
	t.NoAgent, t.NoSudo = !given["agent"].Bool(!t.NoAgent), !given["sudo"].Bool(!t.NoSudo)
	t.KnownHosts, t.SudoPassword = cmp.Or(l.local(given["knownHosts"]), t.KnownHosts), cmp.Or(given["sudoPassword"].Text(), t.SudoPassword)
	if t.Config = cmp.Or(l.local(given["config"]), t.Config); given["config"].Text() == remote.NoConfig {
		t.Config = remote.NoConfig
	}
	switch bastion := given["bastion"]; {
	case bastion.Unset():
	case bastion.IsMapping():
		given := bastion.Fields("address", "user", "port", "key", "hostKey")
		t.Bastion = &remote.Target{Address: given["address"].Required("bastion.example.com", remote.CheckAddress)}
		l.readLogin(given, t.Bastion)
	case bastion.Text() == "none":
		t.Bastion = nil
	default:
		bastion.Checked(func(text string) (string, error) {
			parsed, err := remote.ParseTarget(text)
			t.Bastion = &parsed
			return text, err
		})
	}
}

// readHooks expands no variables, since their values would become code. The hook's shell gets the host's environment instead.
func readHooks(v config.Value, hooks map[Moment][]string) {
	actions := []string{Apply, Upgrading, Backup, Reset}
	given := v.Fields(actions...)
	for _, action := range actions {
		moments := given[action].Fields("before", "after")
		for _, item := range moments["before"].Items() {
			hooks[Before(action)] = append(hooks[Before(action)], item.Literal())
		}
		for _, item := range moments["after"].Items() {
			hooks[After(action)] = append(hooks[After(action)], item.Literal())
		}
	}
}

func (l *loader) readEnvironment(v config.Value, environment map[string]string) {
	for _, entry := range v.Entries() {
		name, value := entry.Name(), entry.Lines()
		if environment[name] = value; !variableName.MatchString(name) {
			v.Fail("has a key that is not a variable's name; use letters, digits and '_'")
		} else if isSecret(name, value) {
			l.Secrets = append(l.Secrets, value)
		}
	}
}
