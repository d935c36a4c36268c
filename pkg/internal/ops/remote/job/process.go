package job

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"io"
	"net"
	"net/http"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"keelson.dev/keelson/pkg/internal/cluster/nodeapi/jsonroute"
	"keelson.dev/keelson/pkg/internal/host/facts"
	"keelson.dev/keelson/pkg/internal/model/health"
	"keelson.dev/keelson/pkg/internal/model/layout"
	"keelson.dev/keelson/pkg/internal/ops/operation"
	"keelson.dev/keelson/pkg/internal/ops/remote"
	"keelson.dev/keelson/pkg/internal/platform/httpserver"
)

// abandonedAfter is how long the caller may be silent. A command that only reads is then ended. Any other goes on, and its result
// is kept for as long as the caller may come back.
const abandonedAfter = 5 * remote.LongestPoll

// Command runs a command line until it ends or ctx does, and returns its exit code. in is nil if nobody can answer a question.
type Command func(ctx context.Context, args []string, in io.Reader, out, errOut io.Writer) int

// process is one call, in the process that runs its command.
type process struct {
	call    remote.Call
	plan    Plan
	command Command
	// dir has the caller's files.
	dir     string
	output  *output
	answers chan string

	life      context.Context
	interrupt context.CancelFunc
	start     sync.Once
	running   atomic.Bool
	// requests counts those under way, and heard is when the last one ended, in Unix nanoseconds.
	requests, heard atomic.Int64
	closed          atomic.Bool
}

// Main is the process that Host starts.
func Main(ctx context.Context, l layout.Layout, planner Planner, command Command) error {
	var call remote.Call
	inherited := os.NewFile(3, "socket")
	listener, err := net.FileListener(inherited)
	if err := errors.Join(err, inherited.Close(), json.NewDecoder(os.Stdin).Decode(&call)); err != nil {
		return err
	}
	plan, err := planner(call.Args)
	if err != nil {
		return err
	}
	defer os.Remove(filepath.Join(l.JobsDir, nameOf(call))) //nolint:errcheck // the next call's sweep tries again
	return serve(ctx, listener, &process{call: call, plan: plan, command: command, dir: filepath.Join(l.TransferDir, nameOf(call))})
}

func serve(ctx context.Context, listener net.Listener, p *process) error {
	defer os.RemoveAll(p.dir) //nolint:errcheck // the next call's sweep tries again
	p.output, p.answers = newOutput(), make(chan string, 1)
	p.life, p.interrupt = context.WithCancel(ctx)
	p.heard.Store(time.Now().UnixNano())
	ctx, cancel := context.WithCancel(ctx)
	var serving sync.WaitGroup
	defer serving.Wait()
	defer cancel()
	serving.Go(func() { _ = httpserver.Serve(ctx, listener, p.routes(), httpserver.Options{}) })
	for tick := time.Tick(200 * time.Millisecond); !p.isOver(); {
		select {
		case <-tick:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	return nil
}

func (p *process) isOver() bool {
	if p.requests.Load() > 0 {
		return false
	}
	silent := time.Since(time.Unix(0, p.heard.Load()))
	if p.closed.Load() || silent > abandonedAfter {
		if p.output.change(func() { p.output.abandoned = true }); p.plan.Tier == operation.Read {
			return true
		}
	}
	return !p.running.Load() && (p.closed.Load() || silent > remote.ChangePatience)
}

func (p *process) routes() http.Handler {
	routes := http.NewServeMux()
	routes.HandleFunc("PUT "+remote.FileRoute+"{index}", p.file(p.plan.Uploads, p.receive))
	routes.HandleFunc("GET "+remote.FileRoute+"{index}", p.file(p.plan.Downloads, send))
	routes.HandleFunc("POST "+remote.StartRoute, func(http.ResponseWriter, *http.Request) {
		p.start.Do(func() { p.running.Store(true); go p.run() }) // isOver waits for it
	})
	routes.HandleFunc("GET "+remote.OutputRoute, func(w http.ResponseWriter, r *http.Request) {
		ctx, cancel := context.WithTimeout(r.Context(), remote.LongestPoll)
		defer cancel()
		index, _ := strconv.Atoi(r.FormValue("from"))
		jsonroute.Reply(w, http.StatusOK, p.output.from(ctx, index))
	})
	routes.HandleFunc("POST "+remote.AnswerRoute, func(_ http.ResponseWriter, r *http.Request) {
		line, _ := io.ReadAll(io.LimitReader(r.Body, 1<<10)) // half a line is no yes
		select {
		case p.answers <- string(line):
		default:
		}
	})
	routes.HandleFunc("POST "+remote.InterruptRoute, func(http.ResponseWriter, *http.Request) { p.interrupt() })
	routes.HandleFunc("POST "+remote.CloseRoute, func(http.ResponseWriter, *http.Request) { p.closed.Store(true) })
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		p.requests.Add(1)
		defer func() { p.heard.Store(time.Now().UnixNano()); p.requests.Add(-1) }()
		routes.ServeHTTP(w, r)
	})
}

