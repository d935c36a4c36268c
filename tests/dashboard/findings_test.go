package dashboard

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/chromedp/chromedp"
	"github.com/modelcontextprotocol/go-sdk/mcp"
)

// TestFindings holds `status --cluster`, the overview and the MCP tool to the same verdict, on three servers and two agents.
func TestFindings(t *testing.T) {
	c := newCluster(t, 2)
	c.step("a healthy cluster has no finding", noFinding)
	c.step("an upgrade in progress is shown", upgradeInProgress)
	c.step("each fault is named with its cause", manyFaults)
}

func TestSignInAfterARestore(t *testing.T) {
	c := newCluster(t, 0)
	unused, b := c.link(), c.signIn()
	c.Run("keelson", "snapshot", "save", "--file", "/root/saved")
	c.Run("keelson", "snapshot", "restore", "/root/saved", "--yes")
	b.shows("#reason", "Your sign-in is revoked")
	b.do(chromedp.Navigate(unused))
	b.shows("#reason", "This link is revoked")
	b.do(chromedp.Navigate(c.link()))
	b.shows("#tiles", "3 of 3", "1 server may fail")
}

type finding struct {
	Code, Message, Detail string
	Affects               []string
}

type verdict struct {
	Pods     struct{ Ready, Total int }
	Findings []finding
}

// own leaves out two true warnings about the machine that the sandbox runs on, which no test can mend.
func (v verdict) own() []finding {
	return slices.DeleteFunc(slices.Clone(v.Findings), func(f finding) bool {
		return strings.Contains(f.Message, "uses cgroup v1") || strings.Contains(f.Message, "names no DNS server")
	})
}

func (c cluster) verdict() (v verdict) {
	c.T.Helper()
	c.Must(json.Unmarshal([]byte(c.Exec(nil, "keelson", "status", "--cluster", "-o", "json").Stdout), &v))
	return v
}

// agree waits until the overview and the MCP tool have the same findings as the command, and returns them.
func (b tab) agree(c cluster) (v verdict) {
	c.T.Helper()
	session, err := mcp.NewClient(&mcp.Implementation{Name: "test", Version: "1"}, nil).Connect(c.T.Context(), &mcp.CommandTransport{Command: c.Command(c.T.Context(), "keelson", "mcp")}, nil)
	c.Must(err)
	defer session.Close()
	plain := func(text string) string {
		return strings.Join(strings.Fields(strings.ToLower(strings.ReplaceAll(text, "`", ""))), " ")
	}
	c.Eventually("the three to agree", func() error {
		v = c.verdict()
		result, err := session.CallTool(c.T.Context(), &mcp.CallToolParams{Name: "cluster_health"})
		c.Must(err)
		tool, page := result.Content[0].(*mcp.TextContent).Text, b.text("#verdict")
		for _, f := range v.Findings {
			for _, text := range []string{tool, page} {
				if !strings.Contains(plain(text), plain(f.Message)) || f.Code != "unhealthy" && !strings.Contains(plain(text), plain(f.Detail)) {
					return fmt.Errorf("%+v is not in:\n%s", f, text)
				}
			}
		}
		counts := []string{b.eval(`document.querySelectorAll("#verdict li").length`), fmt.Sprint(strings.Count(tool, "\nerror: ") + strings.Count(tool, "\nwarning: "))}
		if n := fmt.Sprint(len(v.Findings)); !slices.Equal(counts, []string{n, n}) {
			return fmt.Errorf("there are %s findings, and the page and the tool have %s", n, counts)
		}
		pods := fmt.Sprint(v.Pods.Ready, " of ", v.Pods.Total)
		return expect(strings.Contains(b.text("#tiles"), pods) && strings.Contains(tool, "Pods: "+pods), "not both count %s pods: %s", pods, tool)
	})
	return v
}

func job(name, spec, script string) string {
	return fmt.Sprintf(`---
{apiVersion: batch/v1, kind: Job, metadata: {name: %s}, spec: {%s, template: {spec: {nodeName: host2, restartPolicy: Never, terminationGracePeriodSeconds: 1,
  volumes: [{name: state, hostPath: {path: /srv}}], containers: [{name: main, image: %q, args: [%q], volumeMounts: [{name: state, mountPath: /state}]}]}}}}
`, name, spec, shellImage, script)
}

// deployment takes more fields for its pods' spec and for their container.
func deployment(name string, replicas int, spec, container string) string {
	return fmt.Sprintf(`---
{apiVersion: apps/v1, kind: Deployment, metadata: {name: %s}, spec: {replicas: %d, selector: {matchLabels: {app: %[1]s}},
  template: {metadata: {labels: {app: %[1]s}}, spec: {containers: [{name: main, image: "localhost/demo:1", %[4]s}], %[3]s}}}}
`, name, replicas, spec, container)
}

func noFinding(c cluster) {
	c.apply(job("retried", "backoffLimit: 2", "test -e /state/tried || { : >/state/tried; exit 1; }") + deployment("far", 2, "nodeSelector: {kubernetes.io/hostname: host5}", ""))
	c.Kubectl("wait", "--for=condition=Complete", "--timeout=3m", "job/retried")
	c.Equal("the Job's failed pods", c.Kubectl("get", "job", "retried", "-o", "jsonpath={.status.failed}"), "1")
	c.Contains(c.Run("keelson", "status", "--cluster", "--wait"), "The cluster is healthy. Nodes: 5 of 5 ready.")
	b := c.signIn()
	c.Equal("the findings", fmt.Sprint(b.agree(c).own()), "[]")
}

