package rig

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"strings"
	"testing"
	"time"
)

// ServerLog is where a node that StartServer or Join started has its output.
const ServerLog = "/var/log/server.log"

// Machine is a sandbox host or a virtual machine.
type Machine interface {
	Command(ctx context.Context, args ...string) *exec.Cmd
	Start(log string, args ...string) (pid int, err error)
	Put(path string, content []byte, mode os.FileMode) error
}

// Node is a machine in a test. Its methods fail the test, unless they return an error.
type Node struct {
	T       *testing.T
	Build   *Build
	Machine Machine
	Address string
	// Patience bounds every command and wait. It ends a hung test, and measures nothing.
	Patience time.Duration
	// Pace is the pause between two looks of a wait, on a machine for which the usual one is too short.
	Pace time.Duration
}

// In returns the same node for a subtest.
func (n Node) In(t *testing.T) Node {
	n.T = t
	return n
}

// Result is how a command ended.
type Result struct {
	Stdout, Stderr string
	Code           int
}

// Exec runs a command, which may fail, with this input.
func (n Node) Exec(input []byte, args ...string) Result {
	n.T.Helper()
	ctx, cancel := context.WithTimeout(context.Background(), n.Patience+time.Minute)
	defer cancel()
	command := n.Machine.Command(ctx, args...)
	var stdout, stderr bytes.Buffer
	command.Stdin, command.Stdout, command.Stderr = bytes.NewReader(input), &stdout, &stderr
	if err := command.Run(); err != nil && !errors.As(err, new(*exec.ExitError)) {
		n.T.Fatalf("%q: %v", args, err)
	}
	return Result{stdout.String(), stderr.String(), command.ProcessState.ExitCode()}
}

// Try runs a command and returns its output.
func (n Node) Try(args ...string) (string, error) {
	n.T.Helper()
	return n.Exec(nil, args...).check(args)
}

func (r Result) check(args []string) (string, error) {
	if r.Code != 0 {
		return r.Stdout, fmt.Errorf("%q exited with %d:\n%s%s", args, r.Code, r.Stdout, r.Stderr)
	}
	return r.Stdout, nil
}

// Pipe runs a command that must succeed, with this input.
func (n Node) Pipe(input []byte, args ...string) string {
	n.T.Helper()
	out, err := n.Exec(input, args...).check(args)
	n.Must(err)
	return out
}

// Run runs a command that must succeed.
func (n Node) Run(args ...string) string {
	n.T.Helper()
	return n.Pipe(nil, args...)
}

// Fails runs a command that must exit with this code, and returns all that it printed.
func (n Node) Fails(code int, args ...string) string {
	n.T.Helper()
	result := n.Exec(nil, args...)
	if result.Code != code {
		n.T.Fatalf("%q exited with %d, want %d:\n%s%s", args, result.Code, code, result.Stdout, result.Stderr)
	}
	return result.Stdout + result.Stderr
}

// Must fails the test on an error.
func (n Node) Must(err error) {
	n.T.Helper()
	if err != nil {
		n.T.Fatal(err)
	}
}

// Kubectl runs a kubectl command that must succeed.
func (n Node) Kubectl(args ...string) string {
	n.T.Helper()
	return n.Run(append([]string{"keelson", "kubectl"}, args...)...)
}

// Read returns a file of the checkout.
func (n Node) Read(name string) []byte {
	n.T.Helper()
	content, err := os.ReadFile(n.Build.Path(name))
	n.Must(err)
	return content
}

// Eventually waits for a condition.
func (n Node) Eventually(what string, condition func() error) {
	n.T.Helper()
	for deadline := time.Now().Add(n.Patience); ; time.Sleep(max(n.Pace, 300*time.Millisecond)) {
		if err := condition(); err == nil {
			return
		} else if time.Now().After(deadline) {
			n.T.Fatalf("gave up waiting for %s: %v", what, err)
		}
	}
}

// Prints waits until a command succeeds and prints this.
func (n Node) Prints(want string, args ...string) {
	n.T.Helper()
	n.Eventually(fmt.Sprintf("%q to print %q", args, want), func() error {
		out, err := n.Try(args...)
		if err == nil && !strings.Contains(out, want) {
			err = fmt.Errorf("it prints %q", out)
		}
		return err
	})
}

