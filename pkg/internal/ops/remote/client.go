package remote

import (
	"bufio"
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"k8s.io/client-go/rest"

	"keelson.dev/keelson/pkg/internal/platform/retry"
)

const (
	// LongestPoll is how long a node holds a request for output.
	LongestPoll = 15 * time.Second
	// A node's channel comes back within firstPatience after a server's restart.
	firstPatience = 12 * time.Second
	// readPatience is how long the client tries to get back to a command that only reads.
	readPatience = time.Minute
	// ChangePatience is the same for any other command, which may restart what it is reached by.
	ChangePatience = 15 * time.Minute
	// refusalPatience is for an API server that has just started, and does not know its roles yet.
	refusalPatience = 10 * time.Second
	maxOutputSize   = 8 << 20
)

// Client runs commands as a kubeconfig's user.
type Client struct {
	Config *rest.Config
	// In is nil unless somebody can answer questions.
	In       io.Reader
	Out, Err io.Writer
}

// session is one call.
type session struct {
	Client
	connection
	patience time.Duration
	// opened is set once the server has allowed the call.
	opened *Opened
}

// Run runs a command on a node, or on any server if node is empty, and returns its exit code. If ctx ends, the command is
// interrupted as by Ctrl-C.
func (c Client) Run(ctx context.Context, node string, args []string) (int, error) {
	s := &session{Client: c, patience: firstPatience, connection: connection{config: c.Config, call: Call{ID: rand.Text(), Node: node, Args: args, Interactive: c.In != nil}}}
	defer s.close()
	var opened Opened
	if err := s.ask(ctx, http.MethodPost, OpenRoute, nil, &opened); err != nil {
		return 1, err
	} else if opened.Help != "" {
		_, err := io.WriteString(c.Out, opened.Help)
		return 0, err
	}
	if s.opened, s.call.Node, s.patience = &opened, opened.Node, readPatience; node == "" {
		fmt.Fprintf(c.Err, "On %s:\n", opened.Node)
	}
	defer s.tell(ctx, CloseRoute)
	if err := s.upload(ctx); err != nil {
		return 1, err
	} else if opened.Changes {
		s.patience = ChangePatience
	}
	if err := s.ask(ctx, http.MethodPost, StartRoute, nil, nil); err != nil {
		return 1, err
	}
	code, err := s.follow(ctx)
	if ctx.Err() != nil {
		s.tell(ctx, InterruptRoute)
		return 1, errors.New("interrupted; what the node has begun goes on")
	} else if err != nil {
		return 1, err
	}
	return code, s.download(ctx)
}

// tell sends a request that the call can do without.
func (s *session) tell(ctx context.Context, route string) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), 3*time.Second)
	defer cancel()
	if answer, err := s.send(ctx, http.MethodPost, route, nil); err == nil {
		answer.Close()
	}
}

// ask sends a request that is answered soon, and decodes the answer into out unless that is nil.
func (s *session) ask(ctx context.Context, method, route string, body io.ReadSeeker, out any) error {
	return s.insist(ctx, retry.Within(2*LongestPoll, func(ctx context.Context) error {
		answer, err := s.send(ctx, method, route, body)
		if err != nil {
			return err
		}
		defer answer.Close()
		content, err := io.ReadAll(io.LimitReader(answer, maxOutputSize))
		if err != nil || out == nil {
			return err
		}
		return json.Unmarshal(content, out)
	}))
}

// insist repeats an attempt for as long as its failure may pass.
func (s *session) insist(ctx context.Context, attempt func(context.Context) error) error {
	began, refused := time.Now(), time.Time{}
	mention := sync.OnceFunc(func() { fmt.Fprintf(s.Err, "Waiting for %s to answer again...\n", s.call.Node) })
	for {
		err := attempt(ctx)
		refusal, isRefusal := errors.AsType[*Refusal](err)
		if !isRefusal {
			refused = time.Time{}
		} else if refused.IsZero() {
			refused = time.Now()
		}
		switch {
		case err == nil || ctx.Err() != nil:
			return err
		case isRefusal && (s.opened == nil || refusal.Status != http.StatusForbidden || time.Since(refused) > refusalPatience):
			return refusal
		case time.Since(began) > s.patience && s.opened != nil && s.opened.Changes:
			return fmt.Errorf("%w\nThe command goes on by itself; see `keelson status --cluster`", err)
		case time.Since(began) > s.patience:
			return err
		case s.opened != nil && time.Since(began) > 5*time.Second:
			mention()
		}
		s.close()
		retry.Pause(ctx, time.Second)
	}
}

