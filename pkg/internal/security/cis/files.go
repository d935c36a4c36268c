package cis

import (
	"context"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"keelson.dev/keelson/pkg/internal/host/nodestate"
	"keelson.dev/keelson/pkg/internal/host/supervise"
	"keelson.dev/keelson/pkg/internal/host/systemd"
	"keelson.dev/keelson/pkg/internal/model/component"
	"keelson.dev/keelson/pkg/internal/model/layout"
	"keelson.dev/keelson/pkg/internal/platform/sysuser"
	"keelson.dev/keelson/pkg/internal/security/audit"
)

// The controls on the modes and owners of files.

// paths lists the files that a control is about.
type paths func(layout.Layout) []string

func eachFile(which paths, good func(fs.FileInfo) (bool, string)) look {
	return func(_ context.Context, env audit.Env) audit.Verdict {
		var right, wrong []string
		for _, path := range which(layout.New(env.Layout.DataDir)) {
			info, err := os.Stat(path)
			if err != nil && isDisabled(env, strings.TrimSuffix(filepath.Base(path), filepath.Ext(path))) {
				return verdict(audit.NotApplicable, "there is no %s, since that is disabled", path)
			} else if err != nil {
				return unseen(err)
			}
			if ok, how := good(info); ok {
				right = append(right, path+" "+how)
			} else {
				wrong = append(wrong, path+" "+how)
			}
		}
		if len(wrong) > 0 || len(right) == 0 {
			return verdict(audit.Fail, "%s", few(wrong))
		}
		return verdict(audit.Pass, "%s", few(right))
	}
}

func mode(id, what string, most fs.FileMode, which paths) audit.Check {
	return control(id, fmt.Sprintf("%s: mode %o or less", what, most), fmt.Sprintf("run `chmod %o` on it", most),
		eachFile(which, func(info fs.FileInfo) (bool, string) {
			return info.Mode().Perm()&^most == 0, fmt.Sprintf("has mode %o", info.Mode().Perm())
		}))
}

func ownedBy(uid, gid int) func(fs.FileInfo) (bool, string) {
	return func(info fs.FileInfo) (bool, string) {
		owner := info.Sys().(*syscall.Stat_t)
		return int(owner.Uid) == uid && int(owner.Gid) == gid, fmt.Sprintf("belongs to %d:%d", owner.Uid, owner.Gid)
	}
}

func owner(id, what string, which paths) audit.Check {
	return control(id, what+": owned by root", "run `chown root:root` on it", eachFile(which, ownedBy(0, 0)))
}

func manifest(name string) paths {
	return func(l layout.Layout) []string { return []string{filepath.Join(l.StaticPodDir, name+".yaml")} }
}

func kubeconfigs(names ...string) paths {
	return func(l layout.Layout) (found []string) {
		for _, name := range names {
			found = append(found, l.Kubeconfig(name))
		}
		return found
	}
}

// howRun is what stands in for the manifest or unit of a child: its record, and the supervisor's unit if there is one.
func howRun(child string) paths {
	return func(l layout.Layout) []string {
		local, _ := filepath.Glob(filepath.Join(systemd.LocalUnits, systemd.Unit))
		packaged, _ := filepath.Glob(filepath.Join(systemd.PackagedUnits, systemd.Unit))
		return append(append(local, packaged...), supervise.RecordPath(l.ChildrenDir, child))
	}
}

func inPKI(suffix string) paths {
	return func(l layout.Layout) (found []string) {
		_ = filepath.WalkDir(l.PKIDir, func(path string, _ fs.DirEntry, _ error) error { // the look reports what cannot be read
			if strings.HasSuffix(path, suffix) {
				found = append(found, path)
			}
			return nil
		})
		return found
	}
}

