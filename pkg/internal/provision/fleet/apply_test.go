package fleet

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"keelson.dev/keelson/pkg/internal/model/health"
	"keelson.dev/keelson/pkg/internal/provision/fleet/event"
)

func TestApplyStartsServersOneByOneAndThenAllAgents(t *testing.T) {
	tell(t, "a1 s1 s2 a2 s3", func(s *story) {
		s.succeeds((*Fleet).Apply)
		s.equal("starts", s.waves("start"), "s1 | s2 | s3 | a1 a2")
		s.equal("ready", s.ready(), "a1 a2 s1 s2 s3")
		s.equal("result", s.result().Message, "Applied. Servers: 3, agents: 2.")
		s.equal("valid tokens", s.validTokens(), 0)
		s.equal("hosts with a token", s.those(func(h *fakeHost) bool { return h.files[tokenPath] != "" }), "")
		s.equal("hosts that name a server", s.those(func(h *fakeHost) bool { return h.files[joinPath] != "" }), "a1 a2 s1 s2 s3")
		s.equal("locked hosts", s.those(func(h *fakeHost) bool { return h.lockID != "" }), "")
	})
}

func TestApplyWithNothingToDoChangesNothing(t *testing.T) {
	tellOfCluster(t, "s1 s2 s3 a1", func(s *story) {
		s.keys = "  hooks: {apply: {before: [date], after: [date]}}\n"
		s.succeeds((*Fleet).Apply)
		s.equal("hooks for the new description", len(s.calls("hook")), 8)

		s.succeeds((*Fleet).Apply)
		s.equal("changes", s.sequence(), "")
		s.equal("result", s.result().Message, "Nothing to change.")
		s.equal("changed", s.result().Changed, false)
	})
}

func TestADryRunChangesNothing(t *testing.T) {
	tellOfCluster(t, "s1 a1 a2", func(s *story) {
		s.add("a3")
		s.label("web")
		s.release("v0.1.1", "v1.37.1")
		s.hostKeys["a2"], s.options.DryRun = "reset: true", true
		for _, c := range []command{(*Fleet).Apply, (*Fleet).Reset} {
			s.succeeds(c)
			s.equal("changes", s.sequence(), "")
			s.equal("result", s.result().Message, dryRun)
		}
	})
}

func TestAFailedCheckChangesNothing(t *testing.T) {
	for name, test := range map[string]struct {
		spoil   func(s *story, newcomer *fakeHost)
		message string
	}{
		"a host does not answer": {func(_ *story, h *fakeHost) { h.down = true }, "no connection"},
		"another run has a lock": {func(s *story, _ *fakeHost) { s.hosts["s2"].lockID = "other" }, "another run has it"},
		"a clock is wrong":       {func(_ *story, h *fakeHost) { h.clockAhead = time.Hour }, "its clock is 1h0m0s off"},
		"a name is taken":        {func(s *story, _ *fakeHost) { s.hostKeys["a2"] = "name: a1" }, "is also that of"},
		"an address is foreign":  {func(s *story, _ *fakeHost) { s.hostKeys["a2"] = "internalAddress: 192.0.2.99" }, "not an address of its network"},
		"a node is renamed":      {func(s *story, _ *fakeHost) { s.hostKeys["a1"] = "name: other" }, "a node keeps its name"},
		"the quorum is lost":     {func(s *story, _ *fakeHost) { s.hosts["s2"].reset(); s.hosts["s3"].reset() }, "which is no quorum"},
		"all servers are wiped": {func(s *story, _ *fakeHost) {
			for _, name := range []string{"s1", "s2", "s3"} {
				s.hosts[name].reset()
			}
		}, "an agent of a cluster that none of the servers has"},
	} {
		t.Run(name, func(t *testing.T) {
			tellOfCluster(t, "s1 s2 s3 a1", func(s *story) {
				s.label("web")
				test.spoil(s, s.add("a2"))
				s.fails((*Fleet).Apply, test.message)
				s.equal("changes", s.sequence(), "")
			})
		})
	}
}