// Contains checks that text has each of the parts.
func (n Node) Contains(text string, parts ...string) {
	n.T.Helper()
	for _, part := range parts {
		if !strings.Contains(text, part) {
			n.T.Errorf("missing %q in:\n%s", part, text)
		}
	}
}

// Sh runs a shell script that must succeed.
func (n Node) Sh(script string) string {
	n.T.Helper()
	return n.Run("sh", "-ec", script)
}

// Lacks checks that text has none of the parts.
func (n Node) Lacks(text string, parts ...string) {
	n.T.Helper()
	for _, part := range parts {
		if strings.Contains(text, part) {
			n.T.Errorf("found %q in:\n%s", part, text)
		}
	}
}

// Equal checks a value.
func (n Node) Equal(what string, got, want any) {
	n.T.Helper()
	if got != want {
		n.T.Errorf("%s: got %v, want %v", what, got, want)
	}
}

// StartServer starts `keelson server`, and returns its process id.
func (n Node) StartServer(flags ...string) int {
	n.T.Helper()
	pid, err := n.Machine.Start(ServerLog, append([]string{"keelson", "server"}, flags...)...)
	n.Must(err)
	return pid
}

// Token makes a token on a server.
func (n Node) Token(role string, flags ...string) string {
	n.T.Helper()
	return strings.TrimSpace(n.Run(append([]string{"keelson", "token", "create", "--role", role}, flags...)...))
}

// URL is that of a server's node API.
func (n Node) URL() string { return "https://" + net.JoinHostPort(n.Address, "9345") }

// Join starts `keelson ROLE` to join a server, and returns its process id.
func (n Node) Join(role string, server Node, token string, flags ...string) int {
	n.T.Helper()
	pid, err := n.Machine.Start(ServerLog, append([]string{"keelson", role, "--server", server.URL(), "--token", token}, flags...)...)
	n.Must(err)
	return pid
}

// Status is the output of `keelson status -o json`.
type Status struct {
	Healthy    bool
	Phase      string
	Node       string
	Role       string
	Address    string
	PID        int
	Components []Component
	Problems   []struct{ Code, Severity, Message, Fix string }
	Steps      []struct{ Name, WaitingFor, Detail string }
	Etcd       struct {
		Quorum                     bool
		Voters, Healthy, Tolerates int
		Members                    []struct {
			Name, Address, Role string
			Healthy             bool
		}
	}
}

// Component is one part of a Status.
type Component struct {
	Name, Container, Detail, Cause string
	Healthy                        bool
	PID, Restarts                  int
}

// Component finds a component by name.
func (s Status) Component(name string) Component {
	for _, c := range s.Components {
		if c.Name == name {
			return c
		}
	}
	return Component{}
}

// Status asks the node, and checks that the exit code agrees with the answer.
func (n Node) Status(flags ...string) (status Status) {
	n.T.Helper()
	result := n.Exec(nil, append([]string{"keelson", "status", "-o", "json"}, flags...)...)
	if err := json.Unmarshal([]byte(result.Stdout), &status); err != nil || status.Healthy != (result.Code == 0) {
		n.T.Fatalf("keelson status exited with %d:\n%s%s", result.Code, result.Stdout, result.Stderr)
	}
	return status
}

// AwaitHealthy waits until the node is healthy.
func (n Node) AwaitHealthy() Status {
	n.T.Helper()
	status := n.Status("--wait", "--timeout", n.Patience.String())
	if !status.Healthy {
		n.T.Fatalf("the node is not healthy after %s", n.Patience)
	}
	return status
}

// DumpOnFailure makes a failed test show the node's state and logs.
func (n Node) DumpOnFailure() {
	n.T.Cleanup(func() {
		if !n.T.Failed() {
			return
		}
		n.T.Logf("the end of the output of %s:\n%s", n.Address, n.Exec(nil, "tail", "-n", "15", ServerLog).Stdout)
		commands := []string{"status", "logs -n 30", "kubectl get pods -A -o wide --request-timeout 10s", "kubectl events -A --types Warning --request-timeout 10s"}
		for _, name := range []string{"containerd", "etcd", "kubelet", "kube-proxy", "balancer", "pod-network", "kube-apiserver", "kube-controller-manager", "coredns"} {
			commands = append(commands, "logs -n 8 "+name)
		}
		for _, command := range commands {
			result := n.Exec(nil, append([]string{"keelson"}, strings.Fields(command)...)...)
			n.T.Logf("keelson %s:\n%s%s", command, result.Stdout, result.Stderr)
		}
	})
}
