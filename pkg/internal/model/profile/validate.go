package profile

import (
	"errors"
	"fmt"
	"path"
	"regexp"
	"slices"
	"strings"
	"unicode"

	"k8s.io/apimachinery/pkg/util/validation"
	apiserverv1 "k8s.io/apiserver/pkg/apis/apiserver/v1"
	"sigs.k8s.io/yaml"

	"keelson.dev/keelson/pkg/internal/model/component"
	"keelson.dev/keelson/pkg/internal/model/layout"
	"keelson.dev/keelson/pkg/internal/model/override"
)

const (
	maxSecrets  = 16
	maxFileSize = 1 << 20
)

// Validate reports every fault of a program's profiles, each with the profile's name and the field.
func Validate(profiles []Profile, context Context) error {
	var errs []error
	// Files and secrets share a directory, so no file may have the name of any profile's secret.
	secrets := map[string]bool{}
	for _, p := range profiles {
		for _, secret := range p.SharedSecrets {
			secrets[secret.Name], secrets[secret.Replaces] = true, true
		}
	}
	for i, p := range profiles {
		v := validator{Profile: p, context: context, errs: &errs}
		if len(validation.IsDNS1123Label(p.Name)) > 0 {
			v.fail("Name", "it must be a DNS-1123 label: at most 63 lower-case letters, digits and '-'")
		} else if slices.ContainsFunc(profiles[:i], func(other Profile) bool { return other.Name == p.Name }) {
			v.fail("Name", "another profile has it")
		}
		for _, list := range FlagLists(p) {
			v.flags(list)
		}
		v.apiServerFlags()
		v.mounts()
		v.settings()
		v.files(secrets)
		v.secrets()
		v.sysctls()
		if _, err := Containerd(p, context); err != nil {
			v.fail("ContainerdConfig", "%v", err)
		}
		if p.Objects != nil {
			if _, err := p.Objects(context); err != nil {
				v.fail("Objects", "%v", err)
			}
		}
	}
	return errors.Join(errs...)
}

type validator struct {
	Profile
	context Context
	errs    *[]error
}

func (v validator) fail(field, format string, args ...any) {
	*v.errs = append(*v.errs, fmt.Errorf("profile %q: %s: %s", v.Name, field, fmt.Sprintf(format, args...)))
}

func at(list string, i int, field string) string { return fmt.Sprintf("%s[%d].%s", list, i, field) }

func oneLine(text string) bool {
	return !strings.ContainsFunc(text, func(c rune) bool { return unicode.IsControl(c) || unicode.In(c, unicode.Zl, unicode.Zp) })
}

func (v validator) file(name string) (File, bool) {
	i := slices.IndexFunc(v.ConfigFiles, func(f File) bool { return f.Name == name })
	if i < 0 {
		return File{}, false
	}
	return v.ConfigFiles[i], true
}

// value checks the Value and From of a flag or setting. onAgents is set if the flag or setting applies on agents too.
func (v validator) value(list string, i int, value string, from Source, onAgents bool) (valid bool) {
	facts := []string{FactCAFile, FactNodeName, FactNodeAddress}
	file, isFile := v.file(value)
	switch {
	case from < FromValue || from > FromNode:
		v.fail(at(list, i, "From"), "%d is no source", from)
	case !oneLine(value):
		v.fail(at(list, i, "Value"), "it must be a single line")
	case from == FromSecret && onAgents:
		v.fail(at(list, i, "From"), "agents run this component too, and only servers have the profile's secrets")
	case from == FromFile && isFile && onAgents && !file.OnAgents:
		v.fail(at(list, i, "Value"), "agents run this component too; set OnAgents in the file %s", value)
	case from == FromFile && !isFile:
		v.fail(at(list, i, "Value"), "%q is not among the profile's ConfigFiles", value)
	case from == FromSecret && !slices.ContainsFunc(v.SharedSecrets, func(s Secret) bool { return s.Name == value }):
		v.fail(at(list, i, "Value"), "%q is not among the profile's SharedSecrets", value)
	case from == FromNode && !slices.Contains(facts, value):
		v.fail(at(list, i, "Value"), "%q is no fact of a node; choose from: %s", value, strings.Join(facts, ", "))
	default:
		return true
	}
	return false
}

