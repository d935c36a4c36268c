package command

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"strconv"
	"syscall"

	"github.com/urfave/cli/v2"

	"keelson.dev/keelson/pkg/internal/app/cmdutil"
	"keelson.dev/keelson/pkg/internal/provision/sandbox"
)

func (a *app) sandboxCommand() *cli.Command {
	onHost := func(name, usage string, do func(*cli.Context, *sandbox.Host) error) *cli.Command {
		return &cli.Command{Name: name, Usage: usage, Flags: []cli.Flag{sandboxNameFlag(), sandboxHostFlag()}, Action: withHost(do)}
	}
	exec := onHost("exec", "run a command on a host; without one, a shell", a.sandboxExec)
	exec.ArgsUsage = cmdutil.CommandArgs
	exec.Flags = append(exec.Flags, &cli.StringFlag{
		Name: "detach", Usage: "leave it running, append its output to `LOG` on the host, and print its process id",
	})
	return &cli.Command{
		Name: "sandbox", Usage: "try Keelson on throwaway hosts inside this machine",
		Subcommands: []*cli.Command{
			a.sandboxUpCommand(),
			exec,
			{Name: "list", Aliases: []string{"ls"}, Usage: "list sandboxes and their hosts", Flags: []cli.Flag{cmdutil.OutputFlag()}, Action: a.sandboxList},
			onHost("cut", "cut a host's power; `up` boots it again", func(c *cli.Context, h *sandbox.Host) error { return h.PowerCut(c.Context) }),
			onHost("partition", "drop all of a host's traffic", func(_ *cli.Context, h *sandbox.Host) error { return h.Partition() }),
			onHost("heal", "end a partition", func(_ *cli.Context, h *sandbox.Host) error { return h.Heal() }),
			{Name: "down", Usage: "delete a sandbox and all that is in it", Flags: []cli.Flag{sandboxNameFlag(), cmdutil.YesFlag()}, Action: a.sandboxDown},
		},
	}
}

func sandboxNameFlag() cli.Flag {
	return &cli.StringFlag{Name: "name", Value: "default", Usage: "the sandbox's `NAME`"}
}

func sandboxHostFlag() cli.Flag {
	return &cli.StringFlag{Name: "host", Value: "host1", Usage: "the `HOST` in the sandbox"}
}

func sandboxStore() sandbox.Store {
	return sandbox.Store{Dir: cmp.Or(os.Getenv("KEELSON_SANDBOX_DIR"), sandbox.DefaultDir)}
}

func openSandbox(c *cli.Context) (*sandbox.Sandbox, error) {
	if err := needRoot("a sandbox"); err != nil {
		return nil, err
	}
	return sandboxStore().Open(c.String("name"))
}

func withHost(do func(*cli.Context, *sandbox.Host) error) cli.ActionFunc {
	return func(c *cli.Context) error {
		box, err := openSandbox(c)
		if err != nil {
			return err
		}
		host, err := box.Host(c.String("host"))
		if err != nil {
			return err
		}
		return do(c, host)
	}
}

func (a *app) sandboxExec(c *cli.Context, host *sandbox.Host) error {
	args := c.Args().Slice()
	if c.IsSet("detach") {
		if len(args) == 0 {
			return cmdutil.Usagef(c, "--detach needs a command")
		}
		pid, err := host.Start(c.Context, c.String("detach"), args...)
		if err == nil {
			fmt.Fprintln(a.stdout, pid)
		}
		return err
	}
	if len(args) == 0 {
		args = []string{"bash"}
	}
	command := host.Command(c.Context, args...)
	if command.Err != nil {
		return command.Err
	}
	// Exec passes the terminal, signals and exit code through unchanged.
	return fmt.Errorf("run %s: %w", command.Path, syscall.Exec(command.Path, command.Args, command.Env))
}

func (a *app) sandboxList(c *cli.Context) error {
	if err := needRoot("a sandbox"); err != nil {
		return err
	}
	type hostView struct {
		Name        string `json:"name"`
		Address     string `json:"address"`
		Running     bool   `json:"running"`
		Partitioned bool   `json:"partitioned"`
		// Root is the host's root directory as the machine sees it. PID is the process id of the host's init.
		Root string `json:"root,omitempty"`
		PID  int    `json:"pid,omitempty"`
	}
	type view struct {
		Name     string     `json:"name"`
		Isolated bool       `json:"isolated"`
		API      string     `json:"api,omitempty"`
		Hosts    []hostView `json:"hosts"`
	}
	boxes, damaged := sandboxStore().List()
	views, rows := []view{}, [][]string{{"SANDBOX", "HOST", "ADDRESS", "STATE", "ISOLATED", "API"}}
	for _, box := range boxes {
		v := view{Name: box.Name(), Isolated: box.Isolated(), API: box.APIAddress()}
		for _, host := range box.Hosts() {
			h, state := hostView{Name: host.Name(), Address: host.Address().String(), Partitioned: host.Partitioned(), PID: host.PID()}, "off"
			if h.PID != 0 {
				h.Running, h.Root, state = true, host.Root(), "running"
			}
			if h.Partitioned {
				state += ", partitioned"
			}
			v.Hosts, rows = append(v.Hosts, h), append(rows, []string{v.Name, h.Name, h.Address, state, strconv.FormatBool(v.Isolated), v.API})
		}
		views = append(views, v)
	}
	return errors.Join(a.print(c, views, func() { a.table(rows) }), damaged)
}

func (a *app) sandboxDown(c *cli.Context) error {
	box, err := openSandbox(c)
	if errors.Is(err, sandbox.ErrNotFound) {
		a.progressf("There is no sandbox named %s.", c.String("name"))
		return nil
	} else if err != nil {
		return err
	}
	if err := a.confirm(c, "deletes the sandbox "+box.Name()+" and all that is in it"); err != nil {
		return err
	}
	return box.Remove(c.Context)
}
