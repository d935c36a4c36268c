package fleet

import (
	"context"
	"maps"
	"slices"
	"strings"
)

// This file finds the host of a node when that host has been wiped or does not answer.

// nodeNames returns the name of each host's node, by the host's key. The servers keep this map in their notes.
func (f *Fleet) nodeNames() map[string]string {
	names := map[string]string{}
	for _, h := range f.where(isMember) {
		names[h.key()] = h.name
	}
	taken := slices.Collect(maps.Values(names))
	for _, h := range f.silentHosts() {
		if name := f.notedName(h); name != "" && !slices.Contains(taken, name) {
			names[h.key()] = name
		}
	}
	return names
}

func (f *Fleet) notedName(h *host) string {
	for _, server := range f.where(isMember, isServer) {
		if name := server.notes.Nodes[h.key()]; name != "" {
			return name
		}
	}
	return ""
}

// isOn reports whether a node is, or was, on a host.
func (f *Fleet) isOn(m member, h *host) bool {
	if h.conn != nil {
		return slices.Contains(m.Addresses, h.address)
	}
	switch noted := f.notedName(h); {
	case h.Name == m.Name || slices.Contains(m.Addresses, h.InternalAddress):
		return true
	case noted != "":
		return noted == m.Name
	}
	return slices.ContainsFunc(h.resolved, func(address string) bool { return slices.Contains(m.Addresses, address) })
}

// hostOf finds the host of a node, or returns nil. If two hosts match, it prefers the host that stays in the fleet.
func (f *Fleet) hostOf(m member) *host {
	for _, matches := range []func(*host) bool{
		func(h *host) bool { return f.isOn(m, h) && (h.conn != nil || !h.Reset) },
		func(h *host) bool { return f.isOn(m, h) },
		func(h *host) bool { return h.name == m.Name && !h.Reset },
	} {
		if i := slices.IndexFunc(f.hosts, matches); i >= 0 {
			return f.hosts[i]
		}
	}
	return nil
}

// removeFormer handles the cluster's nodes that no host has a record of. It removes a node whose host was wiped or given up, and
// warns of the others.
func (f *Fleet) removeFormer(ctx context.Context, server *host) error {
	silent := f.silentHosts()
	_ = f.each(silent, func(h *host) error { h.resolved = h.SSH.Addresses(ctx); return nil })
	var strangers []string
	for _, m := range f.members {
		if slices.ContainsFunc(f.where(), func(h *host) bool { return h.record != nil && !h.record.Removed && h.record.NodeName == m.Name }) {
			continue
		} else if h := f.hostOf(m); h == nil {
			strangers = append(strangers, m.Name)
		} else if err := f.removeIfGone(ctx, server, h, m); err != nil {
			return err
		}
	}
	for _, h := range silent {
		if isLeaving(h) && h.name == "" && h.Name == "" && f.notedName(h) == "" && len(strangers) > 0 {
			return f.task(h, "find its node").fail(faultf("give the host the key name, with its node's name; or take it out of the fleet file, if it has no node",
				"it does not answer, and it is not known whether it is one of these nodes: %s", strings.Join(strangers, ", ")))
		}
	}
	for _, name := range strangers {
		if len(silent) == 0 {
			f.task(nil, "compare the nodes").warn(faultf("add its host to the fleet file, or run `keelson node remove "+name+"` on a server", "the node %s is not in the fleet file, and is left alone", name))
		}
	}
	return nil
}

func (f *Fleet) removeIfGone(ctx context.Context, server, h *host, m member) error {
	t := f.task(h, "remove its former node, "+m.Name)
	switch {
	case !h.selected || h.conn == nil && !h.Reset:
		return nil
	case h.conn == nil:
		// The node may still run, with only sshd down. resetMarkedHosts then drains it like any other node.
		if h.name, h.stillRuns = m.Name, m.Status == "Ready" || m.Status == "Unknown"; h.stillRuns {
			return nil
		}
	case !f.isOn(m, h) && m.Status == "Ready":
		return t.fail(faultf("give the host another name", "a node of its name is running at %s", strings.Join(m.Addresses, ", ")))
	case !f.isOn(m, h):
		if err := t.refuse("if that is gone for good, run `keelson node remove "+m.Name+"` on a server", "the cluster has a node of its name at %s", strings.Join(m.Addresses, ", ")); err != nil {
			return err
		}
	case h.record == nil:
		// A node writes its record before it enrols. If there is still no record, the listed node is not a join that began after
		// the facts were gathered.
		if text, err := h.query("content", h.dataDir()+"/node.json").text(ctx); err != nil {
			return t.fail(err)
		} else if text != "" {
			return nil
		}
	}
	return f.task(h, t.Task).change(func(t *task) error { return f.remove(ctx, t, server, m.Name, "--force", "--timeout", "1m") })
}
