package fleet

import (
	"context"
	"maps"
	"slices"
	"strings"

	"keelson.dev/keelson/pkg/internal/model/clusterinfo"
	"keelson.dev/keelson/pkg/internal/model/health"
	"keelson.dev/keelson/pkg/internal/model/layout"
)

// preflight runs the checks that need the host's binary. It skips a host whose binary has not been delivered, as in a dry run.
func (f *Fleet) preflight(ctx context.Context) error {
	hosts := f.where(hasWork, func(h *host) bool { return h.wants.Build != "" })
	for _, h := range f.where(hasWork, func(h *host) bool { return !slices.Contains(hosts, h) }) {
		f.task(h, "check the host").skip("that needs the binary, which the host does not have yet")
	}
	if err := steps(func() error { return f.peekAtBuilds(ctx) }, f.checkVersions); err != nil {
		return err
	}
	if err := f.each(hosts, func(h *host) error {
		if isMember(h) && !needsReload(h) && !f.Force || !isMember(h) && (h.record != nil || isRunning(h)) {
			return nil
		}
		return f.task(h, "check the host").run(func(*task) error {
			problems, err := f.tryConfig(ctx, h, "coming")
			for _, warning := range problems.Only(health.Warning) {
				f.task(h, "check the host").warn(&fault{message: warning.Message, fix: warning.Fix})
			}
			if errs := problems.Only(health.Error); len(errs) > 0 {
				return &fault{"it cannot run this node", errs.Error(), ""}
			}
			return err
		})
	}); err != nil {
		return err
	}
	return f.checkPorts(ctx, slices.DeleteFunc(hosts, func(h *host) bool { return h.record != nil || isRunning(h) }))
}

// ports lists the TCP endpoints on the first host that the second host must be able to reach.
func ports(of, from *host) (list []string) {
	var numbers []uint16
	if isServer(of) {
		numbers = append(numbers, layout.APIPort, layout.NodeAPIPort)
	}
	if isServer(from) {
		numbers = append(numbers, layout.KubeletPort)
	}
	if isServer(of) && isServer(from) {
		numbers = append(numbers, layout.EtcdClientPort, layout.EtcdPeerPort)
	}
	for _, number := range numbers {
		list = append(list, "tcp/"+endpoint(of, number))
	}
	return list
}

// checkPorts makes blank hosts listen on a node's ports, and connects to those ports from the other blank hosts and from the
// servers. On a running node the kernel owns the VXLAN port, so that port is tried only on blank hosts: from every server, and
// from one other blank host.
func (f *Fleet) checkPorts(ctx context.Context, blank []*host) error {
	if len(blank) == 0 {
		return nil
	}
	overlay := func(h *host) []string {
		if network := f.where(isServer)[0].Config.Spec(); network.CNI != clusterinfo.Flannel || network.Flannel.Backend != clusterinfo.VXLAN {
			return nil
		}
		return []string{"udp/" + endpoint(h, layout.VXLANPort)}
	}
	releases := make([]func(), len(blank))
	err := f.each(blank, func(h *host) (err error) {
		_, releases[slices.Index(blank, h)], err = h.query(slices.Concat([]string{"answer_ports"}, ports(h, f.where(isServer)[0]), overlay(h))...).hold(ctx)
		return err
	})
	for _, release := range releases {
		defer release()
	}
	if err != nil {
		return f.task(nil, "open the ports").fail(err)
	}
	hosts := slices.Concat(blank, f.where(isMember, isServer, isHealthy))
	return f.each(hosts, func(h *host) error {
		var wanted []string
		i := slices.Index(blank, h)
		for j, other := range hosts {
			if other != h && (i >= 0 || j < len(blank)) {
				wanted = append(wanted, ports(other, h)...)
			}
			if i < 0 && j < len(blank) {
				wanted = append(wanted, overlay(other)...)
			}
		}
		if i >= 0 && len(blank) > 1 {
			wanted = append(wanted, overlay(blank[(i+1)%len(blank)])...)
		}
		return f.reach(ctx, h, wanted)
	})
}

func (f *Fleet) reach(ctx context.Context, h *host, wanted []string) error {
	if len(wanted) == 0 {
		return nil
	}
	var closed map[string]string
	err := f.task(h, "try the other hosts' ports").run(func(*task) error {
		return h.query(append([]string{"coming", "__ports", "reach"}, wanted...)...).decode(ctx, &closed)
	})
	if err != nil || len(closed) == 0 {
		return err
	}
	var lines []string
	for _, port := range slices.Sorted(maps.Keys(closed)) {
		lines = append(lines, port+": "+closed[port])
	}
	return f.task(h, "reach the other hosts").refuse("open them in the firewalls between the hosts", "these ports do not answer:\n%s", strings.Join(lines, "\n"))
}
