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

// ProfileStack is the stack that holds a profile's objects. Its name is no DNS label, so no distribution's stack can have it.
const ProfileStack = "keelson.profile"

// Profile returns the cluster's profile.
func (in Input) Profile() profile.Profile {
	chosen, _ := profile.Find(in.Profiles, in.Config.Profile)
	return chosen
}

// ProfileContext returns the argument for the profile's functions.
func (in Input) ProfileContext() profile.Context {
	return profile.WithSecrets(profile.Context{KubernetesVersion: in.Base().Kubernetes, ConfigDir: in.Layout.K8sConfigDir}, in.secretPaths())
}

// secretPaths has the path of each shared secret that is in use, by name.
func (in Input) secretPaths() map[string]string {
	paths := map[string]string{}
	for _, secret := range in.Profile().SharedSecrets {
		if path := in.resolve(secret.Name, profile.FromSecret); path != "" {
			paths[secret.Name] = path
		}
	}
	return paths
}

// Operator reports whether a server takes part in running the operator.
func (in Input) Operator() bool { return in.Config.Operator == nil || *in.Config.Operator }

func (in Input) profilePath(name string) string { return filepath.Join(in.Layout.K8sConfigDir, name) }

// resolve returns what the value of a flag or setting stands for. It returns "" for a secret that is not in use yet.
func (in Input) resolve(value string, from profile.Source) string {
	switch from {
	case profile.FromFile:
		return in.profilePath(value)
	case profile.FromSecret:
		if name := profile.InUse(in.Profile(), value, in.Shared); name != "" {
			return in.profilePath(name)
		}
		return ""
	case profile.FromNode:
		return map[string]string{
			profile.FactCAFile: in.Layout.PKI("ca.crt"), profile.FactNodeName: in.Node.Name, profile.FactNodeAddress: in.Node.Address().String(),
		}[value]
	}
	return value
}

// withProfileFlags returns a component's extra arguments: the profile's flags that the user does not replace, and then the
// user's arguments. It also returns the paths of the files that those flags name.
func (in Input) withProfileFlags(ofProfile []profile.Flag, users []string) (args, paths []string) {
	for _, flag := range ofProfile {
		value := in.resolve(flag.Value, flag.From)
		displaced := slices.ContainsFunc(users, func(arg string) bool { return override.Displaces(arg, flag.Name) })
		if displaced || flag.Name == profile.EncryptionFlag || flag.From == profile.FromSecret && value == "" {
			continue
		}
		args = append(args, flag.Name+"="+value)
		if flag.From == profile.FromFile || flag.From == profile.FromSecret || flag.From == profile.FromNode && flag.Value == profile.FactCAFile {
			paths = append(paths, value)
		}
	}
	return append(args, users...), paths
}

// apiServerProfileArgs is withProfileFlags for the API server, which sees all of the profile's files and secrets. One file
// may name another, as an admission config does.
func (in Input) apiServerProfileArgs(users []string) (args, paths []string) {
	const keyFlag = "--service-account-key-file"
	flags := slices.Clone(in.Profile().APIServerFlags)
	// The API server adds this flag's values up. Without the engine's key it would refuse the tokens that it issues.
	if i := slices.IndexFunc(flags, func(f profile.Flag) bool { return f.Name == keyFlag }); i >= 0 {
		flags = slices.Insert(flags, i, profile.Flag{Name: keyFlag, Value: in.Layout.PKI("sa.pub")})
	}
	args, paths = in.withProfileFlags(flags, users)
	for _, file := range in.Profile().ConfigFiles {
		paths = append(paths, in.profilePath(file.Name))
	}
	for name, path := range in.secretPaths() {
		// The engine merges the encryption secret into a file of its own, which the API server reloads without a restart.
		if !slices.Contains(flags, profile.Flag{Name: profile.EncryptionFlag, Value: name, From: profile.FromSecret}) {
			paths = append(paths, path)
		}
	}
	return args, paths
}

// profileMounts returns the profile's mounts of the API server, in the form of the config key extraMounts.
func (in Input) profileMounts() (mounts []string) {
	for _, mount := range in.Profile().APIServerMounts {
		mode := "ro"
		if mount.Writable {
			mode = "rw"
		}
		mounts = append(mounts, mount.Path+":"+mount.Path+":"+mode)
	}
	return mounts
}

// kubeletProfileFiles returns the paths of the profile's files that the kubelet's settings name.
func (in Input) kubeletProfileFiles() (paths []string) {
	for _, setting := range in.Profile().KubeletSettings {
		if setting.From == profile.FromFile {
			paths = append(paths, in.profilePath(setting.Value))
		}
	}
	return paths
}

