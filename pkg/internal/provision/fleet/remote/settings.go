package remote

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"os/user"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"time"

	"github.com/kevinburke/ssh_config"

	"keelson.dev/keelson/pkg/internal/model/config"
)

const (
	defaultConfig = "~/.ssh/config"
	// settingsTimeout leaves time for the commands of "Match exec".
	settingsTimeout = 30 * time.Second
)

// settings returns the values that the SSH config gives a keyword, for one host.
type settings func(keyword string) []string

func (s settings) get(keyword string) string { return cmp.Or(s(keyword)...) }

// settings asks OpenSSH if it is installed, since only OpenSSH understands every config.
func (t Target) settings(ctx context.Context) (found settings, err error) {
	if t.Config == NoConfig {
		return func(string) []string { return nil }, nil
	}
	file, text := Home(cmp.Or(t.Config, defaultConfig)), ""
	if _, absent := os.Stat(file); t.Config != "" || !errors.Is(absent, fs.ErrNotExist) {
		if text, err = config.ReadText(file); err != nil {
			return nil, err
		}
	}
	if program, missing := exec.LookPath("ssh"); missing == nil {
		found, err = t.askOpenSSH(ctx, program, file, text)
	} else {
		found, err = t.readSettings(text)
	}
	if err != nil {
		return nil, &Refusal{fmt.Errorf("the SSH config %s: %w", file, err), fmt.Sprintf(`correct it, name another as ssh.config, or write "config: %s" there`, NoConfig)}
	}
	return found, nil
}

// readSettings is for a computer without OpenSSH.
func (t Target) readSettings(text string) (settings, error) {
	if at := regexp.MustCompile(`(?im)^[ \t]*(match|include)[ \t=]`).FindStringSubmatchIndex(text); at != nil {
		return nil, fmt.Errorf("line %d has %s, which needs OpenSSH's ssh on the PATH", 1+strings.Count(text[:at[0]], "\n"), text[at[2]:at[3]])
	}
	parsed, err := ssh_config.DecodeBytes([]byte(text))
	return func(keyword string) []string {
		values, _ := parsed.GetAll(t.Address, keyword) // it fails only on what it has refused to parse
		return values
	}, err
}

func (t Target) askOpenSSH(ctx context.Context, program, file, text string) (settings, error) {
	// OpenSSH takes the home directory from the user's account, whatever HOME says.
	home := Home("~/")
	if account, err := user.Current(); err == nil && account.HomeDir != "" {
		home = filepath.Clean(account.HomeDir)
	}
	args, copied := []string{"-G"}, file
	if t.Config != "" || home != Home("~/") {
		// OpenSSH gets a decoded copy, since it cannot read every encoding that an editor saves.
		temporary, err := os.CreateTemp("", "keelson-ssh-")
		if err != nil {
			return nil, err
		}
		copied, args = temporary.Name(), append(args, "-F", temporary.Name())
		defer func() { _ = os.Remove(copied) }()
		_, err = temporary.WriteString(text)
		if err := errors.Join(err, temporary.Close()); err != nil {
			return nil, err
		}
	}
	if t.User != "" {
		args = append(args, "-l", t.User)
	}
	if t.Port != 0 {
		args = append(args, "-p", strconv.Itoa(t.Port))
	}
	ctx, cancel := context.WithTimeout(ctx, settingsTimeout)
	defer cancel()
	var complaints bytes.Buffer
	command := exec.CommandContext(ctx, program, append(args, "-T", "--", t.Address)...)
	command.Stderr, command.WaitDelay = &complaints, time.Second
	out, err := command.Output()
	if err != nil && !errors.Is(err, exec.ErrWaitDelay) {
		return nil, fmt.Errorf("`ssh -G` failed: %.500s", cmp.Or(strings.Join(strings.Fields(strings.ReplaceAll(complaints.String(), copied, file)), " "), err.Error()))
	}
	values := map[string][]string{}
	for line := range strings.Lines(string(out)) {
		keyword, value, _ := strings.Cut(strings.TrimRight(line, "\r\n"), " ")
		if keyword == "userknownhostsfile" {
			// OpenSSH separates paths by spaces, and a home directory may contain a space.
			value = strings.ReplaceAll(value, strings.TrimSuffix(home, "/")+"/.ssh/", "~/.ssh/")
		}
		values[keyword] = append(values[keyword], value)
	}
	return func(keyword string) []string { return values[strings.ToLower(keyword)] }, nil
}
