package fleet

import (
	"bufio"
	"cmp"
	"encoding/json"
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"os/exec"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"
)

// running is an apply in the background.
type running struct {
	site
	command *exec.Cmd
	signals io.WriteCloser
	lines   *bufio.Scanner
	seen    events
}

func (s site) startApply() *running {
	r := &running{site: s, command: s.box.Command(s.T.Context(), "sh", "-c", `"$@" </dev/null & exec >&-; while read -r name; do kill "-$name" $!; done; wait`,
		"sh", tool, "apply", "-f", file, "-o", "json", "--timeout", "5m", "--accept-new-host-keys")}
	output, err := r.command.StdoutPipe()
	s.Must(err)
	r.signals, err = r.command.StdinPipe()
	s.Must(err)
	s.Must(r.command.Start())
	r.lines = bufio.NewScanner(output)
	return r
}

// until reads events up to one that matches, or to the end.
func (r *running) until(matches func(event) bool) (last event) {
	for r.lines.Scan() {
		last = event{}
		r.Must(json.Unmarshal(r.lines.Bytes(), &last))
		if r.seen = append(r.seen, last); matches(last) || last.Type == "result" {
			break
		}
	}
	return last
}

func (r *running) signal(name string) {
	_, err := fmt.Fprintln(r.signals, name)
	r.Must(err)
}

// wait returns the last event.
func (r *running) wait() event {
	r.Must(r.signals.Close())
	r.until(func(event) bool { return false })
	r.Must(r.command.Wait())
	return r.seen[len(r.seen)-1]
}

// killInEachPhase starts apply again and again, and kills it one phase further each time: as that begins, and in a long one also up
// to two seconds into its first change. Each run must get past what the one before was killed in.
func (s site) killInEachPhase(random *rand.Rand, phases []string) (hit []string) {
	long := []string{"deliver", "initialize", "upgrade servers", "upgrade agents", "reload", "join servers", "join agents", "reset hosts", "smoke test"}
	kill := func(phase string, midway bool) {
		r := s.startApply()
		last := r.until(func(e event) bool { return e.Phase == phase })
		if midway && last.Phase == phase {
			last = r.until(func(e event) bool { return e.Changed || e.Type == "phase" || phase == "smoke test" })
			if last.Type == "task" {
				time.Sleep(time.Duration(random.Int64N(int64(2 * time.Second))))
			}
		}
		r.signal("KILL")
		if end := r.wait(); last.Phase != phase || last.State == "failed" || end.State == "failed" {
			s.T.Fatalf("the run after one that was killed has failed:\n%s", r.seen)
		} else {
			s.T.Logf("killed at: [%s] %s %s: %s", end.Phase, end.Host, end.Task, end.State)
			hit = append(hit, end.Phase)
		}
	}
	for _, phase := range phases {
		if kill(phase, false); slices.Contains(long, phase) {
			kill(phase, true)
		}
	}
	return hit
}

