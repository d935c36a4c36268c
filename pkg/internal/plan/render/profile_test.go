package render_test

import (
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"keelson.dev/keelson/pkg/internal/model/clusterinfo"
	"keelson.dev/keelson/pkg/internal/model/layout"
	"keelson.dev/keelson/pkg/internal/model/profile"
	"keelson.dev/keelson/pkg/internal/plan/render"
	"keelson.dev/keelson/pkg/internal/plan/render/rendertest"
)

func TestAProfileInAPlan(t *testing.T) {
	mine := profile.Profile{
		Name: "mine", RequiresSELinux: true,
		APIServerFlags: []profile.Flag{
			{Name: "--z", Value: profile.FactNodeName, From: profile.FromNode}, {Name: "--profiling", Value: "true"}, {Name: "--users", Value: "lost"},
			{Name: "--a", Value: "live", From: profile.FromSecret}, {Name: "--b", Value: "pending", From: profile.FromSecret},
			{Name: "--anonymous-auth", Value: "false"}, {Name: profile.EncryptionFlag, Value: "live", From: profile.FromSecret},
		},
		KubeletSettings: []profile.Setting{
			{Key: "podPidsLimit", Value: "4194304"}, {Key: "evictionHard.memory.available", Value: "1Gi"}, {Key: "cgroupRoot", Value: "a: #b"},
		},
		ConfigFiles:   []profile.File{{Name: "version", Render: func(c profile.Context) ([]byte, error) { return []byte(c.KubernetesVersion), nil }}},
		SharedSecrets: []profile.Secret{{Name: "live"}, {Name: "pending"}},
	}
	text := planText(t, func(in *render.Input) {
		in.Profiles, in.Config.Profile, in.Shared = []profile.Profile{mine}, "mine", map[string][]byte{"live": []byte("hush")}
		in.Config.APIServer.ExtraArgs = []string{"--users=win"}
	})
	text = strings.Join(strings.Fields(text), " ")
	for _, part := range []string{
		"- --z=one - --profiling=true - --a=/var/lib/keelson/config/live - --anonymous-auth=false - --users=win image:",
		"- --encryption-provider-config=/var/lib/keelson/config/encryption/config.yaml",
		"podPidsLimit: 4194304 evictionHard: imagefs.available: 15% imagefs.inodesFree: 5% memory.available: 1Gi nodefs.available: 10% nodefs.inodesFree: 5% cgroupRoot: 'a: #b' ",
		"file /var/lib/keelson/config/version: 0644 v1.0.0", "file /var/lib/keelson/config/live: 0600, content not shown",
		"tcpSocket:", "enable_selinux = true",
	} {
		if !strings.Contains(text, part) {
			t.Errorf("the plan lacks %q", part)
		}
	}
	if strings.Contains(text, "hush") || strings.Contains(text, "pending") {
		t.Error("the plan shows a secret, or uses one that not every server has")
	}
}

func planWithProfile(t *testing.T, p profile.Profile, change func(*render.Input)) *render.Plan {
	t.Helper()
	in := rendertest.Server(t, "/")
	p.Name = "mine"
	in.Profiles, in.Config.Profile = []profile.Profile{p}, p.Name
	change(&in)
	plan, err := in.Plan()
	must(t, err)
	return plan
}

// commandOf returns a component's command line, and the files whose change restarts the component.
func commandOf(plan *render.Plan, name string) (command string, inputs []string) {
	for _, process := range plan.Processes {
		if process.Name == name {
			return strings.Join(process.Args, " "), process.Inputs
		}
	}
	for _, pod := range plan.StaticPods {
		if pod.Pod.Name == name {
			return strings.Join(pod.Pod.Spec.Containers[0].Command, " "), pod.Inputs
		}
	}
	return "", nil
}

func contentOf(plan *render.Plan, path string) string {
	if i := slices.IndexFunc(plan.Files, func(f render.File) bool { return f.Path == path }); i >= 0 {
		return string(plan.Files[i].Content)
	}
	return ""
}

const configDir = "/var/lib/keelson/config/"

