package node

import (
	"context"
	"fmt"
	"io"
	"os"
	"runtime/debug"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/coreos/go-systemd/v22/daemon"
	"github.com/coreos/go-systemd/v22/journal"

	"keelson.dev/keelson/pkg/internal/host/logs"
	"keelson.dev/keelson/pkg/internal/host/supervise"
	"keelson.dev/keelson/pkg/internal/model/health"
	"keelson.dev/keelson/pkg/internal/model/layout"
	"keelson.dev/keelson/pkg/internal/platform/retry"
)

const (
	// A wait is mentioned when it has lasted this long, and again, at most this often, when its reason changes.
	mentionAfter = 5 * time.Second
	repeatAfter  = time.Minute
)

// reporter tells the terminal, the supervisor's log and systemd what the node is doing.
type reporter struct {
	started time.Time

	// toJournal is set when the terminal is the journal, which then gets entries with fields.
	toJournal bool

	mu       sync.Mutex
	terminal io.Writer
	// log is nil until the host is known to be a node.
	log *os.File
	// quiet leaves out the steps of a reload that had nothing to do.
	quiet bool

	// Only the supervisor's main loop uses these.
	warned    health.Problems
	mentioned map[string]mention
}

type mention struct {
	text string
	at   time.Time
}

func newReporter(terminal io.Writer) *reporter {
	toJournal, _ := journal.StderrIsJournalStream()
	return &reporter{started: time.Now(), toJournal: toJournal, terminal: terminal, mentioned: map[string]mention{}}
}

func (r *reporter) logf(format string, args ...any) { r.write(nil, fmt.Sprintf(format, args...)) }

func (r *reporter) problem(problem health.Problem) {
	r.write(map[string]string{"KEELSON_PROBLEM": problem.Code}, problem.String())
}

func (r *reporter) ofStep(name, format string, args ...any) {
	r.write(map[string]string{"KEELSON_STEP": name}, fmt.Sprintf(format, args...))
}

func (r *reporter) write(fields map[string]string, text string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if !r.toJournal || logs.Send(layout.OwnLog, strings.TrimSpace(text), fields) != nil {
		fmt.Fprintln(r.terminal, text)
	}
	if r.log != nil {
		fmt.Fprintln(r.log, time.Now().UTC().Format("2006-01-02T15:04:05.000Z"), strings.TrimSpace(text))
	}
}

// notify does nothing unless systemd has asked for it.
func notify(states ...string) { _, _ = daemon.SdNotify(false, strings.Join(states, "\n")) }

// open has it write to the supervisor's log too, until close.
func (r *reporter) open(l layout.Layout) (err error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.log == nil {
		r.log, err = supervise.OpenLog(l.LogDir, layout.OwnLog)
	}
	return err
}

func (r *reporter) close() {
	if r.log != nil {
		r.log.Close()
	}
}

// keepAlive feeds the watchdog during work that has a time limit of its own, until stop is called.
func (r *reporter) keepAlive(ctx context.Context) (stop func()) {
	ctx, cancel := context.WithCancel(ctx)
	var feeding sync.WaitGroup
	feeding.Go(func() {
		for ; ctx.Err() == nil; retry.Pause(ctx, r.tickInterval()) {
			r.tick(nil, false)
		}
	})
	return func() { cancel(); feeding.Wait() }
}

func (r *reporter) begin(node *prepared) {
	r.logf("Keelson %s: starting Kubernetes %s on %s (%s)", node.build.Info.Version, node.build.Info.Kubernetes, node.record.NodeName, node.record.Address)
	r.warn(node.warnings)
	r.stepDone(health.Step{Name: "preflight", Seconds: time.Since(r.started).Seconds()})
}

// warn logs the warnings that it did not log last time.
func (r *reporter) warn(warnings health.Problems) {
	for _, warning := range warnings {
		if !slices.Contains(r.warned, warning) {
			r.problem(warning)
		}
	}
	r.warned = warnings
}

func (r *reporter) stepDone(step health.Step) {
	r.mu.Lock()
	quiet := r.quiet
	r.mu.Unlock()
	switch {
	case !quiet:
		r.ofStep(step.Name, "%6.1fs  %-24s took %.1fs", time.Since(r.started).Seconds(), step.Name, step.Seconds)
	case step.Seconds >= 1:
		r.ofStep(step.Name, "         %-24s took %.1fs", step.Name, step.Seconds)
	}
}

func (r *reporter) tickInterval() time.Duration {
	if watchdog, _ := daemon.SdWatchdogEnabled(false); watchdog > 0 {
		return min(time.Second, watchdog/3)
	}
	return time.Second
}

// tick feeds the watchdog, and says what a pass that is under way waits for.
func (r *reporter) tick(steps []health.Step, underWay bool) {
	if watchdog, _ := daemon.SdWatchdogEnabled(false); watchdog > 0 {
		// systemd's watchdog starts only with readiness. Until then its time-out for the start does that job.
		notify(daemon.SdNotifyWatchdog, fmt.Sprintf("EXTEND_TIMEOUT_USEC=%d", watchdog.Microseconds()))
	}
	var waits []string
	for _, step := range steps {
		if !underWay || step.State != health.StepRunning || step.WaitingFor == "" {
			continue
		}
		waits = append(waits, step.WaitingFor)
		text := strings.TrimSuffix("waiting for "+step.WaitingFor+": "+step.Detail, ": ")
		last, since := r.mentioned[step.Name], time.Since(r.mentioned[step.Name].at)
		// A crash's last lines differ from one run to the next, and are not worth repeating for that.
		headline, _, _ := strings.Cut(text, "\n")
		if step.Seconds >= mentionAfter.Seconds() && (headline != last.text && since >= mentionAfter || since >= repeatAfter) {
			r.mentioned[step.Name] = mention{headline, time.Now()}
			r.ofStep(step.Name, "         %s", text)
		}
	}
	if len(waits) > 0 {
		notify("STATUS=Waiting for " + strings.Join(waits, "; "))
	}
}

func (r *reporter) up(p *pass) {
	if !p.isServer() {
		r.logf("\nThe agent is up, after %.1fs. Next:\n  keelson status\nAnd on a server:\n  keelson node list", time.Since(r.started).Seconds())
	} else {
		r.logf("\nThe cluster is up, after %.1fs. Next:\n  keelson kubectl get pods -A\n  keelson image import app.tar\n  keelson status\n"+
			"  keelson token create --print-install\nOther tools take KUBECONFIG=%s.", time.Since(r.started).Seconds(), p.Layout.AdminConf)
		if !p.record.Created && !p.record.Joins() {
			r.logf("%s", KeepTheKey(p.Layout))
		}
	}
	r.mu.Lock()
	r.quiet = true
	r.mu.Unlock()
	r.ready()
	debug.FreeOSMemory() // start-up is the supervisor's peak
}

func (r *reporter) ready() { notify(daemon.SdNotifyReady, "STATUS=Running") }

func (r *reporter) reloading(why string, wasReady bool) {
	r.logf("%s", why)
	if wasReady {
		notify(daemon.SdNotifyReloading, daemon.SdNotifyMonotonicUsec())
	}
}

func (r *reporter) reloaded(p *pass) {
	if p.err == nil {
		r.logf("reloaded, in %.1fs", time.Since(p.started).Seconds())
	}
	r.ready()
}

func (r *reporter) leaving() {
	notify(daemon.SdNotifyStopping)
	r.logf("the supervisor is exiting; the node and its pods keep running until `keelson stop`")
}
