package remote

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"strings"
	"sync"

	"golang.org/x/crypto/ssh"
)

const (
	// shell is the only command that the host's login shell sees, whichever shell that is. It skips the password line if sudo
	// has not read it.
	shell = `sh -c 'IFS= read -r s; case $s in ": fleet;"*) ;; *) IFS= read -r s;; esac; eval "$(printf %b "$s")"'`
	// begun separates what a login prints from the script's output.
	begun = "keelson-fleet-output\n"

	maxErrorOutput = 8 << 10
)

// Conn is a connection to a host.
type Conn struct {
	host     string
	sudo     bool
	password string

	// sshd limits the sessions per connection, so there may be several clients. dial opens another.
	mu      sync.Mutex
	clients []*ssh.Client
	dial    func(context.Context) (*ssh.Client, error)
}

// Host returns the name or address that was dialled.
func (c *Conn) Host() string { return c.host }

func lost(cause error) error { return fmt.Errorf("%w any more: %w", ErrUnreachable, cause) }

func (c *Conn) newSession(ctx context.Context) (*ssh.Session, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for i, dialled := 0, false; ; i++ {
		if i == len(c.clients) && dialled {
			return nil, &Refusal{errors.New("sshd opens no session"), "set MaxSessions in its config to 1 or more"}
		} else if i == len(c.clients) {
			client, err := c.dial(ctx)
			if err != nil {
				return nil, err
			}
			c.clients, dialled = append(c.clients, client), true
		}
		if session, err := c.clients[i].NewSession(); err == nil {
			return session, nil
		} else if !errors.As(err, new(*ssh.OpenChannelError)) {
			return nil, lost(err)
		}
	}
}

func (c *Conn) close() {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, client := range c.clients {
		client.Close()
	}
}

// Script is a script for a POSIX shell.
type Script struct {
	Text string
	// Input and Output may be nil.
	Input  io.Reader
	Output io.Writer
	// Stderr, if set, receives the end of standard error.
	Stderr *string
	// AsUser runs the script without sudo.
	AsUser bool
}

// Exit is a script's failure.
type Exit struct {
	Code int
	// Output is the end of the script's standard error.
	Output string
	// Began is false if sudo or the login has failed, so that the script never ran.
	Began bool
}

func (e *Exit) Error() string { return fmt.Sprintf("it ended with code %d", e.Code) }

// Quote makes text one word for a POSIX shell.
func Quote(text string) string { return "'" + strings.ReplaceAll(text, "'", `'\''`) + "'" }

// oneLine is the inverse of printf %b.
func oneLine(script string) string {
	var line strings.Builder
	for _, b := range []byte(script) {
		if b < ' ' || b > '~' || b == '\\' {
			fmt.Fprintf(&line, `\0%03o`, b)
		} else {
			line.WriteByte(b)
		}
	}
	return line.String()
}

// Run runs a script. If ctx ends first, Run closes the connection, and the script may keep running on the host.
func (c *Conn) Run(ctx context.Context, script Script) error {
	session, err := c.newSession(ctx)
	if err != nil {
		return err
	}
	defer session.Close()
	command, lead := shell, oneLine(": fleet; printf %s "+Quote(begun)+"\n"+script.Text)+"\n"
	switch {
	case !c.sudo || script.AsUser:
	case c.password == "":
		command = "sudo -n " + shell
	default:
		command, lead = "sudo -S -p '' "+shell, c.password+"\n"+lead
	}
	if session.Stdin = strings.NewReader(lead); script.Input != nil {
		session.Stdin = io.MultiReader(session.Stdin, script.Input)
	}
	output, said := &afterLogin{to: script.Output, abort: c.close}, new(tail)
	session.Stdout, session.Stderr = output, said
	// A host closes a session only when its processes have ended, so the whole connection is closed.
	defer context.AfterFunc(ctx, c.close)()
	if err = session.Run(command); script.Stderr != nil {
		*script.Stderr = strings.TrimSpace(string(*said))
	}

	exit := new(ssh.ExitError)
	switch {
	case output.err != nil:
		return output.err
	case err == nil && output.began:
		return nil
	case ctx.Err() != nil:
		return context.Cause(ctx)
	case err == nil || errors.As(err, &exit):
		return &Exit{exit.ExitStatus(), strings.TrimSpace(string(append(output.login, *said...))), output.began}
	}
	return lost(err)
}

// afterLogin forwards the output that follows the marker begun.
type afterLogin struct {
	to    io.Writer
	abort func()
	login tail
	began bool
	err   error
}

func (w *afterLogin) Write(data []byte) (int, error) {
	rest := data
	if !w.began {
		if _, rest, w.began = bytes.Cut(append(w.login, data...), []byte(begun)); !w.began {
			return w.login.Write(data)
		}
		w.login = nil
	}
	if w.to != nil && len(rest) > 0 {
		if _, w.err = w.to.Write(rest); w.err != nil {
			w.abort()
		}
	}
	return len(data), w.err
}

// tail keeps the end of what is written to it.
type tail []byte

func (t *tail) Write(data []byte) (int, error) {
	*t = append(*t, data...)
	*t = (*t)[max(len(*t)-maxErrorOutput, 0):]
	return len(data), nil
}
