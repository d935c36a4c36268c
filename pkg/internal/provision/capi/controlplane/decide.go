package controlplane

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"keelson.dev/keelson/pkg/internal/cluster/etcd"
)

// This file holds the control plane's rules, as a pure function. Each reconciliation takes one step, from the observed state alone.

// member is a machine, and its server.
type member struct {
	name, domain string
	// votes and up describe the server's etcd member. serving is set if the API server is ready too, and the Machine has its Node.
	votes, up, serving bool
	// outdated says why the machine must be replaced, or is empty.
	outdated string
	// failed is set if a MachineHealthCheck asks for remediation. marked is set if the user wants this machine deleted first.
	failed, marked bool
	// deleting is set once the Machine's deletion has begun. held is set while our hook holds it, until the server has left
	// etcd. drained is set when only that hook is left.
	deleting, held, drained bool
}

type state struct {
	// members is sorted by age, oldest first.
	members []member
	// voters and healthy count etcd's members, also those that have no machine.
	voters, healthy int
	// unclaimed names the healthy servers that have no machine, as while a management cluster is being restored.
	unclaimed []string
	// founded is set if the cluster has ever answered. answers is set if it answers now.
	founded, answers bool

	replicas, surge int
	rolling         bool
	domains         []string
	// specFault says why no machine can be created. While it is set, no machine is deleted to be replaced.
	specFault string
}

type verb int

const (
	rest verb = iota
	wait
	create
	// remove deletes a Machine. release removes its server from etcd, and lets the deletion go on.
	remove
	release
)

type step struct {
	verb verb
	// on is the name of a machine, or the failure domain for a new machine.
	on, why string
}

func waitFor(format string, args ...any) step {
	return step{wait, "", "waiting for " + fmt.Sprintf(format, args...)}
}

func (s state) decide() step {
	if going := s.those(func(m member) bool { return m.deleting }); len(going) > 0 {
		return s.finishDeletions(going)
	}
	outdated := s.those(func(m member) bool { return m.outdated != "" })
	failed := s.those(func(m member) bool { return m.failed })
	count, rolling := len(s.members), s.rolling && len(outdated) > 0
	switch {
	case len(s.unclaimed) > 0:
		return waitFor("the Machines of these servers: %s; restore those, or run `keelson node remove` on a server", strings.Join(s.unclaimed, ", "))
	case count == 0 && s.founded:
		return step{wait, "", "every server is gone, and a new one would start an empty cluster; restore a snapshot, or make a new Cluster"}
	case count == 0:
		return s.grow("starting the cluster")
	case !s.founded && len(failed) > 0 && s.specFault == "":
		return step{remove, failed[0].name, "replacing " + failed[0].name + ", which has failed to start the cluster"}
	case !s.answers:
		return waitFor("the cluster to answer")
	case len(failed) > 0:
		return s.remedy(failed)
	case rolling && count < s.replicas+s.surge && count-len(outdated) < s.replicas, count < s.replicas:
		if notServing := s.notServing(""); notServing != "" {
			return waitFor("%s to be healthy", notServing)
		}
		return s.grow("adding a machine")
	case rolling && count == s.replicas && s.specFault != "":
		return waitFor("a spec that machines can be made from: %s", s.specFault)
	case rolling || count > s.replicas:
		going := s.chooseToRemove()
		if notServing := s.notServing(going.name); notServing != "" {
			return waitFor("%s to be healthy", notServing)
		} else if !s.canLose(going) {
			return waitFor("etcd to be able to do without %s", going.name)
		}
		return step{remove, going.name, "removing " + going.name}
	}
	return step{}
}

func (s state) those(are func(member) bool) []member {
	return slices.DeleteFunc(slices.Clone(s.members), func(m member) bool { return !are(m) })
}

// notServing names the machines that are not serving, other than except.
func (s state) notServing(except string) string {
	var names []string
	for _, m := range s.those(func(m member) bool { return !m.serving && m.name != except }) {
		names = append(names, m.name)
	}
	if names == nil && s.healthy < s.voters && !slices.ContainsFunc(s.members, func(m member) bool { return m.votes && !m.up }) {
		return "a member of etcd that has no machine"
	}
	return strings.Join(names, ", ")
}

