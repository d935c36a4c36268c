package fleetcmd

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"github.com/urfave/cli/v2"

	"keelson.dev/keelson/pkg/internal/app/cmdutil"
	"keelson.dev/keelson/pkg/internal/platform/readlimit"
	"keelson.dev/keelson/pkg/internal/platform/textfile"
	"keelson.dev/keelson/pkg/internal/provision/fleet/spec"
)

func (p program) initCommand() *cli.Command {
	return &cli.Command{
		Name: "init", Usage: "write a fleet file from a list of addresses", ArgsUsage: "[USER@]HOST[:PORT]...",
		Description: "Without arguments it reads the addresses from standard input. The first hosts are the servers.",
		Flags: []cli.Flag{
			fileFlag("the new `FILE`, or - for standard output"),
			&cli.StringFlag{Name: "name", Value: "keelson", Usage: "the cluster's `NAME`"},
			&cli.IntFlag{Name: "servers", Usage: "how many of the hosts are servers", DefaultText: "3, or 1 of fewer"},
			&cli.StringFlag{Name: "user", Usage: "the SSH `USER`"},
			&cli.StringFlag{Name: "key", Usage: "the SSH key's `FILE`"},
			&cli.StringFlag{Name: "bastion", Usage: "reach the hosts through `[USER@]HOST[:PORT]`"},
			&cli.StringFlag{Name: "binary", Usage: "the `FILE` of the binary for the hosts; {arch} stands for their architecture"},
		},
		Action: func(c *cli.Context) error {
			outline := spec.Outline{
				Name: c.String("name"), Hosts: c.Args().Slice(), Servers: c.Int("servers"),
				User: c.String("user"), Key: absolute(c.String("key")), Bastion: c.String("bastion"), Binary: absolute(c.String("binary")),
			}
			if c.NArg() == 0 && !p.Interactive() {
				list, err := readlimit.All(p.In, 1<<20)
				if err != nil {
					return fmt.Errorf("the list of addresses: %w", err)
				}
				for line := range strings.Lines(textfile.Decode(list)) {
					addresses, _, _ := strings.Cut(line, "#")
					outline.Hosts = append(outline.Hosts, strings.Fields(addresses)...)
				}
			}
			content, err := outline.YAML()
			if err != nil {
				return cmdutil.Usagef(c, "%v", err)
			}
			return p.write(c, content)
		},
	}
}

// absolute makes a path absolute, since a relative path in the description would start at the description's directory.
func absolute(path string) string {
	if whole, err := filepath.Abs(path); err == nil && path != "" && !strings.HasPrefix(path, "~") {
		return whole
	}
	return path
}

func (p program) convertCommand() *cli.Command {
	return &cli.Command{
		Name: "convert", Usage: "write a fleet file from a k0sctl.yaml, and say what you must decide", ArgsUsage: "K0SCTL-FILE",
		Description: "It converts the description, and moves no cluster: reset the hosts with k0sctl first.\n" +
			"The result is always valid; the exit code is 1 if it does not mean all that the source does.",
		Flags: []cli.Flag{fileFlag("the new `FILE`, or - for standard output")},
		Action: func(c *cli.Context) error {
			if c.NArg() != 1 {
				return cmdutil.Usagef(c, "name one file, such as k0sctl.yaml")
			}
			converted, err := spec.Convert(c.Args().First(), filepath.Dir(c.String("file")))
			if err != nil {
				return err
			} else if err := p.write(c, converted.YAML); err != nil {
				return err
			}
			return converted.Report(p.Err)
		},
	}
}

func (p program) write(c *cli.Context, content []byte) error {
	path := c.String("file")
	if path == "-" {
		_, err := p.Out.Write(content)
		return err
	}
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if errors.Is(err, fs.ErrExist) {
		return cmdutil.Usagef(c, "%s exists; name a new file with -f", path)
	} else if err != nil {
		return err
	}
	_, err = file.Write(content)
	if err := errors.Join(err, file.Close()); err != nil {
		return err
	}
	fmt.Fprintf(p.Err, "Wrote %s. Look it over, and run `%sapply -f %[1]s`.\n", path, strings.TrimSuffix(c.Command.HelpName, c.Command.Name))
	return nil
}