func etcdIsOwn(_ context.Context, r running) audit.Verdict {
	dir, _ := r.flag("data-dir", "")
	uid, gid := sysuser.IDs(sysuser.Etcd)
	var details []string
	ok := true
	for what, path := range map[string]string{dir: dir, "etcd's process": fmt.Sprintf("/proc/%d", r.PID)} {
		info, err := os.Stat(path)
		if err != nil {
			return unseen(err)
		}
		own, how := ownedBy(uid, gid)(info)
		ok, details = ok && own, append(details, what+" "+how)
	}
	return holds(ok && uid != 0, "%s; the user etcd is %d:%d", few(details), uid, gid)
}

func controlPlaneFiles() []audit.Check {
	cni := func(l layout.Layout) []string {
		found, _ := filepath.Glob(filepath.Join(l.CNIConfDir, "*"))
		if !nodestate.Installed(l).HasFlannel() || slices.Contains(found, l.SharedCNIMarker) {
			usual, _ := filepath.Glob(filepath.Join(l.UsualCNIConfDir, "*"))
			found = append(found, usual...)
		}
		return found
	}
	admins := kubeconfigs("admin", "super-admin")
	return []audit.Check{
		mode("1.1.1", "The API server's manifest", 0o600, manifest(component.APIServer)),
		owner("1.1.2", "The API server's manifest", manifest(component.APIServer)),
		mode("1.1.3", "The controller manager's manifest", 0o600, manifest(component.ControllerManager)),
		owner("1.1.4", "The controller manager's manifest", manifest(component.ControllerManager)),
		mode("1.1.5", "The scheduler's manifest", 0o600, manifest(component.Scheduler)),
		owner("1.1.6", "The scheduler's manifest", manifest(component.Scheduler)),
		mode("1.1.7", "What says how etcd runs", 0o600, howRun(component.Etcd)),
		owner("1.1.8", "What says how etcd runs", howRun(component.Etcd)),
		mode("1.1.9", "The pod network's config", 0o600, cni),
		owner("1.1.10", "The pod network's config", cni),
		mode("1.1.11", "etcd's directory", 0o700, func(l layout.Layout) []string { return []string{l.EtcdDataDir} }),
		control("1.1.12", "etcd and its directory: the user etcd's", useProfile+"; under it, run `chown -R etcd:etcd` on the directory", of(component.Etcd, etcdIsOwn)),
		mode("1.1.13", "The administrators' kubeconfigs", 0o600, admins),
		owner("1.1.14", "The administrators' kubeconfigs", admins),
		mode("1.1.15", "The scheduler's kubeconfig", 0o600, kubeconfigs("scheduler")),
		owner("1.1.16", "The scheduler's kubeconfig", kubeconfigs("scheduler")),
		mode("1.1.17", "The controller manager's kubeconfig", 0o600, kubeconfigs("controller-manager")),
		owner("1.1.18", "The controller manager's kubeconfig", kubeconfigs("controller-manager")),
		owner("1.1.19", "All in the PKI directory", inPKI("")),
		mode("1.1.20", "Certificates", 0o644, inPKI(".crt")),
		mode("1.1.21", "Keys", 0o600, inPKI(".key")),
	}
}

func nodeFiles() []audit.Check {
	ca := func(l layout.Layout) []string { return []string{l.PKI("ca.crt")} }
	config := func(l layout.Layout) []string { return []string{l.KubeletConfig} }
	return []audit.Check{
		mode("4.1.1", "What says how the kubelet runs", 0o600, howRun(component.Kubelet)),
		owner("4.1.2", "What says how the kubelet runs", howRun(component.Kubelet)),
		mode("4.1.3", "kube-proxy's kubeconfig", 0o600, kubeconfigs(component.KubeProxy)),
		owner("4.1.4", "kube-proxy's kubeconfig", kubeconfigs(component.KubeProxy)),
		mode("4.1.5", "The kubelet's kubeconfig", 0o600, kubeconfigs(component.Kubelet)),
		owner("4.1.6", "The kubelet's kubeconfig", kubeconfigs(component.Kubelet)),
		mode("4.1.7", "The cluster's CA certificate", 0o644, ca),
		owner("4.1.8", "The cluster's CA certificate", ca),
		mode("4.1.9", "The kubelet's config", 0o600, config),
		owner("4.1.10", "The kubelet's config", config),
	}
}