func TestKilledApplies(t *testing.T) {
	seed, err := strconv.ParseUint(cmp.Or(os.Getenv("SEED"), "1"), 10, 64)
	if err != nil {
		t.Fatal(err)
	}
	s, random := newSite(t, 4), rand.New(rand.NewPCG(seed, 0))
	s.Must(s.box.Put(desk+"keelson-next", s.Read(builtNext), 0o755))
	for _, h := range s.hosts {
		h.write("/etc/ssh/sshrc", "sleep 0.2\n") // so that a phase with one short call outlasts the signal's way
	}
	const spec = `
etcHosts: {nodes: true}
files:
  - {content: "[Service] # %[1]s", target: /etc/systemd/system/keelson.service.d/ours.conf}
  - {content: "# %[1]s\nmirrors: {}", target: /etc/keelson/registries.yaml}
hooks: {apply: {before: ["sleep 0.3"], after: ["sleep 0.3; echo %[1]s >/etc/applied"]}}
binary: {file: keelson-%[1]s}
`
	var phases, hit []string
	s.step("a new cluster", func(s site) {
		s.describe(fmt.Sprintf(spec, "now"), "1 server", "2 server", "3 agent", "4 agent")
		for _, e := range s.apply("--dry-run", "--accept-new-host-keys") {
			if e.Type == "phase" && e.State == "start" && e.Phase != "disconnect" {
				phases = append(phases, e.Phase)
			}
		}
		s.hosts[0].isBlank()
		hit = s.killInEachPhase(random, slices.DeleteFunc(slices.Clone(phases), func(name string) bool {
			return strings.HasPrefix(name, "upgrade") || name == "start agents" || name == "reload" || name == "taints" || name == "reset hosts"
		}))
		s.apply()
		s.hosts[0].hasNodes("host1 host2 host3 host4", 2)
		s.Equal("the cluster", s.hosts[1].clusterID(), s.hosts[0].clusterID())
		s.Equal("the last hook's mark", s.hosts[3].Run("cat", "/etc/applied"), "now\n")
		s.Lacks(s.hosts[0].Run("keelson", "token", "list", "-o", "json"), `"valid"`)
		s.isDone()
	})
	s.step("a stopped agent, a new version and option, and a host that leaves", func(s site) {
		s.powerCycle(s.hosts[2])
		s.describe(fmt.Sprintf(spec, "next")+"config: {kubelet: {config: {maxPods: 42}}}", "1 server", "2 server", "3 agent, config: {nodeTaints: ['a:PreferNoSchedule']}", "4 agent, reset: true")
		hit = append(hit, s.killInEachPhase(random, []string{"deliver", "start agents", "upgrade servers", "upgrade agents", "reload", "taints", "reset hosts"})...)
		s.apply()
		s.hosts[0].hasNodes("host1 host2 host3", 2)
		s.Equal("the hosts", s.states(0), "healthy v99.0.0, healthy v99.0.0, healthy v99.0.0, blank")
		s.hosts[0].Prints("42 42 42", "keelson", "kubectl", "get", "nodes", "-o", "jsonpath={.items[*].status.capacity.pods}")
		s.Equal("the last hook's mark", s.hosts[2].Run("cat", "/etc/applied"), "next\n")
		s.hosts[3].Sh("rm /etc/keelson/registries.yaml && rmdir /etc/keelson") // an uploaded file stays
		s.hosts[3].isBlank()
		s.isDone()
	})
	// These only compute, and are over before a signal arrives.
	for _, phase := range slices.DeleteFunc(phases, func(name string) bool { return name == "read files" || name == "validate" }) {
		s.Equal("a run was killed in "+phase, slices.Contains(hit, phase), true)
	}

	s.step("of two at once one is refused, and a silent one's lock expires", func(s site) {
		const hooked = "hooks: {apply: {before: ['until test -e /run/go; do sleep 0.1; done'], after: ['echo once >>/etc/ran']}}\nsmokeTest: false"
		s.describe(hooked, "1 server", "2 server", "3 agent")
		both := []*running{s.startApply(), s.startApply()}
		var outcomes []string
		for _, r := range both {
			outcomes = append(outcomes, r.until(func(e event) bool { return e.Phase == "before apply" && e.Type == "task" }).State)
		}
		if outcomes[0] == "failed" {
			slices.Reverse(both)
			slices.Reverse(outcomes)
		}
		s.Equal("the two", strings.Join(outcomes, " "), "start failed")
		both[1].wait()
		s.Contains(both[1].seen.String(), "another run has it: root on host5, process ")

		both[0].signal("STOP")
		for _, h := range s.hosts[:3] {
			h.Run("touch", "/run/go")
		}
		s.Contains(s.fleet(1, "apply").String(), "another run has it")
		s.Eventually("the lock to expire", func() error { _, err := s.Try(tool, "apply", "-f", file); return err })
		// It wakes, and may do nothing more.
		both[0].signal("CONT")
		s.Equal("its result", both[0].wait().State, "failed")
		s.Equal("the runs of the last hook", s.hosts[0].Run("cat", "/etc/ran"), "once\n")
	})
}
