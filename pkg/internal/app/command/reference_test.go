package command

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/urfave/cli/v2"

	"keelson.dev/keelson/pkg/internal/app/cmdutil"
	"keelson.dev/keelson/pkg/internal/app/fleetcmd"
	"keelson.dev/keelson/pkg/internal/app/remotecmd"
	"keelson.dev/keelson/pkg/internal/model/stack"
	"keelson.dev/keelson/pkg/internal/ops/toolsets"
	"keelson.dev/keelson/pkg/internal/platform/doctest"
	"keelson.dev/keelson/pkg/internal/security/cis"
	"keelson.dev/keelson/pkg/internal/stacks/kubevip"
)

func stockCommands(t *testing.T) []*cli.Command { return stockApp(t).root().Commands }

func stockApp(t *testing.T) *app {
	t.Helper()
	a := &app{Distribution: Distribution{
		Name: "keelson", Version: "v1.2.3", Profiles: cis.Profiles(), ToolSets: toolsets.All(),
		Stacks: []stack.Definition{{Name: kubevip.Name, Render: kubevip.Render, StaticPod: kubevip.PodFile}},
	}}
	var err error
	if a.operations, err = a.validate(); err != nil {
		t.Fatal(err)
	}
	return a
}

func visit(commands []*cli.Command, parent string, do func(path string, c *cli.Command)) {
	for _, c := range commands {
		if !c.Hidden {
			do(parent+" "+c.Name, c)
			visit(c.Subcommands, parent+" "+c.Name, do)
		}
	}
}

func TestEveryCommandHasAnExampleThatItTakes(t *testing.T) {
	commands := stockCommands(t)
	visit(commands, "keelson", func(path string, c *cli.Command) {
		if !strings.Contains(c.Description, cmdutil.ExamplesHeading+"    "+path) {
			t.Errorf("%s has no example", path)
		}
	})
	fleet, _ := cmdutil.Descend(commands, []string{"fleet"})
	for _, line := range slices.Concat(cmdutil.AddExamples("", commands, examples), cmdutil.AddExamples("", fleet.Subcommands, fleetcmd.Examples)) {
		t.Errorf("no command takes this example: %s", line)
	}
	if unused := cmdutil.AddExamples("", commands, "status --no-such-flag\nno-such-command"); len(unused) != 2 {
		t.Errorf("of two wrong examples, these were refused: %q", unused)
	}
}

const commandsIntro = "`keelson COMMAND --help` prints the same. Results go to standard output, and progress to standard error. The exit code is 1 for a\n" +
	"failure, and 2 for wrong usage or a wrong config. Destructive commands ask first, unless you pass `--yes`.\n\n" +
	"Commands that act on a node need root. They also take `--config FILE` and `--data-dir DIR`, for a node that does not use the default paths.\n" +
	"[Many of them](remote-commands.md) also work from another host, with `--node NAME`, `--kubeconfig FILE` and `--context NAME`.\n"

func TestGeneratedPageOfCommands(t *testing.T) {
	commands := stockCommands(t)
	server, _ := cmdutil.Descend(commands, []string{"server"})
	configFlags := cmdutil.FlagNames(server.Flags)
	index, body := "\n| command | what it does |\n| --- | --- |\n", ""
	for _, c := range commands {
		if !c.Hidden {
			index += fmt.Sprintf("| [`%s`](#keelson-%[1]s) | %s |\n", c.Name, c.Usage)
		}
	}
	visit(commands, "keelson", func(path string, c *cli.Command) {
		body += fmt.Sprintf("\n%s %s\n\n%s%s.\n", strings.Repeat("#", len(strings.Fields(path))), path, strings.ToUpper(c.Usage[:1]), c.Usage[1:])
		if len(c.Subcommands) > 0 && len(c.Flags) == 0 {
			return
		}
		description, examples, _ := strings.Cut(c.Description, cmdutil.ExamplesHeading)
		if c.ArgsUsage != "" {
			body += "Arguments: `" + c.ArgsUsage + "`.\n"
		}
		takesConfig := slices.Contains(cmdutil.FlagNames(c.Flags), "--pod-cidr")
		if takesConfig {
			body += "It takes the flag of every [config key](config-keys.md).\n"
		}
		body += strings.TrimRight("\n"+description, "\n") + "\n```sh\n" + strings.ReplaceAll(examples[4:], "\n    ", "\n") + "\n```\n"
		rows := ""
		for _, flag := range c.Flags {
			name := "--" + flag.Names()[0]
			if name == "--config" || name == "--data-dir" || flagNamed(c, "context") != nil && slices.Contains(cmdutil.FlagNames(remotecmd.Flags()), name) ||
				takesConfig && slices.Contains(configFlags, name) {
				continue
			}
			names, usage, _ := strings.Cut(flag.String(), "\t")
			names, _, _ = strings.Cut(names, " [ ")
			rows += "| `" + names + "` | " + strings.ReplaceAll(usage, "|", `\|`) + " |\n"
		}
		if rows != "" {
			body += "\n| flag | meaning |\n| --- | --- |\n" + rows
		}
	})
	doctest.Page(t, "commands", "Commands", "the commands' help", commandsIntro+index+strings.ReplaceAll(body, ".\n```sh", ".\n\n```sh"))
}
