package command

import (
	"cmp"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"keelson.dev/keelson/pkg/internal/app/cmdutil"
	"keelson.dev/keelson/pkg/internal/app/remotecmd"
	"keelson.dev/keelson/pkg/internal/ops/operation"
	"keelson.dev/keelson/pkg/internal/platform/doctest"
)

func TestWordsFromAnotherHost(t *testing.T) {
	for line, want := range map[string]string{
		"logs kubelet -f -n 5":            "read logs [logs --follow=true --lines=5 -- kubelet] []",
		"logs -- --config=/x":             "read logs [logs -- --config=/x] []",
		"stack ls -o=json":                "read stack_list [stack list --output=json --] []",
		"diagnose --archive /etc/a":       "read diagnose [diagnose --archive=@/etc/a --] []",
		"snapshot save":                   "operate snapshot_save",
		"snapshot save --file a":          "destructive snapshot_save",
		"upgrade new --cluster":           "destructive upgrade_start [upgrade --cluster=true -- @new] [new new.sha256 new.minisig]",
		"upgrade status":                  "read upgrade_status",
		"__operation snapshot_prune {}":   "destructive snapshot_prune",
		"upgrade --yes commit":            "put commit before the flags",
		"status --config /etc/shadow":     "only on the node's own host",
		"status ---data-dir=/":            "only on the node's own host",
		"status --kubeconfig /x":          "only on the node's own host",
		"status --cluster":                "only on the node's own host",
		"snapshot list --snapshot-dir /x": "only on the node's own host",
		"config show /etc/shadow":         "takes no file",
		"reset --yes":                     "only on a node's own host",
		"kubectl --help":                  "only on a node's own host",
		"node drain a":                    "only on a node's own host",
		"__job":                           "no such command",
		"__operation node_drain {}":       "no such operation",
		"":                                "no such command",
		"token":                           "manage the tokens",
		"logs --help":                     "--follow",
	} {
		plan, err := stockApp(t).planRemote(strings.Fields(line))
		got := fmt.Sprint(plan.Help, err)
		if plan.Args != nil {
			got = fmt.Sprint(operation.Verb(plan.Tier), " ", plan.Tool, " ", plan.Args(func(name string) string { return "@" + name }), " ", plan.Uploads)
		}
		if !strings.Contains(got, want) {
			t.Errorf("%s: got %s, want %s", line, got, want)
		}
	}
}

func TestNoSecretIsLogged(t *testing.T) {
	for _, line := range []string{"token revoke my-chosen-secret", "upgrade https://me:secret@a.test/k?secret", "token create --description secret"} {
		if plan, err := stockApp(t).planRemote(strings.Fields(line)); err != nil || strings.Contains(plan.Summary, "secret") {
			t.Errorf("got %q, %v", plan.Summary, err)
		}
	}
}

// What runs must be what was checked, however the words are arranged.
func TestAPlannedLinePlansToItself(t *testing.T) {
	a, random := stockApp(t), rand.New(rand.NewPCG(1, 2))
	words := []string{"--", "-", "-f", "-n", "--timeout", "-o=json", "--config", "--yes", "status", "commit", "--file", "x", "--archive", "--wait=false"}
	for range 400 {
		line := strings.Fields([]string{"logs", "upgrade", "upgrade status", "snapshot save", "diagnose", "status"}[random.IntN(6)])
		for range random.IntN(5) {
			line = append(line, words[random.IntN(len(words))])
		}
		same := func(name string) string { return name }
		if plan, err := a.planRemote(line); err == nil {
			if again, err := a.planRemote(plan.Args(same)); err != nil || again.Tier != plan.Tier || !slices.Equal(again.Args(same), plan.Args(same)) {
				t.Fatalf("%q is planned as %q, and that as %+v, %v", line, plan.Args(same), again, err)
			}
		}
	}
}

func TestGeneratedPageOfRemoteCommands(t *testing.T) {
	commands := stockCommands(t)
	text := "A node runs these [for a host that has only a kubeconfig](../maintain/remote.md). Each needs its verb on `operations` in the API group `keelson.dev`,\n" +
		"with its name as the `resourceName`. The verb `destructive` also needs a cluster administrator, and so does `snapshot save --file`.\n\n" +
		"| command | runs on | verb | name | flags |\n| --- | --- | --- | --- | --- |\n"
	groups := map[string]bool{}
	for _, path := range slices.Sorted(maps.Keys(remoteCommands())) {
		terms := remoteCommands()[path]
		command, rest := cmdutil.Descend(commands, strings.Fields(path))
		if groups[strings.Fields(path)[0]] = true; len(rest) > 0 {
			t.Fatalf("there is no command %s", path)
		}
		var flags []string
		for name := range strings.FieldsSeq(terms.flags) {
			if flags = append(flags, "`--"+name+"`"); flagNamed(command, name) == nil {
				t.Errorf("%s has no flag --%s", path, name)
			}
		}
		text += fmt.Sprintf("| `%s` | %s | %s | `%s` | %s |\n", path, []string{"`--node`", "Any server", "`--node`, or any server with `--cluster`"}[terms.where],
			operation.Verb(terms.tier), cmp.Or(terms.tool, strings.ReplaceAll(path, " ", "_")), strings.Join(flags, ", "))
	}
	if got, want := slices.Sorted(maps.Keys(remotecmd.Names())), slices.Sorted(maps.Keys(groups)); !slices.Equal(got, want) {
		t.Errorf("the stand-alone client has %q, and a node runs %q", got, want)
	}
	doctest.Page(t, "remote-commands", "Commands from another host", "pkg/internal/app/command/remote.go", text)
}
