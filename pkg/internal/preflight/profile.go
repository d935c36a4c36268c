package preflight

import (
	"context"

	"github.com/opencontainers/selinux/go-selinux"

	"keelson.dev/keelson/pkg/internal/account"
	"keelson.dev/keelson/pkg/internal/health"
)

func checkSELinux(_ context.Context, s Subject) health.Problems {
	const otherwise = "; or do without `selinux: true` and a profile that requires it"
	switch {
	case !s.SELinux:
		return nil
	case !selinux.GetEnabled():
		return failure("selinux-missing", "turn SELinux on, install container-selinux and reboot"+otherwise, "this node is to use SELinux, and the host has no policy loaded")
	case selinux.SecurityCheckContext("system_u:system_r:container_t:s0") != nil:
		return failure("selinux-missing", "install container-selinux"+otherwise, "this node is to use SELinux, and the host's policy has no type for containers")
	}
	return nil
}

func checkEtcdUser(_ context.Context, s Subject) health.Problems {
	if !s.EtcdUser {
		return nil
	}
	if barrier := account.Barrier(s.Layout.DataDir, account.Etcd); barrier != "" {
		return failure("etcd-user", "let others enter it with `chmod o+x`", "the profile runs etcd under its own user, who cannot enter %s", barrier)
	}
	return nil
}