func TestEachComponentGetsItsFlagsAndTheirFiles(t *testing.T) {
	flags := []profile.Flag{{Name: "--v", Value: "2"}, {Name: "--file", Value: "both", From: profile.FromFile}, {Name: "--users", Value: "lost"}}
	dir := func(c profile.Context) ([]byte, error) { return []byte(c.ConfigDir), nil }
	p := profile.Profile{
		APIServerFlags: flags, ControllerManagerFlags: flags, SchedulerFlags: flags, EtcdFlags: flags, KubeletFlags: flags, KubeProxyFlags: flags,
		ConfigFiles: []profile.File{{Name: "both", OnAgents: true, Render: dir}, {Name: "servers", Render: dir}},
	}
	server := planWithProfile(t, p, func(in *render.Input) {
		c, win := &in.Config, []string{"--users=win"}
		c.APIServer.ExtraArgs, c.ControllerManager.ExtraArgs, c.Scheduler.ExtraArgs = win, win, win
		c.Etcd.ExtraArgs, c.Kubelet.ExtraArgs, c.KubeProxy.ExtraArgs = win, win, win
	})
	for _, list := range profile.FlagLists(p) {
		command, inputs := commandOf(server, list.Program)
		if !strings.HasSuffix(command, " --v=2 --file="+configDir+"both --users=win") || !slices.Contains(inputs, configDir+"both") {
			t.Errorf("%s runs with %s, and reads %q", list.Program, command, inputs)
		}
	}
	agent := planWithProfile(t, p, func(in *render.Input) { in.Node.Role, in.Secrets = clusterinfo.Agent, nil })
	if both, servers := contentOf(agent, configDir+"both"), contentOf(agent, configDir+"servers"); both+"/" != configDir || servers != "" {
		t.Errorf("an agent has the files %q and %q", both, servers)
	}
}

func TestAProfileAddsToTheServiceAccountKeys(t *testing.T) {
	p := profile.Profile{APIServerFlags: []profile.Flag{{Name: "--service-account-key-file", Value: "/old.pub"}}}
	command, _ := commandOf(planWithProfile(t, p, func(*render.Input) {}), "kube-apiserver")
	if !strings.HasSuffix(command, " --service-account-key-file=/etc/kubernetes/pki/sa.pub --service-account-key-file=/old.pub") {
		t.Errorf("got %s", command)
	}
}

func TestAProfilesMountsReachTheAPIServer(t *testing.T) {
	p := profile.Profile{APIServerMounts: []profile.Mount{{Path: "/run/hook", Writable: true}, {Path: "/etc/hook"}}}
	var got []string
	for _, mount := range planWithProfile(t, p, func(*render.Input) {}).StaticPods[0].Pod.Spec.Containers[0].VolumeMounts {
		if strings.HasSuffix(mount.MountPath, "/hook") {
			got = append(got, fmt.Sprintf("%s %t", mount.MountPath, mount.ReadOnly))
		}
	}
	if !slices.Equal(got, []string{"/run/hook false", "/etc/hook true"}) {
		t.Errorf("got %q", got)
	}
}

func TestKubeProxyLeavesAProfilesSysctlsAlone(t *testing.T) {
	for sysctl, want := range map[string]string{
		"net.netfilter.nf_conntrack_tcp_timeout_established=600": "--conntrack-tcp-timeout-established=0s",
		"net.netfilter.nf_conntrack_tcp_timeout_close_wait=60":   "--conntrack-tcp-timeout-close-wait=0s",
		"net.netfilter.nf_conntrack_max=65536":                   "--conntrack-max-per-core=0",
	} {
		command, _ := commandOf(planWithProfile(t, profile.Profile{Sysctls: []string{sysctl}}, func(*render.Input) {}), "kube-proxy")
		if !strings.Contains(command, want) || strings.Count(command, "--conntrack") != 1 {
			t.Errorf("%s: got %s", sysctl, command)
		}
	}
}

func TestAProfileAddsToContainerdsConfig(t *testing.T) {
	p := profile.Profile{
		ConfigFiles: []profile.File{{Name: "spec.json", OnAgents: true, Render: func(profile.Context) ([]byte, error) { return []byte("{}"), nil }}},
		ContainerdConfig: func(c profile.Context) ([]byte, error) {
			return fmt.Appendf(nil, `[plugins.'io.containerd.cri.v1.runtime'.containerd.runtimes]
				runc.base_runtime_spec = '%s/spec.json'
				crun.options.BinaryName = '/lost'`, c.ConfigDir), nil
		},
	}
	plan := planWithProfile(t, p, func(in *render.Input) { in.Config.Runtimes = map[string]string{"crun": "/usr/bin/crun"} })
	config := contentOf(plan, configDir+"containerd.toml")
	for _, part := range []string{"base_runtime_spec = '" + configDir + "spec.json'", "BinaryName = '/var/lib/keelson/bin/runc'", "BinaryName = '/usr/bin/crun'"} {
		if !strings.Contains(config, part) {
			t.Errorf("the config lacks %s:\n%s", part, config)
		}
	}
	if _, inputs := commandOf(plan, "containerd"); !slices.Contains(inputs, configDir+"spec.json") {
		t.Errorf("containerd restarts on a change of %q", inputs)
	}
}

