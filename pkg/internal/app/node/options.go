package node

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"net/netip"
	"os"
	"os/exec"
	"slices"

	"k8s.io/client-go/util/cert"

	v1 "keelson.dev/keelson/pkg/apis/config/v1"
	"keelson.dev/keelson/pkg/internal/host/supervise"
	"keelson.dev/keelson/pkg/internal/host/systemd"
	"keelson.dev/keelson/pkg/internal/lifecycle/teardown"
	"keelson.dev/keelson/pkg/internal/model/component"
	"keelson.dev/keelson/pkg/internal/model/config"
	"keelson.dev/keelson/pkg/internal/model/health"
	"keelson.dev/keelson/pkg/internal/model/profile"
	"keelson.dev/keelson/pkg/internal/plan/render"
	"keelson.dev/keelson/pkg/internal/platform/atomicfile"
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
	if path := s.spec.AuditPolicy; path != "" {
		read := func(profile.Context) ([]byte, error) { return readSmall(path) }
		_, err := profile.Render(profile.File{Name: path, Kind: profile.AuditPolicy, Render: read}, profile.Context{})
		refuse("auditPolicy", "correct the file, or its path", err)
	}
	if path := s.spec.OIDC.CAFile; path != "" {
		var err error
		if s.oidcCA, err = readSmall(path); err == nil {
			_, err = cert.ParseCertsPEM(s.oidcCA)
		}
		refuse("oidc.caFile", "name a file of certificates in PEM", err)
	}
	if s.record.Bound && s.isServer() && s.spec.VIP.Address != "" {
		refuse("bindAddress", "take it out", errors.New("the API would not answer at vip.address"))
	}
	if s.spec.ExternalIP != "" && s.spec.CloudProvider.Name != "" {
		refuse("externalIP", "take it out", errors.New("the cluster's cloud provider sets the Node's addresses"))
	}
	s.checkRuntime(refuse)
	s.checkGrace()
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

// readSmall reads a small file of the user's.
func readSmall(path string) ([]byte, error) {
	if info, err := os.Stat(path); err == nil && !info.Mode().IsRegular() {
		return nil, errors.New("it is not a regular file")
	}
	return atomicfile.ReadLimited(path, 1<<20)
}

func (s *Survey) checkRuntime(refuse func(key, fix string, err error)) {
	children, _ := supervise.Children(s.Layout.ChildrenDir)
	if running, _ := os.Readlink(s.Layout.ContainerdSocket); running != s.spec.RuntimeEndpoint && children[component.Kubelet].Spec.Name != "" {
		refuse("runtimeEndpoint", "run `keelson stop` first", errors.New("the node's pods run in another containerd"))
	}
	if s.spec.RuntimeEndpoint != "" && s.spec.Proxy.HTTP+s.spec.Proxy.HTTPS != "" {
		s.warn("own-runtime", "give it HTTPS_PROXY itself", "the key proxy does not reach a containerd of your own")
	}
}

// checkGrace holds maxGracePeriod to the time that systemd gives a stop.
func (s *Survey) checkGrace() {
	needed := config.Duration(s.spec.MaxGracePeriod) + teardown.Overhead
	if s.spec.MaxGracePeriod == "" || !systemd.Enabled() {
		return
	}
	ctx, cancel := context.WithTimeout(context.Background(), checkTimeout)
	defer cancel()
	_ = systemd.With(ctx, func(systemd systemd.Systemd) error { // a stop that cannot ask systemd either says so itself
		if has := systemd.StopTimeout(ctx); has > 0 && has < needed {
			s.warn("stop-timeout", fmt.Sprintf("set TimeoutStopSec=%.0f with `systemctl edit keelson` and `systemctl edit keelson-shutdown`, and run `keelson reload`", needed.Seconds()),
				fmt.Sprintf("maxGracePeriod is %s, and systemd gives a stop %s, so pods get only %s", s.spec.MaxGracePeriod, has, has-teardown.Overhead))
		}
		return nil
	})
}
