package node

import (
	"context"

	"keelson.dev/keelson/pkg/internal/cluster/members"
	"keelson.dev/keelson/pkg/internal/host/nodestate"
	"keelson.dev/keelson/pkg/internal/host/supervise"
	"keelson.dev/keelson/pkg/internal/model/clusterinfo"
	"keelson.dev/keelson/pkg/internal/stacks/coredns"
)

// The steps of every node that need the API server.

func register(ctx context.Context, r *run, progress *supervise.Progress) error {
	// A reload undoes no drain, since it may come while the node is being drained.
	return r.node().Register(ctx, progress, !r.earlier[stepRegistration])
}

// writePodNetwork comes after the pod network has its rules, since the CNI config lets pods start.
func writePodNetwork(ctx context.Context, r *run, progress *supervise.Progress) error {
	if !r.in.Record.HasFlannel() {
		return nil
	}
	subnet, err := r.node().AwaitPodSubnet(ctx, progress)
	if err != nil {
		return err
	} else if err := r.desired.WritePodNetwork(subnet); err != nil {
		return err
	}
	return r.state.Update(func(record *nodestate.Record) { record.PodSubnet = subnet })
}

func awaitKubeletCertificate(ctx context.Context, r *run, progress *supervise.Progress) error {
	return r.runner.AwaitKubeletCertificate(ctx, progress)
}

func awaitNodeReady(ctx context.Context, r *run, progress *supervise.Progress) error {
	what := "the node to be Ready"
	if r.in.Record.OtherCNI == clusterinfo.NoCNI {
		what += ", which takes a pod network that you install"
	}
	return r.node().Await(ctx, progress, what, members.Ready)
}

func awaitDNS(ctx context.Context, r *run, progress *supervise.Progress) error {
	if !r.desired.Input.HasStack(coredns.Name) {
		return nil
	}
	return r.runner.Await(ctx, progress, coredns.Name)
}
