package cis

import (
	"bytes"
	"context"
	"slices"
	"strings"

	"keelson.dev/keelson/pkg/internal/model/component"
	"keelson.dev/keelson/pkg/internal/security/audit"
)

// The controls on the controller manager, the scheduler and etcd.

const rotationGate = "RotateKubeletServerCertificate"

// gateIsOn reports the state of a feature gate that is on by default.
func gateIsOn(r running, gate string) bool {
	for _, item := range slices.Backward(r.items("feature-gates")) {
		if value, found := strings.CutPrefix(item, gate+"="); found {
			return is(true)(value)
		}
	}
	return true
}

func controllers() []audit.Check {
	const manager, scheduler = component.ControllerManager, component.Scheduler
	flag := func(id, title, program, name, fallback string, good func(string) bool) audit.Check {
		return argument(id, title, program, name, flagIs(program, name, fallback, good))
	}
	file := func(id, title, name string) audit.Check {
		return argument(id, title, manager, name, namesPEM(manager, name))
	}
	return []audit.Check{
		judgement("1.3.1", "Ended pods are collected soon enough", "change --terminated-pod-gc-threshold in controllerManager.extraArgs if it does not suit",
			flagIs(manager, "terminated-pod-gc-threshold", "12500", anything)),
		flag("1.3.2", "The controller manager has no profiler", manager, "profiling", "true", is(false)),
		flag("1.3.3", "Each controller has its own account", manager, "use-service-account-credentials", "false", is(true)),
		file("1.3.4", "The controller manager has the service accounts' key", "service-account-private-key-file"),
		file("1.3.5", "Pods are given the cluster's CA", "root-ca-file"),
		argument("1.3.6", "Kubelets' serving certificates can be renewed", manager, "feature-gates", of(manager, func(_ context.Context, r running) audit.Verdict {
			return holds(gateIsOn(r, rotationGate), "%s is on by default; the feature gates of %s: %s", rotationGate, r.name, few(r.items("feature-gates")))
		})),
		flag("1.3.7", "The controller manager listens only locally", manager, "bind-address", "0.0.0.0", isLocal),
		argument("1.4.1", "The scheduler has no profiler", scheduler, "profiling", configuredAs(scheduler, "profiling", "enableProfiling", "true", is(false))),
		flag("1.4.2", "The scheduler listens only locally", scheduler, "bind-address", "0.0.0.0", isLocal),
	}
}

func etcd() []audit.Check {
	const store = component.Etcd
	flag := func(id, title, name string, want bool) audit.Check {
		return argument(id, title, store, name, flagIs(store, name, "false", is(want)))
	}
	files := func(id, title string, names ...string) audit.Check {
		return argument(id, title, store, strings.Join(names, " and --"), namesPEM(store, names...))
	}
	return []audit.Check{
		files("2.1", "etcd has a serving certificate", "cert-file", "key-file"),
		flag("2.2", "etcd's clients need certificates", "client-cert-auth", true),
		flag("2.3", "etcd does not sign its own", "auto-tls", false),
		files("2.4", "etcd has a certificate for its peers", "peer-cert-file", "peer-key-file"),
		flag("2.5", "etcd's peers need certificates", "peer-client-cert-auth", true),
		flag("2.6", "etcd does not sign its own for peers", "peer-auto-tls", false),
		argument("2.7", "etcd has a CA of its own", store, "trusted-ca-file", etcdHasOwnCA),
	}
}

func etcdHasOwnCA(ctx context.Context, env audit.Env) audit.Verdict {
	var authorities [][]byte
	read := func(program, flag string) look {
		return of(program, func(_ context.Context, r running) audit.Verdict {
			path, evidence := r.flag(flag, "")
			content, _ := r.read(path) // which pem reports
			authorities = append(authorities, bytes.TrimSpace(content))
			return r.pem(path, evidence)
		})
	}
	found := all(read(component.Etcd, "trusted-ca-file"), read(api, "client-ca-file"))(ctx, env)
	if found.Result == audit.Pass && bytes.Contains(authorities[0], authorities[1]) {
		return verdict(audit.Fail, "%s; the first holds the second", found.Detail)
	}
	return found
}