// These checks are made by the binary, so the hosts get that and the fleet's notes first.
func TestAFailedPreflightConfiguresAndStartsNothing(t *testing.T) {
	for message, spoil := range map[string]func(*fakeHost){
		"swap is on":                func(h *fakeHost) { h.problems = health.Problems{{Severity: health.Error, Message: "swap is on"}} },
		"these ports do not answer": func(h *fakeHost) { h.closedPorts = map[string]string{"tcp/192.0.2.1:6443": "timeout"} },
	} {
		tell(t, "s1 s2 a1", func(s *story) {
			spoil(s.hosts["a1"])
			s.fails((*Fleet).Apply, message)
			s.equal("changes besides the delivery", len(s.calls())-len(s.calls("put_notes", "stage", "deliver")), 0)
		})
	}
}

func TestNoClusterIsStartedWhileAServerMayHoldOne(t *testing.T) {
	tell(t, "s1 s2", func(s *story) {
		s.hosts["s2"].down, s.options.Limit, s.options.Force = true, []string{s.hosts["s1"].address}, true
		s.fails((*Fleet).Apply, "no cluster is started")
		s.equal("changes", s.sequence(), "")
	})
}

func TestAWipedFirstServerJoinsAgain(t *testing.T) {
	tellOfCluster(t, "s1 s2 s3", func(s *story) {
		s.hosts["s1"].reset()
		clear(s.hosts["s1"].files)
		s.succeeds((*Fleet).Apply)
		s.equal("steps", s.sequence("keelson node", "start"), "s2 keelson node remove s1, s1 start server")
		s.equal("ready", s.ready(), "s1 s2 s3")
	})
}

func TestHostsOfAnotherFleetAreRefused(t *testing.T) {
	commands := map[string]command{
		"apply": (*Fleet).Apply, "reset": (*Fleet).Reset,
		"restart": func(f *Fleet, ctx context.Context) error { return f.Restart(ctx, Supervisor) },
	}
	for message, spoil := range map[string]func(*story){
		`it belongs to the fleet "ours"`:  func(s *story) { s.name = "theirs" },
		"it is a node of another cluster": func(s *story) { s.hosts["a1"].ca = "theirs" + endOfCert },
	} {
		for name, c := range commands {
			t.Run(name, func(t *testing.T) {
				tellOfCluster(t, "s1 a1", func(s *story) {
					spoil(s)
					s.options.Force = true
					s.fails(c, message)
					s.equal("changes", s.sequence(), "")
				})
			})
		}
	}
}

func TestAFleetIsRenamedWithoutARestart(t *testing.T) {
	tellOfCluster(t, "s1 a1", func(s *story) {
		s.name, s.options.FormerName = "renamed", "ours"
		s.succeeds((*Fleet).Apply)
		s.equal("restarts", s.sequence("start", "reload"), "")
		s.options.FormerName = ""
		s.succeeds((*Fleet).Apply)
	})
}

func TestAChangeGoesToServersOneByOneAndToOneAgentFirst(t *testing.T) {
	tellOfCluster(t, "a1 a2 a3 a4 s1 s2 s3", func(s *story) {
		s.keys = "  upgrade: {batch: 2}\n"
		s.label("web")
		s.succeeds((*Fleet).Apply)
		s.equal("reloads", s.waves("reload"), "s1 | s2 | s3 | a1 | a2 a3 | a4")
		s.equal("hosts with the change", s.configuredWith("web"), "a1 a2 a3 a4 s1 s2 s3")
		s.equal("hosts with backups", s.those(func(h *fakeHost) bool { return len(h.backups) > 0 }), "")
	})
}

