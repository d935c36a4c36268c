package fleet

import (
	"strings"
	"testing"
)

func TestAnUpgradeTakesServersOneByOneAndOneAgentFirst(t *testing.T) {
	tellOfCluster(t, "a1 a2 a3 s1 s2 s3", func(s *story) {
		s.keys = "  upgrade: {batch: 5}\n"
		s.release("v0.1.1", "v1.37.1")
		s.add("a4")
		s.succeeds((*Fleet).Apply)
		s.equal("upgrades, and the join", s.waves("upgrade", "start"), "s1 | s2 | s3 | a1 | a2 a3 | a4")
		s.equal("upgraded", s.runningVersion("v0.1.1"), "a1 a2 a3 a4 s1 s2 s3")
	})
}

func TestAnUpgradeStopsAtAHostThatKeepsItsOldBuild(t *testing.T) {
	tellOfCluster(t, "s1 s2 s3 a1", func(s *story) {
		s.release("v0.1.1", "v1.37.1")
		s.hosts["s2"].ignoresUpgrades = true
		s.fails((*Fleet).Apply, "it runs the build build-v0.1.0")
		s.equal("upgraded", s.runningVersion("v0.1.1"), "s1")
	})
}

func TestAgentsAndNewHostsWaitUntilAMinorUpgradeIsCommitted(t *testing.T) {
	tellOfCluster(t, "s1 s2 s3 a1", func(s *story) {
		s.release("v0.2.0", "v1.38.0")
		s.add("a2")
		s.succeeds((*Fleet).Apply)
		s.equal("first step", s.waves("upgrade", "keelson upgrade", "start"), "s1 | s2 | s3")
		s.equal("the result names --commit", strings.Contains(s.result().Message, "--commit"), true)

		s.options.Commit = true
		s.succeeds((*Fleet).Apply)
		s.equal("commits", s.waves("keelson upgrade commit"), "s1 | s2 | s3")
		s.equal("second step", s.waves("upgrade", "keelson upgrade", "start"), "s1 | s2 | s3 | a1 | a2")
	})
}

func TestNoServerIsCommittedBeforeAllAreUpgraded(t *testing.T) {
	tellOfCluster(t, "s1 s2 s3", func(s *story) {
		s.release("v0.2.0", "v1.38.0")
		s.options.Commit, s.options.Limit = true, []string{s.hosts["s1"].address}
		s.fails((*Fleet).Apply, "these servers do not have the new build yet")
		s.equal("commits", s.sequence("keelson upgrade"), "")
	})
}

func TestVersionSkewIsRefusedBeforeAnyUpgrade(t *testing.T) {
	const skewed = "which does not go with v1.37.0"
	for name, test := range map[string]struct{ kubernetes, only, message string }{
		"a minor version is skipped": {"v1.39.0", "", "it has Kubernetes v1.37.0, and is to get v1.39.0"},
		"an agent is ahead":          {"v1.38.0", "a1", skewed},
		"a new agent is ahead":       {"v1.38.0", "a2", skewed},
		"a new agent is too old":     {"v1.33.0", "a2", skewed},
		"a new server is ahead":      {"v1.38.0", "s2", skewed},
		"a new server is behind":     {"v1.36.0", "s2", skewed},
		"a new agent is 3 behind":    {"v1.34.0", "a2", ""},
	} {
		t.Run(name, func(t *testing.T) {
			tellOfCluster(t, "s1 a1", func(s *story) {
				s.add("s2")
				s.add("a2")
				if s.release("v0.9.0", test.kubernetes); test.only != "" {
					s.options.Limit = []string{s.hosts[test.only].address}
				}
				if test.message == "" {
					s.succeeds((*Fleet).Apply)
					s.equal("nodes", s.nodeNames(), "a1 a2 s1")
					return
				}
				s.fails((*Fleet).Apply, test.message)
				s.equal("upgrades and starts", s.sequence("upgrade", "start"), "")
			})
		})
	}
}

func TestAnAgentIsDrainedForItsUpgrade(t *testing.T) {
	tellOfCluster(t, "s1 a1 a2", func(s *story) {
		s.keys = "  upgrade: {drain: true}\n"
		s.release("v0.1.1", "v1.37.1")
		s.nodes["a2"].Cordoned = true

		s.drainBlocked = true
		s.fails((*Fleet).Apply, "its pods have not all gone")
		s.equal("upgraded", s.runningVersion("v0.1.1"), "s1")
		s.equal("cordoned", s.cordoned(), "a2")

		s.drainBlocked = false
		s.succeeds((*Fleet).Apply)
		s.equal("steps", s.sequence("keelson node", "upgrade"),
			"s1 keelson node drain a1, a1 upgrade, s1 keelson node uncordon a1, s1 keelson node drain a2, a2 upgrade")
		s.equal("cordoned, by somebody else", s.cordoned(), "a2")
	})
}