// canLose reports whether etcd has a quorum, and would keep it without m.
func (s state) canLose(m member) bool {
	voters, healthy := s.voters, s.healthy
	if m.votes {
		if voters--; m.up {
			healthy--
		}
	}
	return s.answers && s.healthy >= etcd.Majority(s.voters) && healthy >= etcd.Majority(voters)
}

func (s state) finishDeletions(going []member) step {
	// A member that is down goes first, since that leaves etcd more margin.
	for _, up := range []bool{false, true} {
		for _, m := range going {
			if m.held && m.drained && m.up == up && (!s.founded || s.canLose(m) && s.othersServe(m)) {
				return step{release, m.name, "taking " + m.name + " out of etcd"}
			}
		}
	}
	i := slices.IndexFunc(going, func(m member) bool { return m.held && m.drained })
	switch {
	case i < 0:
		return waitFor("%s to be deleted", going[0].name)
	case len(going) == len(s.members) && s.answers && s.voters == 1:
		return s.grow("adding a machine, so that the only server can go")
	}
	// A failed machine may be what blocks the removal, so replace that machine first.
	if failed := s.those(func(m member) bool { return m.failed && !m.deleting && s.canLose(m) }); len(failed) > 0 {
		return s.remedy(failed)
	}
	return waitFor("etcd to be able to do without %s", going[i].name)
}

// othersServe reports whether another server can take over from m. The last server with a Node stays until its successor has a
// Node, since the cluster is managed through its Nodes.
func (s state) othersServe(m member) bool {
	return !m.serving || slices.ContainsFunc(s.members, func(other member) bool {
		return other.name != m.name && other.serving && (!other.deleting || other.held)
	})
}

func (s state) remedy(failed []member) step {
	if s.specFault != "" {
		return waitFor("a spec that machines can be made from: %s", s.specFault)
	}
	for _, up := range []bool{false, true} {
		for _, m := range failed {
			// A working member is removed only after the previous loss has been made good.
			if m.up == up && s.canLose(m) && (!up || len(s.members) >= s.replicas && len(s.those(func(m member) bool { return !m.serving && !m.failed })) == 0) {
				return step{remove, m.name, "replacing " + m.name + ", which is unhealthy"}
			}
		}
	}
	if s.healthy == s.voters && len(s.those(func(m member) bool { return !m.up })) == 0 && (len(s.members) < s.replicas || s.voters == 1) {
		return s.grow("adding a machine, so that " + failed[0].name + " can be replaced")
	}
	return waitFor("etcd to be able to do without %s, which is unhealthy", failed[0].name)
}

// grow adds a machine. It chooses the failure domain with the fewest machines that stay, and then with the fewest machines in all.
func (s state) grow(why string) step {
	if s.specFault != "" {
		return waitFor("a spec that machines can be made from: %s", s.specFault)
	} else if len(s.domains) == 0 {
		return step{create, "", why}
	}
	staying := func(domain string) int {
		return len(s.those(func(m member) bool {
			return m.domain == domain && (m.outdated == "" || !s.rolling) && !m.deleting && !m.failed
		}))
	}
	return step{create, slices.MinFunc(s.domains, func(a, b string) int {
		return cmp.Or(staying(a)-staying(b), s.crowd(a)-s.crowd(b), cmp.Compare(a, b))
	}), why}
}

func (s state) crowd(domain string) int {
	return len(s.those(func(m member) bool { return m.domain == domain }))
}

// chooseToRemove chooses the machine to delete in a rollout or a scale-down.
func (s state) chooseToRemove() member {
	first := func(a, b bool) int {
		if a == b {
			return 0
		} else if a {
			return -1
		}
		return 1
	}
	astray := func(m member) bool { return len(s.domains) > 0 && !slices.Contains(s.domains, m.domain) }
	return slices.MinFunc(s.members, func(a, b member) int {
		return cmp.Or(first(a.marked, b.marked), first(a.outdated != "", b.outdated != ""), first(!a.serving, !b.serving),
			first(astray(a), astray(b)), s.crowd(b.domain)-s.crowd(a.domain))
	})
}
