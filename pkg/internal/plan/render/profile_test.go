package render_test

import (
	"path/filepath"
	"slices"
	"strings"
	"testing"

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
