package cli_test

import (
	"context"
	"crypto/rand"
	"fmt"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"keelson.dev/keelson/pkg/cli"
)

// A main function would pass these options to cli.Main.
func Example() {
	cli.Run([]string{"acme", "--version"}, cli.Stock(), cli.WithName("acme"), cli.WithVersion("v1.0.0"))
	// Output: acme v1.0.0
}

func ExampleWithProfile() {
	robots := cli.CISProfile()
	robots.Name, robots.RequiresOperator = "robots", true
	robots.SharedSecrets = []cli.ProfileSecret{{Name: "robots.csv", Mint: func() ([]byte, error) { return []byte(rand.Text() + ",robot,1\n"), nil }}}
	robots.APIServerFlags = append(robots.APIServerFlags, cli.ProfileFlag{Name: "--token-auth-file", Value: "robots.csv", From: cli.FromSecret})
	robots.KubeletSettings = append(robots.KubeletSettings, cli.ProfileSetting{Key: "evictionHard.memory.available", Value: "500Mi"})
	robots.Sysctls = append(robots.Sysctls, "fs.inotify.max_user_watches=524288")

	cli.Run([]string{"acme", "profile", "list"}, cli.WithProfile(robots))
	// Output:
	// NAME     REQUIRES
	// default
	// robots   the operator
}

func ExampleWithStack() {
	greeting := func(c cli.StackContext) (map[string][]byte, error) {
		const manifest = "apiVersion: v1\nkind: ConfigMap\nmetadata: {name: greeting}\ndata: {domain: %q}\n"
		return map[string][]byte{"greeting.yaml": fmt.Appendf(nil, manifest, c.ClusterDomain)}, nil
	}
	// Users can turn it off as they can any other.
	cli.Run([]string{"acme", "config", "validate", "--disable", "greeting"}, cli.WithStack("greeting", greeting))
	// Output: The configuration is valid.
}

func ExampleWithAuditCheck() {
	quiet := cli.AuditCheck{
		ID: "acme.1", Title: "The kubelet's log is not verbose", Fix: "take --v out of kubelet.extraArgs",
		Run: func(_ context.Context, env cli.AuditEnv) cli.AuditVerdict {
			kubelet, err := env.Process("kubelet")
			if err != nil {
				return cli.AuditVerdict{Result: cli.AuditFail, Detail: err.Error()}
			}
			for _, arg := range kubelet.Args {
				if strings.HasPrefix(arg, "--v=") {
					return cli.AuditVerdict{Result: cli.AuditFail, Detail: "it runs with " + arg}
				}
			}
			return cli.AuditVerdict{Result: cli.AuditPass, Detail: "it runs without --v"}
		},
	}
	cli.Run([]string{"acme", "audit", "--list"}, cli.WithAuditCheck(quiet))
	// Output: acme.1  The kubelet's log is not verbose
}

type teams struct{}

func (teams) Name() string { return "team" }

func (teams) Register(r *cli.Registrar) {
	type input struct {
		Team   string `json:"team" jsonschema:"the team's name"`
		DryRun bool   `json:"dryRun,omitempty" jsonschema:"only say what would go"`
	}
	cli.AddOperation(r, "disband", "delete a team's namespace", cli.TierDestructive, func(ctx context.Context, env cli.NodeEnv, in input) (cli.NodeResult, error) {
		fmt.Fprintln(env.Out, "namespace", in.Team)
		if in.DryRun {
			return cli.NodeResult{Next: "run it without dry-run"}, nil
		}
		return cli.NodeResult{}, env.Clientset.CoreV1().Namespaces().Delete(ctx, in.Team, metav1.DeleteOptions{})
	})
}

// The operation is the command "acme team disband", and the MCP tool "team_disband".
func ExampleAddOperation() {
	cli.Run([]string{"acme", "team", "disband", "--help"}, cli.WithName("acme"), cli.WithToolSet(teams{}))
	// Output:
	// NAME:
	//    acme team disband - delete a team's namespace
	//
	// USAGE:
	//    acme team disband [command options] TEAM
	//
	// OPTIONS:
	//    --team value                the team's name
	//    --dry-run                   only say what would go
	//    --kubeconfig FILE           act as the user of this FILE (default: KUBECONFIG, admin.conf or ~/.kube/config)
	//    --output FORMAT, -o FORMAT  FORMAT: text or json (default: "text")
	//    --yes, -y                   do not ask
	//    --help, -h                  show help
}

func ExampleWithCommand() {
	where := cli.Command{Name: "where", Usage: "print where the kubeconfig is", Run: func(_ context.Context, env cli.CommandEnv) error {
		if len(env.Args) > 0 {
			return cli.UsageError("where takes no arguments", "Run `acme where`.")
		}
		fmt.Fprintln(env.Stdout, env.Layout.AdminConf)
		return nil
	}}
	fmt.Println(cli.Run([]string{"acme", "where"}, cli.WithCommand(where)), cli.Run([]string{"acme", "where", "else"}, cli.WithCommand(where)))
	// Output:
	// /etc/kubernetes/admin.conf
	// 0 2
}

func ExampleStackWhen() {
	monitor := func(cli.StackContext) (map[string][]byte, error) {
		return map[string][]byte{"monitor.yaml": []byte("apiVersion: v1\nkind: ConfigMap\nmetadata: {name: monitor}\n")}, nil
	}
	withCilium := func(s cli.StackSettings) bool { return s.PodNetwork == "cilium" }
	// A cluster gets this stack only if it has Cilium and its config enables the stack.
	cli.Run([]string{"acme", "config", "validate", "--enable", "monitor"}, cli.WithStack("monitor", monitor, cli.StackOptIn(), cli.StackWhen(withCilium)))
	// Output: The configuration is valid.
}

func ExampleWithDefaultProfile() {
	cli.Run([]string{"acme", "profile", "list", "-o", "json"}, cli.WithProfile(cli.Profile{Name: "acme"}), cli.WithDefaultProfile("acme"))
	// Output:
	// [
	//   {
	//     "name": "default",
	//     "requiresOperator": false,
	//     "requiresSELinux": false,
	//     "disableNodeShell": false,
	//     "default": false
	//   },
	//   {
	//     "name": "acme",
	//     "requiresOperator": false,
	//     "requiresSELinux": false,
	//     "disableNodeShell": false,
	//     "default": true
	//   }
	// ]
}
