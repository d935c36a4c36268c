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

	"keelson.dev/keelson/pkg/internal/mirror"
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
	l.applyFile(file, func(root *node, _ []byte) {
		top := l.fields(pair{name: "the file", at: root.at, value: root}, "mirrors", "configs", "auths")
		l.Registries.Mirrors = byHost(l, top["mirrors"], l.readMirror)
		l.Registries.Hosts = byHost(l, top["configs"], l.readAccess)
		if old, given := top["auths"]; given {
			l.warn(old.at, "auths is not read; move each host's keys to configs.HOST.auth")
		}
	})
}

// entries returns those of a mapping, which may be absent or empty.
func (l *loader) entries(p pair) []pair {
	switch {
	case p.value == nil, p.value.unset(), p.value.kind == listNode && len(p.value.items) == 0:
		return nil
	case p.value.kind != mapNode:
		l.fail(p.at, `%s holds %s; write "key: value" lines in it`, p.name, p.value.describe())
		return nil
	}
	return l.pairs(p.value)
}

// fields returns those that are set in a mapping with known keys.
func (l *loader) fields(p pair, known ...string) map[string]pair {
	fields := map[string]pair{}
	for _, field := range l.entries(p) {
		near := slices.IndexFunc(known, func(name string) bool { _, near := distance(field.name, name); return near })
		switch {
		case slices.Contains(known, field.name):
			if !field.value.unset() {
				fields[field.name] = field
			}
		case near >= 0:
			l.fail(field.at, "unknown key %s; did you mean %q?", quoteName(field.name), known[near])
		default:
			// Not quoted: in { }, a password with a comma in it ends as a key.
			l.fail(field.at, "unknown key; check its indentation: the keys of %s are %s", p.name, strings.Join(known, ", "))
		}
	}
	return fields
}

// scalar returns a field's checked value. A fault does not quote it.
func (l *loader) scalar(p pair, check check) string {
	if p.value == nil {
		return ""
	} else if p.value.kind != scalarNode {
		l.fail(p.at, "%s holds %s; write a single value, in quotes if it holds ':' or brackets", p.name, p.value.describe())
		return ""
	}
	value, err := check(p.value.text)
	if err != nil {
		l.fail(p.at, "%s %v", p.name, err)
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

func byHost[T any](l *loader, section pair, read func(pair) T) map[string]T {
	entries, seen := map[string]T{}, map[string]place{}
	for _, p := range l.entries(section) {
		host := mirror.Any
		if p.name != mirror.Any {
			address, err := parseEndpoint(p.name)
			if err != nil || address.Path != mirror.APIPath {
				l.fail(p.at, `a key of %s is not a registry; write a host, with its port if it has one but no path, or "*" for all`, section.name)
				continue
			}
			host = mirror.Canonical(address.Host)
		}
		p.name = quote(host)
		entry := read(p)
		// People write Docker Hub's entry under each of its names, to be safe.
		if first, repeated := seen[host]; repeated {
			l.warn(p.at, "%s has an entry on line %d, and this one is not used", host, first.line)
			continue
		}
		entries[host], seen[host] = entry, p.at
	}
	return entries
}

func parseEndpoint(text string) (mirror.Address, error) {
	if !strings.Contains(text, "://") {
		text = "//" + text
	}
	u, err := url.Parse(text)
	switch {
	case strings.Contains(text, "@"):
		return mirror.Address{}, errors.New("holds a user or password; give those under configs")
	case err != nil, !isRegistryHost(u.Host), !slices.Contains([]string{"", "http", "https"}, u.Scheme), strings.ContainsAny(text, "?# "):
		return mirror.Address{}, errors.New("is not one address; write one such as https://mirror.example.com:5000")
	}
	address := mirror.Address{Scheme: cmp.Or(u.Scheme, mirror.DefaultScheme(u.Host)), Host: u.Host, Path: path.Clean("/" + u.EscapedPath())}
	if address.Path == "/" {
		address.Path = mirror.APIPath
	}
	return address, nil
}

// isRegistryHost also keeps a key from being a path, since it names a directory.
func isRegistryHost(host string) bool {
	return len(host) < 250 && regexp.MustCompile(`^([a-zA-Z0-9][\w.-]*|\[[0-9a-fA-F:]+\])(:\d{1,5})?$`).MatchString(host)
}

func (l *loader) readMirror(p pair) (m mirror.Mirror) {
	fields := l.fields(p, "endpoint", "rewrite")
	if list, given := fields["endpoint"]; given {
		items := []*node{list.value}
		if list.value.kind == listNode {
			items = list.value.items
		}
		for _, item := range slices.DeleteFunc(slices.Clone(items), (*node).unset) {
			l.scalar(pair{name: "endpoint", at: item.at, value: item}, oneLine(func(text string) (string, error) {
				address, err := parseEndpoint(text)
				if err == nil && !slices.Contains(m.Endpoints, address) {
					m.Endpoints = append(m.Endpoints, address)
				}
				return text, err
			}))
		}
	}
	for _, rule := range l.entries(fields["rewrite"]) {
		pattern, err := regexp.Compile(rule.name)
		if err != nil {
			l.fail(rule.at, "rewrite %s is not a regular expression (%v); use RE2's syntax", quote(rule.name), err)
			continue
		}
		rule.name = "rewrite " + quote(rule.name)
		m.Rewrites = append(m.Rewrites, mirror.Rewrite{Pattern: pattern, Replacement: l.scalar(rule, oneLine(nil))})
	}
	if len(m.Rewrites) > 0 && len(m.Endpoints) == 0 && fields["endpoint"].value == nil {
		l.warn(fields["rewrite"].at, "a rewrite never applies at the registry itself; add an endpoint")
	}
	return m
}

func (l *loader) readAccess(p pair) (access mirror.Access) {
	fields := l.fields(p, "auth", "tls")
	access.User, access.Secret = l.readAuth(fields["auth"])
	files := l.fields(fields["tls"], "ca_file", "cert_file", "key_file", "insecure_skip_verify")
	file := func(name string) string { return l.scalar(files[name], oneLine(checkFilePath)) }
	access.CAFile, access.CertFile, access.KeyFile = file("ca_file"), file("cert_file"), file("key_file")
	access.Insecure = l.scalar(files["insecure_skip_verify"], checkBool) == "true"
	if key, given := files["key_file"]; given && files["cert_file"].value == nil {
		l.fail(key.at, "key_file has no cert_file; add it")
	}
	return access
}

// readAuth takes the first way to sign in that is given, in containerd's order.
func (l *loader) readAuth(p pair) (user, secret string) {
	fields := l.fields(p, "username", "password", "identity_token", "identitytoken", "auth")
	use := func(name string, check check) string {
		defer delete(fields, name)
		return l.scalar(fields[name], check)
	}
	has := func(name string) bool { return fields[name].value != nil }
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
		l.fail(p.at, "auth has only one of username and password; give both")
		return "", ""
	}
	for _, name := range slices.Sorted(maps.Keys(fields)) {
		l.warn(fields[name].at, "%s is not used, since this auth has another way to sign in", name)
	}
	return user, secret
}

func decodeAuth(text string) (string, error) {
	// The base64 program breaks long lines, and YAML joins them with a space.
	decoded, err := base64.RawStdEncoding.DecodeString(strings.TrimRight(strings.Join(strings.Fields(text), ""), "="))
	// A line break at the end is echo's.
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
