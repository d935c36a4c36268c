package inputs

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"net/netip"
	"os"
	"os/exec"
	"slices"
	"strings"
	"time"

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
	"keelson.dev/keelson/pkg/internal/platform/readlimit"
)

// checkOptions holds the config to the host, where a component would otherwise fail to start.
func checkOptions(in *Inputs) {
	refuse := func(key, fix string, err error) {
		if err != nil {
			in.Problems = append(in.Problems, health.Problem{
				Code: health.CodeOption, Severity: health.Error, Message: fmt.Sprintf("%s (%s): %v", key, in.Config.Origin(key), err), Fix: fix,
			})
		}
	}
	mustExist := func(key, path string) {
		if _, err := os.Stat(path); path != "" {
			refuse(key, "create it, or correct the path", err)
		}
	}
	mustExist("credentialProvider.config", in.Spec.CredentialProvider.Config)
	mustExist("credentialProvider.binDir", in.Spec.CredentialProvider.BinDir)
	for i, c := range []v1.Component{in.Spec.APIServer, in.Spec.ControllerManager, in.Spec.Scheduler} {
		for _, mount := range render.Mounts(c) {
			mustExist([]string{"apiServer", "controllerManager", "scheduler"}[i]+".extraMounts", mount.Host)
		}
	}
	if path := in.Spec.AuditPolicy; path != "" {
		read := func(profile.Context) ([]byte, error) { return readSmall(path) }
		_, err := profile.Render(profile.File{Name: path, Kind: profile.AuditPolicy, Render: read}, profile.Context{})
		refuse("auditPolicy", "correct the file, or its path", err)
	}
	if path := in.Spec.OIDC.CAFile; path != "" {
		var err error
		if in.oidcCA, err = readSmall(path); err == nil {
			_, err = cert.ParseCertsPEM(in.oidcCA)
		}
		refuse("oidc.caFile", "name a file of certificates in PEM", err)
	}
	if in.Record.Bound && in.IsServer() && in.Spec.VIP.Address != "" {
		refuse("bindAddress", "take it out", errors.New("the API would not answer at vip.address"))
	}
	if in.Spec.ExternalIP != "" && in.Spec.CloudProvider.Name != "" {
		refuse("externalIP", "take it out", errors.New("the cluster's cloud provider sets the Node's addresses"))
	}
	checkRuntime(in, refuse)
	checkGrace(in)
	const install = "install it, or correct the path"
	if _, err := exec.LookPath(in.Spec.Kubelet.Path); in.Spec.Kubelet.Path != "" {
		refuse("kubelet.path", install, err)
	}
	// Only the pods that ask for it fail.
	for _, name := range slices.Sorted(maps.Keys(in.Spec.Runtimes)) {
		if _, err := exec.LookPath(in.Spec.Runtimes[name]); err != nil {
			in.warn(health.CodeRuntimeMissing, install, fmt.Sprintf("the runtime %s cannot run: %v", name, err))
		}
	}
	if advertised, err := netip.ParseAddr(in.Spec.AdvertiseAddress); err == nil && in.Record.Address.IsValid() && advertised.Is4() != in.Record.Address.Is4() {
		refuse("advertiseAddress", "give one of that family", fmt.Errorf("%s is not of the cluster's primary family, as %s is", advertised, in.Record.Address))
	}
}

// readSmall reads a small file of the user's.
func readSmall(path string) ([]byte, error) {
	if info, err := os.Stat(path); err == nil && !info.Mode().IsRegular() {
		return nil, errors.New("it is not a regular file")
	}
	return readlimit.File(path, 1<<20)
}

func checkRuntime(in *Inputs, refuse func(key, fix string, err error)) {
	children, _ := supervise.Children(in.Layout.ChildrenDir)
	if running, _ := os.Readlink(in.Layout.ContainerdSocket); running != in.Spec.RuntimeEndpoint && children[component.Kubelet].Spec.Name != "" {
		refuse("runtimeEndpoint", "run `keelson stop` first", errors.New("the node's pods run in another containerd"))
	}
	if name, known := in.Spec.DefaultRuntime, append(in.Choices().RuntimeNames(), "runc"); name != "" && in.Spec.RuntimeEndpoint != "" {
		refuse("defaultRuntime", "take it out, and set it in that containerd's config", errors.New("it does not reach a containerd of your own"))
	} else if name != "" && !slices.Contains(known, name) {
		refuse("defaultRuntime", "install it, or add it under runtimes", fmt.Errorf("the node has no runtime %s, only %s", name, strings.Join(known, ", ")))
	}
	if in.Spec.RuntimeEndpoint != "" && in.Spec.Proxy.HTTP+in.Spec.Proxy.HTTPS != "" {
		in.warn(health.CodeOwnRuntime, "give it HTTPS_PROXY itself", "the key proxy does not reach a containerd of your own")
	}
}

// checkGrace holds maxGracePeriod to the time that systemd gives a stop.
func checkGrace(in *Inputs) {
	needed := config.Duration(in.Spec.MaxGracePeriod) + teardown.Overhead
	if in.Spec.MaxGracePeriod == "" || !systemd.Enabled() {
		return
	}
	ctx, cancel := context.WithTimeout(context.Background(), 5*time.Second)
	defer cancel()
	_ = systemd.With(ctx, func(systemd systemd.Systemd) error { // a stop that cannot ask systemd either says so itself
		if has := systemd.StopTimeout(ctx); has > 0 && has < needed {
			in.warn(health.CodeStopTimeout, fmt.Sprintf("set TimeoutStopSec=%.0f with `systemctl edit keelson` and `systemctl edit keelson-shutdown`, and run `keelson reload`", needed.Seconds()),
				fmt.Sprintf("maxGracePeriod is %s, and systemd gives a stop %s, so pods get only %s", in.Spec.MaxGracePeriod, has, has-teardown.Overhead))
		}
		return nil
	})
}
