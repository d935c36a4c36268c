package config

import (
	"cmp"
	"encoding/base64"
	"errors"
	"maps"
	"net/url"
	"path"
	"regexp"
	"slices"
	"strings"
	"unicode/utf8"

	"keelson.dev/keelson/pkg/internal/model/registries"
	"keelson.dev/keelson/pkg/internal/platform/yamltree"
)

// registriesFile is beside the default configuration file. Its format is that of k3s and RKE2.
const registriesFile = "registries.yaml"

// applyRegistries reads the file that registries.file names or, if it is there, the default one.
func (l *loader) applyRegistries(defaultPath string) {
	l.Registries.NoFallback = l.Spec.Registries.Fallback != nil && !*l.Spec.Registries.Fallback
	file := cmp.Or(l.Spec.Registries.File, defaultPath)
	if l.Spec.Registries.File == "" && l.isAbsent(file) {
		return
	}
	l.registriesPath = file
	l.applyFile(file, func(root *node, _ []byte) { l.readRegistries(root) })
}

func (l *loader) readRegistries(root *node) {
	top := l.fields(pair{Name: "the file", At: root.At, Value: root}, "mirrors", "configs", "auths")
	var mirrors, configs map[string]pair
	l.Registries.Mirrors, mirrors = byHost(l, top["mirrors"], registries.DockerHub, l.readMirror)
	l.Registries.Hosts, configs = byHost(l, top["configs"], registries.DockerHubHost, l.readAccess)
	l.applyWildcard(mirrors, configs)
	if old, given := top["auths"]; given {
		l.warn(old.At, "auths is not read; move each host's keys to configs.HOST.auth")
	}
}

// entries returns the entries of a mapping, which may be absent or empty.
func (l *loader) entries(p pair) []pair {
	switch {
	case p.Value == nil, p.Value.Unset(), p.Value.Kind == yamltree.List && len(p.Value.Items) == 0:
		return nil
	case p.Value.Kind != yamltree.Mapping:
		l.fail(p.At, `%s holds %s; write "key: value" lines in it`, p.Name, p.Value.Kind)
		return nil
	}
	return l.pairs(p.Value)
}

// fields returns the fields that are set in a mapping with known keys.
func (l *loader) fields(p pair, known ...string) map[string]pair {
	fields := map[string]pair{}
	for _, field := range l.entries(p) {
		near := slices.IndexFunc(known, func(name string) bool { _, near := distance(field.Name, name); return near })
		switch {
		case slices.Contains(known, field.Name):
			if !field.Value.Unset() {
				fields[field.Name] = field
			}
		case near >= 0:
			l.fail(field.At, "unknown key %s; did you mean %q?", quoteName(field.Name), known[near])
		default:
			// The key is not quoted: inside { }, the part of a password after a comma is parsed as a key.
			l.fail(field.At, "unknown key; check its indentation: the keys of %s are %s", p.Name, strings.Join(known, ", "))
		}
	}
	return fields
}

// scalar returns a field's checked value. A fault does not quote it.
func (l *loader) scalar(p pair, check check) string {
	if p.Value == nil {
		return ""
	} else if p.Value.Kind != yamltree.Scalar {
		l.fail(p.At, "%s holds %s; write a single value, in quotes if it holds ':' or brackets", p.Name, p.Value.Kind)
		return ""
	}
	value, err := check(p.Value.OneLine())
	if err != nil {
		l.fail(p.At, "%s %v", p.Name, err)
	}
	return value
}

func oneLine(then check) check {
	return func(text string) (string, error) {
		if err := checkText(text); err != nil || then == nil {
			return text, err
		}
		return then(text)
	}
}

