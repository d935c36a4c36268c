package dashboard

import (
	"cmp"
	"context"
	"fmt"
	"net/http"
	"slices"
	"sync"
	"time"

	"keelson.dev/keelson/pkg/internal/host/nodestate"
	"keelson.dev/keelson/pkg/internal/model/health"
	"keelson.dev/keelson/pkg/internal/plan/render"
	"keelson.dev/keelson/pkg/internal/stacks/engine"
)

const (
	// ofEach is how many nodes, and how many pods, the findings name.
	ofEach       = 5
	nodesOnFront = 10
)

// Look holds what a server knows beyond the API's objects.
type Look struct {
	Status       health.Status
	Certificates []nodestate.Certificate
	// Snapshot is when the server last saved a snapshot, or zero.
	Snapshot time.Time
	Stacks   []engine.Record
}

// finding is something that is wrong, and what to do.
type finding struct {
	Tone                 tone
	Message, Detail, Fix string
	Link                 link
}

// item is a line in a list of parts.
type item struct {
	Name, State, Detail string
	Tone                tone
}

type overview struct {
	Verdict  string
	Tone     tone
	Findings []finding
	Tiles    []tile
	Nodes    nodes
	// MoreNodes is the number of nodes that are not shown.
	MoreNodes int
	// Server is the node that Components describes.
	Server                      string
	Components, Members, Stacks []item
	// Unseen names what the user has no right to see.
	Unseen []string
}

// maySeeStatus reports whether the user may see the status. While the API is down it uses the API's last answer, because the status
// then explains the outage.
func (v *visit) maySeeStatus() (allowed bool, err error) {
	if allowed, err = v.may(v.ctx, right{Group: render.RightsGroup, Resource: render.StatusRight, Verb: "get"}); err == nil {
		v.sawStatus.Store(allowed)
	} else if v.sawStatus.Load() {
		return true, nil
	}
	return allowed, err
}

func (v *visit) overview() error {
	seesStatus, err := v.maySeeStatus()
	if err != nil {
		return err
	}
	o := overview{Server: v.Node}
	var look Look
	if seesStatus {
		look = v.Look(v.ctx)
		o.addStatus(look)
	} else {
		o.Unseen = append(o.Unseen, "the servers' status")
	}
	fromAPI := *v
	if quorum := look.Status.Etcd; quorum != nil && !quorum.Held {
		ctx, cancel := context.WithTimeout(v.ctx, time.Second)
		defer cancel()
		fromAPI.ctx = ctx
	}
	var reading sync.WaitGroup
	reading.Go(func() { o.Nodes = fromAPI.nodes() })
	pods, err := fromAPI.list(listing{kind: podKind()})
	reading.Wait()
	if o.has("the nodes", o.Nodes.Failure) {
		o.addNodes()
	}
	if o.has("all namespaces' pods", explained(err)) {
		o.addPods(pods)
	}
	if seesStatus {
		o.Tiles = append(o.Tiles, v.statusTiles(look)...)
	}
	o.conclude()
	return v.render("overview", page{Title: "Overview", Section: "overview", Data: o})
}

func (o *overview) has(what string, failure *refusal) bool {
	if failure != nil && failure.Code == http.StatusForbidden {
		o.Unseen = append(o.Unseen, what)
	} else if failure != nil && len(o.Findings) == 0 { // otherwise a finding already names the cause
		o.Findings = append(o.Findings, finding{Tone: bad, Message: "The API does not list " + what, Detail: failure.Message, Fix: failure.Fix})
	}
	return failure == nil
}

func (o *overview) conclude() {
	slices.SortStableFunc(o.Findings, func(a, b finding) int { return cmp.Compare(a.Tone.urgency(), b.Tone.urgency()) })
	switch {
	case len(o.Findings) == 1:
		o.Verdict, o.Tone = "1 thing needs attention", o.Findings[0].Tone
	case len(o.Findings) > 1:
		o.Verdict, o.Tone = fmt.Sprint(len(o.Findings), " things need attention"), o.Findings[0].Tone
	case len(o.Unseen) > 0:
		o.Verdict = "Nothing that you can see is wrong"
	default:
		o.Verdict, o.Tone = "All is well", good
	}
}

