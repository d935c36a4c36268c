package e2e

import (
	"encoding/xml"
	"fmt"
	"maps"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"

	"keelson.dev/keelson/tests/internal/rig"
)

const kubeDir = "/etc/kubernetes/"

// fails waits until exactly these controls fail, and not just because a component is away.
func (h host) fails(ids string) {
	h.T.Helper()
	h.Eventually("the failures "+ids, func() error {
		_, failed := h.audit()
		var got []string
		for _, f := range failed {
			if got = append(got, f.ID); regexp.MustCompile(`not running|connection refused|EOF`).MatchString(f.Detail) {
				return expect(false, "%+v", f)
			}
		}
		return expect(slices.Equal(slices.Sorted(slices.Values(got)), slices.Compact(slices.Sorted(slices.Values(strings.Fields(ids))))), "%q fail: %+v", got, failed)
	})
}

// weakening is a component's arguments that break one control.
type weakening struct{ id, component, arguments string }

func weakenings() []weakening {
	const weak = "tls-cipher-suites=TLS_ECDHE_ECDSA_WITH_AES_128_GCM_SHA256,TLS_ECDHE_ECDSA_WITH_AES_128_CBC_SHA"
	const api, manager = "apiServer", "controllerManager"
	return []weakening{
		{"1.2.1", api, "anonymous-auth=true"}, {"1.2.2", api, "token-auth-file=/dev/null"}, {"1.2.10", api, "enable-admission-plugins=AlwaysAdmit"},
		{"1.2.3", api, "disable-admission-plugins=DenyServiceExternalIPs"}, {"1.2.9", api, "disable-admission-plugins=EventRateLimit"},
		{"1.2.12", api, "disable-admission-plugins=ServiceAccount"}, {"1.2.13", api, "disable-admission-plugins=NamespaceLifecycle"},
		{"1.2.14", api, "disable-admission-plugins=NodeRestriction"}, {"1.2.15", api, "profiling=true"}, {"1.2.16", api, "audit-log-path="},
		{"1.2.17", api, "audit-log-maxage=1"}, {"1.2.18", api, "audit-log-maxbackup=1"}, {"1.2.19", api, "audit-log-maxsize=1"},
		{"1.2.21", api, "service-account-lookup=false"}, {"1.2.29", api, weak}, {"1.2.30", api, "service-account-extend-token-expiration=true"},
		{"1.3.2", manager, "profiling=true"}, {"1.3.3", manager, "use-service-account-credentials=false"},
		{"1.3.6", manager, "feature-gates=RotateKubeletServerCertificate=false"}, {"1.3.7", manager, "bind-address=0.0.0.0"},
		{"1.4.1", "scheduler", "--profiling"}, {"1.4.2", "scheduler", "bind-address=0.0.0.0"},
		{"2.2", "etcd", "client-cert-auth=false"}, {"2.3", "etcd", "auto-tls=true"}, {"2.5", "etcd", "peer-client-cert-auth=false"}, {"2.6", "etcd", "peer-auto-tls=true"},
		{"4.2.1", "kubelet", "anonymous-auth=true"}, {"4.2.2", "kubelet", "authorization-mode=AlwaysAllow"}, {"4.2.4", "kubelet", "read-only-port=10255"},
		{"4.2.6", "kubelet", "make-iptables-util-chains=false"}, {"4.2.10", "kubelet", "rotate-certificates=false"},
		{"4.2.11", "kubelet", "rotate-server-certificates=false tls-cert-file=" + kubeDir + "pki/kubelet.crt tls-private-key-file=" + kubeDir + "pki/kubelet.key"},
		{"4.2.12", "kubelet", weak}, {"4.2.13", "kubelet", "pod-max-pids=-1"}, {"4.2.14", "kubelet", "seccomp-default=false"},
		{"4.3.1", "kubeProxy", "metrics-bind-address=0.0.0.0:10249"},
	}
}

