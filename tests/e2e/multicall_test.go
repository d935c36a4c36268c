package e2e

import (
	"fmt"
	"regexp"
	"slices"
	"strings"
	"testing"
)

// checkOneCopyRuns sees that the supervisor and its children run from one file, and so share its pages.
func (h host) checkOneCopyRuns() {
	status := h.Status()
	file := func(pid int) string { return h.Run("stat", "-L", "-c", "%d:%i", fmt.Sprintf("/proc/%d/exe", pid)) }
	h.Equal("the supervisor's file", file(status.PID), file(status.Component("kubelet").PID))
}

// checkInitializers asks Go's runtime which packages the built binary initializes as each program.
func (h host) checkInitializers() {
	const etcd, proxy = "go.etcd.io/etcd/server/v3/etcdserver", "k8s.io/kubernetes/pkg/proxy/metrics"
	dir := "/var/lib/keelson/versions/" + h.committed() + "/"
	for program, want := range map[string]string{"keelson": etcd + " " + proxy, "etcd": etcd, "kube-proxy": proxy} {
		trace := h.Sh("GODEBUG=inittrace=1 " + dir + program + " --version 2>&1")
		initialized := slices.DeleteFunc([]string{etcd, proxy}, func(path string) bool { return !strings.Contains(trace, "init "+path+" @") })
		h.Equal("what "+program+" initializes", strings.Join(initialized, " "), want)
	}
}

// A new cluster's supervisor creates upstream's roles and accounts early, unless the API server is given feature gates.
func TestExtendedEarlyRolesChangeNothing(t *testing.T) {
	extended(t)
	hosts := newHosts(t, 2)
	hosts[1].configure("  apiServer: {extraArgs: [--feature-gates=AllAlpha=false]}\n")
	var states [2]string
	for i, h := range hosts {
		h.StartServer()
		h.AwaitHealthy()
		creators := h.Kubectl("get", "clusterrole", "system:kube-scheduler", "--show-managed-fields", "-o", "jsonpath={.metadata.managedFields[*].manager}")
		h.Equal("the API server has created its roles itself: "+creators, creators == "kube-apiserver", i == 1)
	}
	// These differ between any two clusters.
	varying := regexp.MustCompile(`(?m)^ *(uid|resourceVersion|creationTimestamp):.*\n`)
	hosts[0].Eventually("the same roles, bindings and accounts", func() error {
		for i, h := range hosts {
			states[i] = varying.ReplaceAllString(h.Kubectl("get", "clusterroles,clusterrolebindings,roles,rolebindings,serviceaccounts", "-A", "-o", "yaml"), "")
		}
		early, late := strings.Split(states[0], "\n"), strings.Split(states[1], "\n")
		for i := range min(len(early), len(late)) {
			if early[i] != late[i] {
				return fmt.Errorf("with the head start:\n%s\nwithout:\n%s", strings.Join(early[max(0, i-10):min(i+10, len(early))], "\n"), strings.Join(late[max(0, i-10):min(i+10, len(late))], "\n"))
			}
		}
		return expect(len(early) == len(late), "%d lines and %d", len(early), len(late))
	})
}
