package preflight

import (
	"context"

	"keelson.dev/keelson/pkg/internal/model/health"
	"keelson.dev/keelson/pkg/internal/platform/sysuser"
)

func checkSELinux(_ context.Context, s Subject) health.Problems {
	const otherwise = "; or do without `selinux: true` and a profile that requires it"
	switch has := s.Facts.SELinux; {
	case !s.SELinux:
	case has.Policy == "":
		return failure(health.CodeSELinuxMissing, "turn SELinux on, reboot, and run `keelson selinux install`"+otherwise, "this node is to use SELinux, and the host has no policy loaded")
	case !has.Module:
		return failure(health.CodeSELinuxMissing, "run `keelson selinux install`"+otherwise,
			"this node is to use SELinux, and the host's policy (%s) lacks Keelson's module, or has that of an earlier release", has.Policy)
	case !has.Containers:
		return failure(health.CodeSELinuxMissing, "install container-selinux"+otherwise, "this node is to use SELinux, and the host's policy has no type for containers")
	}
	return nil
}

func checkEtcdUser(_ context.Context, s Subject) health.Problems {
	if !s.EtcdUser {
		return nil
	}
	if barrier := sysuser.Barrier(s.Layout.DataDir, sysuser.Etcd); barrier != "" {
		return failure(health.CodeEtcdUser, "let others enter it with `chmod o+x`", "the profile runs etcd under its own user, who cannot enter %s", barrier)
	}
	return nil
}
