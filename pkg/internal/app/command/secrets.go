package command

import (
	"context"
	"fmt"
	"strings"
	"time"

	"github.com/urfave/cli/v2"

	"keelson.dev/keelson/pkg/internal/app/cmdutil"
	"keelson.dev/keelson/pkg/internal/cluster/secretsync"
)

func (a *app) secretsCommand() *cli.Command {
	return &cli.Command{Name: "secrets", Usage: "show or rotate the key that encrypts Secrets, and delete a profile's old secrets", Subcommands: []*cli.Command{
		{Name: "status", Usage: "show the keys, and the secrets that the servers share", Flags: nodeFlags(cmdutil.OutputFlag()), Action: a.asAdmin(a.showSecrets)},
		{
			Name: "rotate", Usage: "give all servers a new key, rewrite every Secret with it, and drop the old one",
			Description: "It takes about three minutes, restarts nothing, and needs every server. The servers do the work:\n" +
				"it goes on if this command is ended or a server loses power, and running it again follows it.",
			Flags:  nodeFlags(&cli.DurationFlag{Name: "timeout", Value: 30 * time.Minute, Usage: "how long to follow it"}),
			Action: a.asAdmin(a.rotateSecrets),
		},
		{
			Name: "delete", Usage: "delete a shared secret that no profile has any more, from etcd and from every server", ArgsUsage: "NAME",
			Flags: nodeFlags(cmdutil.YesFlag()), Before: oneArgument("the secret's name"), Action: a.asAdmin(a.deleteSecret),
		},
	}}
}

func sharing(on admin) secretsync.Server {
	return secretsync.Server{Store: on.Store, Secrets: on.Secrets}
}

func sharedStatus(ctx context.Context, on admin) (secretsync.Status, error) {
	contents, err := on.Read(ctx)
	if err != nil {
		return secretsync.Status{}, err
	}
	return sharing(on).Status(contents)
}

func describeRotation(status secretsync.Status) string {
	text := map[string]string{
		"": "no rotation is under way", secretsync.Requested: "starting a rotation", secretsync.Adding: "adding the new key", secretsync.Switching: "switching to the new key",
		secretsync.Rewriting: "rewriting every Secret; `keelson status` on etcd's leader shows any failure", secretsync.Retiring: "dropping the old key",
	}[status.Rotation]
	if len(status.WaitingFor) > 0 {
		text += "; waiting for the API server on " + strings.Join(status.WaitingFor, ", ")
	}
	return text
}

func (a *app) showSecrets(c *cli.Context, on admin) error {
	status, err := sharedStatus(c.Context, on)
	if err != nil {
		return err
	}
	return a.print(c, status, func() {
		writer := status.Keys[0]
		if status.ProfileEncrypts {
			writer = "the profile's providers"
		}
		rows := [][]string{{"encrypted with", writer}, {"keys", strings.Join(status.Keys, ", ")}, {"state", describeRotation(status)}}
		for _, secret := range status.Secrets {
			text := secret.Name
			if len(secret.WaitingFor) > 0 {
				text += ", waiting for " + strings.Join(secret.WaitingFor, ", ")
			}
			rows = append(rows, []string{"shared secret", text})
		}
		a.table(rows)
	})
}

func (a *app) rotateSecrets(c *cli.Context, on admin) error {
	if c.Duration("timeout") <= 0 {
		return cmdutil.Usagef(c, "--timeout must be a time such as 10m")
	} else if _, err := on.Read(c.Context); err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(c.Context, c.Duration("timeout"))
	defer cancel()
	if underWay, err := sharing(on).Rotate(ctx); err != nil {
		return err
	} else if underWay {
		a.progressf("a rotation is under way; following that")
	}
	for said := ""; ; time.Sleep(time.Second) {
		status, err := sharedStatus(ctx, on)
		text := describeRotation(status)
		switch {
		case ctx.Err() != nil:
			return fmt.Errorf("the rotation is not done after %s, and goes on by itself: %s", c.Duration("timeout"), said)
		case err != nil:
			text = err.Error()
		case status.Rotation == "":
			fmt.Fprintf(a.stdout, "The key is now %s, and every Secret has been rewritten.\n", status.Keys[0])
			a.progressf("A copy of etcd's data from before needs the old key; one from now on needs a new backup of %s.", on.Layout.SecretsDir)
			return nil
		}
		if text != said {
			said = text
			a.progressf("%s", text)
		}
	}
}

func (a *app) deleteSecret(c *cli.Context, on admin) error {
	deletion := secretsync.Deletion{Name: c.Args().First(), Profiles: a.Profiles, Version: a.Version}
	if contents, err := on.Read(c.Context); err != nil {
		return err
	} else if err := deletion.Check(contents); err != nil {
		return err
	} else if err := a.confirm(c, "deletes the secret "+deletion.Name+" on every server; only an earlier snapshot brings it back"); err != nil {
		return err
	} else if err := on.Update(c.Context, deletion.Apply); err != nil {
		return err
	}
	a.progressf("The secret is deleted. A server that is off deletes its copy when it starts.")
	return nil
}
