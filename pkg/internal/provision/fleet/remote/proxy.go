package remote

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"runtime"
	"strings"
	"time"
)

// proxy is a connection through the standard streams of a ProxyCommand.
type proxy struct {
	net.Conn
	stop context.CancelFunc
	// ended is closed when the command has exited. said then holds the start of the command's standard error.
	ended chan struct{}
	said  firstBytes
}

type firstBytes struct{ kept bytes.Buffer }

func (f *firstBytes) Write(data []byte) (int, error) {
	f.kept.Write(data[:min(len(data), 500-f.kept.Len())])
	return len(data), nil
}

// startProxy runs a command as OpenSSH does. It lasts until the connection is closed.
func startProxy(ctx context.Context, line string) (*proxy, error) {
	ctx, stop := context.WithCancel(context.WithoutCancel(ctx))
	command := exec.CommandContext(ctx, cmp.Or(os.Getenv("SHELL"), "/bin/sh"), "-c", "exec "+line)
	if runtime.GOOS == "windows" {
		command = exec.CommandContext(ctx, "cmd", append([]string{"/c"}, strings.Fields(line)...)...)
	}
	ours, theirs := net.Pipe()
	p := &proxy{Conn: ours, stop: stop, ended: make(chan struct{})}
	command.Stderr, command.WaitDelay = &p.said, time.Second
	in, inErr := command.StdinPipe()
	out, outErr := command.StdoutPipe()
	err := errors.Join(inErr, outErr)
	if err == nil {
		err = command.Start()
	}
	if err != nil {
		stop()
		return nil, fmt.Errorf("its ProxyCommand: %w", err)
	}
	// A child of the command may outlive it, and hold the pipe open.
	context.AfterFunc(ctx, func() { out.Close() })
	go func() { _, _ = io.Copy(in, theirs) }()
	go func() {
		_, _ = io.Copy(theirs, out)
		theirs.Close()
		in.Close()
		_ = command.Wait() // the connection's end is what counts
		close(p.ended)
	}()
	return p, nil
}

// Close ends the command too.
func (p *proxy) Close() error {
	err := p.Conn.Close()
	select {
	case <-p.ended:
	case <-time.After(100 * time.Millisecond): // for its last words
	}
	p.stop()
	<-p.ended
	return err
}

// RemoteAddr returns a dummy TCP address. The known-hosts check needs that type, but matches by the host's name.
func (*proxy) RemoteAddr() net.Addr { return &net.TCPAddr{IP: net.IPv4zero} }

// explain closes a connection that has failed, and adds what the command said.
func (p *proxy) explain(err error) error {
	p.Close()
	return fmt.Errorf("%w; its ProxyCommand said: %s", err, cmp.Or(strings.Join(strings.Fields(p.said.kept.String()), " "), "nothing"))
}
