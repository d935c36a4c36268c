package remote

import (
	"context"
	"errors"
	"fmt"
	"net"
	"strings"
	"sync"
	"time"

	"golang.org/x/crypto/ssh"
)

const (
	dialTimeout      = 10 * time.Second
	handshakeTimeout = 30 * time.Second
)

// ErrUnreachable is wrapped in the error of a host that does not answer, or has stopped answering.
var ErrUnreachable = errors.New("no connection")

// Refusal is a failure that another try would not change.
type Refusal struct {
	Cause error
	Fix   string
}

func (r *Refusal) Error() string { return r.Cause.Error() }

// Dialer opens connections and owns them. Hosts behind the same bastion share the connection to it.
type Dialer struct {
	// AcceptNew trusts and records the key of a host that is not among the known hosts.
	AcceptNew bool
	// Passphrase shows a prompt and returns the answer. It is nil if nobody can be asked.
	Passphrase func(ctx context.Context, prompt string) (string, error)

	unlocked unlockedKeys
	verdicts sync.Map
	learning sync.Mutex
	watching sync.WaitGroup

	mu       sync.Mutex
	clients  []*ssh.Client
	bastions map[string]*bastion
}

type bastion struct {
	sync.Mutex
	client *ssh.Client
	// A failure is remembered for a moment, so that the waiting hosts do not each dial the bastion again.
	err    error
	failed time.Time
}

// Dial connects to a host, and makes sure that sudo works there if it is needed.
func (d *Dialer) Dial(ctx context.Context, t Target) (*Conn, error) {
	r, err := t.resolve(ctx, 0)
	if err != nil {
		return nil, err
	}
	client, err := d.dial(ctx, r)
	if err != nil {
		return nil, err
	}
	c := &Conn{
		host: r.host, sudo: !t.NoSudo && r.user != "root", password: t.SudoPassword,
		clients: []*ssh.Client{client}, dial: func(ctx context.Context) (*ssh.Client, error) { return d.dial(ctx, r) },
	}
	if c.sudo {
		if err := d.checkSudo(ctx, c, r.user); err != nil {
			return nil, err
		}
	}
	return c, nil
}

// Close ends all connections.
func (d *Dialer) Close() {
	d.mu.Lock()
	defer d.mu.Unlock()
	for i := len(d.clients) - 1; i >= 0; i-- {
		d.clients[i].Close()
	}
	d.watching.Wait()
}

// dial asks for a passphrase only if no unencrypted key is accepted.
func (d *Dialer) dial(ctx context.Context, r route) (*ssh.Client, error) {
	for {
		keys := r.keyring(&d.unlocked)
		if len(keys.signers) == 0 && d.unlock(ctx, keys.locked) {
			keys.close()
			continue
		}
		client, err := d.logIn(ctx, r, keys)
		keys.close()
		if refusal, _ := errors.AsType[*Refusal](err); refusal == nil || !errors.Is(refusal.Cause, keys.refused) || !d.unlock(ctx, keys.locked) {
			return client, err
		}
	}
}

func (d *Dialer) logIn(ctx context.Context, r route, keys keyring) (*ssh.Client, error) {
	verify, algorithms, err := d.verifier(r)
	if err != nil {
		return nil, err
	}
	conn, err := d.open(ctx, r)
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(ctx, handshakeTimeout)
	defer cancel()
	defer context.AfterFunc(ctx, func() { conn.Close() })()
	watched := &watchedConn{Conn: conn}
	secured, channels, requests, err := ssh.NewClientConn(watched, net.JoinHostPort(r.host, r.port), &ssh.ClientConfig{
		User: r.user, Auth: []ssh.AuthMethod{ssh.PublicKeys(keys.signers...)}, HostKeyCallback: verify, HostKeyAlgorithms: algorithms,
	})
	refusal, mismatch := new(Refusal), new(ssh.AlgorithmNegotiationError)
	switch {
	case errors.As(err, &refusal):
		return nil, refusal
	case errors.As(err, &mismatch) && mismatch.What == "host key":
		return nil, &Refusal{fmt.Errorf("the host key of %s has changed: it has none of the kinds that are known for it", r.host),
			"somebody may be posing as the host. If you have reinstalled it, replace its key in ssh.hostKey or among the known hosts"}
	case err != nil && (strings.Contains(err.Error(), "unable to authenticate") || strings.Contains(err.Error(), "authentication failures")):
		return nil, &Refusal{keys.refused, "set ssh.user and ssh.key, and put that key's public half into the user's authorized_keys"}
	case err != nil:
		if through, is := conn.(*proxy); is {
			err = through.explain(err)
		}
		return nil, fmt.Errorf("%w to %s: %w", ErrUnreachable, r, err)
	}
	client := ssh.NewClient(secured, channels, requests)
	d.mu.Lock()
	defer d.mu.Unlock()
	d.clients = append(d.clients, client)
	ended := make(chan struct{})
	d.watching.Go(func() { _ = client.Wait(); close(ended) })
	d.watching.Go(func() { keepAlive(client, ended) })
	d.watching.Go(func() { watched.closeWhenSilent(ended) })
	return client, nil
}

func (d *Dialer) open(ctx context.Context, r route) (net.Conn, error) {
	if r.command != "" {
		return startProxy(ctx, r.command)
	}
	dial := new(net.Dialer).DialContext
	if r.via != nil {
		through, err := d.bastion(ctx, *r.via)
		if err != nil {
			return nil, fmt.Errorf("its bastion: %w", err)
		}
		dial = through.DialContext
	}
	ctx, cancel := context.WithTimeout(ctx, dialTimeout)
	defer cancel()
	conn, err := dial(ctx, "tcp", net.JoinHostPort(r.host, r.port))
	if cause := new(net.OpError); errors.As(err, &cause) {
		err = cause.Err
	} else if refusal, is := errors.AsType[*ssh.OpenChannelError](err); is && refusal.Reason == ssh.Prohibited {
		return nil, &Refusal{fmt.Errorf("its bastion does not forward to %s", r), "allow that in the bastion's sshd, with AllowTcpForwarding and PermitOpen"}
	}
	if err != nil {
		return nil, fmt.Errorf("%w to %s: %w", ErrUnreachable, r, err)
	}
	return conn, nil
}

func (d *Dialer) bastion(ctx context.Context, r route) (*ssh.Client, error) {
	name := ""
	for hop := &r; hop != nil; hop = hop.via {
		name += hop.String() + hop.hostKey + hop.command + " "
	}
	d.mu.Lock()
	if d.bastions == nil {
		d.bastions = map[string]*bastion{}
	}
	if d.bastions[name] == nil {
		d.bastions[name] = new(bastion)
	}
	b := d.bastions[name]
	d.mu.Unlock()

	b.Lock()
	defer b.Unlock()
	if b.client == nil && time.Since(b.failed) > time.Second/2 {
		b.client, b.err = d.dial(ctx, r)
		b.failed = time.Now()
	}
	return b.client, b.err
}
