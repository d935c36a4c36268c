package node

import (
	"fmt"
	"maps"
	"net/netip"
	"os"
	"os/exec"
	"slices"

	v1 "keelson.dev/keelson/pkg/apis/config/v1"
	"keelson.dev/keelson/pkg/internal/health"
	"keelson.dev/keelson/pkg/internal/render"
)

// checkOptions holds the config to the host, where a component would otherwise fail to start.
func (s *Survey) checkOptions() {
	refuse := func(key, fix string, err error) {
		if err != nil {
			s.Problems = append(s.Problems, health.Problem{
				Code: "option", Severity: health.Error, Message: fmt.Sprintf("%s (%s): %v", key, s.Config.Origin(key), err), Fix: fix,
			})
		}
	}
	mustExist := func(key, path string) {
		if _, err := os.Stat(path); path != "" {
			refuse(key, "create it, or correct the path", err)
		}
	}
	mustExist("credentialProvider.config", s.spec.CredentialProvider.Config)
	mustExist("credentialProvider.binDir", s.spec.CredentialProvider.BinDir)
	for i, c := range []v1.Component{s.spec.APIServer, s.spec.ControllerManager, s.spec.Scheduler} {
		for _, mount := range render.Mounts(c) {
			mustExist([]string{"apiServer", "controllerManager", "scheduler"}[i]+".extraMounts", mount.Host)
		}
	}
	const install = "install it, or correct the path"
	if _, err := exec.LookPath(s.spec.Kubelet.Path); s.spec.Kubelet.Path != "" {
		refuse("kubelet.path", install, err)
	}
	// Only the pods that ask for it fail.
	for _, name := range slices.Sorted(maps.Keys(s.spec.Runtimes)) {
		if _, err := exec.LookPath(s.spec.Runtimes[name]); err != nil {
			s.warn("runtime-missing", install, fmt.Sprintf("the runtime %s cannot run: %v", name, err))
		}
	}
	if advertised, err := netip.ParseAddr(s.spec.AdvertiseAddress); err == nil && s.record.Address.IsValid() && advertised.Is4() != s.record.Address.Is4() {
		refuse("advertiseAddress", "give one of that family", fmt.Errorf("%s is not of the cluster's primary family, as %s is", advertised, s.record.Address))
	}
}