// byHost reads a section, and returns the entries that count as well. People write Docker Hub's under each of its names, to be
// safe. Then the one under hubName counts, as in k3s.
func byHost[T any](l *loader, section pair, hubName string, read func(pair) T) (values map[string]T, written map[string]pair) {
	values, written = map[string]T{}, map[string]pair{}
	for _, p := range l.entries(section) {
		host := registries.Any
		if p.Name != registries.Any && p.Name != "_default" {
			address, err := parseEndpoint(p.Name)
			if err != nil || address.Path != registries.APIPath {
				l.fail(p.At, `a key of %s is not a registry; write a host, with its port if it has one but no path, or "*" for all`, section.Name)
				continue
			}
			host = registries.Canonical(address.Host)
		}
		value := read(pair{Name: quote(host), At: p.At, Value: p.Value})
		unused, repeated := written[host]
		if repeated && p.Name != hubName {
			unused = p
		} else {
			values[host], written[host] = value, p
		}
		if repeated {
			l.warn(unused.At, "%s has an entry on line %d, and this one is not used", host, written[host].At.Line)
		}
	}
	return values, written
}

// applyWildcard decides which registries use the mirror "*". As in k3s, those are the ones with no endpoint, rewrite, auth or tls of their own.
func (l *loader) applyWildcard(mirrors, configs map[string]pair) {
	all := l.Registries.Mirrors
	wildcard := all[registries.Any].Endpoints
	if len(wildcard) == 0 {
		return
	}
	configured := func(host string) bool {
		return configs[host].Value != nil && slices.ContainsFunc(configs[host].Value.Pairs, func(p pair) bool { return !p.Value.Unset() })
	}
	for _, host := range slices.Sorted(maps.Keys(mirrors)) {
		m := all[host]
		onlyItself := slices.Equal(m.Endpoints, []registries.Address{registries.OwnAddress(host)}) && len(m.Rewrites) == 0 && !l.Registries.NoFallback
		if host != registries.Any && !configured(host) && (len(m.Endpoints) == 0 || onlyItself) {
			l.warn(mirrors[host].At, `%s has no mirror of its own, so it uses "*"; to ask it directly, give it "tls: {}" under configs`, host)
			delete(all, host)
		}
	}
	for _, host := range slices.Sorted(maps.Keys(configs)) {
		if _, has := all[host]; has || configs[host].Name != host || !configured(host) {
			continue
		}
		if all[host] = (registries.Mirror{}); !slices.ContainsFunc(l.Registries.Called(), func(called string) bool { return registries.Canonical(called) == host }) {
			l.warn(configs[host].At, `%s has an entry here, so it does not use the mirror "*"; give it an entry under mirrors, with or without endpoints`, host)
		}
	}
}

func parseEndpoint(text string) (registries.Address, error) {
	if !strings.Contains(text, "://") {
		text = "//" + text
	}
	u, err := url.Parse(text)
	switch {
	case strings.Contains(text, "@"):
		return registries.Address{}, errors.New("holds a user or password; give those under configs")
	case err != nil, !isRegistryHost(u.Host), !slices.Contains([]string{"", "http", "https"}, u.Scheme), strings.ContainsAny(text, "?# "):
		return registries.Address{}, errors.New("is not one address; write one such as https://mirror.example.com:5000")
	}
	address := registries.Address{Scheme: cmp.Or(u.Scheme, registries.DefaultScheme(u.Host)), Host: u.Host, Path: path.Clean("/" + u.EscapedPath())}
	if address.Path == "/" {
		address.Path = registries.APIPath
	}
	return address, nil
}

// isRegistryHost also keeps a key from being a path, since it names a directory.
func isRegistryHost(host string) bool {
	return len(host) < 250 && regexp.MustCompile(`^([a-zA-Z0-9][\w.-]*|\[[0-9a-fA-F:]+\])(:\d{1,5})?$`).MatchString(host)
}