func (s *session) follow(ctx context.Context) (code int, err error) {
	typed := bufio.NewReader(s.In)
	for next := 0; ; {
		var output Output
		if err := s.ask(ctx, http.MethodGet, OutputRoute+"?from="+strconv.Itoa(next), nil, &output); err != nil {
			return 1, err
		}
		next = output.Next
		for _, frame := range output.Frames {
			switch {
			case frame.Exit != nil:
				return *frame.Exit, nil
			case frame.Ask && s.In != nil:
				err = s.answer(ctx, typed)
			case frame.Out != nil:
				_, err = s.Out.Write(frame.Out)
			default:
				_, err = s.Err.Write(frame.Err)
			}
			if err != nil {
				return 1, err
			}
		}
	}
}

func (s *session) answer(ctx context.Context, typed *bufio.Reader) error {
	line := make(chan string, 1)
	go func() { // no read of a terminal can be cancelled, so this may outlast the call
		text, _ := typed.ReadString('\n')
		line <- text
	}()
	select {
	case text := <-line:
		return s.ask(ctx, http.MethodPost, AnswerRoute, strings.NewReader(strings.TrimSpace(text)+"\n"), nil)
	case <-ctx.Done():
		return ctx.Err()
	}
}

// named reports whether the user has typed a file's name, or the name of the file that it belongs to. No other file is touched.
func (s *session) named(file string) bool {
	return slices.ContainsFunc(s.call.Args, func(arg string) bool {
		if flag, value, _ := strings.Cut(arg, "="); strings.HasPrefix(flag, "-") {
			arg = value
		}
		return arg != "" && slices.Contains([]string{arg, arg + ".sha256", arg + ".minisig"}, file)
	})
}

func (s *session) upload(ctx context.Context) error {
	for _, name := range s.opened.Downloads {
		if _, err := os.Lstat(name); err == nil {
			return fmt.Errorf("%s exists; name a new file", name)
		}
	}
	for i, name := range s.opened.Uploads {
		info, err := os.Stat(name)
		if err != nil || !info.Mode().IsRegular() || !s.named(name) {
			continue
		}
		file, err := os.Open(name)
		if err != nil {
			return err
		}
		defer file.Close()
		if info.Size() > 1<<20 {
			fmt.Fprintf(s.Err, "Sending %s (%d MiB)...\n", name, info.Size()>>20)
		}
		if err := s.insist(ctx, func(ctx context.Context) error {
			answer, err := s.send(ctx, http.MethodPut, FileRoute+strconv.Itoa(i), io.NewSectionReader(file, 0, info.Size()))
			if err == nil {
				answer.Close()
			}
			return err
		}); err != nil {
			return fmt.Errorf("send %s: %w", name, err)
		}
	}
	return nil
}

func (s *session) download(ctx context.Context) error {
	for i, name := range s.opened.Downloads {
		if !s.named(name) {
			continue
		}
		err := s.insist(ctx, func(ctx context.Context) error {
			answer, err := s.send(ctx, http.MethodGet, FileRoute+strconv.Itoa(i), nil)
			if err != nil {
				return err
			}
			defer answer.Close()
			return save(name, answer)
		})
		// A command that has failed may not have written the file, and has said why.
		if refusal, is := errors.AsType[*Refusal](err); err != nil && (!is || refusal.Status != http.StatusNotFound) {
			return fmt.Errorf("%s is not saved: %w", name, err)
		}
	}
	return nil
}

// save leaves no file unless it is whole.
func save(name string, content io.Reader) error {
	file, err := os.OpenFile(name, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		refusal := new(Refusal)
		refusal.Message = err.Error()
		return refusal
	}
	_, err = io.Copy(file, content)
	if err = errors.Join(err, file.Sync(), file.Close()); err != nil {
		return errors.Join(err, os.Remove(name))
	}
	return nil
}
