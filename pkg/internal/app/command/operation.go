package command

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	"github.com/urfave/cli/v2"
	"k8s.io/client-go/kubernetes"

	"keelson.dev/keelson/pkg/internal/app/cmdutil"
	"keelson.dev/keelson/pkg/internal/app/remotecmd"
	"keelson.dev/keelson/pkg/internal/ops/operation"
)

func kubeconfigFlag() cli.Flag {
	return &cli.StringFlag{Name: "kubeconfig", Usage: "act as the user of this `FILE`", DefaultText: remotecmd.UsualKubeconfig}
}

// connect prepares a Kubernetes client. It sends no request.
func connect(kubeconfig string) (kubernetes.Interface, error) {
	config, err := remotecmd.Target{Kubeconfig: kubeconfig}.Config(installed().AdminConf)
	if err != nil {
		return nil, err
	}
	return kubernetes.NewForConfig(config)
}

func flagOf(field operation.Field) cli.Flag {
	name, aliases, usage := field.Flag, []string(nil), field.Description
	if field.Alias != "" {
		name, aliases = field.Alias, []string{field.Flag}
	}
	switch field.Type {
	case "boolean":
		return &cli.BoolFlag{Name: name, Aliases: aliases, Usage: usage, DisableDefaultText: true}
	case "array":
		return &cli.StringSliceFlag{Name: name, Aliases: aliases, Usage: usage, KeepSpace: true}
	default: // also numbers: the CLI library would read a leading zero as octal
		return &cli.StringFlag{Name: name, Aliases: aliases, Usage: usage}
	}
}

func (a *app) operationCommand(op operation.Operation) *cli.Command {
	command := &cli.Command{Name: op.Name, Usage: op.Description}
	for _, field := range op.Fields {
		command.Flags = append(command.Flags, flagOf(field))
	}
	if !op.OnHost {
		command.Flags = append(command.Flags, kubeconfigFlag())
	}
	if command.Flags = append(command.Flags, cmdutil.OutputFlag()); op.Tier == operation.Destructive {
		command.Flags = append(command.Flags, cmdutil.YesFlag())
	}
	// If an operation's only required field is a string, that field can also be given as an argument.
	var argument operation.Field
	if required := slices.DeleteFunc(slices.Clone(op.Fields), func(f operation.Field) bool { return !f.Required }); len(required) == 1 && required[0].Type == "string" {
		argument, command.ArgsUsage = required[0], strings.ToUpper(required[0].Flag)
	}
	command.Action = cmdutil.Interruptible(func(ctx context.Context, c *cli.Context) error {
		input, err := inputOf(c, op, argument)
		if err != nil {
			return err
		}
		call, err := op.Bind(input)
		if err != nil {
			return cmdutil.Usagef(c, "%v", err)
		}
		var api kubernetes.Interface
		if op.OnHost {
			ctx, err = operation.WithHost(ctx, installed().NodeLayout), needRoot("`"+c.Command.HelpName+"`")
		} else {
			api, err = connect(c.String("kubeconfig"))
		}
		if err == nil && op.Tier == operation.Destructive {
			err = a.confirm(c, fmt.Sprintf("will %s (%s)", op.Description, input))
		}
		if err != nil {
			return err
		}
		var outcome operation.Outcome
		if c.String("output") == "json" {
			outcome, err = operation.Capture(ctx, call, api)
		} else {
			outcome.Result, err = call(ctx, operation.Env{Out: a.stdout, Clientset: api})
		}
		return cmp.Or(a.print(c, outcome, func() { fmt.Fprint(a.stderr, outcome.Notes()) }), err)
	})
	return command
}

// inputOf turns flags into an operation's JSON input, as an MCP client would send it.
func inputOf(c *cli.Context, op operation.Operation, argument operation.Field) ([]byte, error) {
	input := map[string]any{}
	if c.NArg() > 1 || c.NArg() == 1 && c.IsSet(argument.Flag) {
		return nil, cmdutil.Usagef(c, "give one %s", argument.Flag)
	}
	for _, field := range op.Fields {
		switch {
		case field == argument && c.NArg() == 1:
			input[field.Name] = c.Args().First()
		case c.IsSet(field.Flag) && field.Type == "array":
			input[field.Name] = c.StringSlice(field.Flag)
		case c.IsSet(field.Flag) && (field.Type == "integer" || field.Type == "number"):
			var err error
			if input[field.Name], err = field.Number(c.String(field.Flag)); err != nil {
				return nil, cmdutil.Usagef(c, "--%s %v", field.Flag, err)
			}
		case c.IsSet(field.Flag):
			input[field.Name] = c.Value(field.Flag)
		case field.Required && field.Type == "boolean":
			input[field.Name] = false
		case field.Required:
			return nil, cmdutil.Usagef(c, "--%s is missing", field.Flag)
		}
	}
	content, err := json.Marshal(input)
	if err != nil {
		return nil, cmdutil.Usagef(c, "%v", err)
	}
	return content, nil
}