// flags checks the form of one component's flags. Package flagcheck knows which flags a component has.
func (v validator) flags(list FlagList) {
	wellFormed := regexp.MustCompile(`^--[a-z0-9]+(-[a-z0-9]+)*$`)
	for i, flag := range list.Flags {
		switch {
		case !wellFormed.MatchString(flag.Name):
			v.fail(at(list.Field, i, "Name"), "%q must be two dashes and a name in lower case, without a value", flag.Name)
		case !v.value(list.Field, i, flag.Value, flag.From, list.OnAgents):
		case list.Program == component.Etcd && v.EtcdUser && (flag.From == FromFile || flag.From == FromSecret):
			v.fail(at(list.Field, i, "From"), "with EtcdUser, etcd cannot read the profile's files and secrets")
		}
	}
}

func (v validator) apiServerFlags() {
	const list = "APIServerFlags"
	enginesOwn := []string{"--authorization-mode", "--authorization-config", "--secure-port", EncryptionFlag + "-automatic-reload"}
	for i, flag := range v.APIServerFlags {
		file, _ := v.file(flag.Value)
		switch {
		case slices.Contains(enginesOwn, flag.Name):
			v.fail(at(list, i, "Name"), "the engine depends on its own %s; leave it out", flag.Name)
		case flag.Name == EncryptionFlag && flag.From != FromSecret && (flag.From != FromFile || file.Kind != Encryption):
			v.fail(at(list, i, "From"), "%s must name a secret or an encryption file of the profile, whose providers are merged with the engine's key", flag.Name)
		case v.clashesWithAuthenticationConfig(flag.Name):
			v.fail(at(list, i, "Name"), "the API server refuses %s beside the profile's --authentication-config; put the setting into that file", flag.Name)
		}
	}
	if len(encryptionSources(v.Profile)) > 1 {
		v.fail("ConfigFiles", "the profile has more than one encryption config; put all providers in one")
	}
}

func (v validator) clashesWithAuthenticationConfig(name string) bool {
	i := slices.IndexFunc(v.APIServerFlags, func(f Flag) bool { return f.Name == "--authentication-config" })
	if i < 0 || name != "--anonymous-auth" {
		return i >= 0 && strings.HasPrefix(name, "--oidc-")
	}
	file, found := v.file(v.APIServerFlags[i].Value)
	if !found || file.Render == nil {
		return false
	}
	content, _ := file.Render(v.context) // the check of the files reports a failure
	var config apiserverv1.AuthenticationConfiguration
	return yaml.Unmarshal(content, &config) == nil && config.Anonymous != nil
}

func (v validator) mounts() {
	for i, mount := range v.APIServerMounts {
		field := at("APIServerMounts", i, "Path")
		if !path.IsAbs(mount.Path) || path.Clean(mount.Path) != mount.Path || mount.Path == "/" || strings.Contains(mount.Path, ":") || !oneLine(mount.Path) {
			v.fail(field, "%q must be a clean absolute path below /, without ':'", mount.Path)
		} else if slices.ContainsFunc(v.APIServerMounts[:i], func(m Mount) bool { return m.Path == mount.Path }) {
			v.fail(field, "%s is mounted twice", mount.Path)
		}
	}
}

func (v validator) settings() {
	const list = "KubeletSettings"
	enginesOwn := []string{"apiVersion", "kind", "staticPodPath", "containerRuntimeEndpoint", "cgroupDriver", "port", "healthzPort", "serverTLSBootstrap"}
	for i, setting := range v.KubeletSettings {
		switch {
		case slices.Contains(enginesOwn, setting.Key):
			v.fail(at(list, i, "Key"), "the engine sets %s; leave it out", setting.Key)
		case slices.ContainsFunc(v.KubeletSettings[:i], func(s Setting) bool { return s.Key == setting.Key }):
			v.fail(at(list, i, "Key"), "%s is set twice", setting.Key)
		case v.value(list, i, setting.Value, setting.From, true):
			if _, err := override.ParseSetting(setting.Key, setting.Value); errors.Is(err, override.ErrNoField) {
				v.fail(at(list, i, "Key"), "%v", err)
			} else if err != nil {
				v.fail(at(list, i, "Value"), "%v", err)
			}
		}
	}
}

