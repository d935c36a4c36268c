package spec

import (
	"cmp"
	"errors"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	v1 "keelson.dev/keelson/pkg/apis/config/v1"
	"keelson.dev/keelson/pkg/internal/model/clusterinfo"
	"keelson.dev/keelson/pkg/internal/model/config"
	"keelson.dev/keelson/pkg/internal/provision/fleet/remote"
)

const maxConcurrency = 500

// fields are the values of a mapping, by key.
type fields = map[string]config.Value

type loader struct {
	File
	config.Document
	dir string
}

// Load reads a description, and expands its variables with lookup. The error is a [*config.Error]. It may quote values that the
// result lists in Secrets.
func Load(path string, lookup func(name string) (string, bool)) (*File, error) {
	l := newLoader(filepath.Dir(path), lookup)
	return l.result(l.Read(path, l.read))
}

// Parse is like Load, but takes the description's content. Relative paths start at the working directory.
func Parse(name string, content []byte, lookup func(name string) (string, bool)) (*File, error) {
	l := newLoader(".", lookup)
	return l.result(l.Parse(name, content, l.read))
}

func (l *loader) result(err error) (*File, error) {
	l.File.Warnings = l.Document.Warnings()
	return &l.File, err
}

func newLoader(dir string, lookup func(name string) (string, bool)) *loader {
	l := &loader{dir: dir}
	l.Expand = func(text string) (string, error) {
		return expand(text, func(name string) (string, bool) {
			value, set := lookup(name)
			if isSecret(name, value) {
				l.Secrets = append(l.Secrets, value)
			}
			return value, set
		})
	}
	return l
}

func (l *loader) read(root config.Value) {
	if !root.IsMapping() {
		root.Fail("does not describe a fleet; `keelson fleet init` writes one")
		return
	} else if strings.HasPrefix(root.Get("apiVersion").Literal(), "k0sctl.") {
		root.Fail("is k0sctl's; `keelson fleet convert` makes one of ours from it")
		return
	}
	top := root.Fields("apiVersion", "kind", "metadata", "spec")
	top["apiVersion"].Required(v1.APIVersion, config.OneOf("version of this file", v1.APIVersion))
	top["kind"].Required(Kind, config.OneOf("kind of this file", Kind))
	l.Name = cmp.Or(top["metadata"].Fields("name")["name"].Checked(config.NodeName), "keelson")

	all := top["spec"].Fields(append([]string{"hosts", "roles", "version", "binary", "offline", "smokeTest", "concurrency", "upgrade", "etcHosts"}, sharedKeys()...)...)
	l.Version = all["version"].Checked(matching(`v\d+\.\d+\.\d+(-[0-9A-Za-z.]+)?`, "is not a version; write one such as v0.2.0"))
	l.readBinary(all["binary"])
	l.Offline, l.SmokeTest, l.Concurrency = all["offline"].Bool(false), all["smokeTest"].Bool(true), all["concurrency"].Int(16, maxConcurrency)
	upgrade := all["upgrade"].Fields("batch", "drain", "deleteEmptyDirData", "drainTimeout")
	l.Upgrade = Upgrade{
		Batch: upgrade["batch"].Int(1, 500), Drain: upgrade["drain"].Bool(false), DeleteEmptyDirData: upgrade["deleteEmptyDirData"].Bool(false),
		DrainTimeout: config.Duration(cmp.Or(upgrade["drainTimeout"].Checked(config.TimeWithin("1s", "1d")), "10m")),
	}
	if l.Upgrade.DeleteEmptyDirData && !l.Upgrade.Drain {
		upgrade["deleteEmptyDirData"].Fail("is for a drain; set drain to true, or take it out")
	}
	l.readEtcHosts(all["etcHosts"])

	taken, roles := map[string]string{}, map[clusterinfo.Role]fields{}
	given := all["roles"].Fields(string(clusterinfo.Server), string(clusterinfo.Agent))
	for _, role := range []clusterinfo.Role{clusterinfo.Server, clusterinfo.Agent} {
		roles[role] = given[string(role)].Fields(sharedKeys()...)
	}
	roles[""] = roles[clusterinfo.Agent] // for a host whose role is wrong
	for _, item := range all["hosts"].Items() {
		l.Hosts = append(l.Hosts, l.readHost(item, all, roles, taken))
	}
	if !slices.ContainsFunc(l.Hosts, func(h Host) bool { return h.Role != clusterinfo.Agent && !h.Reset }) {
		all["hosts"].Fail("has no server that stays; give a host the role server. `keelson fleet reset` deletes a whole cluster")
	}
}

func matching(pattern, otherwise string) func(string) (string, error) {
	form := regexp.MustCompile("^(?:" + pattern + ")$")
	return func(text string) (string, error) {
		if !form.MatchString(text) {
			return "", errors.New(otherwise)
		}
		return text, nil
	}
}

// local reads a path on this computer. A relative path starts at the description's directory.
func (l *loader) local(v config.Value) string {
	path := remote.Home(v.Text())
	if path == "" || filepath.IsAbs(path) {
		return path
	}
	return filepath.Join(l.dir, path)
}

func (l *loader) readBinary(v config.Value) {
	given := v.Fields("file", "url", "sha256")
	l.Binary = Binary{At: v.At(), File: l.local(given["file"]), URL: given["url"].Text(), SHA256: map[string]string{}}
	l.readURL(given["url"])
	for arch, sum := range given["sha256"].Fields("amd64", "arm64") {
		l.Binary.SHA256[arch] = readChecksum(sum)
	}
	switch source := l.Binary.File + l.Binary.URL; {
	case l.Binary.File != "" && l.Binary.URL != "":
		v.Fail("has both file and url; keep one of them")
	case source == "" && !given["sha256"].Unset():
		given["sha256"].Fail("needs file or url beside it; add one of them")
	case l.Version == "" && strings.Contains(source, "{version}"):
		v.Fail("has {version} in it; add the key version under spec")
	}
}

func (l *loader) readEtcHosts(v config.Value) {
	given := v.Fields("nodes", "entries")
	l.EtcHosts = EtcHosts{given["nodes"].Bool(false), map[string]string{}}
	for _, entry := range given["entries"].Entries() {
		if _, err := matching(`[A-Za-z0-9_][A-Za-z0-9._-]*`, "")(entry.Name()); err != nil {
			v.Fail(`has an entry that does not start with a host's name; write "NAME: ADDRESS" lines`)
		}
		l.EtcHosts.Entries[entry.Name()] = entry.Required("10.0.0.5", anyAddress)
	}
}
