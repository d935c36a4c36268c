package node

import (
	"context"
	"fmt"
	"io"
	"log/slog"
	"os"
	"runtime/debug"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/coreos/go-systemd/v22/daemon"
	"github.com/coreos/go-systemd/v22/journal"

	"keelson.dev/keelson/pkg/internal/app/multicall/gctune"
	"keelson.dev/keelson/pkg/internal/app/node/inputs"
	"keelson.dev/keelson/pkg/internal/host/logs"
	"keelson.dev/keelson/pkg/internal/host/supervise"
	"keelson.dev/keelson/pkg/internal/lifecycle/backup"
	"keelson.dev/keelson/pkg/internal/lifecycle/control"
	"keelson.dev/keelson/pkg/internal/model/health"
	"keelson.dev/keelson/pkg/internal/model/layout"
	"keelson.dev/keelson/pkg/internal/platform/logtext"
	"keelson.dev/keelson/pkg/internal/platform/retry"
)

const (
	// A wait is mentioned when it has lasted this long, and again, at most this often, when its reason changes.
	mentionAfter = 5 * time.Second
	repeatAfter  = time.Minute
)

// reporter tells the terminal, the supervisor's log, waiting commands and systemd what the node is doing.
type reporter struct {
	log     *slog.Logger
	started time.Time
	// toJournal is set when the terminal is the journal, which then gets entries with fields.
	toJournal bool

	mu       sync.Mutex
	terminal io.Writer
	// file is nil until the host is known to be a node, and events is empty until the node's lock is held.
	file   *os.File
	events control.Events
	// quiet leaves out the steps of a reload that had nothing to do.
	quiet atomic.Bool

	// Only the supervisor's main loop uses these.
	warned    health.Problems
	mentioned map[string]mention
}

type mention struct {
	text string
	at   time.Time
}

func newReporter(terminal io.Writer, started time.Time) *reporter {
	toJournal, _ := journal.StderrIsJournalStream()
	r := &reporter{started: started, toJournal: toJournal, terminal: terminal, mentioned: map[string]mention{}}
	r.log = logtext.New(r.write)
	return r
}

func (r *reporter) write(entry logtext.Entry) {
	r.mu.Lock()
	defer r.mu.Unlock()
	text, fields := strings.TrimSpace(entry.Text), map[string]string{}
	for name, value := range entry.Fields {
		fields["KEELSON_"+strings.ToUpper(name)] = value
	}
	if !r.toJournal || logs.Send(layout.OwnLog, text, fields) != nil {
		fmt.Fprintln(r.terminal, entry.Text)
	}
	if r.file != nil {
		fmt.Fprintln(r.file, time.Now().UTC().Format("2006-01-02T15:04:05.000Z"), text)
	}
	if r.events != "" && entry.Level >= slog.LevelInfo {
		r.events.Add(entry.Level, text)
	}
}

func (r *reporter) problem(problem health.Problem) {
	log := r.log.Warn
	if problem.Severity == health.Error {
		log = r.log.Error
	}
	log(strings.TrimPrefix(problem.String(), string(problem.Severity)+": "), "problem", problem.Code)
}

// notify does nothing unless systemd has asked for it.
func notify(states ...string) { _, _ = daemon.SdNotify(false, strings.Join(states, "\n")) }

// open has the reporter write to the supervisor's log too, until close.
func (r *reporter) open(l layout.Layout) (err error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.file == nil {
		r.file, err = supervise.OpenLog(l.LogDir, layout.OwnLog)
	}
	return err
}

func (r *reporter) publishTo(events control.Events) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.events = events
}

func (r *reporter) close() {
	if r.file != nil {
		r.file.Close()
	}
}

// keepAlive feeds the watchdog during work that has a time limit of its own, until stop is called.
func (r *reporter) keepAlive(ctx context.Context) (stop func()) {
	ctx, cancel := context.WithCancel(ctx)
	var feeding sync.WaitGroup
	feeding.Go(func() {
		for ; ctx.Err() == nil; retry.Pause(ctx, tickInterval()) {
			r.tick(nil, false)
		}
	})
	return func() { cancel(); feeding.Wait() }
}

func (r *reporter) begin(planned *inputs.Planned) {
	build, record := planned.Inputs.Build.Info, planned.Inputs.Record
	r.log.Info(fmt.Sprintf("Keelson %s: starting Kubernetes %s on %s (%s)", build.Version, build.Kubernetes, record.NodeName, record.Address))
	r.warn(planned.Warnings)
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
	switch {
	case !r.quiet.Load():
		r.log.Debug(fmt.Sprintf("%6.1fs  %-24s took %.1fs", time.Since(r.started).Seconds(), step.Name, step.Seconds), "step", step.Name)
	case step.Seconds >= 1:
		r.log.Debug(fmt.Sprintf("         %-24s took %.1fs", step.Name, step.Seconds), "step", step.Name)
	}
}

func tickInterval() time.Duration {
	if watchdog, _ := daemon.SdWatchdogEnabled(false); watchdog > 0 {
		return min(time.Second, watchdog/3)
	}
	return time.Second
}

// tick feeds the watchdog, and says what a reconcile run that is under way waits for.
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
			r.log.Info("         "+text, "step", step.Name)
		}
	}
	if len(waits) > 0 {
		notify("STATUS=Waiting for " + strings.Join(waits, "; "))
	}
}

func (r *reporter) up(in *inputs.Inputs) {
	if seconds := time.Since(r.started).Seconds(); !in.IsServer() {
		r.log.Debug(fmt.Sprintf("\nThe agent is up, after %.1fs. Next:\n  keelson status\nAnd on a server:\n  keelson node list", seconds))
	} else {
		r.log.Debug(fmt.Sprintf("\nThe cluster is up, after %.1fs. Next:\n  keelson kubectl get pods -A\n  keelson image import app.tar\n  keelson status\n"+
			"  keelson token create --print-install\nOther tools take KUBECONFIG=%s.", seconds, in.Layout.AdminConf))
		if !in.Record.Created && !in.Record.Joins() {
			r.log.Info(backup.KeepTheKey(in.Layout))
		}
	}
	r.quiet.Store(true)
	r.ready()
	debug.FreeOSMemory() // start-up is the supervisor's peak
	gctune.ReleaseCode()
}

func (r *reporter) ready() { notify(daemon.SdNotifyReady, "STATUS=Running") }

func (r *reporter) reloading(why string, wasReady bool) {
	if r.log.Info(why); wasReady {
		notify(daemon.SdNotifyReloading, daemon.SdNotifyMonotonicUsec())
	}
}

func (r *reporter) leaving() {
	notify(daemon.SdNotifyStopping)
	r.log.Info("this supervisor process ends; the components and pods keep running, and the next supervisor takes them over")
}
