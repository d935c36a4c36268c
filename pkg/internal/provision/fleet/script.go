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

// call is one of a function of host.sh or files.sh.
type call struct {
	host   *host
	words  []string
	env    map[string]string
	input  io.Reader
	asUser bool
	// said, if it is set, gets the end of the function's standard error.
	said *string
}

// ask is for a function that changes nothing.
func (h *host) ask(words ...string) call { return call{host: h, words: words} }

// order is for one that does, and needs the lock.
func (f *Fleet) order(h *host, words ...string) call {
	return h.ask(append([]string{"locked", f.lockID}, words...)...)
}

func (c call) with(env map[string]string) call { c.env = env; return c }

func (c call) from(input io.Reader) call { c.input = input; return c }

// of gives it content, whose checksum is its last argument.
func (c call) of(content []byte) call {
	c.words = append(slices.Clip(c.words), digest(content))
	return c.from(bytes.NewReader(content))
}

func digest(content []byte) string { return fmt.Sprintf("%x", sha256.Sum256(content)) }

func exports(env map[string]string) (text string) {
	for _, name := range slices.Sorted(maps.Keys(env)) {
		text += "export " + name + "=" + remote.Quote(env[name]) + "\n"
	}
	return text
}

func (c call) to(ctx context.Context, output io.Writer) error {
	var text strings.Builder
	text.WriteString(hostFunctions + fileFunctions + exports(c.env))
	for _, word := range c.words {
		text.WriteString(remote.Quote(word) + " ")
	}
	return c.host.conn.Run(ctx, remote.Script{Text: text.String(), Input: c.input, Output: output, Said: c.said, AsUser: c.asUser})
}

func (c call) run(ctx context.Context) error { return c.to(ctx, nil) }

func (c call) text(ctx context.Context) (string, error) {
	var answer bounded
	err := c.to(ctx, &answer)
	return strings.TrimSpace(string(answer)), err
}

// decode reads JSON, which a node's command also prints when it ends with a code for what it has found.
func (c call) decode(ctx context.Context, into any) error {
	text, err := c.text(ctx)
	if bad := json.Unmarshal([]byte(text), into); bad == nil {
		return nil
	} else if err == nil {
		return &fault{message: "the answer is not the JSON that was expected: " + bad.Error(), output: fmt.Sprintf("%.500s", text)}
	}
	return err
}

// facts reads what the function fact prints.
func (c call) facts(ctx context.Context) (map[string]string, error) {
	text, err := c.text(ctx)
	found := map[string]string{}
	for parts := strings.Split(text, "\x00"); len(parts) > 1; parts = parts[2:] {
		found[parts[0]] = parts[1]
	}
	return found, err
}

// hold returns the first line of a function that then runs until release is called, or until this side falls silent.
func (c call) hold(ctx context.Context) (line string, release func(), err error) {
	var (
		running        sync.WaitGroup
		beats, beat    = io.Pipe()
		output, prints = io.Pipe()
		ended, end     = context.WithCancel(context.Background())
	)
	running.Go(func() {
		prints.CloseWithError(c.from(beats).to(ctx, prints))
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
