package command

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/urfave/cli/v2"
	"k8s.io/client-go/tools/clientcmd"

	"keelson.dev/keelson/pkg/internal/app/cmdutil"
	"keelson.dev/keelson/pkg/internal/model/config"
	"keelson.dev/keelson/pkg/internal/model/layout"
	"keelson.dev/keelson/pkg/internal/platform/atomicfile"
	"keelson.dev/keelson/pkg/internal/platform/payload"
	"keelson.dev/keelson/pkg/internal/provision/sandbox"
)

func (a *app) sandboxUpCommand() *cli.Command {
	return &cli.Command{
		Name: "up", Usage: "make a sandbox, or boot its hosts that are off, and start a cluster on them",
		Flags: []cli.Flag{
			sandboxNameFlag(),
			&cli.IntFlag{Name: "servers", Value: 1, Usage: "the number of servers, from host1 on"},
			&cli.IntFlag{Name: "agents", Usage: "the number of agents, after the servers"},
			&cli.IntFlag{Name: "hosts", Usage: "the number of hosts, blank ones included", DefaultText: "one for each node"},
			&cli.BoolFlag{Name: "isolated", Usage: "no route out, and no way in from this machine", DisableDefaultText: true},
			&cli.BoolFlag{Name: "minimal", Usage: "give hosts no programs but nft, mount, umount and keelson", DisableDefaultText: true},
			&cli.IntFlag{Name: "api-port", Usage: "the `PORT` of 127.0.0.1 that leads to the API", DefaultText: "a free one"},
			&cli.BoolFlag{Name: "no-server", Usage: "boot the hosts and start nothing on them", DisableDefaultText: true},
			&cli.DurationFlag{Name: "timeout", Usage: "how long to wait for the nodes", Value: 5 * time.Minute},
		},
		Action: func(c *cli.Context) error {
			if err := checkSandboxSize(c); err != nil {
				return err
			}
			box, err := openSandbox(c)
			if errors.Is(err, sandbox.ErrNotFound) {
				box, err = createSandbox(c)
			} else if err == nil {
				err = sameSandbox(c, box)
			}
			if err != nil {
				return err
			}
			defer a.announceModules()()
			if err := box.Up(c.Context); err != nil {
				return err
			} else if c.Bool("no-server") {
				for _, host := range box.Hosts() {
					a.progressf("%s is up, at %s.", host.Name, host.Address)
				}
				return nil
			}
			if err := a.startSandboxNodes(c.Context, box, c.Int("servers"), c.Int("agents"), c.Duration("timeout")); err != nil {
				return err
			}
			return a.introduceSandbox(box)
		},
	}
}

// announceModules says in advance what a node will change in the machine's kernel. The returned function prints the modules that were
// actually loaded.
func (a *app) announceModules() (afterwards func()) {
	if _, err := os.Stat("/proc/sys/net/bridge"); err != nil {
		a.progressf("A node in the sandbox must load the kernel module br_netfilter on this machine. Traffic on the machine's own bridges then passes its firewall.")
	}
	loaded := func() (names []string) {
		list, _ := os.ReadFile("/proc/modules") // a kernel without modules has no such file
		for line := range strings.Lines(string(list)) {
			name, _, _ := strings.Cut(line, " ")
			names = append(names, name)
		}
		return names
	}
	before := loaded()
	return func() {
		if added := slices.DeleteFunc(loaded(), func(name string) bool { return slices.Contains(before, name) }); len(added) > 0 {
			a.progressf("The machine's kernel has loaded these modules, which stay after `keelson sandbox down`: %s", strings.Join(added, ", "))
		}
	}
}

func sandboxNodes(c *cli.Context) int { return c.Int("servers") + c.Int("agents") }

func checkSandboxSize(c *cli.Context) error {
	switch hosts := c.Int("hosts"); {
	case c.IsSet("hosts") && (hosts < 1 || hosts > sandbox.MaxHosts):
		return cmdutil.Usagef(c, "--hosts must be from 1 to %d", sandbox.MaxHosts)
	case c.Bool("no-server") && (c.IsSet("servers") || c.IsSet("agents")):
		return cmdutil.Usagef(c, "--no-server starts no node; give --hosts in place of --servers and --agents")
	case c.Int("servers") < 1 || c.Int("agents") < 0 || max(c.Int("servers"), c.Int("agents"), sandboxNodes(c)) > sandbox.MaxHosts:
		return cmdutil.Usagef(c, "a sandbox has at least one server, and at most %d nodes", sandbox.MaxHosts)
	case c.IsSet("hosts") && hosts < sandboxNodes(c):
		return cmdutil.Usagef(c, "%d nodes do not fit on %d hosts; raise --hosts, or leave it out", sandboxNodes(c), hosts)
	}
	return nil
}

func createSandbox(c *cli.Context) (*sandbox.Sandbox, error) {
	if c.IsSet("api-port") && c.Bool("isolated") {
		return nil, cmdutil.Usagef(c, "an isolated sandbox has no API port")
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
		Hosts: max(c.Int("hosts"), sandboxNodes(c)), Isolated: c.Bool("isolated"), Minimal: c.Bool("minimal"), APIPort: c.Int("api-port"),
		Helper: &helper, Executable: self,
	})
}

// sameSandbox refuses flags that contradict the existing sandbox.
func sameSandbox(c *cli.Context, box *sandbox.Sandbox) error {
	for flag, same := range map[string]bool{
		"hosts": c.Int("hosts") == len(box.Hosts()), "isolated": c.Bool("isolated") == box.Isolated(), "minimal": c.Bool("minimal") == box.Minimal(),
		"servers": sandboxNodes(c) <= len(box.Hosts()), "agents": sandboxNodes(c) <= len(box.Hosts()),
		"api-port": box.APIAddress() == fmt.Sprintf("127.0.0.1:%d", c.Int("api-port")),
	} {
		if c.IsSet(flag) && !same {
			return cmdutil.Usagef(c, "the sandbox %s exists, and --%s cannot change it; choose another --name, or run `keelson sandbox down`", box.Name(), flag)
		}
	}
	return nil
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
	return atomicfile.WriteFile(path, content, 0o600)
}
