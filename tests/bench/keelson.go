package main

import (
	"context"
	"errors"
	"strings"

	"keelson.dev/keelson/tests/internal/rig"
)

const (
	keelsonOnHost = "/opt/keelson"
	// likeKubeadm leaves out what the baseline does not have.
	likeKubeadm = "  disable: [metrics-server, local-storage, network-policy]\n  stacks: {coredns: {values: {replicas: 1}}}\n"
)

// keelson is a file on blank hosts.
type keelson struct {
	build *rig.Build
	// spec has the lines of the server's config.
	file, spec string
}

func (k keelson) carried() []string { return []string{k.file} }

func (k keelson) prepare(_ context.Context, host *rig.SandboxHost) error {
	return errors.Join(copyTo(host, keelsonOnHost, k.file), copyTo(host, "/var/lib/keelson/images/demo.tar", k.build.Path(".build/demo.tar")))
}

func (k keelson) serve(ctx context.Context, c *cluster) error {
	if err := c.server.Put("/etc/keelson/config.yaml", []byte("apiVersion: keelson.dev/v1\nkind: Config\nspec:\n"+k.spec), 0o600); err != nil {
		return err
	}
	return k.boot(ctx, c.server)
}

func (keelson) boot(_ context.Context, host *rig.SandboxHost) error {
	_, err := host.Start(rig.ServerLog, keelsonOnHost, "server")
	return err
}

func (keelson) invite(ctx context.Context, c *cluster) (func(*rig.SandboxHost) error, error) {
	token, err := rig.Output(c.server.Command(ctx, keelsonOnHost, "token", "create"))
	return func(agent *rig.SandboxHost) error {
		_, err := agent.Start(rig.ServerLog, keelsonOnHost, "agent", "--server", rig.Node{Address: c.server.Address}.URL(), "--token", strings.TrimSpace(token))
		return err
	}, err
}
