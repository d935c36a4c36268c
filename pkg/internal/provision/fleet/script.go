package fleet

import (
	"bufio"
	"bytes"
	"context"
	"crypto/sha256"
	_ "embed" // for the host's functions
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	"keelson.dev/keelson/pkg/internal/platform/retry"
	"keelson.dev/keelson/pkg/internal/provision/fleet/remote"
)

var (
	//go:embed host.sh
	hostFunctions string
	//go:embed files.sh
	fileFunctions string
)

const (
	maxAnswer = 16 << 20
	beatEvery = 5 * time.Second
)

// call is a remote call of a shell function in host.sh or files.sh.
type call struct {
	host   *host
	words  []string
	env    map[string]string
	input  io.Reader
	asUser bool
	// stderr, if set, receives the end of the function's standard error.
	stderr *string
}

// query builds a remote call that changes nothing on the host.
func (h *host) query(words ...string) call { return call{host: h, words: words} }

// mutate builds a remote call that changes the host. The caller must hold the lock.
func (f *Fleet) mutate(h *host, words ...string) call {
	return h.query(append([]string{"locked", f.lockID}, words...)...)
}

func (c call) withEnv(env map[string]string) call { c.env = env; return c }

func (c call) withInput(input io.Reader) call { c.input = input; return c }

// withContent sends content on standard input, and adds its checksum as the last argument.
func (c call) withContent(content []byte) call {
	c.words = append(slices.Clip(c.words), digest(content))
	return c.withInput(bytes.NewReader(content))
}

func digest(content []byte) string { return fmt.Sprintf("%x", sha256.Sum256(content)) }

func exports(env map[string]string) (text string) {
	for _, name := range slices.Sorted(maps.Keys(env)) {
		text += "export " + name + "=" + remote.Quote(env[name]) + "\n"
	}
	return text
}

func (c call) stream(ctx context.Context, output io.Writer) error {
	var text strings.Builder
	text.WriteString(hostFunctions + fileFunctions + exports(c.env))
	for _, word := range c.words {
		text.WriteString(remote.Quote(word) + " ")
	}
	return c.host.conn.Run(ctx, remote.Script{Text: text.String(), Input: c.input, Output: output, Stderr: c.stderr, AsUser: c.asUser})
}

func (c call) run(ctx context.Context) error { return c.stream(ctx, nil) }

func (c call) text(ctx context.Context) (string, error) {
	var answer bounded
	err := c.stream(ctx, &answer)
	return strings.TrimSpace(string(answer)), err
}

// decode runs the call and parses its output as JSON. It ignores the exit code if the output parses, because some commands print
// their findings and then exit with an error.
func (c call) decode(ctx context.Context, into any) error {
	text, err := c.text(ctx)
	if bad := json.Unmarshal([]byte(text), into); bad == nil {
		return nil
	} else if err == nil {
		return &fault{message: "the answer is not the JSON that was expected: " + bad.Error(), output: fmt.Sprintf("%.500s", text)}
	}
	return err
}

// facts runs the call and parses the pairs that the shell function fact prints.
func (c call) facts(ctx context.Context) (map[string]string, error) {
	text, err := c.text(ctx)
	found := map[string]string{}
	for parts := strings.Split(text, "\x00"); len(parts) > 1; parts = parts[2:] {
		found[parts[0]] = parts[1]
	}
	return found, err
}

// hold starts the call and returns its first line of output. The call keeps running until release is called, or until the host
// gets no more heartbeats.
func (c call) hold(ctx context.Context) (line string, release func(), err error) {
	var (
		running        sync.WaitGroup
		beats, beat    = io.Pipe()
		output, prints = io.Pipe()
		ended, end     = context.WithCancel(context.Background())
	)
	running.Go(func() {
		prints.CloseWithError(c.withInput(beats).stream(ctx, prints))
		beats.Close()
	})
	running.Go(func() {
		for retry.Sleep(ended, beatEvery) == nil {
			_, _ = io.WriteString(beat, ".\n") // if the function has ended, the next order says so
		}
	})
	line, err = bufio.NewReader(output).ReadString('\n')
	output.Close()
	return strings.TrimSpace(line), func() { end(); beat.Close(); running.Wait() }, err
}

type bounded []byte

func (b *bounded) Write(data []byte) (int, error) {
	if *b = append(*b, data...); len(*b) > maxAnswer {
		return 0, errors.New("the host's answer is longer than 16 MiB")
	}
	return len(data), nil
}
