package checkup

import (
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/yaml"

	"keelson.dev/keelson/pkg/internal/model/health"
)

// The objects below are from noon, unless they say otherwise.
var now = time.Date(2027, 1, 1, 13, 0, 0, 0, time.UTC)

func node(name, ready, heartbeat string, problems ...health.Reported) string {
	report, _ := json.Marshal(health.Report{Version: 1, Problems: problems})
	return fmt.Sprintf(`{metadata: {name: %s, labels: {name: %[1]s}, annotations: {%s: %q}}, status: {conditions: [{type: Ready, status: %q},
		{type: KeelsonProblem, lastHeartbeatTime: "2027-01-01T%s:00Z"}]}}`, name, health.ReportAnnotation, report, ready, heartbeat)
}

const (
	web     = `deployments: [{metadata: {namespace: shop, name: web}, spec: {replicas: 2}}]`
	ofWeb   = `labels: {pod-template-hash: abc}, ownerReferences: [{kind: ReplicaSet, name: web-abc, controller: true}]`
	running = `status: {phase: Running, conditions: [{type: Ready, status: "True"}]}`
)

func pod(name, meta, spec, status string) string {
	return fmt.Sprintf(`{metadata: {namespace: shop, name: %s, creationTimestamp: "2027-01-01T12:00:00Z", %s}, spec: {restartPolicy: Always, %s}, %s}`, name, meta, spec, status)
}

// crashed is the status of a pod whose container last ran for 20 seconds, and is in a state now.
func crashed(restarts int, state, reason string) string {
	return fmt.Sprintf(`status: {phase: Running, conditions: [{type: Ready, status: "True"}], containerStatuses: [{name: c, restartCount: %d, state: %s,
		lastState: {terminated: {exitCode: 3, reason: %s, startedAt: "2027-01-01T12:50:00Z", finishedAt: "2027-01-01T12:50:20Z"}}}]}`, restarts, state, reason)
}

