package vm

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"time"
)

// Command returns a command that runs args as root in the guest. No argument is
// interpreted by a shell. Standard streams and the exit code pass through; 255
// is also how SSH reports a guest that is off or a program that a signal ended.
//
// Cancelling the context ends the SSH client, but not the program in the guest.
func (g *Guest) Command(ctx context.Context, args ...string) *exec.Cmd {
	// ProxyCommand keeps ssh from dialling when the control socket is dead.
	cmd := exec.CommandContext(ctx, "ssh", "-F", "none", "-T",
		"-o", "ControlPath="+sshPath(g.socket()), "-o", "ProxyCommand=false",
		"root@127.0.0.1", "exec "+shellWords(args))
	// The control master holds the client's pipes for as long as the program
	// runs, so without a limit Wait would outlast the context.
	cmd.WaitDelay = 5 * time.Second
	if len(args) == 0 {
		cmd.Err = errors.New("run a command in the guest: no program given")
	}
	return cmd
}

// connect makes one attempt to open the connection that all commands share. The
// master stays in the foreground, so that it ends with this process.
func (g *Guest) connect(ctx context.Context, port int) error {
	if err := os.Remove(g.socket()); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	args := []string{"-F", "none", "-M", "-N", "-p", strconv.Itoa(port)}
	for _, option := range []string{
		"ControlPath=" + sshPath(g.socket()),
		"IdentityFile=" + sshPath(g.image("id_ed25519")), "IdentitiesOnly=yes", "IdentityAgent=none",
		"UserKnownHostsFile=" + sshPath(g.image("known_hosts")), "GlobalKnownHostsFile=none",
		"HostKeyAlias=guest", "StrictHostKeyChecking=yes", "UpdateHostKeys=no",
		"BatchMode=yes", "LogLevel=ERROR",
		// The default, post-quantum exchange takes seconds under emulation.
		"KexAlgorithms=curve25519-sha256",
		// QEMU accepts a connection before the guest has a network, and then
		// retries ever more slowly.
		"ConnectTimeout=5",
		// Commands fail, rather than hang, once the guest is silent for two minutes.
		"ServerAliveInterval=15", "ServerAliveCountMax=8",
	} {
		args = append(args, "-o", option)
	}
	master, err := startChild("ssh", append(args, "root@127.0.0.1")...)
	if err != nil {
		return err
	}
	for {
		// ssh makes the socket once it has logged in.
		if _, err := os.Stat(g.socket()); err == nil {
			g.connection = master
			return nil
		}
		select {
		case <-master.done:
			return master.failure()
		case <-ctx.Done():
			return errors.Join(errors.New("no answer"), master.kill())
		case <-time.After(50 * time.Millisecond):
		}
	}
}

func (g *Guest) socket() string { return filepath.Join(g.socketDir, "control") }

// shellWords quotes args for the shell to which sshd hands every command.
func shellWords(args []string) string {
	words := make([]string, len(args))
	for i, arg := range args {
		words[i] = "'" + strings.ReplaceAll(arg, "'", `'\''`) + "'"
	}
	return strings.Join(words, " ")
}

// sshPath quotes a path for an option, which ssh splits at spaces and searches
// for % tokens.
func sshPath(path string) string {
	return `"` + strings.NewReplacer(`\`, `\\`, `"`, `\"`, "%", "%%").Replace(path) + `"`
}
