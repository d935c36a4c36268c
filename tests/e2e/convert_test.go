package e2e

import (
	"fmt"
	"regexp"
	"slices"
	"testing"
)

// convert makes the host's config from another program's, and returns what is left to decide.
func (h host) convert(program, source string) (decisions []string) {
	h.T.Helper()
	path := "/etc/rancher/" + program + "/config.yaml"
	h.write(path, source)
	result := h.Exec(nil, "keelson", "config", "convert", path)
	h.T.Logf("the result:\n%s%s", result.Stdout, result.Stderr)
	decisions = regexp.MustCompile(`(?m)^to decide: .*`).FindAllString(result.Stderr, -1)
	h.Equal("the exit code", result.Code, min(len(decisions), 1))
	h.write("/etc/keelson/config.yaml", result.Stdout)
	return decisions
}

func TestExtendedConvertedK3s(t *testing.T) {
	extended(t)
	h := newHost(t)
	h.write("/srv/kubelet.config", "apiVersion: kubelet.config.k8s.io/v1beta1\nkind: KubeletConfiguration\nmaxPods: 200\n")
	h.write("/srv/audit-policy.yaml", "apiVersion: audit.k8s.io/v1\nkind: Policy\nrules: [{level: Metadata, verbs: [create], resources: [{resources: [configmaps]}]}]\n")
	h.write("/srv/tokens.csv", "a-robots-token,robot,1\n")
	decisions := h.convert("k3s", `flannel-backend: none
disable-network-policy: true
disable: [traefik, servicelb, metrics-server]
cluster-init: true
cluster-cidr: 10.77.0.0/16
service-cidr: 10.78.0.0/16
cluster-domain: old.test
tls-san: [api.example.test]
node-label: [rack=007]
write-kubeconfig: /srv/kubeconfig
write-kubeconfig-mode: "0640"
default-local-storage-path: /srv/volumes
kubelet-arg: [config=/srv/kubelet.config]
kube-apiserver-arg:
  - audit-policy-file=/srv/audit-policy.yaml
  - audit-log-path=/var/log/audit/api.log
  - token-auth-file=/srv/tokens.csv
`)
	h.Equal("what is to decide", len(decisions), 0)
	h.StartServer()

	h.step("it has no pod network until its own comes", func(h host) {
		h.Prints("NotReady", "keelson", "kubectl", "get", "nodes")
		for _, plugin := range []string{"bridge", "host-local"} {
			h.Must(h.Put("/opt/cni/bin/"+plugin, h.Read(".build/payload/"+plugin), 0o755))
		}
		h.write("/etc/cni/net.d/10-own.conflist", `{"cniVersion": "1.0.0", "name": "own", "plugins": [{"type": "bridge", "bridge": "own0", "isDefaultGateway": true,
			"hairpinMode": true, "ipam": {"type": "host-local", "subnet": "10.77.0.0/24"}}]}`)
		h.AwaitHealthy()
		h.ImportDemo()
		h.Kubectl("run", "demo", "--image", "localhost/demo:1")
		h.shows("10.77.0.", "pod", "demo", "-o", "jsonpath={.status.podIP}")
		h.Contains(h.Run("ip", "link"), "own0")
		h.Lacks(h.Run("ip", "link"), "flannel", "keelson0")
	})
	h.step("it does what the source says", func(h host) {
		h.Equal("the Node", h.Kubectl("get", "node", h.Name, "-o", "jsonpath={.status.capacity.pods} {.metadata.labels.rack} {.spec.podCIDR}"), "200 007 10.77.0.0/24")
		h.Equal("the DNS", h.Kubectl("-n", "kube-system", "get", "service", "kube-dns", "-o", "jsonpath={.spec.clusterIP}"), "10.78.0.10")
		h.Contains(h.Kubectl("-n", "kube-system", "get", "configmap", "coredns", "-o", "yaml"), "old.test")
		h.Lacks(h.Kubectl("get", "deployments,daemonsets", "-A"), "traefik", "metrics-server")
		h.Contains(h.Kubectl("get", "storageclass", "local-path", "-o", "yaml"), "/srv/volumes")
		h.Equal("the kubeconfig's mode", h.Run("stat", "-c", "%a", "/srv/kubeconfig"), "640\n")
		h.Kubectl("--kubeconfig", "/srv/kubeconfig", "--tls-server-name", "api.example.test", "create", "configmap", "audited")
		h.Prints(`"name":"audited"`, "cat", "/var/log/audit/api.log")
		h.Contains(h.Kubectl("--kubeconfig", "/dev/null", "--server", "https://127.0.0.1:6443", "--insecure-skip-tls-verify", "--token", "a-robots-token", "auth", "whoami"), "robot")
	})
	h.step("the check knows every flag that a component's help has", func(h host) {
		for section, program := range map[string]string{
			"apiServer": "kube-apiserver", "controllerManager": "kube-controller-manager", "scheduler": "kube-scheduler", "kubelet": "kubelet", "kubeProxy": "kube-proxy", "etcd": "etcd",
		} {
			help := h.Sh("mkdir -p /srv/bin; ln -s /usr/local/bin/keelson /srv/bin/" + program + "; /srv/bin/" + program + " --help 2>&1")
			flags := regexp.MustCompile(`(?m)^ {2,6}(?:-\w, )?(--[a-z][a-z0-9.-]*)`).FindAllStringSubmatch(help, -1)
			h.Equal(program+" has flags", len(flags) > 40, true)
			for few := range slices.Chunk(flags, 40) {
				spec := "apiVersion: keelson.dev/v1\nkind: Config\nspec:\n  " + section + ":\n    extraArgs:\n    - --no-such-flag=1\n"
				for _, flag := range few {
					spec += fmt.Sprintf("    - %s=1\n", flag[1])
				}
				h.write("/srv/flags.yaml", spec)
				unknown := regexp.MustCompile(`has no flag "(.*?)"`).FindAllStringSubmatch(h.Fails(2, "keelson", "config", "validate", "/srv/flags.yaml"), -1)
				h.Equal("the first unknown flag", unknown[0][1], "--no-such-flag")
				// etcd's help names a few that it no longer has.
				for _, flag := range unknown[1:] {
					h.Contains(h.Fails(2, "/srv/bin/"+program, flag[1]+"=1", "--version"), "flag provided but not defined")
				}
			}
		}
	})
}

