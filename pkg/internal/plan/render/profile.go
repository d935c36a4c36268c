package render

import (
	"errors"
	"fmt"
	"maps"
	"path/filepath"
	"slices"
	"strings"

	"sigs.k8s.io/yaml"

	"keelson.dev/keelson/pkg/internal/model/override"
	"keelson.dev/keelson/pkg/internal/model/profile"
)

// ProfileStack is the stack that holds a profile's objects. No distribution's can have its name.
const ProfileStack = "keelson.profile"

// Profile is the one that the cluster has chosen.
func (in Input) Profile() profile.Profile {
	chosen, _ := profile.Find(in.Profiles, in.Config.Profile)
	return chosen
}

// ProfileContext is what the profile's functions are given.
func (in Input) ProfileContext() profile.Context {
	return profile.Context{KubernetesVersion: in.Base().Kubernetes}
}

// Operator reports whether a server takes part in running the operator.
func (in Input) Operator() bool { return in.Config.Operator == nil || *in.Config.Operator }

func (in Input) profilePath(name string) string { return filepath.Join(in.Layout.K8sConfigDir, name) }

func (in Input) resolve(value string, from profile.Source) string {
	switch from {
	case profile.FromFile, profile.FromSecret:
		return in.profilePath(value)
	case profile.FromNode:
		return map[string]string{
			profile.FactCAFile: in.Layout.PKI("ca.crt"), profile.FactNodeName: in.Node.Name, profile.FactNodeAddress: in.Node.Address().String(),
		}[value]
	}
	return value
}

// profileArgs returns the profile's arguments of the API server that the user's leave, and the files that it is to see.
func (in Input) profileArgs(users []string) (args, paths []string) {
	for _, flag := range in.Profile().APIServerFlags {
		displaced := slices.ContainsFunc(users, func(arg string) bool { return override.Displaces(arg, flag.Name) })
		if displaced || flag.Name == profile.EncryptionFlag || flag.From == profile.FromSecret && in.Shared[flag.Value] == nil {
			continue
		}
		value := in.resolve(flag.Value, flag.From)
		if args = append(args, flag.Name+"="+value); flag.From == profile.FromSecret {
			paths = append(paths, value)
		}
	}
	// One may name another, as an admission config does.
	for _, file := range in.Profile().ConfigFiles {
		paths = append(paths, in.profilePath(file.Name))
	}
	return args, paths
}

// joinPlugins makes one argument of those that turn admission plugins on, since audit tools read only the first. It leaves out the plugins
// that the user turns off, since the API server refuses one that is both on and off.
func joinPlugins(args []string) []string {
	const enable, disable = "--enable-admission-plugins=", "--disable-admission-plugins="
	var on, off, rest []string
	for _, arg := range args {
		if names, is := strings.CutPrefix(arg, enable); is {
			on = append(on, strings.Split(names, ",")...)
			continue
		} else if names, is := strings.CutPrefix(arg, disable); is {
			off = append(off, strings.Split(names, ",")...)
		}
		rest = append(rest, arg)
	}
	first := slices.IndexFunc(args, func(arg string) bool { return strings.HasPrefix(arg, enable) })
	if on = slices.DeleteFunc(on, func(name string) bool { return name == "" || slices.Contains(off, name) }); len(on) == 0 {
		return rest
	}
	return slices.Insert(rest, first, enable+strings.Join(on, ","))
}

// addProfile adds the profile's files and kernel settings to a plan, and the removal of other profiles'.
func (in Input) addProfile(plan *Plan) error {
	const mark = "# Written by Keelson"
	chosen := in.Profile()
	var errs []error
	dropIn := fmt.Sprintf("%s for the profile %s, and replaced with it.\n", mark, chosen.Name)
	for _, line := range chosen.Sysctls {
		sysctl, err := profile.ParseSysctl(line)
		plan.Sysctls, errs = append(plan.Sysctls, sysctl), append(errs, err)
		dropIn += sysctl.Key + " = " + sysctl.Value + "\n"
	}
	if len(chosen.Sysctls) > 0 {
		plan.Files = append(plan.Files, File{Path: in.Layout.SysctlDropIn, Mode: 0o644, Content: []byte(dropIn)})
	} else {
		plan.Absent = append(plan.Absent, MarkedFile{Path: in.Layout.SysctlDropIn, Mark: mark})
	}
	if !in.isServer() {
		return errors.Join(errs...)
	}

	for _, file := range chosen.ConfigFiles {
		content, err := profile.Render(file, in.ProfileContext())
		errs = append(errs, err)
		plan.Files = append(plan.Files, File{Path: in.profilePath(file.Name), Mode: profile.Mode(file.Kind), Content: content, Secret: file.Kind == profile.Encryption})
	}
	for _, secret := range chosen.SharedSecrets {
		if content := in.Shared[secret.Name]; content != nil {
			plan.Files = append(plan.Files, File{Path: in.profilePath(secret.Name), Mode: 0o600, Content: content, Secret: true})
		}
	}
	unused := map[string]bool{}
	for _, other := range in.Profiles {
		for _, file := range other.ConfigFiles {
			unused[in.profilePath(file.Name)] = true
		}
		for _, secret := range other.SharedSecrets {
			unused[in.profilePath(secret.Name)] = true
		}
	}
	for _, file := range plan.Files {
		delete(unused, file.Path)
	}
	for _, path := range slices.Sorted(maps.Keys(unused)) {
		plan.Absent = append(plan.Absent, MarkedFile{Path: path})
	}
	return errors.Join(errs...)
}

// withSettings returns a kubelet's config with the profile's settings and then the user's, which stand last and in their order.
func (in Input) withSettings(defaults []byte) ([]byte, error) {
	var config map[string]any
	if err := yaml.Unmarshal(defaults, &config); err != nil {
		return nil, err
	}
	settings := slices.Clone(in.Profile().KubeletSettings)
	for _, key := range slices.Sorted(maps.Keys(in.Config.Kubelet.Config)) {
		settings = append(settings, profile.Setting{Key: key, Value: in.Config.Kubelet.Config[key]})
	}
	var keys []string
	for _, setting := range settings {
		part, err := override.ParseSetting(setting.Key, in.resolve(setting.Value, setting.From))
		if err != nil {
			return nil, fmt.Errorf("profile %q: %w", in.Profile().Name, err)
		}
		config = override.Overlay(config, part)
		if key, _, _ := strings.Cut(setting.Key, "."); !slices.Contains(keys, key) {
			keys = append(keys, key)
		}
	}
	parts := []map[string]any{config}
	for _, key := range keys {
		parts = append(parts, map[string]any{key: config[key]})
		delete(config, key)
	}
	var content []byte
	for _, part := range parts {
		text, err := yaml.Marshal(part)
		if err != nil {
			return nil, err
		}
		content = append(content, text...)
	}
	return content, nil
}

// profileStack holds the profile's objects, and has those of the other profiles removed.
func (in Input) profileStack() Stack {
	stack := Stack{Name: ProfileStack}
	for _, p := range in.Profiles {
		if p.Objects == nil {
			continue
		}
		files, err := p.Objects(in.ProfileContext())
		objects, parseErr := parseAll(files)
		if err := errors.Join(err, parseErr); err != nil {
			stack.Err = fmt.Errorf("profile %q: Objects: %w", p.Name, err)
		} else if p.Name == in.Config.Profile {
			stack.Objects = objects
		} else {
			stack.Retired = append(stack.Retired, objects...)
		}
	}
	return stack
}
