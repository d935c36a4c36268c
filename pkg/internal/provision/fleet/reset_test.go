package fleet

import (
	"strings"
	"testing"

	"keelson.dev/keelson/pkg/internal/provision/fleet/event"
)

func isBlank(h *fakeHost) bool { return h.record == nil && h.binary == "" && len(h.files) == 0 }

func TestMarkedHostsLeaveOneByOneAfterTheNewOnesHaveJoined(t *testing.T) {
	tellOfCluster(t, "s1 s2 s3 a1", func(s *story) {
		s.hostKeys["s1"], s.hostKeys["a1"] = "reset: true", "reset: true"
		s.add("a2")
		s.succeeds((*Fleet).Apply)
		s.equal("steps", s.sequence("start", "keelson node", "uninstall"),
			"a2 start agent, s2 keelson node remove a1, a1 uninstall, s2 keelson node remove s1, s1 uninstall")
		s.equal("forced", strings.Contains(s.calls("keelson node remove")[0].command, "--force"), false)
		s.equal("blank", s.those(isBlank), "a1 s1")
		s.equal("hosts that name s1", s.those(func(h *fakeHost) bool { return strings.Contains(h.files[joinPath], s.hosts["s1"].address+":") }), "")

		s.succeeds((*Fleet).Apply)
		s.equal("changes of the next apply", s.sequence(), "")
	})
}

func TestAHostWhoseDrainIsBlockedStaysInService(t *testing.T) {
	tellOfCluster(t, "s1 a1", func(s *story) {
		s.hostKeys["a1"], s.drainBlocked = "reset: true", true
		s.fails((*Fleet).Apply, "a disruption budget")
		s.equal("steps", s.sequence("keelson node", "uninstall"), "s1 keelson node remove a1, s1 keelson node uncordon a1")
		s.equal("ready", s.ready(), "a1 s1")

		s.options.Force = true
		s.succeeds((*Fleet).Apply)
		s.equal("blank", s.those(isBlank), "a1")
	})
}

func TestADeadServerIsRemovedOnlyIfItIsMarked(t *testing.T) {
	tellOfCluster(t, "s1 s2 s3", func(s *story) {
		s.hosts["s1"].down, s.options.Limit = true, []string{s.hosts["s2"].address}
		s.succeeds((*Fleet).Apply)
		s.equal("nodes", s.nodeNames(), "s1 s2 s3")

		s.hostKeys["s1"], s.options.Limit = "reset: true", nil
		s.add("s4")
		s.succeeds((*Fleet).Apply)
		s.equal("steps", s.sequence("keelson node", "start"), "s2 keelson node remove s1, s4 start server")
		s.equal("forced", strings.Contains(s.calls("keelson node remove")[0].command, "--force"), true)
		s.equal("nodes", s.nodeNames(), "s2 s3 s4")
	})
}

func TestAMarkedHostThatLacksOnlySSHIsDrained(t *testing.T) {
	tellOfCluster(t, "s1 a1", func(s *story) {
		s.hosts["a1"].down, s.nodes["a1"].Status, s.hostKeys["a1"] = true, "Ready", "reset: true"
		s.drainBlocked = true
		s.fails((*Fleet).Apply, "a disruption budget")
		s.equal("nodes", s.nodeNames(), "a1 s1")
		s.equal("cordoned", s.cordoned(), "")

		s.drainBlocked = false
		s.succeeds((*Fleet).Apply)
		s.equal("nodes", s.nodeNames(), "s1")
		s.equal("warned", strings.Contains(s.said(event.Warning), "Keelson stays installed"), true)
	})
}

func TestRemovalFailsIfTheNodeOfADeadHostIsUnknown(t *testing.T) {
	tellOfCluster(t, "s1", func(s *story) {
		s.add("a1").down, s.hostKeys["a1"] = true, "reset: true"
		s.nodes["other"] = &member{Name: "other", Addresses: []string{"192.0.2.99"}}
		s.fails((*Fleet).Apply, "it is not known whether it is one of these nodes: other")
		s.equal("nodes", s.nodeNames(), "other s1")
	})
}

func TestResetTakesAgentsFirstAndPurgesOnlyOnRequest(t *testing.T) {
	for purge, want := range map[bool]string{false: "a1 uninstall, s1 uninstall", true: "a1 uninstall --purge, s1 uninstall --purge"} {
		tellOfCluster(t, "s1 a1", func(s *story) {
			s.add("a2") // it has nothing to reset
			s.options.Purge = purge
			s.succeeds((*Fleet).Reset)
			s.equal("steps", s.sequence("uninstall"), want)
			s.equal("blank", s.those(isBlank), "a1 a2 s1")
		})
	}
}

func TestResetGoesOnWithoutASilentHostOnlyByForce(t *testing.T) {
	tellOfCluster(t, "s1 a1", func(s *story) {
		s.hosts["a1"].down = true
		s.fails((*Fleet).Reset, "no connection")
		s.equal("changes", s.sequence(), "")

		s.options.Force = true
		s.succeeds((*Fleet).Reset)
		s.equal("result", s.result().Message, "The fleet ours is reset, but for the hosts that did not answer: 192.0.2.2.")
	})
}
