// Command acme is a distribution that uses each part of the extension API. The tests build it as a module of its own.
package main

import (
	"context"
	"crypto/rand"
	"fmt"
	"os"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"keelson.dev/keelson/pkg/cli"
)

func profile(name string) cli.Profile {
	return cli.Profile{
		Name: name,
		APIServerFlags: []cli.ProfileFlag{
			{Name: "--token-auth-file", Value: name + ".csv", From: cli.FromSecret},
			{Name: "--audit-policy-file", Value: "policy.yaml", From: cli.FromFile},
			{Name: "--audit-log-path", Value: "/var/log/acme/audit.log"},
			{Name: "--anonymous-auth", Value: "false"},
		},
		SchedulerFlags:  []cli.ProfileFlag{{Name: "--kube-api-qps", Value: "77"}},
		KubeletSettings: []cli.ProfileSetting{{Key: "maxPods", Value: "42"}},
		ConfigFiles: []cli.ProfileFile{{Name: "policy.yaml", Kind: cli.FileAuditPolicy, Render: func(cli.ProfileContext) ([]byte, error) {
			return []byte("apiVersion: audit.k8s.io/v1\nkind: Policy\nrules: [{level: Metadata, users: [robot]}]"), nil
		}}},
		SharedSecrets: []cli.ProfileSecret{{Name: name + ".csv", Mint: func() ([]byte, error) { return []byte(rand.Text() + ",robot,1\n"), nil }}},
		Sysctls:       []string{"net.ipv4.tcp_keepalive_time=123"},
	}
}

func vault() cli.Profile {
	const config = `{apiVersion: apiserver.config.k8s.io/v1, kind: EncryptionConfiguration,
		resources: [{resources: [secrets], providers: [{aesgcm: {keys: [{name: vault, secret: "%.42sA="}]}}]}]}`
	return cli.Profile{
		Name:           "vault",
		APIServerFlags: []cli.ProfileFlag{{Name: "--encryption-provider-config", Value: "vault.yaml", From: cli.FromSecret}},
		SharedSecrets:  []cli.ProfileSecret{{Name: "vault.yaml", Mint: func() ([]byte, error) { return fmt.Appendf(nil, config, rand.Text()+rand.Text()), nil }}},
	}
}

// basic is the profile of a cluster whose config names none.
func basic() cli.Profile {
	note := func(c cli.ProfileContext) ([]byte, error) { return []byte("kept in " + c.ConfigDir), nil }
	return cli.Profile{
		Name:         "basic",
		KubeletFlags: []cli.ProfileFlag{{Name: "--max-pods", Value: "40"}},
		ConfigFiles:  []cli.ProfileFile{{Name: "note.txt", OnAgents: true, Render: note}},
	}
}

func about(c cli.StackContext) (map[string][]byte, error) {
	return map[string][]byte{"map.yaml": fmt.Appendf(nil, "apiVersion: v1\nkind: ConfigMap\nmetadata: {name: about}\ndata: {profile: %q}", c.Profile)}, nil
}

func greeting(c cli.StackContext) (map[string][]byte, error) {
	return map[string][]byte{"map.yaml": fmt.Appendf(nil, "apiVersion: v1\nkind: ConfigMap\nmetadata: {name: greeting}\ndata: {domain: %q}", c.ClusterDomain)}, nil
}

func hasBanner(_ context.Context, env cli.AuditEnv) cli.AuditVerdict {
	if _, err := os.Stat(env.Layout.DataDir + "/banner"); err != nil {
		return cli.AuditVerdict{Result: cli.AuditFail, Detail: err.Error()}
	}
	return cli.AuditVerdict{Result: cli.AuditPass, Detail: "it is there"}
}

type tools struct{}

func (tools) Name() string { return "acme" }

func (tools) Register(r *cli.Registrar) {
	type input struct {
		Key string `json:"key" jsonschema:"what to look up"`
	}
	cli.AddOperation(r, "greeting", "look at the greeting", cli.TierRead, func(ctx context.Context, env cli.NodeEnv, in input) (cli.NodeResult, error) {
		found, err := env.Clientset.CoreV1().ConfigMaps("default").Get(ctx, "greeting", metav1.GetOptions{})
		if err == nil {
			fmt.Fprintln(env.Out, found.Data[in.Key])
		}
		return cli.NodeResult{Next: "wave back"}, err
	})
}

func main() {
	cli.Main(cli.Stock(), cli.WithName("acme"),
		cli.WithProfile(basic(), profile("first"), profile("later"), vault()), cli.WithDefaultProfile("basic"),
		cli.WithStack("greeting", greeting), cli.WithStack("about", about, cli.StackOptIn()),
		cli.WithAuditCheck(cli.AuditCheck{ID: "acme.1", Title: "There is a banner", Fix: "write one", Run: hasBanner}), cli.WithToolSet(tools{}))
}
