package dashboard

import (
	"context"
	"errors"
	"io"
	"net/http"
	"regexp"
	"sync"
	"time"

	"github.com/go-logr/logr"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/kubernetes/scheme"
	"k8s.io/client-go/tools/remotecommand"
	"k8s.io/client-go/util/exec"
)

// process is a process that a visitor runs in a container.
type process struct {
	visit                     *visit
	namespace, pod, container string
}

func (p process) run(ctx context.Context, streams remotecommand.StreamOptions, command ...string) error {
	request := p.visit.api.CoreV1().RESTClient().Get().Namespace(p.namespace).Resource("pods").Name(p.pod).SubResource("exec").
		VersionedParams(&corev1.PodExecOptions{Container: p.container, Command: command, Stdin: streams.Stdin != nil, Stdout: true, TTY: streams.Tty}, scheme.ParameterCodec)
	if err := request.Error(); err != nil {
		return err
	}
	executor, err := remotecommand.NewWebSocketExecutor(p.visit.config, http.MethodGet, request.URL().String())
	if err != nil {
		return err
	}
	ctx = logr.NewContext(ctx, logr.Discard())                                               // the client logs an error for every closed stream
	if err = executor.StreamWithContext(ctx, streams); errors.As(err, new(exec.ExitError)) { // the exit code of the shell's last command
		return nil
	}
	return err
}

func (p process) attach(ctx context.Context, t *terminal, screen io.Writer, command ...string) error {
	t.tell(notice{Text: "Connected."})
	return p.run(ctx, remotecommand.StreamOptions{Stdin: t.keys, Stdout: screen, Tty: true, TerminalSizeQueue: t}, command...)
}

// hangUp sends a shell SIGHUP, as closing a terminal would. Otherwise containerd keeps the shell running after its stream ends.
func (p process) hangUp(ctx context.Context, id string) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), 5*time.Second)
	defer cancel()
	_ = p.run(ctx, remotecommand.StreamOptions{Stdout: io.Discard}, "sh", "-c", "kill -HUP "+id) // the pod may have gone
}

// sayID makes a shell print its process id, in an escape sequence that terminals do not show.
const sayID = `printf '\033]7777;%s\007' $$`

var saidID = regexp.MustCompile("\033]7777;([1-9][0-9]*)\007")

// opening keeps the start of a shell's output, to find the shell's process id in it.
type opening struct {
	io.Writer
	mu    sync.Mutex
	start []byte
}

func (o *opening) Write(output []byte) (int, error) {
	o.mu.Lock()
	o.start = append(o.start, output[:min(len(output), 4096-len(o.start))]...)
	o.mu.Unlock()
	return o.Writer.Write(output)
}

// id returns the process id that sayID printed, or "".
func (o *opening) id() string {
	o.mu.Lock()
	defer o.mu.Unlock()
	if found := saidID.FindSubmatch(o.start); found != nil {
		return string(found[1])
	}
	return ""
}
