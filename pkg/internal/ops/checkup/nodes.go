package checkup

import (
	"cmp"
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"

	"keelson.dev/keelson/pkg/internal/model/component"
	"keelson.dev/keelson/pkg/internal/model/health"
)

const (
	// currentFor is how long a report of an error shows that its host is still up. A node repeats it four times as often.
	currentFor = 2 * time.Minute
	// nodeCheck and dnsCheck are the checks in a node's status that stand for no program of the node's own.
	nodeCheck, dnsCheck = "node", "coredns"
)

func conditionOf(node *corev1.Node, kind corev1.NodeConditionType) corev1.NodeCondition {
	if i := slices.IndexFunc(node.Status.Conditions, func(c corev1.NodeCondition) bool { return c.Type == kind }); i >= 0 {
		return node.Status.Conditions[i]
	}
	return corev1.NodeCondition{}
}

// Silent reports whether a node's kubelet has stopped reporting. The status of its pods is then out of date.
func Silent(node *corev1.Node) bool {
	return conditionOf(node, corev1.NodeReady).Status == corev1.ConditionUnknown
}

// shared gathers the nodes that report the same problem.
type shared struct {
	finding *Finding
	nodes   []string
}

type reports map[health.Reported]*shared

func (j *judge) nodes() {
	all := reports{}
	for _, node := range j.Nodes {
		j.node(node, all)
	}
	if j.Own.Node != "" && !slices.ContainsFunc(j.Nodes, func(n *corev1.Node) bool { return n.Name == j.Own.Node }) {
		for _, p := range j.Own.Report.Problems {
			j.reported(all, j.Own.Node, p)
		}
	}
	for p, s := range all {
		switch where := someOf(s.nodes); {
		case p.Component != "":
			s.finding.Message += " on " + where
		case !ofCluster(p.Code):
			s.finding.Message = "on " + where + ", " + strings.NewReplacer("this host", "the host", "this node", "the node", "this server", "the server").Replace(p.Message)
		}
	}
}

// ofCluster reports whether a problem is about the cluster, whichever server reports it.
func ofCluster(code health.Code) bool {
	return slices.Contains([]health.Code{
		health.CodeEtcdMemberDown, health.CodeNoQuorum, health.CodeOrphaned, health.CodeSettingsHalted, health.CodeUpgradeHalted, health.CodeServersAway,
		health.CodeStackFailed, health.CodeStackContested, health.CodeStackImage, health.CodePatchUnused, health.CodeNodeSettingHalted, health.CodeNodeSettingInvalid,
	}, code)
}

// reported adds a node's own problem, or adds the node to the finding of another node with the same problem.
func (j *judge) reported(all reports, node string, p health.Reported) *Finding {
	key := health.Reported{Problem: health.Problem{Code: p.Code, Message: p.Message}, Component: p.Component}
	if all[key] == nil {
		about, severity := Object{Kind: "Node", Name: node}, health.Warning
		if p.IsError() {
			severity = health.Error
		}
		if ofCluster(p.Code) {
			about = Object{}
		} else if p.Component != "" {
			p.Fix = fmt.Sprintf("see `keelson logs %s --node %s` and `keelson diagnose --node %[2]s`", p.Component, node)
		}
		all[key] = &shared{finding: j.add(p.Code, severity, about, p.Message, p.Detail, p.Fix)}
	}
	all[key].nodes = append(all[key].nodes, node)
	if p.Component != "" {
		j.ofComponent[p.Component] = all[key].finding
	}
	return all[key].finding
}

// reportOf returns a node's report, and whether its supervisor is known to be alive.
func (j *judge) reportOf(node *corev1.Node) (report health.Report, current bool) {
	if node.Name == j.Own.Node {
		return j.Own.Report, true
	} else if json.Unmarshal([]byte(node.Annotations[health.ReportAnnotation]), &report) != nil || report.Version != health.ReportVersion {
		return health.Report{}, false
	}
	repeated := slices.ContainsFunc(report.Problems, health.Reported.IsError)
	return report, repeated && j.now.Sub(conditionOf(node, health.ReportCondition).LastHeartbeatTime.Time) < currentFor
}

func (j *judge) node(node *corev1.Node, all reports) {
	about, ready := Object{Kind: "Node", Name: node.Name}, conditionOf(node, corev1.NodeReady)
	report, current := j.reportOf(node)
	if j.verdict.Nodes.Total++; Silent(node) && !current {
		detail := ready.Message
		if len(report.Problems) > 0 && (report.Problems[0].IsError() || report.Problems[0].Code == health.CodeNotRunning) {
			detail = "Its last report: " + report.Problems[0].Message
		}
		j.ofNode[node.Name] = j.add(health.CodeNodeDown, health.Error, about, about.String()+" is down", detail,
			"see that its host is on and reaches the servers; if it is gone for good, run `keelson node remove "+node.Name+"`")
		return
	}
	var cause *Finding
	for _, p := range report.Problems {
		if p.Component == nodeCheck { // the Node's own condition is newer
			continue
		}
		f := j.reported(all, node.Name, p)
		if p.IsError() && p.Component != dnsCheck {
			cause = cmp.Or(cause, f)
		}
		// Kubernetes takes most of a minute to notice these.
		if p.Component == component.Kubelet || p.Component == component.Containerd {
			j.ofNode[node.Name] = f
		}
	}
	if ready.Status != corev1.ConditionTrue && j.ofNode[node.Name] == nil {
		if cause == nil {
			cause = j.add(health.CodeNodeNotReady, health.Error, about, about.String()+" is not ready", ready.Message, "see `keelson status --node "+node.Name+"`")
		}
		j.ofNode[node.Name] = cause
	}
	if j.ofNode[node.Name] == nil {
		j.verdict.Nodes.Ready++
	}
	for _, short := range []struct {
		condition corev1.NodeConditionType
		code      health.Code
		of        string
	}{{corev1.NodeDiskPressure, health.CodeDiskPressure, "disk space"}, {corev1.NodeMemoryPressure, health.CodeMemoryPressure, "memory"}, {corev1.NodePIDPressure, health.CodePIDPressure, "process ids"}} {
		if c := conditionOf(node, short.condition); c.Status == corev1.ConditionTrue && !slices.ContainsFunc(report.Problems, func(p health.Reported) bool { return p.Code == short.code }) {
			j.add(short.code, health.Error, about, about.String()+" is short of "+short.of, c.Message, "see `keelson status --node "+node.Name+"`")
		}
	}
	if node.Spec.Unschedulable {
		j.ofCordon[node.Name] = j.add(health.CodeCordoned, health.Warning, about, about.String()+" is cordoned", "", "when its maintenance is over, run `keelson node uncordon "+node.Name+"`")
	}
}

// blockedBy returns the cause if a pod or a volume fits some nodes, and none of those can take pods.
func (j *judge) blockedBy(fits func(*corev1.Node) bool) (cause *Finding, fitsAny bool) {
	for _, node := range j.Nodes {
		if !fits(node) {
			continue
		}
		blocked := cmp.Or(j.ofNode[node.Name], j.ofCordon[node.Name])
		if blocked == nil {
			return nil, true
		}
		cause = cmp.Or(cause, blocked)
	}
	return cause, cause != nil
}

// someOf lists the first few names, and counts the rest.
func someOf(names []string) string {
	const few = 3
	if len(names) > few+1 {
		return fmt.Sprintf("%s and %d more", strings.Join(names[:few], ", "), len(names)-few)
	}
	return strings.Join(names, ", ")
}
