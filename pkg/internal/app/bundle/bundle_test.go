package bundle

import (
	"fmt"
	"runtime/debug"
	"strings"
	"testing"

	"keelson.dev/keelson/pkg/internal/platform/version"
)

func TestOnlyABuildOfTheSameComponentsTakesThePayload(t *testing.T) {
	build := func() *debug.BuildInfo {
		info := &debug.BuildInfo{
			Main: debug.Module{Path: "example.com/acme"}, Deps: []*debug.Module{{Path: version.Module}},
			Settings: []debug.BuildSetting{{Key: "GOARCH", Value: "amd64"}, {Key: "CGO_ENABLED", Value: "0"}},
		}
		for _, path := range version.ComponentModules() {
			info.Deps = append(info.Deps, &debug.Module{Path: path, Version: "v1.0.0"})
		}
		return info
	}
	for want, change := range map[string]func(*debug.BuildInfo){
		"<nil>":                          func(*debug.BuildInfo) {},
		"it is not built on keelson.dev": func(b *debug.BuildInfo) { b.Deps = b.Deps[1:] },
		"it has k8s.io/kubernetes v1.0.1, and the payload is for v1.0.0": func(b *debug.BuildInfo) { b.Deps[1].Version = "v1.0.1" },
		"containerd/v2 v2.0.0, and":                                      func(b *debug.BuildInfo) { b.Deps[3].Replace = &debug.Module{Version: "v2.0.0"} },
		"it has GOARCH=arm64, and needs amd64":                           func(b *debug.BuildInfo) { b.Settings[0].Value = "arm64" },
		"it has CGO_ENABLED=1, and needs 0":                              func(b *debug.BuildInfo) { b.Settings[1].Value = "1" },
	} {
		theirs := build()
		change(theirs)
		if got := fmt.Sprint(compatible(build(), theirs)); !strings.Contains(got, want) {
			t.Errorf("got %s, want %s", got, want)
		}
	}
}
