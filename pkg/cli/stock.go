package cli

import (
	"keelson.dev/keelson/pkg/internal/ops/toolsets"
	"keelson.dev/keelson/pkg/internal/security/cis"
	"keelson.dev/keelson/pkg/internal/security/selinux"
	"keelson.dev/keelson/pkg/internal/stacks/cilium"
	"keelson.dev/keelson/pkg/internal/stacks/coredns"
	"keelson.dev/keelson/pkg/internal/stacks/helmcharts"
	"keelson.dev/keelson/pkg/internal/stacks/ingress"
	"keelson.dev/keelson/pkg/internal/stacks/kubevip"
	"keelson.dev/keelson/pkg/internal/stacks/metricsserver"
	"keelson.dev/keelson/pkg/internal/stacks/metricstargets"
	"keelson.dev/keelson/pkg/internal/stacks/nodesettings"
	"keelson.dev/keelson/pkg/internal/stacks/storage"
)

// stock builds the stock distribution. It may use only what this package exports, and a test checks that.
func stock() Option {
	return Combine(
		WithStack(coredns.Name, coredns.Render, StackController(coredns.Spread), StackController(coredns.Rescue)),
		WithStack(kubevip.Name, kubevip.Render, StackWhen(kubevip.Wanted), StackStaticPod(kubevip.PodFile)),
		WithStack(cilium.Name, cilium.Render, StackReplaceable(), StackWhen(cilium.Wanted)),
		WithStack(storage.Local, storage.RenderLocal, StackReplaceable(), StackController(storage.LocalController)),
		WithStack(metricsserver.Name, metricsserver.Render, StackReplaceable(), StackController(metricsserver.Controller)),
		WithStack(storage.NFS, storage.RenderNFS, StackReplaceable(), StackOptIn(), StackController(storage.NFSController)),
		WithStack(ingress.Name, ingress.Render, StackReplaceable(), StackOptIn()),
		WithStack(metricstargets.Name, metricstargets.Render, StackReplaceable(), StackOptIn()),
		WithStack(helmcharts.Name, helmcharts.Render, StackReplaceable()),
		WithStack(nodesettings.Name, nodesettings.Render),
		WithProfile(cis.Profiles()...),
		WithAuditCheck(cis.Checks()...),
		WithAuditCheck(selinux.Checks()...),
		WithToolSet(toolsets.All()...),
	)
}
