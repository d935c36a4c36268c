package e2e

import (
	"encoding/xml"
	"maps"
	"regexp"
	"slices"
	"strings"
	"testing"

	"keelson.dev/keelson/tests/internal/rig"
)

// Each control that can pass is broken on the running node, in the way that it is about.
func TestEveryControlCanFail(t *testing.T) {
	t.Parallel()
	h := newHost(t)
	h.configure("  profile: cis\n")
	h.StartServer()
	h.AwaitHealthy()
	clean := h.awaitCleanAudit()
	unbroken := map[string]bool{}
	for id, f := range clean {
		switch f.Result {
		case "pass":
			unbroken[id] = true
		case "warn":
			t.Errorf("a new cluster has %+v", f)
		}
	}
	t.Logf("%d of %d controls pass", len(unbroken), len(clean))
	// fail waits until exactly these fail, and not just because a component is away.
	fail := func(h host, ids string) {
		h.T.Helper()
		h.Eventually("the failures "+ids, func() error {
			_, failed := h.audit()
			var got []string
			for _, f := range failed {
				if got = append(got, f.ID); regexp.MustCompile(`not running|connection refused|EOF`).MatchString(f.Detail) {
					return expect(false, "%+v", f)
				}
			}
			return expect(slices.Equal(slices.Sorted(slices.Values(got)), slices.Sorted(slices.Values(strings.Fields(ids)))), "%q fail: %+v", got, failed)
		})
		for _, id := range strings.Fields(ids) {
			delete(unbroken, id)
		}
	}
	const kube, data, children = "/etc/kubernetes/", "/var/lib/keelson/", "/run/keelson/children/"

	h.step("modes and owners", func(h host) {
		for path, ids := range map[string][2]string{
			kube + "manifests/kube-apiserver.yaml": {"1.1.1", "1.1.2"}, kube + "manifests/kube-controller-manager.yaml": {"1.1.3", "1.1.4"},
			kube + "manifests/kube-scheduler.yaml": {"1.1.5", "1.1.6"}, children + "etcd.json": {"1.1.7", "1.1.8"},
			configDir + "cni/10-keelson.conflist": {"1.1.9", "1.1.10"}, data + "etcd": {"1.1.11", "1.1.12"},
			kube + "super-admin.conf": {"1.1.13", "1.1.14"}, kube + "scheduler.conf": {"1.1.15", "1.1.16"}, kube + "controller-manager.conf": {"1.1.17", "1.1.18"},
			kube + "pki/etcd/ca.key": {"1.1.21", "1.1.19"}, children + "kubelet.json": {"4.1.1", "4.1.2"}, kube + "kube-proxy.conf": {"4.1.3", "4.1.4"},
			kube + "kubelet.conf": {"4.1.5", "4.1.6"}, kube + "pki/ca.crt": {"4.1.7 1.1.20", "4.1.8 1.1.19"}, configDir + "kubelet.conf": {"4.1.9", "4.1.10"},
		} {
			was := strings.Fields(h.Run("stat", "-c", "%a %g", path))
			h.Run("chmod", "g+w", path)
			h.Run("chgrp", "daemon", path)
			fail(h, ids[0]+" "+ids[1])
			h.Run("chmod", was[0], path)
			h.Run("chgrp", was[1], path)
		}
	})
	h.step("the files that components name", func(h host) {
		for path, ids := range map[string]string{
			kube + "pki/apiserver-kubelet-client.key": "1.2.4", kube + "pki/sa.pub": "1.2.22", kube + "pki/apiserver-etcd-client.key": "1.2.23",
			kube + "pki/apiserver.key": "1.2.24", kube + "pki/etcd/ca.crt": "1.2.26", kube + "pki/sa.key": "1.3.4",
			kube + "pki/ca.crt": "1.2.5 1.2.25 1.3.5 2.7 4.2.3 4.2.9", data + "etcd-pki/server.key": "2.1", data + "etcd-pki/peer.key": "2.4",
			configDir + "audit-policy.yaml": "3.2.1 3.2.2", configDir + "encryption/config.yaml": "1.2.27 1.2.28",
		} {
			was := h.file(path)
			h.Pipe(nil, "tee", path) // in place, where the pods see it
			fail(h, ids)
			h.Pipe([]byte(was), "tee", path)
		}
	})
	h.step("JUnit has the same results", func(h host) {
		h.Run("chmod", "644", kube+"admin.conf")
		var suite struct {
			Tests    int `xml:"tests,attr"`
			Failures []struct {
				Message string `xml:"message,attr"`
				Fix     string `xml:",chardata"`
			} `xml:"testcase>failure"`
		}
		h.Must(xml.Unmarshal([]byte(h.Fails(1, "keelson", "audit", "-o", "junit")), &suite))
		h.Equal("tests", suite.Tests, len(clean))
		h.Equal("failures", len(suite.Failures), 1)
		h.Contains(suite.Failures[0].Message+suite.Failures[0].Fix, "admin.conf has mode 644", "chmod 600")
	})
	const weak = "TLS_ECDHE_ECDSA_WITH_AES_128_GCM_SHA256,TLS_ECDHE_ECDSA_WITH_AES_128_CBC_SHA"
	const byArguments = "1.2.2 1.2.10 1.2.12 1.2.13 1.2.15 1.2.16 1.2.17 1.2.18 1.2.19 1.2.21 1.2.29 1.2.30 " +
		"1.3.2 1.3.3 1.3.6 1.3.7 1.4.1 1.4.2 2.2 2.3 2.5 2.6 4.2.1 4.2.2 4.2.4 4.2.6 4.2.10 4.2.11 4.2.12 4.2.13 4.2.14 4.3.1 " +
		"5.2.1 5.2.2 5.2.3 5.2.4 5.2.5 5.2.6 5.2.7 5.2.8 5.2.9 5.2.11 5.2.12 5.3.1"
	h.step("the user's arguments, which are also reported", func(h host) {
		h.configure(`  profile: cis
  operator: false
  disable: [network-policy]
  apiServer:
    extraArgs: [anonymous-auth=true, token-auth-file=/dev/null, enable-admission-plugins=AlwaysAdmit,
      "disable-admission-plugins=ServiceAccount,NamespaceLifecycle,PodSecurity", profiling=true, audit-log-path=, audit-log-maxage=1, audit-log-maxbackup=1,
      audit-log-maxsize=1, service-account-lookup=false, "tls-cipher-suites=` + weak + `", service-account-extend-token-expiration=true]
  controllerManager:
    extraArgs: [profiling=true, use-service-account-credentials=false, feature-gates=RotateKubeletServerCertificate=false, bind-address=0.0.0.0]
  scheduler:
    extraArgs: [--profiling, bind-address=0.0.0.0]
  etcd:
    extraArgs: [client-cert-auth=false, auto-tls=true, peer-client-cert-auth=false, peer-auto-tls=true]
  kubelet:
    extraArgs: [anonymous-auth=true, authorization-mode=AlwaysAllow, read-only-port=10255, make-iptables-util-chains=false, rotate-certificates=false,
      rotate-server-certificates=false, tls-cert-file=` + kube + `pki/kubelet.crt, tls-private-key-file=` + kube + `pki/kubelet.key,
      "tls-cipher-suites=` + weak + `", pod-max-pids=-1, seccomp-default=false]
  kubeProxy:
    extraArgs: ["metrics-bind-address=0.0.0.0:10249"]
`)
		h.reload()
		h.AwaitHealthy()
		h.Lacks(h.file(rig.ServerLog), "goroutine ")
		fail(h, byArguments+" 1.2.1")
		h.Contains(strings.Join(h.problems("profile-weakened"), ""), "--audit-log-path in apiServer.extraArgs", "--pod-max-pids in kubelet.extraArgs", "--auto-tls in etcd.extraArgs")
	})
	h.step("objects that nothing mends, and a manifest that the config knows nothing of", func(h host) {
		// A full quota keeps the policy from being put back. Those arguments have left no controller to write its status.
		const none = "count/networkpolicies.networking.k8s.io"
		h.Kubectl("-n", "kube-public", "create", "quota", "none", "--hard", none+"=0")
		h.Kubectl("-n", "kube-public", "patch", "quota", "none", "--subresource", "status", "-p", `{"status": {"hard": {"`+none+`": "0"}, "used": {"`+none+`": "1"}}}`)
		h.Kubectl("-n", "kube-public", "delete", "networkpolicy", "keelson-same-namespace")
		h.Kubectl("create", "namespace", "fresh")
		h.Sh("sed -e '/--enable-admission-plugins=.*\\(NodeRestriction\\|EventRateLimit\\)/d' -e 's/--authorization-config=.*/--authorization-mode=AlwaysAllow/' " + kube + "manifests/kube-apiserver.yaml >/edited;" +
			"chmod 600 /edited; cp /edited " + kube + "manifests/.edited; mv " + kube + "manifests/.edited " + kube + "manifests/kube-apiserver.yaml")
		// With AlwaysAllow the API server turns anonymous callers off by itself.
		fail(h, byArguments+" 1.2.3 1.2.6 1.2.7 1.2.8 1.2.9 1.2.14 5.1.5 5.3.2")
	})
	if len(unbroken) > 0 {
		t.Errorf("never seen to fail: %q", slices.Sorted(maps.Keys(unbroken)))
	}
}