// KubeProxyArgs returns the arguments that the profile and the user give kube-proxy. It needs no address of the node, so it
// leaves out the flags whose value is not literal.
func (in Input) KubeProxyArgs() []string {
	literal := slices.DeleteFunc(slices.Clone(in.Profile().KubeProxyFlags), func(f profile.Flag) bool { return f.From != profile.FromValue })
	args, _ := in.withProfileFlags(literal, in.Config.KubeProxy.ExtraArgs)
	return args
}

// keepProfileSysctls adds the flags that stop kube-proxy from overwriting a sysctl of the profile.
func (in Input) keepProfileSysctls(ofKubeProxy flags) {
	for _, line := range in.Profile().Sysctls {
		switch sysctl, _ := profile.ParseSysctl(line); sysctl.Path { // addProfile reports an invalid line
		case "net/netfilter/nf_conntrack_tcp_timeout_established":
			ofKubeProxy["conntrack-tcp-timeout-established"] = "0s"
		case "net/netfilter/nf_conntrack_tcp_timeout_close_wait":
			ofKubeProxy["conntrack-tcp-timeout-close-wait"] = "0s"
		case "net/netfilter/nf_conntrack_max", "net/nf_conntrack_max":
			ofKubeProxy["conntrack-max-per-core"] = "0"
		}
	}
}

// withProfileContainerd merges the profile's part into containerd's config. The runtimes of the user's config win.
func (in Input) withProfileContainerd(config table) (table, error) {
	ofProfile, err := profile.Containerd(in.Profile(), in.ProfileContext())
	if err != nil {
		return nil, fmt.Errorf("profile %q: ContainerdConfig: %w", in.Profile().Name, err)
	} else if ofProfile == nil {
		return config, nil
	}
	users := in.runtimes()
	maps.DeleteFunc(users, func(name string, _ any) bool { return in.Config.Runtimes[name] == "" })
	ofUser := table{"plugins": table{"io.containerd.cri.v1.runtime": table{"containerd": table{"runtimes": users}}}}
	return override.Overlay(override.Overlay(config, ofProfile), ofUser), nil
}

// containerdProfileFiles returns the paths of the profile's files that its containerd config names.
func (in Input) containerdProfileFiles() (paths []string) {
	chosen := in.Profile()
	if chosen.ContainerdConfig == nil {
		return nil
	}
	content, _ := chosen.ContainerdConfig(in.ProfileContext()) // withProfileContainerd reports a failure
	for _, file := range chosen.ConfigFiles {
		if path := in.profilePath(file.Name); file.OnAgents && strings.Contains(string(content), path) {
			paths = append(paths, path)
		}
	}
	return paths
}

// joinPlugins merges the arguments that turn admission plugins on, because audit tools read only the first. It leaves out
// the plugins that the user turns off, because the API server refuses a plugin that is both on and off.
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

// addProfile adds the profile's files and kernel settings to a plan, and the removal of the other profiles' files.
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

	for _, file := range chosen.ConfigFiles {
		if !in.isServer() && !file.OnAgents {
			continue
		}
		content, err := profile.Render(file, in.ProfileContext())
		if err != nil {
			errs = append(errs, fmt.Errorf("profile %q, for Kubernetes %s: %w", chosen.Name, in.Base().Kubernetes, err))
		}
		plan.Files = append(plan.Files, File{Path: in.profilePath(file.Name), Mode: profile.Mode(file.Kind), Content: content, Secret: file.Kind == profile.Encryption})
	}
	for _, secret := range chosen.SharedSecrets {
		if name := profile.InUse(chosen, secret.Name, in.Shared); name != "" && in.isServer() {
			plan.Files = append(plan.Files, File{Path: in.profilePath(name), Mode: 0o600, Content: in.Shared[name], Secret: true})
		}
	}
	unused := map[string]bool{}
	for _, other := range in.Profiles {
		for _, file := range other.ConfigFiles {
			unused[in.profilePath(file.Name)] = true
		}
		for _, secret := range other.SharedSecrets {
			unused[in.profilePath(secret.Name)] = true
			if secret.Replaces != "" {
				unused[in.profilePath(secret.Replaces)] = true
			}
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

// withSettings applies the profile's settings and then the user's to a kubelet config. The keys that they set come last in
// the file, in that order.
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

// profileStack returns the profile's objects as a stack. The other profiles' objects are retired.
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
