package remote

import (
	"context"
	"errors"
	"fmt"
	"io"
	"regexp"
	"strings"
	"sync"
	"time"

	"golang.org/x/crypto/ssh"
)

const (
	sudoPrompt  = "keelson-fleet-password"
	sudoTimeout = time.Minute
)

var sudoProcess = regexp.MustCompile(`keelson-fleet-sudo (\d+)\n`)

// verdict records whether hosts have accepted one user's password. Hosts may share their accounts, and lock an account after a
// few wrong tries. So the password is tried on one host at a time until a host accepts it, and on no more hosts once it is
// refused.
type verdict struct {
	sync.Mutex
	accepted  bool
	refusedBy string
}

// checkSudo finds out whether the user can become root, before any script relies on that.
func (d *Dialer) checkSudo(ctx context.Context, c *Conn, user string) error {
	const givePassword = "let the user run sudo without a password, or give ssh.sudoPassword; or log in as root"
	ctx, cancel := context.WithTimeout(ctx, sudoTimeout)
	defer cancel()
	stored, _ := d.verdicts.LoadOrStore([2]string{user, c.password}, new(verdict))
	v, locked, untried := stored.(*verdict), false, ""
	said, prompts, err := c.trySudo(ctx, func() bool {
		if v.Lock(); v.accepted {
			v.Unlock()
			return true
		}
		locked, untried = true, v.refusedBy
		return untried == ""
	})
	if locked {
		if v.accepted = err == nil; err != nil && untried == "" {
			v.refusedBy = c.host
		}
		v.Unlock()
	}
	switch {
	case err == nil:
		return nil
	case untried != "":
		return &Refusal{fmt.Errorf("the password for sudo is not tried, since %s has not accepted it", untried), "correct ssh.sudoPassword, for all hosts or for that one"}
	case prompts > 1:
		return &Refusal{errors.New("sudo has not accepted the password, which was tried once"), "correct ssh.sudoPassword"}
	case !errors.As(err, new(*ssh.ExitError)):
		return err
	case strings.Contains(said, "must have a tty"):
		return &Refusal{errors.New("sudo has requiretty, and the fleet's scripts run without a terminal"), "add `Defaults:" + user + " !requiretty` with visudo, or log in as root"}
	}
	return &Refusal{fmt.Errorf("sudo does not make %s root: %s", user, said), givePassword}
}

// trySudo answers sudo's first prompt, if mayAnswer agrees. At any other prompt it kills sudo, since closing sudo's input would
// count as a wrong try.
func (c *Conn) trySudo(ctx context.Context, mayAnswer func() bool) (said string, prompts int, err error) {
	session, err := c.newSession(ctx)
	if err != nil {
		return "", 0, err
	}
	defer session.Close()
	defer context.AfterFunc(ctx, c.close)()
	flags := "-n"
	if c.password != "" {
		flags = "-k -S -p " + sudoPrompt
	}
	input, inputErr := session.StdinPipe()
	output, outputErr := session.StderrPipe()
	if err := errors.Join(inputErr, outputErr); err != nil {
		return "", 0, lost(err)
	}
	if err := session.Start(`sh -c 'echo keelson-fleet-sudo $$ >&2; exec env LC_ALL=C sudo ` + flags + ` sh -c :'`); err != nil {
		return "", 0, lost(err)
	}
	output = io.LimitReader(output, 1<<20)
	for chunk := make([]byte, 4096); err == nil; {
		var n int
		n, err = output.Read(chunk)
		if said += string(chunk[:n]); strings.Count(said, sudoPrompt) == prompts {
			continue
		} else if prompts++; prompts == 1 && mayAnswer() {
			_, _ = io.WriteString(input, c.password+"\n") // Wait reports a connection that has ended
			continue
		} else if process := sudoProcess.FindStringSubmatch(said); process != nil {
			_ = c.Run(ctx, Script{Text: "kill -KILL " + process[1], AsUser: true}) // or it ends with its input
		}
		input.Close()
	}
	if err = session.Wait(); err != nil && !errors.As(err, new(*ssh.ExitError)) {
		err = lost(err)
	}
	return strings.TrimSpace(strings.ReplaceAll(sudoProcess.ReplaceAllString(said, ""), sudoPrompt, "")), prompts, err
}
