// Package remote runs shell scripts as root on hosts over SSH. A script is sent on standard input, so it never shows in a
// process list. The package reads the user's SSH config, keys and known hosts. It writes only to the known hosts.
package remote

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"os/user"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
)

// NoConfig as a Target's Config leaves the user's SSH config unread.
const NoConfig = "none"

const maxJumps = 4

// Target says how to reach a host. An empty field comes from the SSH config, or has OpenSSH's default.
type Target struct {
	Address, User string
	Port          int
	Key           string
	NoAgent       bool
	// HostKey is a public key in the format of authorized_keys. If it is set, the known hosts are not used.
	HostKey            string
	Config, KnownHosts string
	Bastion            *Target
	NoSudo             bool
	SudoPassword       string
}

// ParseTarget reads [USER@]HOST[:PORT].
func ParseTarget(text string) (Target, error) {
	t := Target{Address: strings.TrimPrefix(text, "ssh://")}
	if i := strings.LastIndex(t.Address, "@"); i >= 0 {
		t.User, t.Address = t.Address[:i], t.Address[i+1:]
	}
	if host, port, err := net.SplitHostPort(t.Address); err == nil {
		if t.Port, _ = strconv.Atoi(port); t.Port < 1 || t.Port > 65535 {
			return t, errors.New("has no port from 1 to 65535 after its ':'")
		}
		t.Address = host
	}
	t.Address = strings.Trim(t.Address, "[]")
	_, err := CheckAddress(t.Address)
	return t, err
}

// CheckAddress accepts an IP address, a DNS name or an alias of the SSH config.
func CheckAddress(text string) (string, error) {
	isName := text != "" && strings.Trim(strings.ToLower(text), "abcdefghijklmnopqrstuvwxyz0123456789._-") == ""
	if !isName && net.ParseIP(text) == nil {
		return "", errors.New("is not an IP address or a name; write it without user, port or scheme")
	}
	return text, nil
}

// route is a Target with nothing left to look up.
type route struct {
	host, port, user string
	// keyName is the host and port under which the known hosts list the host's key.
	keyName, hostKey string
	knownHosts       []string
	acceptNew        bool
	// keys lists key files. If onlyKeys is set, the user has named them. Otherwise they may be missing.
	keys         []string
	onlyKeys     bool
	certificates []string
	agent        string
	// A host is reached through a bastion, through a ProxyCommand, or directly.
	via     *route
	command string
}

func (r route) String() string { return r.user + "@" + net.JoinHostPort(r.host, r.port) }

// Home resolves a leading "~".
func Home(path string) string {
	if home, err := os.UserHomeDir(); err == nil && (strings.HasPrefix(path, "~/") || strings.HasPrefix(path, `~\`)) {
		return filepath.Join(home, path[2:])
	}
	return path
}

func (t Target) resolve(ctx context.Context, jumps int) (route, error) {
	settings, err := t.settings(ctx)
	if err != nil {
		return route{}, err
	}
	get, local := settings.get, ""
	if current, err := user.Current(); err == nil {
		local = current.Username[strings.LastIndex(current.Username, `\`)+1:]
	}
	r := route{
		host: strings.ReplaceAll(cmp.Or(get("HostName"), t.Address), "%h", t.Address), user: cmp.Or(t.User, get("User"), local),
		port: cmp.Or(get("Port"), "22"), hostKey: t.HostKey, acceptNew: strings.EqualFold(get("StrictHostKeyChecking"), "accept-new"),
	}
	if t.Port != 0 {
		r.port = strconv.Itoa(t.Port)
	}
	tokens := strings.NewReplacer("%%", "%", "%d", "~", "%h", r.host, "%k", cmp.Or(get("HostKeyAlias"), t.Address), "%n", t.Address, "%p", r.port, "%r", r.user, "%u", local)
	path := func(text string) string { return Home(tokens.Replace(strings.Trim(text, `"`))) }

	if r.keyName = net.JoinHostPort(strings.ToLower(r.host), r.port); get("HostKeyAlias") != "" {
		r.keyName = net.JoinHostPort(get("HostKeyAlias"), "22")
	}
	if r.knownHosts = []string{t.KnownHosts}; t.KnownHosts == "" {
		r.knownHosts = nil
		for file := range strings.FieldsSeq(cmp.Or(get("UserKnownHostsFile"), "~/.ssh/known_hosts") + " " + cmp.Or(get("GlobalKnownHostsFile"), "/etc/ssh/ssh_known_hosts")) {
			if file == "none" {
				file = os.DevNull
			}
			r.knownHosts = append(r.knownHosts, path(file))
		}
	}
	for _, file := range settings("CertificateFile") {
		r.certificates = append(r.certificates, path(file))
	}
	identities := settings("IdentityFile")
	if len(identities) == 0 {
		identities = []string{"~/.ssh/id_ed25519", "~/.ssh/id_ecdsa", "~/.ssh/id_rsa"}
	}
	for _, file := range identities {
		r.keys = append(r.keys, path(file))
	}
	if r.onlyKeys = strings.EqualFold(get("IdentitiesOnly"), "yes"); t.Key != "" {
		r.keys, r.onlyKeys = []string{t.Key}, true
	}
	if socket := get("IdentityAgent"); !t.NoAgent && socket != "none" {
		if r.agent = path(os.ExpandEnv(socket)); socket == "" || socket == "SSH_AUTH_SOCK" {
			r.agent = defaultAgent()
		}
	}

	bastion, err := t.jump(get("ProxyJump"))
	if command := get("ProxyCommand"); bastion == nil && command != "" && command != "none" {
		switch r.command = tokens.Replace(command); {
		case get("ProxyUseFdpass") == "yes":
			err = fmt.Errorf("the SSH config has ProxyUseFdpass for %s, which is not supported; use a ProxyCommand that copies the data, or ProxyJump", t.Address)
		case strings.Contains(command, "%r") && !regexp.MustCompile(`^\w[\w.@-]*$`).MatchString(r.user):
			err = fmt.Errorf("the user %q cannot be put into a ProxyCommand safely; write it into that command, in quotes", r.user)
		}
	}
	if bastion == nil || err != nil {
		return r, err
	} else if jumps == maxJumps {
		return r, fmt.Errorf("more than %d bastions lead to %s; see that ProxyJump in the SSH config does not apply to the bastion itself", maxJumps, t.Address)
	}
	via, err := bastion.resolve(ctx, jumps+1)
	r.via = &via
	return r, err
}

// jump returns the jump host through which the target is reached, or nil.
func (t Target) jump(proxyJump string) (last *Target, err error) {
	switch {
	case t.Bastion != nil:
		return t.Bastion, nil
	case proxyJump == "" || proxyJump == "none":
		return nil, nil
	}
	for hop := range strings.SplitSeq(proxyJump, ",") {
		next, err := ParseTarget(strings.TrimSpace(hop))
		if err != nil {
			return nil, fmt.Errorf("ProxyJump %q in the SSH config %w", hop, err)
		}
		next.Config, next.KnownHosts, next.NoAgent, next.Bastion = t.Config, t.KnownHosts, t.NoAgent, last
		last = &next
	}
	return last, nil
}

// Addresses resolves the target through this computer's SSH config and DNS. It returns nothing if that fails.
func (t Target) Addresses(ctx context.Context) []string {
	ctx, cancel := context.WithTimeout(ctx, dialTimeout)
	defer cancel()
	r, _ := t.resolve(ctx, 0)
	found, _ := net.DefaultResolver.LookupHost(ctx, cmp.Or(r.host, t.Address))
	return found
}
