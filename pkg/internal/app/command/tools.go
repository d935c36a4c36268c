package command

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"github.com/urfave/cli/v2"
	"golang.org/x/sys/unix"

	"keelson.dev/keelson/pkg/internal/app/cmdutil"
	"keelson.dev/keelson/pkg/internal/host/images"
	"keelson.dev/keelson/pkg/internal/host/nodestate"
	"keelson.dev/keelson/pkg/internal/model/clusterinfo"
	"keelson.dev/keelson/pkg/internal/model/layout"
	"keelson.dev/keelson/pkg/internal/platform/payload"
)

func (a *app) toolCommands() []*cli.Command {
	var commands []*cli.Command
	for _, tool := range [][2]string{
		{"kubectl", "the Kubernetes client"}, {"ctr", "containerd's client"}, {"crictl", "the CRI client"}, {"etcdctl", "etcd's client"},
	} {
		commands = append(commands, &cli.Command{
			Name: tool[0], Usage: tool[1], SkipFlagParsing: true, HideHelp: true,
			Action: func(c *cli.Context) error { return a.runProgram(tool[0], c.Args().Slice()) },
		})
	}
	return commands
}

// runProgram runs an upstream program in this process's place.
func (a *app) runProgram(name string, args []string) error {
	for variable, value := range toolDefaults(name, args) {
		if os.Getenv(variable) == "" {
			if err := os.Setenv(variable, value); err != nil {
				return err
			}
		}
	}
	os.Args = append([]string{name}, args...)
	if main := a.Programs[name]; main != nil {
		return cmdutil.ErrExitCode{Code: main()}
	}
	return execFromPayload(name)
}

// toolDefaults returns the environment variables that point a tool at this node. The user's own flags and variables override them.
func toolDefaults(name string, args []string) map[string]string {
	l := layout.New("/") // none of these paths depends on the data directory
	switch name {
	case "kubectl":
		// On a host that is not a server, kubectl keeps its usual defaults.
		if _, err := os.Stat(l.RecordCopy); !errors.Is(err, fs.ErrNotExist) && nodestate.Installed(l).Role != clusterinfo.Agent {
			return map[string]string{"KUBECONFIG": l.AdminConf}
		}
	case "ctr":
		return map[string]string{"CONTAINERD_ADDRESS": l.ContainerdSocket, "CONTAINERD_NAMESPACE": images.Namespace}
	case "crictl":
		// Ignore the host's /etc/crictl.yaml, which would describe another runtime.
		return map[string]string{"CONTAINER_RUNTIME_ENDPOINT": "unix://" + l.ContainerdSocket, "CRI_CONFIG_FILE": os.DevNull}
	case "etcdctl":
		defaults := map[string]string{}
		for flag, value := range map[string]string{
			"endpoints": "https://" + layout.Local(layout.EtcdClientPort), "cacert": l.PKI("etcd/ca.crt"),
			"cert": l.PKI("etcd/healthcheck-client.crt"), "key": l.PKI("etcd/healthcheck-client.key"),
		} {
			// etcdctl refuses a setting that is given both as a flag and as a variable.
			if !slices.ContainsFunc(args, func(arg string) bool { return arg == "--"+flag || strings.HasPrefix(arg, "--"+flag+"=") }) {
				defaults["ETCDCTL_"+strings.ToUpper(flag)] = value
			}
		}
		return defaults
	}
	return nil
}

// execFromPayload runs this build's installed copy of a program. If there is no such copy, it unpacks the program to memory and runs
// it from there.
func execFromPayload(name string) error {
	file, err := payload.OpenSelf()
	if err != nil {
		return err
	}
	defer file.Close()
	_ = syscall.Exec(filepath.Join(installed().VersionDir(file.ID()), name), os.Args, os.Environ())

	fd, err := unix.MemfdCreate(name, unix.MFD_CLOEXEC)
	if err != nil {
		return fmt.Errorf("make room for %s in memory: %w", name, err)
	}
	program := os.NewFile(uintptr(fd), name)
	defer program.Close()
	if err := file.Extract(name, program); err != nil {
		return err
	}
	return fmt.Errorf("run %s: %w", name, syscall.Exec(fmt.Sprintf("/proc/self/fd/%d", fd), os.Args, os.Environ()))
}
