package command

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"time"

	"github.com/urfave/cli/v2"
	"k8s.io/client-go/tools/clientcmd"

	"keelson.dev/keelson/pkg/internal/config"
	"keelson.dev/keelson/pkg/internal/durable"
	"keelson.dev/keelson/pkg/internal/health"
	"keelson.dev/keelson/pkg/internal/layout"
	"keelson.dev/keelson/pkg/internal/node"
	"keelson.dev/keelson/pkg/internal/payload"
	"keelson.dev/keelson/pkg/internal/sandbox"
)

const sandboxServerLog = "/var/log/keelson-server.log"

func (a *app) sandboxUpCommand() *cli.Command {
	return &cli.Command{
		Name: "up", Usage: "make a sandbox, or boot its hosts that are off, and start a server on host1",
		Flags: []cli.Flag{
			sandboxNameFlag(),
			&cli.IntFlag{Name: "hosts", Value: 1, Usage: "the number of hosts"},
			&cli.BoolFlag{Name: "isolated", Usage: "no route out, and no way in from this machine", DisableDefaultText: true},
			&cli.BoolFlag{Name: "minimal", Usage: "give hosts no programs but nft, mount, umount and keelson", DisableDefaultText: true},
			&cli.IntFlag{Name: "api-port", Usage: "the `PORT` of 127.0.0.1 that leads to the API", DefaultText: "a free one"},
			&cli.BoolFlag{Name: "no-server", Usage: "boot the hosts and start nothing on them", DisableDefaultText: true},
			&cli.DurationFlag{Name: "timeout", Usage: "how long to wait for the server", Value: 5 * time.Minute},
		},
		Action: func(c *cli.Context) error {
			box, err := openSandbox(c)
			if errors.Is(err, sandbox.ErrNotFound) {
				box, err = createSandbox(c)
			} else if err == nil {
				err = sameSandbox(c, box)
			}
			if err != nil {
				return err
			}
			if err := box.Up(c.Context); err != nil || c.Bool("no-server") {
				return err
			}
			if err := a.startSandboxServer(c.Context, box.Hosts()[0], c.Duration("timeout")); err != nil {
				return err
			}
			return a.introduceSandbox(box)
		},
	}
}

func createSandbox(c *cli.Context) (*sandbox.Sandbox, error) {
	if c.IsSet("api-port") && c.Bool("isolated") {
		return nil, usagef(c, "an isolated sandbox has no API port")
	}
	if hosts := c.Int("hosts"); hosts < 1 || hosts > sandbox.MaxHosts {
		return nil, usagef(c, "--hosts must be from 1 to %d", sandbox.MaxHosts)
	}
	file, err := payload.OpenSelf()
	if err != nil {
		return nil, err
	}
	defer file.Close()
	var helper bytes.Buffer
	if err := file.Extract("sandbox", &helper); err != nil {
		return nil, err
	}
	self, err := os.Executable()
	if err != nil {
		return nil, err
	}
	return sandboxStore().Create(c.String("name"), sandbox.Options{
		Hosts: c.Int("hosts"), Isolated: c.Bool("isolated"), Minimal: c.Bool("minimal"), APIPort: c.Int("api-port"),
		Helper: &helper, Executable: self,
	})
}

// sameSandbox refuses flags that ask for another sandbox than the one that exists.
func sameSandbox(c *cli.Context, box *sandbox.Sandbox) error {
	for flag, same := range map[string]bool{
		"hosts": c.Int("hosts") == len(box.Hosts()), "isolated": c.Bool("isolated") == box.Isolated(), "minimal": c.Bool("minimal") == box.Minimal(),
		"api-port": box.APIAddress() == fmt.Sprintf("127.0.0.1:%d", c.Int("api-port")),
	} {
		if c.IsSet(flag) && !same {
			return usagef(c, "the sandbox %s exists, and --%s cannot change it; choose another --name, or run `keelson sandbox down`", box.Name(), flag)
		}
	}
	return nil
}

// startSandboxServer shows the server's own progress until it is healthy.
func (a *app) startSandboxServer(ctx context.Context, host *sandbox.Host, patience time.Duration) error {
	l := layout.Under(host.Root(), config.DefaultDataDir)
	status, err := node.Status(ctx, l)
	if err != nil {
		return err
	}
	log, err := os.OpenFile(filepath.Join(host.Root(), sandboxServerLog), os.O_RDONLY|os.O_CREATE, 0o600)
	if err != nil {
		return err
	}
	defer log.Close()
	if _, err := log.Seek(0, io.SeekEnd); err != nil {
		return err
	}
	pid := status.PID
	if status.Phase == health.Stopped {
		if pid, err = host.Start(ctx, sandboxServerLog, "keelson", "server"); err != nil {
			return err
		}
	}
	var exited error
	deadline := time.Now().Add(patience)
	status, err = node.AwaitHealth(ctx, l, func() bool {
		_, _ = io.Copy(a.stderr, log)
		_, exited = os.Stat(filepath.Join(host.Root(), fmt.Sprintf("proc/%d", pid)))
		return exited != nil || time.Now().After(deadline)
	})
	_, _ = io.Copy(a.stderr, log)
	switch {
	case err != nil || status.Healthy:
		return err
	case exited != nil:
		return fmt.Errorf("the server on %s has exited", host)
	}
	return fmt.Errorf("the server on %s is not healthy after %s, and is left running; see `keelson status` there", host, patience)
}

func (a *app) introduceSandbox(box *sandbox.Sandbox) error {
	name := ""
	if box.Name() != "default" {
		name = " --name " + box.Name()
	}
	a.progressf("\nThat is inside the sandbox %s. From this machine:\n  keelson sandbox exec%[2]s keelson kubectl get nodes\n  keelson sandbox down%[2]s", box.Name(), name)
	if box.Isolated() {
		return nil
	}
	kubeconfig, err := clientcmd.LoadFromFile(layout.Under(box.Hosts()[0].Root(), config.DefaultDataDir).AdminConf)
	if err != nil {
		return err
	}
	for _, cluster := range kubeconfig.Clusters {
		cluster.Server = "https://" + box.APIAddress()
	}
	content, err := clientcmd.Write(*kubeconfig)
	if err != nil {
		return err
	}
	path := filepath.Join(box.Dir(), "kubeconfig")
	a.progressf("Its API is at %s, with this kubeconfig:", box.APIAddress())
	fmt.Fprintln(a.stdout, path)
	return durable.WriteFile(path, content, 0o600)
}
