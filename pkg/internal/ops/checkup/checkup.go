// Package checkup is the one judge of a cluster's health. The command line, the dashboard, the MCP tool and the metrics all show its
// verdict. It only reads, with its caller's rights, and builds for any system.
//
// A cause hides its consequences: the pods of a dead node are no findings of their own, and are named in the node's finding.
package checkup

import (
	"cmp"
	"slices"
	"strings"
	"time"

	"keelson.dev/keelson/pkg/internal/model/health"
)

// Verdict is what is wrong with a cluster. Its JSON is the output of `keelson status --cluster`.
type Verdict struct {
	// Healthy is set if no finding is an error.
	Healthy bool  `json:"healthy"`
	Nodes   Count `json:"nodes"`
	// Pods also counts the pods that workloads lack, and not those that have ended.
	Pods Count `json:"pods"`
	// Findings has the errors first.
	Findings []Finding `json:"findings"`
	// Unseen names the resources that the caller may not list.
	Unseen []string `json:"unseen,omitempty"`
}

// Count says how many of something are ready.
type Count struct {
	Ready int `json:"ready"`
	Total int `json:"total"`
}

// Finding is one cause. Its message stays the same for as long as the cause does.
type Finding struct {
	health.Problem
	// Detail is what Kubernetes or the node says about it. It may have several lines.
	Detail string `json:"detail,omitempty"`
	// Object is where to look first.
	Object Object `json:"object,omitzero"`
	// Affects names what else fails because of it.
	Affects []string `json:"affects,omitempty"`
}

// IsOfAPI reports whether the finding is that the API does not answer.
func (f Finding) IsOfAPI() bool { return f.Code == health.CodeAPIDown }

// Object names an object of the API.
type Object struct {
	Kind      string `json:"kind"`
	Namespace string `json:"namespace,omitempty"`
	Name      string `json:"name"`
}

// Noun is the object's kind, as the manual writes it.
func (o Object) Noun() string {
	return cmp.Or(map[string]string{"Pod": "pod", "Node": "node", claimKind: "claim"}[o.Kind], o.Kind)
}

func (o Object) String() string {
	return "the " + o.Noun() + " " + strings.TrimPrefix(o.Namespace+"/"+o.Name, "/")
}

// Settled reports whether the cluster is healthy, and no pod is still starting.
func (v Verdict) Settled() bool {
	return v.Healthy && !slices.ContainsFunc(v.Findings, func(f Finding) bool { return f.Code == health.CodePodsStarting })
}

// judge holds the findings while they are made. Causes are looked at before their consequences.
type judge struct {
	Snapshot
	now     time.Time
	verdict Verdict
	found   []*Finding
	// ofNode holds the cause for each node whose pods cannot be relied on, ofClaim for each claim that cannot be used, and
	// ofComponent for each of the nodes' components that fails.
	ofNode, ofComponent, ofCordon map[string]*Finding
	ofClaim                       map[Object]*Finding
	// ofTrouble holds the finding of the first pod without a controller that has a trouble. Others with the very same one join it.
	ofTrouble map[trouble]*Finding
}

// Judge finds what is wrong in a snapshot.
func Judge(s Snapshot, now time.Time) Verdict {
	j := &judge{
		Snapshot: s, now: now, verdict: Verdict{Findings: []Finding{}, Unseen: s.Unseen},
		ofNode: map[string]*Finding{}, ofComponent: map[string]*Finding{}, ofCordon: map[string]*Finding{}, ofClaim: map[Object]*Finding{},
		ofTrouble: map[trouble]*Finding{},
	}
	j.nodes()
	j.api()
	j.claims()
	j.workloads()
	j.jobs()
	j.services()
	j.hideConsequences()
	for _, f := range j.found {
		j.verdict.Findings = append(j.verdict.Findings, *f)
	}
	slices.SortStableFunc(j.verdict.Findings, func(a, b Finding) int { return cmp.Compare(a.Severity, b.Severity) })
	j.verdict.Healthy = len(j.found) == 0 || j.verdict.Findings[0].Severity != health.Error
	return j.verdict
}

func (j *judge) add(code health.Code, severity health.Severity, about Object, message, detail, fix string) *Finding {
	f := &Finding{Problem: health.Problem{Code: code, Severity: severity, Message: message, Fix: fix}, Detail: strings.TrimSpace(detail), Object: about}
	j.found = append(j.found, f)
	return f
}

func (j *judge) first(code health.Code) *Finding {
	if i := slices.IndexFunc(j.found, func(f *Finding) bool { return f.Code == code }); i >= 0 {
		return j.found[i]
	}
	return nil
}

// affect names a consequence. A cause is as severe as its worst consequence.
func (f *Finding) affect(what string, severity health.Severity) {
	if !slices.Contains(f.Affects, what) {
		f.Affects = append(f.Affects, what)
	}
	f.Severity = min(f.Severity, severity)
}

// api adds the API's failure, unless a server has already said why.
func (j *judge) api() {
	if j.Failure != nil && !slices.ContainsFunc(j.found, func(f *Finding) bool { return f.Severity == health.Error }) {
		j.add(health.CodeAPIDown, health.Error, Object{}, "the API does not answer, or is not ready", j.Failure.Error(), "run `keelson status` on a server")
	}
}

// hideConsequences folds the nodes' problems that only follow from another finding into that finding.
func (j *judge) hideConsequences() {
	j.found = slices.DeleteFunc(slices.Clone(j.found), func(f *Finding) bool {
		var cause *Finding
		switch f.Code {
		case health.CodeEtcdMemberDown:
			name, _, _ := strings.Cut(strings.TrimPrefix(f.Message, "etcd is without "), ",")
			if cause = j.ofNode[name]; cause != nil {
				cause.affect("etcd, which is without "+name, f.Severity)
			}
		case health.CodeNodeSettingTakenBack:
			cause = j.first(health.CodeNodeSettingHalted)
		case health.CodeBuildRejected:
			cause = j.first(health.CodeUpgradeHalted)
		}
		return cause != nil
	})
}
