package e2e

import (
	"fmt"
	"strings"
	"testing"
	"time"
)

func TestAccidentsWithControllers(t *testing.T) {
	accident(t)
	h := newHost(t)
	h.StartServer()
	h.AwaitHealthy()
	h.importShell()
	// leftAlone fails if anybody writes the objects for a while.
	leftAlone := func(h host, objects ...string) {
		h.T.Helper()
		versions := append([]string{"get", "-o", "custom-columns=:.metadata.resourceVersion"}, objects...)
		time.Sleep(5 * time.Second)
		before := h.Kubectl(versions...)
		time.Sleep(20 * time.Second)
		h.Equal("the versions", h.Kubectl(versions...), before)
	}
	job := func(name, word string) string {
		return fmt.Sprintf(`---
{apiVersion: batch/v1, kind: Job, metadata: {name: %[1]s}, spec: {ttlSecondsAfterFinished: 1, template: {spec: {restartPolicy: Never,
  volumes: [{name: runs, hostPath: {path: /var/runs, type: DirectoryOrCreate}}],
  containers: [{name: job, image: "%[3]s", command: [sh, -c, "echo %[2]s >>/runs/%[1]s"], volumeMounts: [{name: runs, mountPath: /runs}]}]}}}}
`, name, word, shellImage)
	}

	h.try("a Job with a TTL runs once for each spec, in a file and in a chart", func(h host) {
		h.write(manifestsDir+"job.yaml", job("of-file", "first"))
		h.write("/srv/job.tgz", string(chartArchive(h, "job", "1.0.0", map[string]string{"templates/job.yaml": job("of-chart", "first")})))
		h.change("  charts: {job: {chart: /srv/job.tgz}}\n")
		h.Prints("first", "cat", "/var/runs/of-file", "/var/runs/of-chart")
		time.Sleep(25 * time.Second)
		h.whileDown("server", "true")
		h.AwaitHealthy()
		h.write(manifestsDir+"job.yaml", job("of-file", "second"))
		h.Prints("second", "cat", "/var/runs/of-file")
		time.Sleep(15 * time.Second)
		h.Equal("the runs", h.Run("cat", "/var/runs/of-file", "/var/runs/of-chart"), "first\nsecond\nfirst\n")
	})
	h.try("an aggregated role", func(h host) {
		h.write(manifestsDir+"roles.yaml", `---
{apiVersion: rbac.authorization.k8s.io/v1, kind: ClusterRole, metadata: {name: whole}, rules: [], aggregationRule: {clusterRoleSelectors: [{matchLabels: {part-of: whole}}]}}
---
{apiVersion: rbac.authorization.k8s.io/v1, kind: ClusterRole, metadata: {name: part, labels: {part-of: whole}}, rules: [{apiGroups: [""], resources: [pods], verbs: [get]}]}`)
		h.shows("pods", "clusterrole", "whole", "-o", "jsonpath={.rules}")
		leftAlone(h, "clusterrole", "whole")
	})
	h.try("an autoscaler's replicas", func(h host) {
		h.write(manifestsDir+"scaled.yaml", `---
{apiVersion: apps/v1, kind: Deployment, metadata: {name: scaled}, spec: {replicas: 1, selector: {matchLabels: {app: scaled}}, template: {metadata: {labels: {app: scaled}},
  spec: {terminationGracePeriodSeconds: 1, containers: [{name: app, image: "`+shellImage+`", resources: {requests: {cpu: 10m}}}]}}}}
---
{apiVersion: autoscaling/v2, kind: HorizontalPodAutoscaler, metadata: {name: scaled},
  spec: {scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: scaled}, minReplicas: 3, maxReplicas: 4}}`)
		h.shows("3/3", "deployment", "scaled")
		leftAlone(h, "deployment", "scaled")
		h.Prints("spec.replicas is left to kube-controller-manager", "keelson", "stack", "list")
		h.Lacks(h.Run("keelson", "stack", "diff"), "replicas")
	})
	h.try("certificates that are filled in", func(h host) {
		objects, text := []string{"secret/hook"}, `{apiVersion: v1, kind: Secret, metadata: {name: hook}, data: {tls.crt: ""}}`
		for name, bundle := range map[string]string{"absent": "", "empty": `caBundle: "", `, "placeholder": "caBundle: Cg==, "} {
			objects = append(objects, "validatingwebhookconfiguration/"+name)
			text += "\n---\n{apiVersion: admissionregistration.k8s.io/v1, kind: ValidatingWebhookConfiguration, metadata: {name: " + name + "}, webhooks: [{name: a.example.com, " +
				"admissionReviewVersions: [v1], sideEffects: None, clientConfig: {" + bundle + "service: {name: none, namespace: default}}}]}"
		}
		h.write(manifestsDir+"hooks.yaml", "---\n"+text)
		h.watch(objects...)
		h.Kubectl("patch", objects[0], "-p", `{"data": {"tls.crt": "ZmlsbGVk"}}`)
		for i, manager := range []string{"cainjector", "kubectl-patch", "certgen"} {
			h.Kubectl("patch", objects[1+i], "--field-manager", manager, "-p", `{"webhooks": [{"name": "a.example.com", "clientConfig": {"caBundle": "ZmlsbGVk"}}]}`)
		}
		leftAlone(h, objects...)
		h.Equal("the certificates", strings.Count(h.Kubectl(append([]string{"get", "-o", "yaml"}, objects...)...), "ZmlsbGVk"), 4)
	})
	h.try("an object that a script keeps changing", func(h host) {
		h.write(manifestsDir+"fought.yaml", configMap("fought", "ours"))
		h.saysWord("fought", "ours")
		won := h.Sh(`end=$(($(date +%s) + 45)); while [ "$(date +%s)" -lt $end ]; do keelson kubectl patch configmap fought -p '{"data": {"word": "theirs"}}'; sleep 0.3; done`)
		if writes := strings.Count(won, "patched\n"); writes > 10 {
			h.T.Errorf("the engine has put it back %d times", writes)
		}
		h.Contains(strings.Join(h.problems("stack-contested"), ""), "ConfigMap default/fought")
		h.saysWord("fought", "ours")
	})
}