// weakened returns the config, and the controls that it breaks.
func weakened(all ...weakening) (spec, ids string) {
	arguments := map[string][]string{}
	for _, w := range all {
		for argument := range strings.FieldsSeq(w.arguments) {
			arguments[w.component] = append(arguments[w.component], `"`+argument+`"`)
		}
		ids += w.id + " "
	}
	spec = "  profile: cis\n"
	for component, list := range arguments {
		spec += fmt.Sprintf("  %s: {extraArgs: [%s]}\n", component, strings.Join(list, ", "))
	}
	return spec, ids
}

// Each control that can pass is broken on the running node, in the way that it is about. To save restarts, the arguments come all at once here.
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
	fail := func(h host, ids string) {
		h.T.Helper()
		h.fails(ids)
		for _, id := range strings.Fields(ids) {
			delete(unbroken, id)
		}
	}
	const kube, data, children = kubeDir, "/var/lib/keelson/", "/run/keelson/children/"

	h.step("modes and owners", func(h host) {
		for path, ids := range map[string][2]string{
			kube + "manifests/kube-apiserver.yaml": {"1.1.1", "1.1.2"}, kube + "manifests/kube-controller-manager.yaml": {"1.1.3", "1.1.4"},
			kube + "manifests/kube-scheduler.yaml": {"1.1.5", "1.1.6"}, children + "etcd.json": {"1.1.7", "1.1.8"},
			configDir + "cni/10-keelson.conflist": {"1.1.9", "1.1.10"}, data + "etcd": {"1.1.11", "1.1.12"},
			kube + "super-admin.conf": {"1.1.13", "1.1.14"}, kube + "scheduler.conf": {"1.1.15", "1.1.16"}, kube + "controller-manager.conf": {"1.1.17", "1.1.18"},
			kube + "pki/etcd/ca.key": {"1.1.21", "1.1.19"}, children + "kubelet.json": {"4.1.1", "4.1.2"}, kube + "kube-proxy.conf": {"4.1.3", "4.1.4"},
			kube + "kubelet.conf": {"4.1.5", "4.1.6"}, kube + "pki/ca.crt": {"4.1.7 1.1.20", "4.1.8 1.1.19"}, configDir + "kubelet.conf": {"4.1.9", "4.1.10"},
			kube + "pki/apiserver.crt": {"1.1.20", "1.1.19"},
		} {
			was := strings.Fields(h.Run("stat", "-c", "%a %g", path))
			h.Run("chmod", "g+w", path)
			fail(h, ids[0])
			h.Run("chmod", was[0], path)
			h.Run("chgrp", "daemon", path)
			fail(h, ids[1])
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
	h.step("what those files say", func(h host) {
		for id, edit := range map[string][3]string{
			"1.2.1":  {"authentication.yaml", "{path: /livez}", "{path: /livez}, {path: /api}"},
			"1.2.28": {"encryption/config.yaml", "secretbox", "aesgcm"},
			"3.2.2":  {"audit-policy.yaml", "rules:\n", "rules:\n  - {level: None, namespaces: [kube-system]}\n"},
		} {
			was := h.file(configDir + edit[0])
			h.Pipe([]byte(strings.Replace(was, edit[1], edit[2], 1)), "tee", configDir+edit[0])
			fail(h, id)
			h.Pipe([]byte(was), "tee", configDir+edit[0])
		}
	})
	h.step("who is bound to what", func(h host) {
		h.Kubectl("create", "rolebinding", "careless", "--clusterrole", "view", "--serviceaccount", "default:default")
		h.Kubectl("set", "subject", "clusterrolebinding", "cluster-admin", "--user", "hidden")
		fail(h, "5.1.5")
		findings, _ := h.audit()
		h.Contains(findings["5.1.1"].Detail, "User hidden", "Group system:masters")
		h.Contains(findings["5.1.2"].Detail, "User hidden")
		h.Equal("a namespace without a policy", findings["5.3.2"].Result+": "+findings["5.3.2"].Detail, "manual: namespaces without a policy: default")
		h.Kubectl("delete", "rolebinding", "careless")
	})
	h.step("JUnit has the same results, and each report names the benchmark", func(h host) {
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
		for _, format := range []string{"text", "json", "junit"} {
			h.Contains(h.Run("keelson", "audit", "--only", "4.1", "-o", format), "CIS Kubernetes Benchmark 1.12")
		}
	})
	spec, byArguments := weakened(append(weakenings(),
		weakening{"5.2.1 5.2.2 5.2.3 5.2.4 5.2.5 5.2.6 5.2.7 5.2.8 5.2.9 5.2.11 5.2.12", "apiServer", "disable-admission-plugins=PodSecurity"})...)
	byArguments += "5.3.1"
	h.step("the user's arguments, which are also reported", func(h host) {
		h.configure(spec + "  operator: false\n  disable: [network-policy]\n")
		h.reload()
		h.AwaitHealthy()
		h.Lacks(h.file(rig.ServerLog), "goroutine ")
		fail(h, byArguments)
		h.Contains(strings.Join(h.problems("profile-weakened"), ""), "--audit-log-path in apiServer.extraArgs", "--pod-max-pids in kubelet.extraArgs", "--auto-tls in etcd.extraArgs")
	})
	h.step("objects that nothing mends, and a manifest that the config knows nothing of", func(h host) {
		// A full quota keeps the policy from being put back. Those arguments have left no controller to write its status.
		const none = "count/networkpolicies.networking.k8s.io"
		h.Kubectl("-n", "kube-public", "create", "quota", "none", "--hard", none+"=0")
		h.Kubectl("-n", "kube-public", "patch", "quota", "none", "--subresource", "status", "-p", `{"status": {"hard": {"`+none+`": "0"}, "used": {"`+none+`": "1"}}}`)
		h.Kubectl("-n", "kube-public", "delete", "networkpolicy", "keelson-same-namespace")
		h.Kubectl("create", "namespace", "fresh")
		h.editAPIServer("s/--authorization-config=.*/--authorization-mode=AlwaysAllow/")
		// With AlwaysAllow the API server turns anonymous callers off by itself.
		fail(h, strings.Replace(byArguments, "1.2.1 ", "", 1)+" 1.2.6 1.2.7 1.2.8 5.1.5 5.3.2")
	})
	if len(unbroken) > 0 {
		t.Errorf("never seen to fail: %q", slices.Sorted(maps.Keys(unbroken)))
	}
}

func (h host) editAPIServer(script string) {
	h.Sh("cd " + kubeDir + "manifests; umask 077; sed -e '" + script + "' kube-apiserver.yaml >.edited; mv .edited kube-apiserver.yaml")
}

func auditSuite(t *testing.T) {
	t.Helper()
	if os.Getenv("AUDIT") == "" {
		t.Skip("SKIPPED: `make test-audit` runs this")
	}
	t.Parallel()
}

// Each control that takes a restart is broken alone.
func TestAuditControlsOneByOne(t *testing.T) {
	auditSuite(t)
	h := newHost(t)
	const base = "  disable: [metrics-server]\n"
	h.configure("  profile: cis\n" + base)
	h.StartServer()
	h.AwaitHealthy()
	h.awaitCleanAudit()
	with := func(h host, spec, ids string) {
		h.T.Helper()
		h.configure(spec)
		h.reload()
		h.fails(ids)
		h.AwaitHealthy()
	}
	h.Sh("cd " + kubeDir + "pki; cp ca.crt /srv/ca.crt; cat ca.crt etcd/ca.crt >/srv/both.crt; chmod 644 /srv/*.crt")
	for _, w := range append(weakenings(), weakening{"1.2.5", "apiServer", "kubelet-certificate-authority="}, weakening{"1.3.5", "controllerManager", "root-ca-file="},
		weakening{"2.7", "etcd", "trusted-ca-file=/srv/both.crt"}) {
		h.step(w.id, func(h host) {
			spec, id := weakened(w)
			with(h, spec+base, id)
		})
	}
	for id, spec := range map[string]string{
		"2.3":    base + "  etcd: {extraEnv: {ETCD_AUTO_TLS: 'true'}}\n",
		"4.2.10": base + "  kubelet: {config: {rotateCertificates: false}}\n",
		"5.3.1":  "  disable: [metrics-server, network-policy]\n",
	} {
		h.step(id+" by the config", func(h host) { with(h, "  profile: cis\n"+spec, id) })
	}
	h.step("4.2.9", func(h host) {
		// Without the operator, the kubelet gets no other.
		h.Run("rm", "/var/lib/kubelet/pki/kubelet-server-current.pem")
		spec, id := weakened(weakening{"4.2.9", "kubelet", "tls-cert-file=" + kubeDir + "pki/front-proxy-client.crt tls-private-key-file=" + kubeDir + "pki/front-proxy-client.key"})
		with(h, spec+base+"  operator: false\n", id)
	})
	h.step("4.2.3", func(h host) {
		spec, id := weakened(weakening{"4.2.3", "kubelet", "client-ca-file=/srv/ca.crt"})
		h.configure(spec + base)
		h.reload()
		h.Eventually("the kubelet's new argument", func() error {
			findings, _ := h.audit()
			return expect(strings.Contains(findings["4.2.3"].Detail, "/srv/ca.crt"), "%+v", findings["4.2.3"])
		})
		h.AwaitHealthy()
		h.Pipe(nil, "tee", "/srv/ca.crt")
		h.fails(id)
	})
	h.step("one labelled namespace does not speak for the others", func(h host) {
		h.write("/srv/admission.yaml", strings.Replace(h.file(configDir+"admission.yaml"), "enforce: restricted", "enforce: privileged", 1))
		h.Kubectl("label", "namespace", "default", "pod-security.kubernetes.io/enforce=restricted")
		with(h, "  profile: cis\n"+base+"  apiServer: {extraArgs: [admission-control-config-file=/srv/admission.yaml], extraMounts: [/srv/admission.yaml]}\n",
			"5.2.1 5.2.2 5.2.3 5.2.4 5.2.5 5.2.6 5.2.7 5.2.8 5.2.9 5.2.11 5.2.12")
	})
	h.step("a policy that refuses all but one kind of pod", func(h host) {
		const container = "object.spec.containers[0]"
		kinds := map[string]string{
			"5.2.1": "!has(" + container + ".securityContext.seccompProfile)", "5.2.2": "has(" + container + ".securityContext.privileged)",
			"5.2.3": "has(object.spec.hostPID)", "5.2.4": "has(object.spec.hostIPC)", "5.2.5": "has(object.spec.hostNetwork)",
			"5.2.6": container + ".securityContext.?allowPrivilegeEscalation.orValue(false) == true", "5.2.7": "has(" + container + ".securityContext.runAsUser)",
			"5.2.8":  container + ".securityContext.?capabilities.?add.hasValue()",
			"5.2.9":  "has(" + container + ".securityContext.seccompProfile) && !has(" + container + ".securityContext.capabilities)",
			"5.2.11": "object.spec.?volumes.orValue([]).exists(v, has(v.hostPath))", "5.2.12": "has(" + container + ".ports)", "": "false",
		}
		for id, admits := range kinds {
			h.Pipe(fmt.Appendf(nil, `---
{apiVersion: admissionregistration.k8s.io/v1, kind: ValidatingAdmissionPolicy, metadata: {name: guard}, spec: {validations: [{expression: %q}],
  matchConstraints: {resourceRules: [{apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [pods]}]}}}
---
{apiVersion: admissionregistration.k8s.io/v1, kind: ValidatingAdmissionPolicyBinding, metadata: {name: guard}, spec: {policyName: guard, validationActions: [Deny]}}`, admits),
				"keelson", "kubectl", "apply", "-f", "-")
			h.fails(id)
		}
		h.Kubectl("delete", "validatingadmissionpolicybinding", "guard")
	})
	h.step("the authorizers", func(h host) {
		with(h, "  profile: cis\n"+base, "")
		h.editAPIServer("s/--authorization-config=.*/--authorization-mode=Node,RBAC,AlwaysAllow/; /--authentication-config/d")
		h.fails("1.2.6")
		h.editAPIServer("s/--authorization-mode=.*/--authorization-mode=Node,AlwaysAllow/")
		h.fails("1.2.6 1.2.8") // without either, nobody could be let in
		h.editAPIServer(`s/\(.*\)--authorization-mode=.*/\1--authorization-mode=RBAC\n\1--anonymous-auth=false/`)
		h.fails("1.2.7")
	})
}
