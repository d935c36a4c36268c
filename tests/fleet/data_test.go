package fleet

import (
	"strings"
	"testing"
)

// keeper is a pod on the agent, with a claim and an emptyDir.
const keeper = `---
{apiVersion: v1, kind: PersistentVolumeClaim, metadata: {name: keeper}, spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Mi}}}}
---
{apiVersion: apps/v1, kind: Deployment, metadata: {name: keeper}, spec: {selector: {matchLabels: {app: keeper}}, template: {metadata: {labels: {app: keeper}}, spec: {
  nodeSelector: {kubernetes.io/hostname: host2}, volumes: [{name: claim, persistentVolumeClaim: {claimName: keeper}}, {name: scratch, emptyDir: {}}],
  containers: [{name: demo, image: "localhost/demo:1", volumeMounts: [{name: claim, mountPath: /claim}, {name: scratch, mountPath: /scratch}]}]}}}}`

func TestNoDataGoesUnasked(t *testing.T) {
	s := newSite(t, 2)
	s.Must(s.box.Put(desk+"keelson-earlier", s.Read(".build/earlier/bin/keelson"), 0o755))
	const common = withDemo + "hooks: {upgrade: {before: ['echo before >>/srv/hooks'], after: ['echo after >>/srv/hooks']}}\n"
	const earlier, now = common + "binary: {file: keelson-earlier}", common + "binary: {file: keelson-now}"
	hosts := []string{"1 server", "2 agent"}
	s.describe(earlier, hosts...)
	s.apply("--accept-new-host-keys")
	inPod := func(verb, path string) []string {
		return []string{"keelson", "kubectl", "exec", "deployment/keeper", "--", "/demo", verb, path}
	}
	s.hosts[0].Pipe([]byte(keeper), "keelson", "kubectl", "apply", "-f", "-")
	written := map[string]string{}
	for _, path := range []string{"/claim/file", "/scratch/file"} {
		s.hosts[0].Prints("", inPod("stamp", path)...)
		written[path] = s.hosts[0].Run(inPod("cat", path)...)
	}
	has := func(s site, paths ...string) {
		s.T.Helper()
		for _, path := range paths {
			s.hosts[0].Prints(written[path], inPod("cat", path)...)
		}
	}
	kubelets := func() string {
		return s.hosts[0].Kubectl("get", "nodes", "-o", "jsonpath={..kubeletVersion}")
	}
	before := kubelets()

	s.step("a minor upgrade waits for its commit, and can be taken back", func(s site) {
		s.describe(now, hosts...)
		s.Contains(s.apply().String(), "keelson fleet apply --commit")
		s.Equal("the kubelets", kubelets(), before)
		s.describe(earlier, hosts...)
		s.apply()
		s.Contains(s.hosts[0].Kubectl("version"), "Server Version: "+strings.Fields(before)[0])
		s.Equal("the server's hooks", s.hosts[0].Run("cat", "/srv/hooks"), "before\nafter\nbefore\nafter\n")
		s.Equal("the hooks of the agent, which never moved", s.hosts[1].Exec(nil, "cat", "/srv/hooks").Stdout, "")
	})
	s.step("the commit moves the rest, and the agent keeps its emptyDir", func(s site) {
		s.describe(now, hosts...)
		s.apply("--commit")
		s.Lacks(kubelets(), strings.Fields(before)[0])
		s.Equal("the agent's hooks", s.hosts[1].Run("cat", "/srv/hooks"), "before\nafter\n")
		has(s, "/claim/file", "/scratch/file")
		s.isDone()
	})
	s.step("a host with the data of a claim is not reset", func(s site) {
		s.describe(now, "1 server", "2 agent, reset: true")
		s.Contains(s.fleet(1, "apply").String(), "default/keeper")
		has(s, "/claim/file", "/scratch/file")
		s.describe(now, hosts...)
	})
	s.step("backup, reset and restore keep the volume", func(s site) {
		s.fleet(0, "backup", "/root/snapshot")
		s.fleet(0, "reset", "--yes")
		s.apply("--restore-from", "/root/snapshot")
		has(s, "/claim/file")
	})
}