func TestASecretIsUsedOnceEveryServerHasIt(t *testing.T) {
	p := profile.Profile{
		SharedSecrets:  []profile.Secret{{Name: "new", Replaces: "old"}, {Name: "unnamed"}},
		SchedulerFlags: []profile.Flag{{Name: "--secret", Value: "new", From: profile.FromSecret}},
		ConfigFiles:    []profile.File{{Name: "pointer", Render: func(c profile.Context) ([]byte, error) { return []byte(c.SecretPath("unnamed")), nil }}},
	}
	for shared, want := range map[string]string{"": "", "old": "old", "old new": "new", "new unnamed": "new"} {
		plan := planWithProfile(t, p, func(in *render.Input) {
			in.Shared = map[string][]byte{}
			for _, name := range strings.Fields(shared) {
				in.Shared[name] = []byte(name)
			}
		})
		command, _ := commandOf(plan, "kube-scheduler")
		_, got, _ := strings.Cut(command, "--secret="+configDir)
		if got != want || contentOf(plan, configDir+want) != want || slices.Contains(plan.Absent, render.MarkedFile{Path: configDir + "old"}) == (want == "old") {
			t.Errorf("with %q: the flag names %q, and these are removed: %v", shared, got, plan.Absent)
		}
		// No flag names this secret, but a file points to it.
		_, mounted := commandOf(plan, "kube-apiserver")
		if has := strings.Contains(shared, "unnamed"); slices.Contains(mounted, configDir+"unnamed") != has || (contentOf(plan, configDir+"pointer") != "") != has {
			t.Errorf("with %q: the API server sees %q", shared, mounted)
		}
	}
}

// Validation renders a file for the build's own version. Until an upgrade is committed the node renders it for the earlier one.
func TestAFileThatFailsForTheEarlierVersionFailsThePlan(t *testing.T) {
	in := rendertest.Server(t, "/")
	in.Build.Kubernetes, in.Held.Kubernetes, in.Config.Profile = "v1.2.0", "v1.1.0", "mine"
	in.Profiles = []profile.Profile{{Name: "mine", ConfigFiles: []profile.File{{Name: "file", Render: func(c profile.Context) ([]byte, error) {
		return nil, errors.New("not for " + c.KubernetesVersion)
	}}}}}
	if _, err := in.Plan(); fmt.Sprint(err) != `profile "mine", for Kubernetes v1.1.0: file: not for v1.1.0` {
		t.Errorf("got %v", err)
	}
}

func TestTheAuditLogsDirectoryIsMounted(t *testing.T) {
	for path, want := range map[string]bool{"/var/log/a/audit.log": true, "/devices/audit.log": true, "-": false, "/dev/stdout": false, "/proc/self/fd/1": false, "/audit.log": false} {
		text := planText(t, func(in *render.Input) { in.Config.APIServer.ExtraArgs = []string{"--audit-log-path=" + path} })
		if strings.Contains(text, "writable-0") != want {
			t.Errorf("%s: want a mount: %t", path, want)
		}
	}
}

// A profile's file must not be able to take the place of one of the engine's.
func TestTheEnginesConfigNamesAreReserved(t *testing.T) {
	in := rendertest.Server(t, "/")
	plan, err := in.Plan()
	must(t, err)
	for _, file := range plan.Files {
		if inside, _ := filepath.Rel(in.Layout.K8sConfigDir, file.Path); filepath.IsLocal(inside) && !slices.Contains(layout.ConfigNames(), strings.Split(inside, "/")[0]) {
			t.Errorf("%s is not in ConfigNames", inside)
		}
	}
}

func TestAProfileDecidesTheNodeShellUnlessTheConfigDoes(t *testing.T) {
	for _, c := range []struct {
		disabled bool
		given    *bool
		want     bool
	}{{false, nil, true}, {true, nil, false}, {true, new(true), true}, {false, new(false), false}} {
		in := render.Input{Profiles: []profile.Profile{{Name: "mine", DisableNodeShell: c.disabled}}}
		if in.Config.Profile, in.Config.Dashboard.NodeShell = "mine", c.given; in.NodeShell() != c.want {
			t.Errorf("%+v: %t", c, !c.want)
		}
	}
}
