package fleet

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"slices"
	"strings"
	"time"

	"keelson.dev/keelson/pkg/internal/model/config"
)

const (
	maxClockSkew = 30 * time.Second
	resetFirst   = "mark it `reset: true` and apply, and then add it again"
)

// validate checks the gathered facts. It runs before anything is changed.
func (f *Fleet) validate(context.Context) error {
	f.worked.Store(true)
	var errs []error
	for _, h := range f.where() {
		errs = append(errs, f.checkOwner(h), f.checkData(h))
		if !isUnsettled(h) {
			errs = append(errs, f.checkDistinct(h))
		}
		if isKept(h) && !isUnsettled(h) {
			errs = append(errs, f.checkHost(h))
		}
	}
	if err := errors.Join(errs...); err != nil {
		return err
	}
	return errors.Join(f.checkClocks(), f.checkCluster())
}

// checkOwners refuses hosts of another fleet or cluster. No flag overrides it.
func (f *Fleet) checkOwners(context.Context) (err error) {
	f.worked.Store(true)
	for _, h := range f.where() {
		err = errors.Join(err, f.checkOwner(h))
	}
	return err
}

func (f *Fleet) checkOwner(h *host) error {
	if err := f.ownershipError(h); err != nil {
		return f.task(h, "check its cluster").fail(err)
	}
	return nil
}

// ownershipError says why a host does not belong to this fleet, or returns nil.
func (f *Fleet) ownershipError(h *host) error {
	isNamedOurs := func(h *host) bool { return slices.Contains([]string{"", f.spec.Name, f.FormerName}, h.notes.Cluster) }
	if !isMember(h) {
		return nil
	} else if !isNamedOurs(h) {
		return faultf("see that this is the right file; to rename a fleet, apply with --former-name "+h.notes.Cluster,
			"it belongs to the fleet %q, and this file describes %q", h.notes.Cluster, f.spec.Name)
	} else if first := slices.Concat(f.where(isMember, isServer, isNamedOurs), f.where(isMember, isNamedOurs))[0]; !sharesCA(h, first) {
		return faultf("take one of them out of the fleet file, or run `keelson reset` on it", "it is a node of another cluster than %s is", first.label)
	}
	return nil
}

// checkData refuses a node whose data directory is missing. Its disk may only be unmounted, so it must not pass for a blank host.
func (f *Fleet) checkData(h *host) error {
	var copied record
	if h.record != nil || json.Unmarshal([]byte(h.facts["copy"]), &copied) != nil {
		return nil
	}
	return f.task(h, "check its cluster").fail(faultf("mount that, or give it as dataDir; if it is lost, run `keelson reset` there",
		"it is the node %s, whose data in %s is not found in %s", copied.NodeName, copied.DataDir, h.dataDir()))
}

func (f *Fleet) checkDistinct(h *host) error {
	t := f.task(h, "compare with the other hosts")
	for _, other := range f.where(not(isUnsettled), func(other *host) bool { return !other.Reset && !h.Reset || isMember(other) && isMember(h) }) {
		switch {
		case other == h:
			return nil
		case other.name == h.name:
			return t.fail(faultf("give one of them the key name", "its node's name, %s, is also that of %s", h.name, other.label))
		case other.address == h.address:
			return t.fail(faultf("give each the key internalAddress", "its address, %s, is also that of %s", h.address, other.label))
		case other.facts["id"] == h.facts["id"] && h.facts["id"] != "":
			return t.refuse("on one of them delete /etc/machine-id, and run systemd-machine-id-setup", "its machine id is also that of %s", other.label)
		}
	}
	return nil
}

func (f *Fleet) checkHost(h *host) error {
	t := f.task(h, "compare with its description")
	_, badName := config.NodeName(h.name)
	_, badAddress := config.Address(h.address)
	switch {
	case badName != nil:
		return t.fail(faultf("give it the key name", "%s: its host name, %q, is no name for a node", h.At, h.name))
	case badAddress != nil || !h.has(h.address):
		return t.fail(faultf("give the one at which the other hosts reach it as internalAddress", "%s: %q is not an address of its network interfaces", h.At, h.address))
	case isMember(h) && h.record.Role != h.Role:
		return t.fail(faultf(resetFirst, "%s: it is %s, and a node keeps its role", h.At, h.record.Role.WithArticle()))
	case isMember(h) && h.name != cmp.Or(h.Name, h.name):
		return t.fail(faultf(resetFirst, "%s: it is the node %s, and a node keeps its name", h.At, h.name))
	}
	return nil
}

// checkClocks compares each host's clock with the median of all hosts. This computer's clock does not matter.
func (f *Fleet) checkClocks() (err error) {
	hosts := f.where()
	slices.SortFunc(hosts, func(a, b *host) int { return cmp.Compare(a.ahead, b.ahead) })
	for _, h := range hosts {
		middle := hosts[len(hosts)/2]
		if skew := (h.ahead - middle.ahead).Abs(); skew > maxClockSkew && isKept(h) {
			err = errors.Join(err, f.task(h, "compare clocks").refuse("set the clocks, as with chrony", "its clock is %s off that of %s", skew.Round(time.Second), middle.label))
		}
	}
	return err
}

// checkCluster keeps a second cluster from being started. No flag overrides it.
func (f *Fleet) checkCluster() error {
	t, servers := f.task(nil, "find the cluster"), f.where(isMember, isServer)
	silent := slices.DeleteFunc(f.silentHosts(), not(isServer))
	if len(servers) > 0 {
		return f.checkExisting(t, servers, len(silent))
	}
	agents, founder := f.where(isMember, isAgent, not(isLeaving)), f.founder()
	switch {
	case len(silent) > 0:
		return t.fail(faultf("bring it back, or take it out of the fleet file", "no cluster is started while a server that may hold one does not answer: %s", strings.Join(labels(silent), ", ")))
	case founder == nil:
		return t.fail(faultf("add a server to --limit", "there is no cluster yet, and no server to start one on"))
	case f.RestoreFrom != "":
	case len(agents) > 0:
		return t.fail(faultf("bring it back with --restore-from, or start over with `keelson fleet reset`", "%s is an agent of a cluster that none of the servers has", agents[0].label))
	case founder.notes.Restored != "":
		return t.fail(faultf("pass --restore-from again, or start over with `keelson fleet reset`", "%s was started from a snapshot, and has no cluster now", founder.label))
	}
	return nil
}

func (f *Fleet) checkExisting(t *task, servers []*host, silent int) error {
	if f.RestoreFrom != "" {
		sum, _ := f.sources.checksum(f.RestoreFrom) // it was read at the start
		if !slices.ContainsFunc(servers, func(h *host) bool { return h.notes.Restored == sum }) {
			return t.fail(faultf("run `keelson fleet reset` first, or `keelson snapshot restore` on a server", "--restore-from is for blank servers, and %s has a cluster", servers[0].label))
		}
	}
	for _, h := range servers {
		if quorum := h.status.Etcd; quorum != nil && !quorum.Held && 2*len(servers) <= quorum.Voters {
			fix := "run `keelson repair quorum` on " + h.label + ", and apply again"
			if silent > 0 {
				fix = "bring the others back; if they are gone for good, " + fix
			}
			return t.fail(faultf(fix, "only %d of the cluster's %d servers are here, which is no quorum", len(servers), quorum.Voters))
		}
	}
	return nil
}

// founder returns the server that is to start the cluster, or nil if a cluster exists.
func (f *Fleet) founder() *host {
	if servers := f.where(isKept, isServer); len(servers) > 0 && len(f.where(isMember, isServer)) == 0 {
		return servers[0]
	}
	return nil
}