func TestJudge(t *testing.T) {
	up := "nodes: [" + node("a", "True", "12:00") + "]"
	kubelet := health.Reported{Problem: health.Problem{Code: health.CodeUnhealthy, Severity: health.Error, Message: "kubelet is failing"}, Component: "kubelet"}
	withoutB := health.Reported{Problem: health.Problem{Code: health.CodeEtcdMemberDown, Severity: health.Warning, Message: "etcd is without b"}}
	twoPods := "pods: [" + pod("web-1", ofWeb, "nodeName: a", running) + "," + pod("web-2", ofWeb, "nodeName: b", running) + "]"
	one := func(status string) string { return "pods: [" + pod("p", "", "nodeName: a", status) + "]" }
	const (
		crashing = "1/1 0/1 error crash-loop the pod shop/p keeps crashing []"
		failed   = `status: {conditions: [{type: Failed, status: "True", message: too late}]}`
		ofCron   = `ownerReferences: [{kind: CronJob, name: nightly, controller: true}]`
		claim    = `claims: [{metadata: {namespace: shop, name: data}, spec: {volumeName: v}, status: {phase: Bound}}],
			volumes: [{metadata: {name: v}, spec: {nodeAffinity: {required: {nodeSelectorTerms: [{matchExpressions: [{key: name, operator: In, values: [b]}]}]}}}}]`
		pending = `status: {phase: Pending, conditions: [{type: PodScheduled, status: "False", reason: Unschedulable}]}`
	)
	usesClaim := "pods: [" + pod("db", "", "volumes: [{persistentVolumeClaim: {claimName: data}}]", pending) + "]"
	for name, tc := range map[string]struct {
		objects       []string
		warning, want string
	}{
		"healthy": {[]string{"nodes: [" + node("a", "True", "12:00") + "," + node("b", "True", "12:00") + "]", web, twoPods}, "an old warning", "2/2 2/2"},
		"a dead node hides its pods and its member": {
			[]string{"nodes: [" + node("a", "True", "12:00", withoutB) + "," + node("b", "Unknown", "12:00", kubelet) + "]", web, twoPods}, "",
			"1/2 1/2 error node-down the node b is down [the Deployment shop/web etcd, which is without b]",
		},
		"a live node's own cause hides that it is silent": {
			[]string{"nodes: [" + node("a", "True", "12:59", kubelet) + "," + node("b", "Unknown", "12:59", kubelet) + "]", web, twoPods}, "",
			"0/2 0/2 error unhealthy kubelet is failing on a, b [the Deployment shop/web]",
		},
		"no pod at all": {
			[]string{up, `statefulSets: [{metadata: {namespace: shop, name: db}, spec: {replicas: 3}}]`}, "FailedCreate",
			"1/1 0/3 error replicas-missing the StatefulSet shop/db has 0 of 3 pods working: its pods cannot be created []",
		},
		"a stuck rollout": {
			[]string{up, web, "pods: [" + pod("p1", ofWeb, "", running) + "," + pod("p2", ofWeb, "", running) + "," +
				pod("p3", ofWeb, "nodeName: a", `status: {containerStatuses: [{image: x, state: {waiting: {reason: ErrImagePull}}}]}`) + "]"}, "",
			"1/1 2/2 warning image-missing the Deployment shop/web has 2 of 2 pods working: one cannot get the image x []",
		},
		"pods with one cause are one finding": {
			[]string{up, "pods: [" + pod("p", "", "", pending) + "," + pod("q", "", "", pending) + "]"}, "", "1/1 0/2 error unschedulable the pod shop/p fits on no node [the pod shop/q]",
		},
		"waiting after a crash":     {[]string{up, one(crashed(1, "{waiting: {reason: CrashLoopBackOff}}", "Error"))}, "", crashing},
		"running between crashes":   {[]string{up, one(crashed(2, `{running: {startedAt: "2027-01-01T12:59:45Z"}}`, "Error"))}, "", crashing},
		"recovered":                 {[]string{up, one(crashed(9, `{running: {startedAt: "2027-01-01T12:55:00Z"}}`, "Error"))}, "", "1/1 1/1"},
		"one crash":                 {[]string{up, one(crashed(1, `{running: {startedAt: "2027-01-01T12:59:45Z"}}`, "Error"))}, "", "1/1 1/1"},
		"restarted by a power cut":  {[]string{up, one(crashed(2, `{running: {startedAt: "2027-01-01T12:59:45Z"}}`, "Unknown"))}, "", "1/1 1/1"},
		"killed for memory":         {[]string{up, one(crashed(1, "{waiting: {reason: CrashLoopBackOff}}", "OOMKilled"))}, "", "1/1 0/1 error out-of-memory the pod shop/p keeps running out of memory []"},
		"a volume is not there":     {[]string{up, one("status: {phase: Pending}")}, "FailedMount", "1/1 0/1 error pod-cannot-start the pod shop/p cannot start []"},
		"a Job that took two tries": {[]string{up, "pods: [" + pod("j", "ownerReferences: [{kind: Job, name: j, controller: true}]", "", "status: {phase: Failed}") + "]"}, "", "1/1 0/0"},
		"a failed Job":              {[]string{up, `jobs: [{metadata: {namespace: shop, name: j}, ` + failed + `}]`}, "", "1/1 0/0 error job-failed the Job shop/j has failed []"},
		"a CronJob that has succeeded since": {[]string{
			up, `cronJobs: [{metadata: {namespace: shop, name: nightly}, status: {lastSuccessfulTime: "2027-01-01T12:30:00Z"}}]`,
			`jobs: [{metadata: {namespace: shop, name: j, creationTimestamp: "2027-01-01T12:00:00Z", ` + ofCron + `}, ` + failed + `}]`,
		}, "", "1/1 0/0"},
		"a stranded claim hides its pod": {
			[]string{up, claim, usesClaim}, "", "1/1 0/1 error claim-stranded the claim shop/data has its data on a node that the cluster does not have [the pod shop/db]",
		},
		"a dead node hides its claim": {
			[]string{"nodes: [" + node("b", "Unknown", "12:00") + "]", claim, usesClaim}, "", "0/1 0/1 error node-down the node b is down [the claim shop/data the pod shop/db]",
		},
		"a claim that waits for its pod": {[]string{up, `claims: [{spec: {storageClassName: local-path}, status: {phase: Pending}}]`}, "", "1/1 0/0"},
		"a pending load balancer": {
			[]string{up, `services: [{metadata: {namespace: shop, name: lb}}]`}, "PortTaken", "1/1 0/0 error load-balancer-pending the Service shop/lb is a LoadBalancer, and gets no address []",
		},
	} {
		var lists struct {
			Snapshot `json:",inline"`
			Warnings any
		}
		if err := yaml.Unmarshal([]byte("{"+strings.Join(tc.objects, ",")+"}"), &lists); err != nil {
			t.Fatalf("%s: %v", name, err)
		}
		lists.Snapshot.Warnings = func(metav1.Object) []*corev1.Event { return []*corev1.Event{{Reason: tc.warning, Message: tc.warning}} }
		v := Judge(lists.Snapshot, now)
		got := fmt.Sprintf("%d/%d %d/%d", v.Nodes.Ready, v.Nodes.Total, v.Pods.Ready, v.Pods.Total)
		for _, f := range v.Findings {
			got += fmt.Sprint(" ", f.Severity, " ", f.Code, " ", f.Message, " ", f.Affects)
		}
		if got != tc.want || v.Healthy == strings.Contains(got, " error ") {
			t.Errorf("%s:\n got %s (healthy: %t)\nwant %s", name, got, v.Healthy, tc.want)
		}
	}
}

func TestAServersOwnReportExplainsASilentAPI(t *testing.T) {
	s := Snapshot{Failure: errors.New("no answer")}
	if v := Judge(s, now); v.Healthy || !v.Findings[0].IsOfAPI() {
		t.Errorf("got %+v", v)
	}
	s.Own = Own{"a", health.Report{Problems: []health.Reported{{Problem: health.Problem{Code: health.CodeNoQuorum, Severity: health.Error}}}}}
	if v := Judge(s, now); len(v.Findings) != 1 || v.Findings[0].Code != health.CodeNoQuorum {
		t.Errorf("got %+v", v)
	}
}

func TestAnyVerdictFitsOneScreenAndStaysText(t *testing.T) {
	f := Finding{Problem: health.Problem{Message: "a\x1b[2J\nb", Fix: "c"}, Detail: strings.Repeat("\x1b]0;title\a\n", 50), Affects: make([]string, 100)}
	for count := range 60 {
		var (
			v    Verdict
			text strings.Builder
		)
		for range count {
			v.Findings = append(v.Findings, f)
		}
		if v.Print(&text, false); strings.Count(text.String(), "\n") > 40 || strings.ContainsAny(text.String(), "\x1b\a") {
			t.Fatalf("with %d findings:\n%s", count, &text)
		}
	}
}
