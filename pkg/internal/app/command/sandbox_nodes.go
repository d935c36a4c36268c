package command

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"time"

	"sigs.k8s.io/yaml"

	v1 "keelson.dev/keelson/pkg/apis/config/v1"
	"keelson.dev/keelson/pkg/internal/host/nodestate"
	"keelson.dev/keelson/pkg/internal/lifecycle/control"
	"keelson.dev/keelson/pkg/internal/model/clusterinfo"
	"keelson.dev/keelson/pkg/internal/model/config"
	"keelson.dev/keelson/pkg/internal/model/health"
	"keelson.dev/keelson/pkg/internal/model/layout"
	"keelson.dev/keelson/pkg/internal/platform/atomicfile"
	"keelson.dev/keelson/pkg/internal/provision/sandbox"
)

// sandboxNode is a node that `sandbox up` waits for.
type sandboxNode struct {
	host   *sandbox.Host
	layout layout.Layout
	role   clusterinfo.Role
	pid    int
	// log is the supervisor's log, positioned at what the supervisor has written since this start.
	log *os.File
}

// startSandboxNodes starts every host that is already a node. Of the other hosts, it makes the first into servers and the next into
// agents, up to the given numbers.
func (a *app) startSandboxNodes(ctx context.Context, box *sandbox.Sandbox, servers, agents int, patience time.Duration) error {
	deadline := time.Now().Add(patience)
	var old, joining []*sandboxNode
	for i, host := range box.Hosts() {
		n := &sandboxNode{host: host, layout: layout.Under(host.Root(), config.DefaultDataDir), role: clusterinfo.Server}
		record := nodestate.Installed(n.layout)
		switch {
		case record.Removed:
		case record.Role != "" && !record.Tentative():
			n.role, old = record.Role, append(old, n)
		case i == 0:
			old = append(old, n)
		case i < servers:
			joining = append(joining, n)
		case i < servers+agents:
			n.role, joining = clusterinfo.Agent, append(joining, n)
		}
	}
	// Start all of them before waiting for any, because no server is healthy without a quorum.
	if err := a.runSandboxNodes(ctx, old, deadline, true); err != nil || len(joining) == 0 {
		return err
	}
	i := slices.IndexFunc(old, func(n *sandboxNode) bool { return n.role == clusterinfo.Server })
	if i < 0 {
		return errors.New("the sandbox has no server to join; run `keelson sandbox down`")
	}
	for _, n := range joining {
		if err := n.configure(ctx, old[i].host); err != nil {
			return err
		}
	}
	return a.runSandboxNodes(ctx, joining, deadline, false)
}

func (n *sandboxNode) configure(ctx context.Context, server *sandbox.Host) error {
	var complaint bytes.Buffer
	create := server.Command(ctx, "keelson", "token", "create", "--role", string(n.role), "--description", "for "+n.host.Name())
	create.Stderr = &complaint
	made, err := create.Output()
	if err != nil {
		return fmt.Errorf("make a token on %s: %w: %s", server, err, &complaint)
	}
	const tokenFile = "/etc/keelson/token"
	dropIn, err := yaml.Marshal(v1.Config{
		APIVersion: v1.APIVersion, Kind: v1.Kind, Spec: v1.Spec{Server: layout.URL(server.Address(), layout.NodeAPIPort), TokenFile: tokenFile},
	})
	return errors.Join(err,
		atomicfile.WriteFile(filepath.Join(n.host.Root(), tokenFile), made, 0o600),
		atomicfile.WriteFile(filepath.Join(n.host.Root(), config.DefaultPath+".d/10-sandbox.yaml"), dropIn, 0o644))
}

// runSandboxNodes starts the nodes and waits until they are healthy. With narrate, it shows the first node's progress.
func (a *app) runSandboxNodes(ctx context.Context, nodes []*sandboxNode, deadline time.Time, narrate bool) error {
	for _, n := range nodes {
		err := n.start(ctx)
		defer n.log.Close()
		if err != nil {
			return err
		}
	}
	for i, n := range nodes {
		if narrate && i == 0 {
			if err := n.await(ctx, deadline, a.stderr); err != nil {
				return err
			}
			continue
		}
		var said bytes.Buffer
		if err := n.await(ctx, deadline, &said); err != nil {
			return fmt.Errorf("%w\n%s", err, indent(said.String()))
		}
		a.progressf("%s is up, as %s", n.host.Name(), n.role.WithArticle())
	}
	return nil
}

func (n *sandboxNode) start(ctx context.Context) error {
	status, err := control.At(n.layout).Status(ctx)
	if err != nil {
		return err
	}
	path := "/var/log/keelson-" + string(n.role) + ".log"
	if n.log, err = os.OpenFile(filepath.Join(n.host.Root(), path), os.O_RDONLY|os.O_CREATE, 0o600); err != nil {
		return err
	}
	if _, err := n.log.Seek(0, io.SeekEnd); err != nil {
		return err
	}
	if n.pid = status.PID; status.Phase == health.Stopped {
		n.pid, err = n.host.Start(ctx, path, "keelson", string(n.role))
	}
	return err
}

func (n *sandboxNode) await(ctx context.Context, deadline time.Time, progress io.Writer) error {
	var exited error
	status, err := control.At(n.layout).AwaitHealth(ctx, func() bool {
		_, _ = io.Copy(progress, n.log)
		_, exited = os.Stat(filepath.Join(n.host.Root(), fmt.Sprintf("proc/%d", n.pid)))
		return exited != nil || time.Now().After(deadline)
	})
	_, _ = io.Copy(progress, n.log)
	switch {
	case err != nil || status.Healthy:
		return err
	case exited != nil:
		return fmt.Errorf("the %s on %s has exited", n.role, n.host)
	}
	return fmt.Errorf("the %s on %s is not healthy in time, and is left running; see `keelson status` there", n.role, n.host)
}