func (l *loader) readMirror(p pair) (m registries.Mirror) {
	fields := l.fields(p, "endpoint", "rewrite")
	if list, given := fields["endpoint"]; given {
		items := []*node{list.Value}
		if list.Value.Kind == yamltree.List {
			items = list.Value.Items
		}
		for _, item := range slices.DeleteFunc(slices.Clone(items), (*node).Unset) {
			l.scalar(pair{Name: "endpoint", At: item.At, Value: item}, oneLine(func(text string) (string, error) {
				address, err := parseEndpoint(text)
				if address.Host == registries.DockerHub {
					address.Host = registries.DockerHubHost
				}
				if err == nil && !slices.Contains(m.Endpoints, address) {
					m.Endpoints = append(m.Endpoints, address)
				}
				return text, err
			}))
		}
	}
	for _, rule := range l.entries(fields["rewrite"]) {
		pattern, err := regexp.Compile(rule.Name)
		if err != nil {
			l.fail(rule.At, "rewrite %s is not a regular expression (%v); use RE2's syntax", quote(rule.Name), err)
			continue
		}
		rule.Name = "rewrite " + quote(rule.Name)
		m.Rewrites = append(m.Rewrites, registries.Rewrite{Pattern: pattern, Replacement: l.scalar(rule, oneLine(nil))})
	}
	if len(m.Rewrites) > 0 && len(m.Endpoints) == 0 && fields["endpoint"].Value == nil {
		l.warn(fields["rewrite"].At, "a rewrite never applies at the registry itself; add an endpoint")
	}
	return m
}

func (l *loader) readAccess(p pair) (access registries.Access) {
	fields := l.fields(p, "auth", "tls")
	access.User, access.Secret = l.readAuth(fields["auth"])
	files := l.fields(fields["tls"], "ca_file", "cert_file", "key_file", "insecure_skip_verify")
	file := func(name string) string { return l.scalar(files[name], oneLine(checkFilePath)) }
	access.CAFile, access.CertFile, access.KeyFile = file("ca_file"), file("cert_file"), file("key_file")
	access.Insecure = l.scalar(files["insecure_skip_verify"], checkBool) == "true"
	if key, given := files["key_file"]; given && files["cert_file"].Value == nil {
		l.fail(key.At, "key_file has no cert_file; add it")
	}
	return access
}

// readAuth uses the first kind of credentials that is given, in containerd's order.
func (l *loader) readAuth(p pair) (user, secret string) {
	fields := l.fields(p, "username", "password", "identity_token", "identitytoken", "auth")
	use := func(name string, check check) string {
		defer delete(fields, name)
		return l.scalar(fields[name], check)
	}
	has := func(name string) bool { return fields[name].Value != nil }
	switch {
	case has("username") && has("password"):
		// A cloud's key file is a password of many lines.
		user, secret = use("username", oneLine(nil)), use("password", func(text string) (string, error) {
			if !utf8.ValidString(text) {
				return "", checkText(string(utf8.RuneError))
			}
			return text, nil
		})
	case has("identity_token"):
		secret = use("identity_token", oneLine(nil))
	case has("identitytoken"):
		secret = use("identitytoken", oneLine(nil))
	case has("auth"):
		user, secret, _ = strings.Cut(use("auth", decodeAuth), ":")
	case len(fields) > 0:
		l.fail(p.At, "auth has only one of username and password; give both")
		return "", ""
	}
	for _, name := range slices.Sorted(maps.Keys(fields)) {
		l.warn(fields[name].At, "%s is not used, since this auth has another way to sign in", name)
	}
	return user, secret
}

func decodeAuth(text string) (string, error) {
	// The base64 program breaks long lines, and YAML joins them with a space.
	decoded, err := base64.RawStdEncoding.DecodeString(strings.TrimRight(strings.Join(strings.Fields(text), ""), "="))
	// echo adds a line break at the end.
	plain := strings.TrimRight(string(decoded), "\r\n")
	if user, password, _ := strings.Cut(plain, ":"); err != nil || user == "" || password == "" || !utf8.ValidString(plain) {
		return "", errors.New("is not USER:PASSWORD in base64; write that, or use username and password")
	}
	return plain, nil
}

func checkRegistry(text string) (string, error) {
	host, prefix, _ := strings.Cut(strings.TrimSuffix(text, "/"), "/")
	// Without a dot or a port, it would be read as a user of Docker Hub.
	if _, err := checkImage(path.Join(host, prefix, "image")); err != nil || !isRegistryHost(host) || !strings.ContainsAny(host, ".:") && host != "localhost" {
		return "", errors.New("is not a registry; write one such as registry.example.com:5000 or registry.example.com/team, with no scheme")
	}
	return path.Join(host, prefix), nil
}
