package inputs

import (
	"context"
	"fmt"
	"slices"

	"keelson.dev/keelson/pkg/internal/cluster/nodeapi"
	"keelson.dev/keelson/pkg/internal/host/nodestate"
	"keelson.dev/keelson/pkg/internal/lifecycle/backup"
	"keelson.dev/keelson/pkg/internal/lifecycle/membership"
	"keelson.dev/keelson/pkg/internal/lifecycle/trial"
	"keelson.dev/keelson/pkg/internal/model/clusterinfo"
	"keelson.dev/keelson/pkg/internal/model/config"
	"keelson.dev/keelson/pkg/internal/model/health"
	"keelson.dev/keelson/pkg/internal/model/pki"
)

// The inputs of a host that is not yet in a cluster. Its checks need the cluster's settings, so they are gathered again with those.

// Join makes the host a node of the cluster that its config names. It writes nothing until the token is accepted and the host
// has passed preflight.
func Join(ctx context.Context, outside *Inputs, role clusterinfo.Role) error {
	if i := slices.IndexFunc(outside.Problems, func(p health.Problem) bool { return p.Code == health.CodeJoinSettings }); i >= 0 {
		return outside.Problems[i : i+1]
	}
	given, err := outside.Config.Token()
	if err != nil {
		return err
	}
	visit, err := nodeapi.Approach(ctx, outside.Spec.Server, *given, role, outside.Key)
	if err != nil {
		return err
	}
	in, err := Gather(outside.Build, role, outside.Config, outside.Memory, visit)
	if err != nil {
		return err
	}
	problems := in.Preflight(ctx)
	if own := in.Build.Info.Kubernetes; !clusterinfo.MayJoin(role, own, visit.Kubernetes, visit.Managed) {
		problems = append(problems, health.Problem{
			Code: health.CodeVersionSkew, Severity: health.Error, Message: fmt.Sprintf("this file has Kubernetes %s, and the cluster runs %s", own, visit.Kubernetes),
			Fix: "install the cluster's own file, with the line that `keelson token create --print-install` prints on a server",
		})
	}
	if len(problems.Only(health.Error)) > 0 {
		return problems
	}
	return membership.Enroll(ctx, in.Layout, visit, in.Record, in.Key, func() error {
		// Cluster API has only just written the files of the servers that it makes.
		if role != clusterinfo.Server || visit.Managed {
			return nil
		}
		return in.NoteBrought()
	})
}

// RecordFor returns the record that makes a blank host a server of a snapshot's cluster, as if it had joined that cluster.
func RecordFor(ctx context.Context, build Build, loaded *config.Loaded, memory *trial.Memory, snapshot backup.Manifest) (*nodestate.Record, error) {
	ca, err := pki.ParseCertificate(snapshot.Secrets[pki.ClusterCA+".crt"])
	if err != nil {
		return nil, err
	}
	in, err := Gather(build, clusterinfo.Server, loaded, memory, &nodeapi.Visit{Description: nodeapi.Description{Fixed: snapshot.Fixed, View: snapshot.View}, CA: ca})
	if err != nil {
		return nil, err
	} else if problems := in.Preflight(ctx); len(problems.Only(health.Error)) > 0 {
		return nil, problems
	} else if err := in.NoteBrought(); err != nil {
		return nil, err
	}
	in.Record.Join.Enrolled = true
	return &in.Record, nil
}