func TestExtendedConvertedRKE2(t *testing.T) {
	extended(t)
	h := newHost(t)
	h.write("/srv/pss.yaml", `apiVersion: apiserver.config.k8s.io/v1
kind: AdmissionConfiguration
plugins:
  - name: PodSecurity
    configuration:
      apiVersion: pod-security.admission.config.k8s.io/v1
      kind: PodSecurityConfiguration
      defaults: {enforce: restricted}
      exemptions: {namespaces: [kube-system, trusted]}
`)
	h.write("/srv/audit-policy.yaml", "apiVersion: audit.k8s.io/v1\nkind: Policy\nrules: [{level: Metadata, verbs: [create], resources: [{resources: [configmaps]}]}]\n")
	decisions := h.convert("rke2", `profile: cis
cni: canal
secrets-encryption: true
protect-kernel-defaults: true
disable: [rke2-ingress-nginx]
pod-security-admission-config-file: /srv/pss.yaml
audit-policy-file: /srv/audit-policy.yaml
etcd-snapshot-schedule-cron: "@every 10s"
etcd-snapshot-dir: /srv/snapshots
control-plane-resource-limits: kube-scheduler-memory=512Mi
kube-apiserver-arg: [tls-min-version=VersionTLS13]
kube-controller-manager-arg: [terminated-pod-gc-threshold=7]
kubelet-arg: [max-pods=99]
`)
	h.Equal("what is to decide", len(decisions), 1)
	h.Contains(decisions[0], "namespace default")
	h.StartServer()
	h.AwaitHealthy()
	h.ImportDemo()

	h.step("its own admission file counts", func(h host) {
		h.Contains(h.Fails(1, "keelson", "kubectl", "run", "demo", "--image", "localhost/demo:1"), `violates PodSecurity "restricted`)
		h.Kubectl("create", "namespace", "trusted")
		h.shows("default", "-n", "trusted", "serviceaccounts")
		h.Kubectl("-n", "trusted", "run", "demo", "--image", "localhost/demo:1")
		h.Prints("serving on", "keelson", "kubectl", "-n", "trusted", "logs", "demo")
	})
	h.step("it does what the source says", func(h host) {
		h.Kubectl("create", "configmap", "audited")
		h.Prints(`"name":"audited"`, "cat", auditLog)
		h.Lacks(h.file(auditLog), `"verb":"get"`)
		h.Equal("etcd's user", h.Run("stat", "-c", "%U", etcdFile), "etcd\n")
		h.Kubectl("create", "secret", "generic", "s", "--from-literal", "k=in-the-clear")
		h.Contains(h.Run("keelson", "etcdctl", "get", "/registry/secrets/default/s"), "k8s:enc:")
		h.Contains(h.Kubectl("get", "--raw", "/api/v1/nodes/"+h.Name+"/proxy/configz"), `"protectKernelDefaults":true`, `"maxPods":99`)
		h.Contains(h.Kubectl("-n", "kube-system", "get", "pods", "-o", "yaml"), "memory: 512Mi", "--terminated-pod-gc-threshold=7")
		h.Equal("curl's exit code with TLS 1.2", h.Exec(nil, "curl", "-sk", "--tls-max", "1.2", "https://127.0.0.1:6443/livez").Code, 35)
		h.Equal("the StorageClasses and IngressClasses", h.Kubectl("get", "storageclasses,ingressclasses", "-o", "name"), "")
		h.Prints("snapshot", "ls", "/srv/snapshots")
	})
}