// pathOf returns where a file of the caller's is kept. The caller may run Windows.
func (p *process) pathOf(name string) string {
	return filepath.Join(p.dir, path.Base("/"+path.Clean("/"+strings.ReplaceAll(name, `\`, "/"))))
}

func (p *process) file(names []string, transfer func(http.ResponseWriter, *http.Request, string) error) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		if i, err := strconv.Atoi(r.PathValue("index")); err != nil || i < 0 || i >= len(names) {
			jsonroute.Refuse(w, http.StatusBadRequest, health.CodeBadRequest, "the command has no such file")
		} else if err := transfer(w, r, p.pathOf(names[i])); errors.Is(err, os.ErrNotExist) {
			jsonroute.Refuse(w, http.StatusNotFound, health.CodeBadRequest, "the command has not written the file")
		} else if err != nil {
			jsonroute.Refuse(w, http.StatusConflict, health.CodeUnavailable, err.Error())
		}
	}
}

func (p *process) receive(_ http.ResponseWriter, r *http.Request, to string) error {
	if err := os.MkdirAll(p.dir, 0o700); err != nil {
		return err
	}
	// The command must never see half a file.
	file, err := os.CreateTemp(p.dir, ".")
	if err != nil {
		return err
	}
	defer os.Remove(file.Name()) //nolint:errcheck // it has been renamed, unless the transfer failed
	_, err = io.Copy(facts.Sparing(file), r.Body)
	if err = cmp.Or(err, file.Close()); err != nil {
		return err
	}
	return os.Rename(file.Name(), to)
}

func send(w http.ResponseWriter, r *http.Request, from string) error {
	file, err := os.Open(from)
	if err != nil {
		return err
	}
	defer file.Close()
	w.Header().Set("Content-Type", "application/octet-stream")
	http.ServeContent(w, r, "", time.Time{}, file)
	return nil
}

func (p *process) run() {
	defer p.running.Store(false)
	if len(p.plan.Downloads) > 0 {
		_ = os.MkdirAll(p.dir, 0o700) // the command says that it cannot write there
	}
	args := p.plan.Args(func(name string) string {
		if _, err := os.Stat(p.pathOf(name)); err == nil || slices.Contains(p.plan.Downloads, name) {
			return p.pathOf(name)
		}
		return name
	})
	var in io.Reader
	if p.call.Interactive {
		in = questions{p}
	}
	code := p.command(p.life, args, in, stream{p.output, false, p.dir + "/"}, stream{p.output, true, p.dir + "/"})
	p.output.add(remote.Frame{Exit: &code})
}

// questions is the standard input of a command whose caller has a terminal.
type questions struct{ p *process }

func (q questions) Read(into []byte) (int, error) {
	select {
	case <-q.p.answers: // a repeated answer to an earlier question
	default:
	}
	q.p.output.add(remote.Frame{Ask: true})
	select {
	case line := <-q.p.answers:
		return copy(into, line), nil
	case <-time.After(remote.ChangePatience):
	case <-q.p.life.Done():
	}
	return 0, io.EOF
}