func upgradeInProgress(c cluster) {
	c.Must(build.Repack(".build/keelson", c.Path("/root/next")))
	b := c.all[1].in(c).signIn()
	_, err := c.Start("/var/log/upgrade", "keelson", "upgrade", "--cluster", "/root/next")
	c.Must(err)
	b.shows("#tiles", "Upgrade to ", "0 of 5")
	b.picture("upgrade")
	c.Run("keelson", "upgrade", "abort")
	b.shows("#tiles", "no upgrade is under way")
	c.Run("keelson", "status", "--cluster", "--wait")
}

// in returns the cluster as seen through this server.
func (s server) in(c cluster) cluster {
	c.server = s
	return c
}

func manyFaults(c cluster) {
	const here = "nodeName: host2"
	c.apply(deployment("no-account", 3, "serviceAccountName: nobody", "") + job("late", "activeDeadlineSeconds: 1", "exec sleep 1000") +
		podOf("default", "crasher", "sleep 20; echo no licence >/dev/termination-log; exit 3") + deployment("huge", 1, "", "resources: {requests: {cpu: 1000}}") +
		strings.Replace(deployment("no-image", 1, here, "imagePullPolicy: Never"), "demo:1", "none:1", 1) +
		deployment("no-config", 1, here, "envFrom: [{configMapRef: {name: settings}}]") + deployment("unready", 1, here, "readinessProbe: {tcpSocket: {port: 1}}") +
		deployment("waits", 1, "volumes: [{name: a, persistentVolumeClaim: {claimName: no-class}}]", "") + `---
{apiVersion: v1, kind: PersistentVolumeClaim, metadata: {name: no-class}, spec: {storageClassName: gold, accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}}
---
{apiVersion: v1, kind: PersistentVolume, metadata: {name: old}, spec: {capacity: {storage: 1Gi}, accessModes: [ReadWriteOnce], local: {path: /srv}, storageClassName: old,
  nodeAffinity: {required: {nodeSelectorTerms: [{matchExpressions: [{key: kubernetes.io/hostname, operator: In, values: [host9]}]}]}}}}
---
{apiVersion: v1, kind: PersistentVolumeClaim, metadata: {name: stranded}, spec: {storageClassName: old, volumeName: old, accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}}
---
{apiVersion: v1, kind: Service, metadata: {name: door}, spec: {type: LoadBalancer, loadBalancerClass: example.test/none, ports: [{port: 8000}]}}
---
{apiVersion: keelson.dev/v1, kind: NodeSetting, metadata: {name: typo}, spec: {nodeSelector: {}, kubelet: {config: {maxPod: 1}}}}`)
	c.all[3].Sh(fmt.Sprint("mv /var/log/pods /var/log/pods.old; touch /var/log/pods; kill -KILL ", c.all[3].Status().Component("kubelet").PID))
	c.Must(c.all[4].Do("cut"))

	// What each finding says, and its cause or its consequence.
	want := map[string]string{
		"the Deployment default/no-account has 0 of 3 pods working": `serviceaccount "nobody" not found`,
		"the Job default/late has failed":                           "deadline",
		"the pod default/crasher keeps crashing":                    "code 3. no licence",
		"default/huge has 0 of 1 pods working: one fits on no node": "Insufficient cpu",
		"default/no-image has 0 of 1 pods working":                  "cannot get the image localhost/none:1",
		"default/no-config has 0 of 1 pods working":                 `configmap "settings" not found`,
		"default/unready has 0 of 1 pods working":                   "Readiness probe failed",
		"the claim default/no-class gets no volume":                 `"gold" not found [the Deployment default/waits]`,
		"the claim default/stranded":                                "on a node that the cluster does not have",
		"the Service default/door":                                  "No controller has answered",
		"the NodeSetting typo is wrong":                             `"maxPod" is no field`,
		"kubelet is failing on host4":                               "not a directory",
		"the node host5 is down":                                    "Kubelet stopped posting node status. [the Deployment default/far",
	}
	check := func(v verdict) error {
		for message, cause := range want {
			if !slices.ContainsFunc(v.Findings, func(f finding) bool {
				return strings.Contains(f.Message, message) && strings.Contains(fmt.Sprint(f), cause)
			}) {
				return fmt.Errorf("no %q with %q in %+v", message, cause, v.Findings)
			}
		}
		return expect(len(v.own()) == len(want), "there is more: %+v", v.Findings)
	}
	c.Patience = 6 * time.Minute
	c.Eventually("the findings", func() error { return check(c.verdict()) })
	b := c.signIn()
	c.Must(check(b.agree(c)))
	b.picture("findings")
	screen := c.Exec(nil, "keelson", "status", "--cluster")
	c.T.Log(screen.Stdout)
	c.Equal("the exit code", screen.Code, 1)
	c.Equal("it fits one screen", strings.Count(screen.Stdout, "\n") <= 30, true)

	// That pod runs for 20 s at a time, and is ready meanwhile.
	for until := time.Now().Add(time.Minute); time.Now().Before(until); time.Sleep(2 * time.Second) {
		c.Contains(b.text("#verdict"), "The pod default/crasher keeps crashing")
	}
	b.open("/objects/pods?labels=app%3Dfar&fields=spec.nodeName%3Dhost5")
	b.shows("tbody", "NodeDown")
	c.Lacks(b.text("tbody"), "Running")
	b.click("tbody a", "far-")
	b.shows("h1", "NodeDown")
}
