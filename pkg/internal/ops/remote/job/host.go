package job

import (
	"bytes"
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log"
	"log/slog"
	"net"
	"net/http"
	"net/http/httputil"
	"os"
	"os/exec"
	"path/filepath"
	"sync"

	"keelson.dev/keelson/pkg/internal/cluster/nodeapi/jsonroute"
	"keelson.dev/keelson/pkg/internal/model/health"
	"keelson.dev/keelson/pkg/internal/model/layout"
	"keelson.dev/keelson/pkg/internal/ops/operation"
	"keelson.dev/keelson/pkg/internal/ops/remote"
)

// maxJobs is how many commands a node runs for other hosts at once.
const maxJobs = 16

// Host answers the requests that a server has allowed.
type Host struct {
	Layout layout.Layout
	Plan   Planner
	// Command prepares a process that calls Main.
	Command func() *exec.Cmd
	Log     *slog.Logger

	opening sync.Mutex
}

// nameOf names a call's process. It covers the user and the words, so that nobody reaches a command that was not allowed to them.
func nameOf(call remote.Call) string {
	text, _ := json.Marshal([]any{call.ID, call.User, call.Args}) // strings always marshal
	return fmt.Sprintf("%.16x", sha256.Sum256(text))
}

func (h *Host) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	call, err := remote.CallOf(r)
	if err != nil {
		jsonroute.Refuse(w, http.StatusBadRequest, health.CodeBadRequest, err.Error())
		return
	}
	socket := filepath.Join(h.Layout.JobsDir, nameOf(call))
	if r.URL.Path == remote.OpenRoute {
		if err := h.open(call, socket); err != nil {
			jsonroute.Refuse(w, http.StatusConflict, health.CodeUnavailable, err.Error())
		} else {
			w.WriteHeader(http.StatusOK)
		}
		return
	} else if !answers(socket) {
		jsonroute.Refuse(w, http.StatusGone, health.CodeCommandGone, "the command has ended without a result: it was killed or left alone for too long, or its host has rebooted")
		return
	}
	Relay(&http.Transport{DisableKeepAlives: true, DialContext: func(ctx context.Context, _, _ string) (net.Conn, error) {
		return new(net.Dialer).DialContext(ctx, "unix", socket)
	}}, call).ServeHTTP(w, r)
}

// Relay passes a call's requests on, without the caller's credentials.
func Relay(to http.RoundTripper, call remote.Call) http.Handler {
	return &httputil.ReverseProxy{
		Transport: to, ErrorLog: log.New(io.Discard, "", 0),
		Rewrite: func(r *httputil.ProxyRequest) {
			r.Out.URL.Scheme, r.Out.URL.Host, r.Out.Header = "http", "node", http.Header{}
			call.Put(r.Out.Header)
		},
		ErrorHandler: func(w http.ResponseWriter, _ *http.Request, err error) {
			jsonroute.Refuse(w, http.StatusServiceUnavailable, health.CodeUnavailable, "the node does not answer: "+err.Error())
		},
	}
}

func answers(socket string) bool {
	conn, err := net.Dial("unix", socket)
	return err == nil && conn.Close() == nil
}

func (h *Host) open(call remote.Call, socket string) error {
	plan, err := h.Plan(call.Args)
	if err != nil {
		return err
	}
	h.opening.Lock()
	defer h.opening.Unlock()
	if answers(socket) {
		return nil
	} else if err := os.MkdirAll(h.Layout.JobsDir, 0o700); err != nil {
		return err
	} else if h.sweep() >= maxJobs {
		return fmt.Errorf("the node runs %d commands for other hosts already; end one, or wait", maxJobs)
	}
	listener, err := net.ListenUnix("unix", &net.UnixAddr{Name: socket, Net: "unix"})
	if err != nil {
		return err
	}
	listener.SetUnlinkOnClose(false)
	defer listener.Close()
	file, err := listener.File()
	if err != nil {
		return err
	}
	defer file.Close()
	input, err := json.Marshal(call)
	process := h.Command()
	process.Stdin, process.ExtraFiles = bytes.NewReader(input), []*os.File{file}
	if err := errors.Join(err, process.Start()); err != nil {
		return err
	}
	go func() { _ = process.Wait() }() // the process may outlive the supervisor, and must be reaped if it does not
	if plan.Tier != operation.Read {
		h.Log.Debug(fmt.Sprintf("%q runs `%s` from another host", call.User, plan.Summary))
	}
	return nil
}

// sweep deletes what processes that have ended have left, and counts the others.
func (h *Host) sweep() (running int) {
	for _, dir := range []string{h.Layout.TransferDir, h.Layout.JobsDir} {
		entries, _ := os.ReadDir(dir)
		for _, entry := range entries {
			if !answers(filepath.Join(h.Layout.JobsDir, entry.Name())) {
				_ = os.RemoveAll(filepath.Join(dir, entry.Name())) // the next sweep tries again
			} else if dir == h.Layout.JobsDir {
				running++
			}
		}
	}
	return running
}