func (o *overview) addStatus(look Look) {
	problems := slices.Clone(look.Status.Problems)
	for _, certificate := range look.Certificates {
		if !certificate.Authority { // the status already reports CAs
			problems = append(problems, certificate.Problem(time.Now())...)
		}
	}
	for _, p := range problems {
		f := finding{Tone: map[health.Severity]tone{health.Error: bad, health.Warning: warn}[p.Severity], Message: headline(p.Message)}
		if p.Fix != "" {
			f.Fix = sentence(p.Fix)
		}
		o.Findings = append(o.Findings, f)
	}
	for _, c := range look.Status.Components {
		i := item{Name: c.Name, State: "healthy", Tone: good}
		if c.Restarts > 0 {
			i.Detail = count(c.Restarts, "restart")
		}
		if c.Cause != "" {
			i.State, i.Tone, i.Detail = "waiting", warn, "for "+c.Cause
		} else if !c.Healthy {
			i.State, i.Tone = "failing", bad
			o.Findings = append(o.Findings, finding{Tone: bad, Message: c.Name + " is failing on " + o.Server, Detail: c.Detail, Fix: "Run `keelson status` and `keelson diagnose` there."})
		}
		o.Components = append(o.Components, i)
	}
	for _, m := range cmp.Or(look.Status.Etcd, new(health.Quorum)).Members {
		i := item{Name: m.Name, State: m.Role, Tone: good}
		if !m.Healthy {
			i.State, i.Tone, i.Detail = "unhealthy", bad, m.Detail
		}
		o.Members = append(o.Members, i)
	}
	for _, record := range look.Stacks {
		i := item{Name: record.Name, State: string(record.State), Tone: map[engine.State]tone{engine.Ready: good, engine.Progressing: warn, engine.Orphaned: warn, engine.Failed: bad}[record.State]}
		if len(record.Details) > 0 {
			i.Detail = record.Details[0]
		}
		o.Stacks = append(o.Stacks, i)
	}
}

// addSome adds the first findings of a list, and summarizes the rest in one finding.
func (o *overview) addSome(all []finding, noun, url string) {
	if more := len(all) - ofEach; more > 1 {
		all = append(all[:ofEach], finding{Tone: all[ofEach].Tone, Message: fmt.Sprintf("%d more %s need attention", more, noun), Link: link{"See all " + noun, url}})
	}
	o.Findings = append(o.Findings, all...)
}

func (o *overview) addNodes() {
	var found []finding
	ready := 0
	for _, n := range o.Nodes.Rows {
		f := finding{Tone: n.Tone, Message: "The node " + n.Name + " reports " + n.State, Detail: n.Why, Link: link{"See the node", objectPath("nodes", "", n.Name)}}
		if n.Tone == bad {
			f.Message, f.Fix = "The node "+n.Name+" is not ready", "See that its host is on and can be reached, and run `keelson status` there."
		} else if ready++; n.State == "Cordoned" {
			f.Message, f.Fix = "The node "+n.Name+" is cordoned", "Uncordon it when its maintenance is over."
		}
		if n.Tone != good {
			found = append(found, f)
		}
	}
	o.addSome(found, "nodes", "/nodes")
	total := len(o.Nodes.Rows)
	o.Tiles = append(o.Tiles, tile{"Nodes", fmt.Sprint(ready, " of ", total), "ready", map[bool]tone{true: good, false: bad}[ready == total], "/nodes"})
	o.MoreNodes = max(0, total-nodesOnFront)
	o.Nodes.Rows = o.Nodes.Rows[:total-o.MoreNodes]
}

func (o *overview) addPods(pods *table) {
	var found []finding
	counts := map[tone]int{}
	for _, r := range pods.Rows {
		if counts[r.Tone]++; r.Tone == bad {
			found = append(found, finding{Tone: bad, Message: fmt.Sprintf("The pod %s/%s is failing: %s", r.Namespace, r.Name, r.State), Link: link{"See the pod", objectPath("pods", r.Namespace, r.Name)}})
		}
	}
	const all = "/objects/pods"
	o.addSome(found, "pods", all)
	t := tile{"Pods", fmt.Sprint(counts[good], " of ", len(pods.Rows)-counts[plain]), "ready", good, all}
	if counts[warn] > 0 {
		t.Tone = warn
		o.Findings = append(o.Findings, finding{Tone: warn, Message: "Not ready yet: " + count(counts[warn], "pod"), Fix: "If that lasts, their events say why.", Link: link{"See the pods", all}})
	}
	if counts[bad] > 0 {
		t.Tone = bad
	}
	if pods.Cut {
		t.Detail = fmt.Sprint("ready, among the first ", maxRows)
	}
	o.Tiles = append(o.Tiles, t)
}
