// Package remotecmd is the command line of a host that has only a kubeconfig. Both the keelson binary and the stand-alone client
// use it, so it builds for any system.
package remotecmd

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/urfave/cli/v2"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"

	"keelson.dev/keelson/pkg/internal/app/cmdutil"
	"keelson.dev/keelson/pkg/internal/ops/checkup"
	"keelson.dev/keelson/pkg/internal/ops/remote"
	"keelson.dev/keelson/pkg/internal/platform/retry"
)

// Target says where a command goes. Each field is the flag of its name.
type Target struct{ Node, Kubeconfig, Context string }

// UsualKubeconfig says, for help, where Config looks if no file is named.
const UsualKubeconfig = "KUBECONFIG, admin.conf or ~/.kube/config"

// Flags returns the flags of a Target.
func Flags() []cli.Flag {
	return []cli.Flag{
		&cli.StringFlag{Name: "node", Usage: "run it on the node of this `NAME`, through the API"},
		&cli.StringFlag{Name: "kubeconfig", Usage: "act as the user of this `FILE`, through the API", DefaultText: UsualKubeconfig},
		&cli.StringFlag{Name: "context", Usage: "use the kubeconfig's context of this `NAME`"},
	}
}

// Split takes the flags of a Target out of a command line. It fails for one that has no value, as with an unset shell variable.
func Split(words []string) (target Target, rest []string, err error) {
	fields := map[string]*string{"node": &target.Node, "kubeconfig": &target.Kubeconfig, "context": &target.Context}
	for i := 0; i < len(words); i++ {
		if words[i] == "--" {
			return target, append(rest, words[i:]...), nil
		}
		flag, value, valued := strings.Cut(words[i], "=")
		field := fields[strings.TrimLeft(flag, "-")]
		if field == nil || !strings.HasPrefix(flag, "-") {
			rest = append(rest, words[i])
			continue
		}
		if !valued && i+1 < len(words) {
			i++
			value = words[i]
		}
		if *field = value; value == "" {
			return target, nil, cmdutil.Usage(flag+" needs a value", "")
		}
	}
	return target, rest, nil
}

// Config loads the target's kubeconfig: the one that is named, or KUBECONFIG's, or else own if that file exists, or the user's usual one.
func (t Target) Config(own string) (*rest.Config, error) {
	rules := &clientcmd.ClientConfigLoadingRules{ExplicitPath: t.Kubeconfig, Precedence: clientcmd.NewDefaultClientConfigLoadingRules().Precedence}
	if _, err := os.Stat(own); t.Kubeconfig == "" && os.Getenv("KUBECONFIG") == "" && !errors.Is(err, os.ErrNotExist) {
		rules.ExplicitPath = own
	}
	loaded, err := rules.Load()
	if err != nil {
		return nil, err
	}
	config, err := clientcmd.NewNonInteractiveClientConfig(*loaded, t.Context, &clientcmd.ConfigOverrides{}, rules).ClientConfig()
	if clientcmd.IsEmptyConfig(err) {
		return nil, errors.New("this host is not a server of a cluster; run this on one, or pass --kubeconfig")
	} else if err != nil {
		return nil, err
	}
	config.QPS, config.WarningHandler = -1, rest.NoWarnings{}
	return config, nil
}

// HasKubeconfig reports whether the user has a kubeconfig without naming one.
func HasKubeconfig() bool {
	_, err := os.Stat(clientcmd.RecommendedHomeFile)
	return os.Getenv("KUBECONFIG") != "" || err == nil
}

// Run runs a command line on a node, or on any server, and ends as the command does.
func Run(ctx context.Context, t cmdutil.Terminal, config *rest.Config, node string, words []string) error {
	client := remote.Client{Config: config, Out: t.Out, Err: t.Err}
	if t.Interactive() {
		client.In = t.In
	}
	code, err := client.Run(ctx, node, words)
	if refusal, is := errors.AsType[*remote.Refusal](err); is && refusal.Status == http.StatusBadRequest {
		return cmdutil.Usage(refusal.Error(), "")
	} else if err == nil && code != 0 {
		return cmdutil.ErrExitCode{Code: code}
	}
	return err
}

// StatusFlags are the flags of `status` beside those of a Target.
func StatusFlags() []cli.Flag {
	return []cli.Flag{
		cmdutil.SwitchFlag("cluster", "show what is wrong with the whole cluster and its workloads"),
		cmdutil.SwitchFlag("wait", "wait until it is healthy"),
		&cli.DurationFlag{Name: "timeout", Usage: "how long --wait waits", Value: 5 * time.Minute},
		cmdutil.OutputFlag(),
	}
}

// Deadline returns when `status` stops waiting.
func Deadline(c *cli.Context) (time.Time, error) {
	if c.Bool("wait") {
		return time.Now().Add(c.Duration("timeout")), nil
	} else if c.IsSet("timeout") {
		return time.Time{}, cmdutil.Usagef(c, "--timeout needs --wait")
	}
	return time.Now(), nil
}

// ClusterStatus is `status --cluster`. ownKubeconfig is as for Config. own returns this host's own report, if the cluster is its own.
func ClusterStatus(c *cli.Context, t cmdutil.Terminal, ownKubeconfig string, own func() checkup.Own) error {
	deadline, err := Deadline(c)
	if err != nil {
		return err
	} else if c.IsSet("node") {
		return cmdutil.Usagef(c, "give --cluster or --node, not both")
	}
	config, err := Target{Kubeconfig: c.String("kubeconfig"), Context: c.String("context")}.Config(ownKubeconfig)
	if err != nil {
		return err
	}
	config.ContentType = "application/vnd.kubernetes.protobuf"
	api, err := kubernetes.NewForConfig(config)
	if err != nil {
		return err
	}
	verdict := checkup.Look(c.Context, api, own())
	for !verdict.Settled() && time.Now().Before(deadline) && retry.Sleep(c.Context, 2*time.Second) == nil {
		verdict = checkup.Look(c.Context, api, own())
	}
	if err := t.Print(c, verdict, func() { verdict.Print(t.Out, false) }); err != nil {
		return err
	} else if slices.Contains(verdict.Unseen, "nodes") && slices.Contains(verdict.Unseen, "pods") {
		return fmt.Errorf("you may list neither nodes nor pods, so nothing is known of the cluster's health")
	} else if !verdict.Healthy {
		return cmdutil.ErrExitCode{Code: 1}
	}
	return nil
}
