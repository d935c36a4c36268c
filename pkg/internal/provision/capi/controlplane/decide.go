package controlplane

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"keelson.dev/keelson/pkg/internal/cluster/etcd"
)

// The rules, as a pure function. Each pass takes one step, and needs nothing of the pass before.

// member is a machine, and its server.
type member struct {
	name, domain string
	// votes and up are about its member of etcd. It is sound if its API server is ready too, and the Machine knows its Node.
	votes, up, sound bool
	// outdated says why it is.
	outdated string
	// failed is a MachineHealthCheck's verdict, and marked the user's wish that it goes first.
	failed, marked bool
	// deleting is set from its deletion on. It is held until it has left etcd, and drained when only that is left to do.
	deleting, held, drained bool
}

type state struct {
	// members are the oldest first.
	members []member
	// voters and healthy count etcd's members, also those that have no machine.
	voters, healthy int
	// unclaimed names the healthy servers that have no machine, as while a management cluster is being restored.
	unclaimed []string
	// founded is set once the cluster has ever answered, and answers if it does now.
	founded, answers bool

	replicas, surge int
	rolling         bool
	domains         []string
	// unfit says why no machine can be made. None is then given up in the hope of another.
	unfit string
}

type verb int

const (
	rest verb = iota
	wait
	create
	// remove deletes a Machine, and release lets its deletion go on, once it is out of etcd.
	remove
	release
)

type step struct {
	verb verb
	// on is a machine's name, or the failure domain of a new one.
	on, why string
}

func waitFor(format string, args ...any) step {
	return step{wait, "", "waiting for " + fmt.Sprintf(format, args...)}
}

func (s state) decide() step {
	if going := s.those(func(m member) bool { return m.deleting }); len(going) > 0 {
		return s.seeOff(going)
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
	case !s.founded && len(failed) > 0 && s.unfit == "":
		return step{remove, failed[0].name, "replacing " + failed[0].name + ", which has failed to start the cluster"}
	case !s.answers:
		return waitFor("the cluster to answer")
	case len(failed) > 0:
		return s.remedy(failed)
	case rolling && count < s.replicas+s.surge && count-len(outdated) < s.replicas, count < s.replicas:
		if unsound := s.unsound(""); unsound != "" {
			return waitFor("%s to be healthy", unsound)
		}
		return s.grow("adding a machine")
	case rolling && count == s.replicas && s.unfit != "":
		return waitFor("a spec that machines can be made from: %s", s.unfit)
	case rolling || count > s.replicas:
		going := s.spare()
		if unsound := s.unsound(going.name); unsound != "" {
			return waitFor("%s to be healthy", unsound)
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

// unsound names the machines that are, but for one.
func (s state) unsound(except string) string {
	var names []string
	for _, m := range s.those(func(m member) bool { return !m.sound && m.name != except }) {
		names = append(names, m.name)
	}
	if names == nil && s.healthy < s.voters && !slices.ContainsFunc(s.members, func(m member) bool { return m.votes && !m.up }) {
		return "a member of etcd that has no machine"
	}
	return strings.Join(names, ", ")
}

// canLose reports whether etcd has a quorum, and keeps it without a member.
func (s state) canLose(m member) bool {
	voters, healthy := s.voters, s.healthy
	if m.votes {
		if voters--; m.up {
			healthy--
		}
	}
	return s.answers && s.healthy >= etcd.Majority(s.voters) && healthy >= etcd.Majority(voters)
}

func (s state) seeOff(going []member) step {
	// One that is down goes first, since that leaves more room.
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
	// What stands in its way may have failed for good.
	if failed := s.those(func(m member) bool { return m.failed && !m.deleting && s.canLose(m) }); len(failed) > 0 {
		return s.remedy(failed)
	}
	return waitFor("etcd to be able to do without %s", going[i].name)
}

// othersServe keeps the last server with a Node until its successor has one, since all that manages the cluster goes through Nodes.
func (s state) othersServe(m member) bool {
	return !m.sound || slices.ContainsFunc(s.members, func(other member) bool { return other.name != m.name && other.sound && (!other.deleting || other.held) })
}

func (s state) remedy(failed []member) step {
	if s.unfit != "" {
		return waitFor("a spec that machines can be made from: %s", s.unfit)
	}
	for _, up := range []bool{false, true} {
		for _, m := range failed {
			// The loss of a working member is not risked until the last one has been made good.
			if m.up == up && s.canLose(m) && (!up || len(s.members) >= s.replicas && len(s.those(func(m member) bool { return !m.sound && !m.failed })) == 0) {
				return step{remove, m.name, "replacing " + m.name + ", which is unhealthy"}
			}
		}
	}
	if s.healthy == s.voters && len(s.those(func(m member) bool { return !m.up })) == 0 && (len(s.members) < s.replicas || s.voters == 1) {
		return s.grow("adding a machine, so that " + failed[0].name + " can be replaced")
	}
	return waitFor("etcd to be able to do without %s, which is unhealthy", failed[0].name)
}

// grow chooses the failure domain with the fewest machines that stay, and then with the fewest of all.
func (s state) grow(why string) step {
	if s.unfit != "" {
		return waitFor("a spec that machines can be made from: %s", s.unfit)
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

// spare chooses the machine to do without.
func (s state) spare() member {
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
		return cmp.Or(first(a.marked, b.marked), first(a.outdated != "", b.outdated != ""), first(!a.sound, !b.sound),
			first(astray(a), astray(b)), s.crowd(b.domain)-s.crowd(a.domain))
	})
}
