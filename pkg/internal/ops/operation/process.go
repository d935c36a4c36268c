package operation

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"sync"

	"k8s.io/client-go/kubernetes"
)

// Line is one line of an operation's progress as JSON. The last line has End, and those before it have Output.
type Line struct {
	Output []byte `json:"output,omitempty"`
	End    *End   `json:"end,omitempty"`
}

// End is how an operation has ended.
type End struct {
	Result
	Error string `json:"error,omitempty"`
}

// Stream runs a call, and writes its progress as lines of JSON.
func Stream(ctx context.Context, call Call, api kubernetes.Interface, to io.Writer) {
	lines := &lineWriter{to: to}
	var last End
	var err error
	if last.Result, err = call.Guarded(ctx, Env{Out: lines, Clientset: api}); err != nil {
		last.Error = cmp.Or(context.Cause(ctx), err).Error()
	}
	_ = lines.send(Line{End: &last}) // fails only if the reader has left
}

type lineWriter struct {
	mu sync.Mutex
	to io.Writer
}

func (w *lineWriter) send(line Line) error {
	w.mu.Lock()
	defer w.mu.Unlock()
	return json.NewEncoder(w.to).Encode(line)
}

func (w *lineWriter) Write(content []byte) (int, error) {
	if err := w.send(Line{Output: content}); err != nil {
		return 0, err
	}
	return len(content), nil
}

// Elsewhere returns a copy of the operation that another process carries out. start gives that process the input, and returns what
// it writes with Stream. The process is not killed when the caller leaves, because an operation on the host may restart the
// supervisor that started it.
func (op Operation) Elsewhere(start func(ctx context.Context, input []byte) (io.ReadCloser, error)) Operation {
	check := op.bind
	op.bind = func(input []byte) (Call, error) {
		_, err := check(input)
		return func(ctx context.Context, env Env) (Result, error) {
			output, err := start(ctx, input)
			if err != nil {
				return Result{}, err
			}
			defer output.Close()
			defer context.AfterFunc(ctx, func() { output.Close() })()
			return follow(ctx, output, env.Out)
		}, err
	}
	return op
}

// InProcess is Elsewhere for a process on this host, which reads the input from its standard input.
func (op Operation) InProcess(command func() *exec.Cmd) Operation {
	return op.Elsewhere(func(_ context.Context, input []byte) (io.ReadCloser, error) {
		output, written, err := os.Pipe()
		if err != nil {
			return nil, err
		}
		defer written.Close()
		process := command()
		process.Stdin, process.Stdout = bytes.NewReader(input), written
		if err := process.Start(); err != nil {
			return nil, errors.Join(err, output.Close())
		}
		go func() { _ = process.Wait() }() // the process may outlive this call, and must still be reaped
		return output, nil
	})
}

func follow(ctx context.Context, output io.Reader, out io.Writer) (Result, error) {
	for lines := json.NewDecoder(output); ; {
		var line Line
		switch err := lines.Decode(&line); {
		case ctx.Err() != nil:
			return Result{}, errors.New("it goes on by itself; see `keelson status`")
		case err != nil:
			return Result{}, fmt.Errorf("its process has ended without a result: %w", err)
		case line.End != nil && line.End.Error != "":
			return line.End.Result, errors.New(line.End.Error)
		case line.End != nil:
			return line.End.Result, nil
		}
		_, _ = out.Write(line.Output) // if the reader has left, ctx ends
	}
}
