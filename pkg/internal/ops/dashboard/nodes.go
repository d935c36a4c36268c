package dashboard

import (
	"cmp"
	"encoding/json"
	"fmt"
	"math"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"keelson.dev/keelson/pkg/internal/model/health"
	"keelson.dev/keelson/pkg/internal/ops/usage"
)

const (
	gib = 1 << 30
	// A sample that is older than this is not shown as the current value.
	sampleLifetime = time.Minute
)

type nodeRow struct {
	Name, Role, Address, Kubelet, State string
	Tone                                tone
	Created                             time.Time
	// CPU and Memory are percentages. They are valid only if Measured is set.
	CPU, Memory int
	Measured    bool
}

func describeNode(node *corev1.Node) nodeRow {
	n := nodeRow{
		Name: node.Name, Role: "agent", Kubelet: node.Status.NodeInfo.KubeletVersion, Created: node.CreationTimestamp.Time,
		State: "NotReady", Tone: bad,
	}
	if _, is := node.Labels["node-role.kubernetes.io/control-plane"]; is {
		n.Role = "server"
	}
	if len(node.Status.Addresses) > 0 {
		n.Address = node.Status.Addresses[0].Address
	}
	if i := slices.IndexFunc(node.Status.Conditions, func(c corev1.NodeCondition) bool { return c.Type == corev1.NodeReady }); i < 0 {
		return n
	} else if ready := node.Status.Conditions[i]; ready.Status != corev1.ConditionTrue {
		return n
	}
	n.State, n.Tone = "Ready", good
	if node.Spec.Unschedulable {
		n.State, n.Tone = "Cordoned", warn
	}
	for _, c := range node.Status.Conditions {
		if c.Type == health.ReportCondition && c.Reason == health.ReasonErrors && n.Tone == good {
			n.State, n.Tone = "Unhealthy", warn
		}
		if c.Status == corev1.ConditionTrue && slices.Contains([]corev1.NodeConditionType{
			corev1.NodeMemoryPressure, corev1.NodeDiskPressure, corev1.NodePIDPressure, corev1.NodeNetworkUnavailable,
		}, c.Type) {
			n.State, n.Tone = string(c.Type), warn
		}
	}
	return n
}

// nodes is the part of a page that shows all nodes.
type nodes struct {
	Rows    []nodeRow
	Charts  *charts
	Failure *refusal
}

func (v *visit) nodes() (all nodes) {
	list, err := v.api.CoreV1().Nodes().List(v.ctx, metav1.ListOptions{})
	if all.Failure = explained(err); err != nil {
		return all
	}
	all.Charts = v.charts("", list.Items)
	for _, node := range list.Items {
		n := describeNode(&node)
		if now, found := latest(v.Usage.Of(node.Name)); found && all.Charts != nil {
			cores, bytes := capacityOf(node)
			n.CPU, n.Memory, n.Measured = percent(now.CPU, cores), percent(now.Memory, bytes), true
		}
		all.Rows = append(all.Rows, n)
	}
	slices.SortStableFunc(all.Rows, func(a, b nodeRow) int { return cmp.Compare(a.Tone.urgency(), b.Tone.urgency()) })
	return all
}

func (v *visit) nodesPage() error {
	all := v.nodes()
	if all.Failure != nil {
		return *all.Failure
	}
	return v.render("nodes", page{Title: "Nodes", Section: "nodes", Data: all})
}

func (v *visit) nodeActions(node *corev1.Node) (actions []link) {
	for _, name := range []string{map[bool]string{false: "cordon", true: "uncordon"}[node.Spec.Unschedulable], "drain"} {
		if op, err := v.operation("node", name); err == nil && v.offers(rightTo(op)) {
			actions = append(actions, link{capital(name), withQuery(path("operations", op.Set, op.Name), "node", node.Name)})
		}
	}
	return actions
}

func latest(samples []usage.Sample) (usage.Sample, bool) {
	if len(samples) == 0 {
		return usage.Sample{}, false
	}
	last := samples[len(samples)-1]
	return last, time.Since(time.Unix(last.Unix, 0)) < sampleLifetime
}

func capacityOf(nodes ...corev1.Node) (cores, bytes float64) {
	for _, node := range nodes {
		cores, bytes = cores+node.Status.Capacity.Cpu().AsApproximateFloat64(), bytes+node.Status.Capacity.Memory().AsApproximateFloat64()
	}
	return cores, bytes
}

func percent(used float32, capacity float64) int {
	if capacity == 0 {
		return 0
	}
	return int(math.Round(100 * float64(used) / capacity))
}

// charts holds a page's usage charts. Each is empty until there is a sample.
type charts struct{ Each []chart }

type chart struct {
	Title, Unit, Now string
	// Points are the times and the values, in JSON.
	Points string
}

// charts returns the usage charts of a node, or of all nodes if name is empty. It returns nil if the user may not read the nodes'
// metrics.
func (v *visit) charts(name string, of []corev1.Node) *charts {
	if !v.offers(right{Group: "metrics.k8s.io", Resource: "nodes", Verb: "list"}) {
		return nil
	}
	samples := v.Usage.Of(name)
	if len(samples) == 0 {
		return new(charts)
	}
	cores, bytes := capacityOf(of...)
	draw := func(title, unit string, capacity float64, value func(usage.Sample) float64) chart {
		var points [2][]any
		for i, s := range samples {
			if i > 0 && time.Duration(s.Unix-samples[i-1].Unix)*time.Second > sampleLifetime {
				points[0], points[1] = append(points[0], s.Unix-1), append(points[1], nil) // a gap
			}
			points[0], points[1] = append(points[0], s.Unix), append(points[1], math.Round(1000*value(s))/1000)
		}
		content, _ := json.Marshal(points) // the values are finite
		c := chart{Title: title, Unit: unit, Now: "not measured lately", Points: string(content)}
		if now, found := latest(samples); found {
			c.Now = fmt.Sprintf("%.2f of %.0f %s", value(now), capacity, unit)
		}
		return c
	}
	return &charts{[]chart{
		draw("CPU", "cores", cores, func(s usage.Sample) float64 { return float64(s.CPU) }),
		draw("Memory", "GiB", bytes/gib, func(s usage.Sample) float64 { return float64(s.Memory) / gib }),
	}}
}
