package command

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/urfave/cli/v2"

	"keelson.dev/keelson/pkg/internal/app/cmdutil"
	"keelson.dev/keelson/pkg/internal/lifecycle/upgrade"
	"keelson.dev/keelson/pkg/internal/model/token"
	"keelson.dev/keelson/pkg/internal/ops/operation"
	"keelson.dev/keelson/pkg/internal/ops/remote/job"
)

// This file checks the words that another host has sent. They are run as root, so they are taken apart and put together again:
// what runs is what was checked.

// given is one flag of a command line, by its first name.
type given struct{ name, value string }

func flagNamed(command *cli.Command, name string) cli.Flag {
	if i := slices.IndexFunc(command.Flags, func(f cli.Flag) bool { return slices.Contains(f.Names(), name) }); i >= 0 {
		return command.Flags[i]
	}
	return nil
}

// refuses returns a function that is true of the flags that the command does not take from another host.
func (terms remoteCommand) refuses(command *cli.Command) func(name string) bool {
	return func(name string) bool {
		flag := flagNamed(command, name)
		return flag == nil || !slices.Contains(strings.Fields(terms.flags), flag.Names()[0])
	}
}

func (terms remoteCommand) parse(command *cli.Command, words []string) (flags []given, args []string, err error) {
	for i := 0; i < len(words); i++ {
		if words[i] == "--" {
			return flags, append(args, words[i+1:]...), nil
		} else if words[i] == "-" || !strings.HasPrefix(words[i], "-") {
			args = append(args, words[i])
			continue
		}
		name, value, valued := strings.Cut(strings.TrimLeft(words[i], "-"), "=")
		if terms.refuses(command)(name) {
			return nil, nil, fmt.Errorf("the flag --%.40s is unknown, or works only on the node's own host", name)
		}
		flag := flagNamed(command, name)
		if documented, is := flag.(cli.DocGenerationFlag); !valued && (!is || !documented.TakesValue()) {
			value = "true"
		} else if !valued && i+1 == len(words) {
			return nil, nil, fmt.Errorf("--%s needs a value", name)
		} else if !valued {
			i++
			value = words[i]
		}
		flags = append(flags, given{flag.Names()[0], value})
	}
	return flags, args, nil
}

// planRemote is a job.Planner.
func (a *app) planRemote(words []string) (plan job.Plan, err error) {
	if len(words) == 3 && words[0] == hostOperation {
		return a.planOperation(words)
	}
	command, rest := cmdutil.Descend(a.root().Commands, words)
	if command == nil || command.Hidden {
		return plan, errors.New("this build has no such command")
	}
	path := slices.Clone(words[:len(words)-len(rest)])
	path[len(path)-1] = command.Name // not its alias
	terms, offered := a.remoteTerms(strings.Join(path, " "), command)
	if !command.SkipFlagParsing && (slices.Contains(rest, "--help") || slices.Contains(rest, "-h") || !offered && len(rest) == 0 && len(command.Subcommands) > 0) {
		return job.Plan{Help: a.helpOf(path)}, nil
	} else if !offered {
		return plan, fmt.Errorf("`%s` works only on a node's own host", strings.Join(path, " "))
	}
	flags, args, err := terms.parse(command, rest)
	switch {
	case err != nil:
		return plan, err
	case len(args) > 0 && slices.Equal(path, []string{"config", "show"}):
		return plan, errors.New("`config show` takes no file from another host")
	case len(args) > 0 && slices.ContainsFunc(command.Subcommands, func(c *cli.Command) bool { return c.HasName(args[0]) }):
		return plan, fmt.Errorf("put %s before the flags", args[0])
	}
	plan = job.Plan{Tool: cmp.Or(terms.tool, strings.Join(path, "_")), Tier: terms.tier, Summary: summaryOf(path, flags, args)}
	plan.NeedsNode = terms.where == namedNode || terms.where == clusterOrNode && !slices.Contains(flags, given{"cluster", "true"})
	for _, flag := range flags {
		if flag.name == terms.downloads {
			plan.Downloads = append(plan.Downloads, flag.value)
		}
	}
	if terms.uploads {
		plan.Uploads = slices.Clone(args)
	}
	switch {
	case plan.Tool == "snapshot_save" && len(plan.Downloads) > 0:
		plan.Tier = operation.Destructive
	case plan.Tool == "upgrade_start" && len(args) == 1:
		plan.Uploads = append(plan.Uploads, args[0]+".sha256", args[0]+".minisig")
	case plan.Tool == "node_remove" && len(args) == 1:
		plan.Avoid = args[0]
	}
	plan.Args = func(onNode func(string) string) []string {
		line := slices.Clone(path)
		for _, flag := range flags {
			if flag.name == terms.downloads {
				flag.value = onNode(flag.value)
			}
			line = append(line, "--"+flag.name+"="+flag.value)
		}
		line = append(line, "--")
		for _, arg := range args {
			if terms.uploads {
				arg = onNode(arg)
			}
			line = append(line, arg)
		}
		return line
	}
	return plan, nil
}

// summaryOf leaves out the flags' values, and anything in an argument that may be secret.
func summaryOf(path []string, flags []given, args []string) string {
	words := slices.Clone(path)
	for _, flag := range flags {
		words = append(words, "--"+flag.name)
	}
	for _, arg := range args {
		if path[0] == "token" && !token.IsID(arg) {
			arg = "[hidden]"
		}
		words = append(words, token.Hide(upgrade.WithoutSecrets(arg)))
	}
	return fmt.Sprintf("%.300s", strings.Join(strings.Fields(strings.Join(words, " ")), " "))
}

// planOperation plans a call of an MCP tool: hostOperation, the tool's name and its input.
func (a *app) planOperation(words []string) (job.Plan, error) {
	all, err := a.allOperations()
	i := slices.IndexFunc(all, func(op operation.Operation) bool { return op.OnHost && op.Tool() == words[1] })
	if i < 0 {
		return job.Plan{}, cmp.Or(err, errors.New("this build has no such operation"))
	}
	return job.Plan{Tool: words[1], Tier: all[i].Tier, Summary: words[1], NeedsNode: true, Args: func(func(string) string) []string { return words }}, nil
}

func (a *app) helpOf(path []string) string {
	var text strings.Builder
	inner := *a
	inner.stdout, inner.stderr = &text, &text
	_ = inner.run(context.Background(), slices.Concat([]string{a.Name}, path, []string{"--help"}))
	return text.String()
}