func TestABadChangeIsTakenBackFromTheFirstHost(t *testing.T) {
	for label, message := range map[string]string{refusedLabel: "the node has not taken the config", harmfulLabel: "it is not ready after 1m0s"} {
		for role, first := range map[string]string{"server": "s1", "agent": "a1"} {
			t.Run(role+" "+label, func(t *testing.T) {
				tellOfCluster(t, "s1 s2 s3 a1 a2 a3", func(s *story) {
					before := s.state()
					// Even a run that waits for no agent waits for the first.
					s.options.NoWait = true
					s.keys = fmt.Sprintf("  upgrade: {batch: 3}\n  roles: {%s: {config: {nodeLabels: {tier: %s}}}}\n", role, label)
					s.fails((*Fleet).Apply, message)
					s.equal("steps", s.sequence("reload", "take_back"), fmt.Sprintf("%[1]s reload, %[1]s take_back, %[1]s reload", first))
					s.equal("state", s.state(), before)
				})
			})
		}
	}
}

func TestAServerWaitsWhileTheClusterCannotSpareIt(t *testing.T) {
	tellOfCluster(t, "s1 s2 s3", func(s *story) {
		s.label("web")
		s.hosts["s3"].down, s.options.Limit = true, []string{s.hosts["s1"].address}
		s.fails((*Fleet).Apply, "wait for the other servers")
		s.equal("hosts with the change", s.configuredWith("web"), "")
	})
}

// Each change of a run fails in turn. The run must not report success, and the next run must reach the same state as one that met no fault.
func TestEveryFailedChangeFailsTheRunAndIsFinishedByTheNext(t *testing.T) {
	for name, test := range map[string]struct {
		edit    func(*story)
		command command
	}{
		"install": {nil, (*Fleet).Apply},
		"change":  {func(s *story) { s.label("web") }, (*Fleet).Apply},
		"upgrade": {func(s *story) { s.keys = "  upgrade: {drain: true}\n"; s.release("v0.1.1", "v1.37.1") }, (*Fleet).Apply},
		"remove":  {func(s *story) { s.hostKeys["a1"] = "reset: true" }, (*Fleet).Apply},
		"reset":   {func(*story) {}, (*Fleet).Reset},
	} {
		prepared := func(t *testing.T, then func(*story)) {
			tell(t, "s1 s2 a1", func(s *story) {
				if test.edit != nil {
					s.succeeds((*Fleet).Apply)
					test.edit(s)
				}
				then(s)
			})
		}
		var (
			changes []change
			want    string
		)
		prepared(t, func(s *story) {
			s.succeeds(test.command)
			changes, want = s.changes, s.state()
		})
		for i, doomed := range changes {
			// Paths and tokens differ from run to run, so a change is known by its host, its function and its place among those.
			isAlike := func(c change) bool {
				return c.host == doomed.host && strings.Fields(c.command)[0] == strings.Fields(doomed.command)[0]
			}
			earlier := len(slices.DeleteFunc(slices.Clone(changes[:i]), func(c change) bool { return !isAlike(c) }))
			t.Run(fmt.Sprintf("%s/%s %.24s", name, doomed.host, doomed.command), func(t *testing.T) {
				prepared(t, func(s *story) {
					seen := 0
					s.intercept = func(c change) error {
						if !isAlike(c) {
							return nil
						} else if seen++; seen <= earlier {
							return nil
						}
						return exit(1, "no space left on device")
					}
					s.fails(test.command, "no space left on device")
					s.intercept = nil
					s.succeeds(test.command)
					time.Sleep(settleTime)
					s.equal("state", s.state(), want)
				})
			})
		}
	}
}

func TestANodeThatIsNotDescribedIsLeftAlone(t *testing.T) {
	tellOfCluster(t, "s1 a1", func(s *story) {
		s.described = []string{"s1"}
		s.succeeds((*Fleet).Apply)
		s.equal("nodes", s.nodeNames(), "a1 s1")
		s.equal("warned", strings.Contains(s.said(event.Warning), "the node a1 is not in the fleet file"), true)
	})
}
