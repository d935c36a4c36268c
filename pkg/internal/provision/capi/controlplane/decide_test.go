package controlplane

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
)

// of reads machines such as "a b:outdated,down". Each is a sound voter in a failure domain of its own, unless it says otherwise.
func of(replicas, surge int, machines string) state {
	s := state{replicas: replicas, surge: surge, rolling: true, founded: true, answers: true}
	for text := range strings.FieldsSeq(machines) {
		name, traits, _ := strings.Cut(text, ":")
		is := func(trait string) bool { return slices.Contains(strings.Split(traits, ","), trait) }
		m := member{name: name, domain: name, votes: !is("new"), failed: is("failed"), marked: is("marked"), held: true, drained: is("drained")}
		m.up, m.deleting = m.votes && !is("down"), m.drained || is("draining")
		if m.serving = m.up && !is("nodeless"); is("outdated") {
			m.outdated = "yes"
		}
		s.members = append(s.members, m)
	}
	return s.counted()
}

func (s state) counted() state {
	s.voters, s.healthy = len(s.those(func(m member) bool { return m.votes })), len(s.those(func(m member) bool { return m.up }))
	return s
}

func with(s state, change func(*state)) state { change(&s); return s }

func TestDecide(t *testing.T) {
	unfounded := func(s *state) { s.founded, s.answers = false, false }
	specFault := func(s *state) { s.specFault = "a bad patch" }
	for name, tc := range map[string]struct {
		state state
		verb  verb
		on    string
	}{
		"the first":                      {with(of(3, 1, ""), unfounded), create, ""},
		"no second before it answers":    {with(of(3, 1, "a:new"), unfounded), wait, ""},
		"a first that failed":            {with(of(3, 1, "a:new,failed"), unfounded), remove, "a"},
		"it has no etcd to leave":        {with(of(3, 1, "a:new,drained"), unfounded), release, "a"},
		"never a second cluster":         {of(3, 1, ""), wait, ""},
		"one at a time":                  {of(3, 1, "a b:new"), wait, ""},
		"as wanted":                      {of(3, 1, "a b c"), rest, ""},
		"surge":                          {of(3, 1, "a:outdated b:outdated c"), create, ""},
		"after the surge":                {of(3, 1, "a b:outdated c:outdated d"), remove, "b"},
		"no surge":                       {of(3, 0, "a b:outdated c:outdated"), remove, "b"},
		"not for a spec that is unfit":   {with(of(3, 0, "a:outdated b:outdated c:outdated"), specFault), wait, ""},
		"not the only one":               {of(1, 0, "a:outdated"), wait, ""},
		"on delete":                      {with(of(3, 1, "a:outdated b c"), func(s *state) { s.rolling = false }), rest, ""},
		"the marked one first":           {of(1, 1, "a:outdated b:marked c"), remove, "b"},
		"the one that is down first":     {of(1, 1, "a b:down c"), remove, "b"},
		"no healthy one beside that":     {of(1, 1, "a:marked b:down c"), wait, ""},
		"unhealthy":                      {of(3, 1, "a b:down,failed c"), remove, "b"},
		"unhealthy, but needed":          {of(3, 1, "a:failed b:down c"), wait, ""},
		"unhealthy and alone":            {of(1, 1, "a:failed"), create, ""},
		"no quorum":                      {of(3, 1, "a:down,failed b:down,failed c"), wait, ""},
		"not before it is drained":       {of(3, 1, "a:draining b c"), wait, ""},
		"drained":                        {of(3, 1, "a:drained b c"), release, "a"},
		"drained, but needed":            {of(3, 1, "a:drained b:down c"), wait, ""},
		"what blocks it is replaced":     {of(3, 1, "a:drained b:down,failed c"), remove, "b"},
		"the only server is deleted":     {of(1, 1, "a:drained"), create, ""},
		"its successor has no Node yet":  {of(1, 1, "a:drained b:nodeless"), wait, ""},
		"a member without machine, down": {with(of(3, 1, "a b"), func(s *state) { s.voters++ }), wait, ""},
		"a machine is not restored yet":  {with(of(3, 1, "a b"), func(s *state) { s.voters, s.healthy, s.unclaimed = 3, 3, []string{"c"} }), wait, ""},
		"the emptiest domain":            {with(of(3, 1, "a b:outdated c"), func(s *state) { s.domains = []string{"a", "b", "c"} }), create, "b"},
	} {
		if got := tc.state.decide(); got.verb != tc.verb || got.on != tc.on {
			t.Errorf("%s: %+v, want verb %d on %q", name, got, tc.verb, tc.on)
		}
	}
}

// Whatever users and failures do meanwhile, no step costs the quorum, and the control plane ends as it was asked to be.
func TestStepsKeepTheQuorumAndConverge(t *testing.T) {
	for seed := range uint64(2000) {
		random := rand.New(rand.NewPCG(seed, 0))
		s := of(1+2*random.IntN(3), 1, "first")
		for round := range 300 {
			m := &s.members[random.IntN(len(s.members))]
			switch event := random.IntN(20); {
			case round > 60:
			case event == 0:
				if s.replicas = 1 + 2*random.IntN(3); s.replicas == 1 {
					s.surge = 1
				} else {
					s.surge = random.IntN(2)
				}
			case event == 1:
				for i := range s.members {
					s.members[i].outdated = "yes"
				}
			case event == 2:
				m.deleting = true
			case event == 3 && (!m.up || s.healthy-1 > s.voters/2):
				m.up, m.serving, m.failed = false, false, true
			}
			for i := range s.members {
				if m := &s.members[i]; random.IntN(2) == 0 && m.deleting {
					m.drained = true
				} else if !m.votes && !m.failed && !m.deleting && random.IntN(2) == 0 {
					m.votes, m.up, m.serving = true, true, true
				}
			}
			s = s.counted()
			switch next := s.decide(); next.verb {
			case create:
				s.members = append(s.members, member{name: fmt.Sprint("m", round), held: true})
			case remove:
				s.members[slices.IndexFunc(s.members, func(m member) bool { return m.name == next.on })].deleting = true
			case release:
				s.members = s.those(func(m member) bool { return m.name != next.on })
			}
			if s = s.counted(); s.healthy <= s.voters/2 {
				t.Fatalf("seed %d, round %d: the quorum is lost: %+v", seed, round, s)
			}
		}
		if good := s.those(func(m member) bool { return m.serving && m.outdated == "" && !m.deleting }); len(good) != s.replicas || len(s.members) != s.replicas {
			t.Fatalf("seed %d: it ends %q, as %+v", seed, s.decide().why, s)
		}
	}
}