// IsFileName reports whether a profile's file or secret may have this name.
func IsFileName(name string) bool {
	return regexp.MustCompile(`^[A-Za-z0-9][A-Za-z0-9._-]{0,127}$`).MatchString(name)
}

func (v validator) name(field, name string, repeated bool) {
	switch {
	case !IsFileName(name):
		v.fail(field, "%q must be a bare file name of letters, digits, '.', '_' and '-', with a letter or digit first", name)
	case slices.Contains(layout.ConfigNames(), name):
		v.fail(field, "the engine uses %s itself; choose another name", name)
	case repeated:
		v.fail(field, "%s is the name of another file or secret", name)
	}
}

func (v validator) files(secrets map[string]bool) {
	const list = "ConfigFiles"
	for i, file := range v.ConfigFiles {
		v.name(at(list, i, "Name"), file.Name, secrets[file.Name] || slices.ContainsFunc(v.ConfigFiles[:i], func(f File) bool { return f.Name == file.Name }))
		if file.Kind < Plain || file.Kind > Authentication {
			v.fail(at(list, i, "Kind"), "%d is no kind of file", file.Kind)
		} else if file.OnAgents && file.Kind != Plain {
			v.fail(at(list, i, "OnAgents"), "only a plain file can be on agents")
		} else if file.Render == nil {
			v.fail(at(list, i, "Render"), "it is nil")
		} else if err := v.render(file); err != nil {
			v.fail(at(list, i, "Render"), "%v", err)
		}
	}
}

// render tries a file as a new cluster renders it first, without secrets, and then with all of them.
func (v validator) render(file File) error {
	context := v.context
	if _, err := Render(file, context); err != nil || len(v.SharedSecrets) == 0 {
		return err
	}
	paths := map[string]string{}
	for _, secret := range v.SharedSecrets {
		paths[secret.Name] = path.Join(context.ConfigDir, secret.Name)
	}
	_, err := Render(file, WithSecrets(context, paths))
	return err
}

func (v validator) secrets() {
	const list = "SharedSecrets"
	if len(v.SharedSecrets) > maxSecrets {
		v.fail(list, "a profile has at most %d", maxSecrets)
	}
	for i, secret := range v.SharedSecrets {
		v.name(at(list, i, "Name"), secret.Name, slices.ContainsFunc(v.SharedSecrets[:i], func(s Secret) bool { return s.Name == secret.Name }))
		if secret.Mint == nil {
			v.fail(at(list, i, "Mint"), "it is nil")
		}
		if secret.Replaces != "" {
			v.name(at(list, i, "Replaces"), secret.Replaces, slices.ContainsFunc(v.SharedSecrets, func(s Secret) bool { return s.Name == secret.Replaces }))
		}
	}
}

func (v validator) sysctls() {
	needed := []string{"net/ipv4/ip_forward", "net/ipv4/conf/all/forwarding", "net/ipv6/conf/all/forwarding", "net/bridge/bridge-nf-call-iptables", "net/bridge/bridge-nf-call-ip6tables"}
	// The kubelet sets these at its start. With protectKernelDefaults it refuses to start if they differ.
	ofKubelet := map[string]string{
		"vm/overcommit_memory": "1", "vm/panic_on_oom": "0", "kernel/panic": "10", "kernel/panic_on_oops": "1",
		"kernel/keys/root_maxkeys": "1000000", "kernel/keys/root_maxbytes": "25000000",
	}
	var seen []string
	for i, line := range v.Sysctls {
		field := fmt.Sprintf("Sysctls[%d]", i)
		sysctl, err := ParseSysctl(line)
		switch {
		case err != nil:
			v.fail(field, "%v", err)
		case slices.Contains(seen, sysctl.Path):
			v.fail(field, "%s is set twice", sysctl.Key)
		case slices.Contains(needed, sysctl.Path) && sysctl.Value != "1":
			v.fail(field, "the pod network needs %s to be 1", sysctl.Key)
		case ofKubelet[sysctl.Path] != "" && sysctl.Value != ofKubelet[sysctl.Path]:
			v.fail(field, "the kubelet would set %s back to %s", sysctl.Key, ofKubelet[sysctl.Path])
		}
		seen = append(seen, sysctl.Path)
	}
}
