package registryproxy

import (
	"context"
	"crypto/tls"

	"keelson.dev/keelson/pkg/internal/model/component"
	"keelson.dev/keelson/pkg/internal/model/layout"
	"keelson.dev/keelson/pkg/internal/plan/render"
)

// Component describes the child.
func Component() render.Component {
	return render.Component{
		Name: component.RegistryRelay, Wanted: render.Input.HasRelay, Process: process, Program: render.Program{Main: Main}, Start: render.BeforeKubelet,
		Ports: render.FixedPorts(render.Port{Number: layout.RelayPort}), Check: check,
	}
}

func process(in render.Input) render.Process {
	config, identity := in.RelayConfig(), in.RelayIdentity()
	child := in.Child(component.RegistryRelay, map[string]string{"config": config, "identity": identity, "listen": layout.Local(layout.RelayPort)}, config, identity)
	child.Env = in.PullEnv()
	return child
}

func check(ctx context.Context, in render.Input, _ component.Prober) error {
	config, err := MutualTLS(in.RelayIdentity())
	if err != nil {
		return err
	}
	conn, err := (&tls.Dialer{Config: config}).DialContext(ctx, "tcp", layout.Local(layout.RelayPort))
	if err != nil {
		return err
	}
	return conn.Close()
}
