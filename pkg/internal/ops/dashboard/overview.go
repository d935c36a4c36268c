package dashboard

import (
	"cmp"
	"context"
	"fmt"
	"strings"
	"sync"
	"time"

	"keelson.dev/keelson/pkg/internal/host/nodestate"
	"keelson.dev/keelson/pkg/internal/model/health"
	"keelson.dev/keelson/pkg/internal/ops/checkup"
	"keelson.dev/keelson/pkg/internal/plan/render"
	"keelson.dev/keelson/pkg/internal/stacks/engine"
)

const (
	findingsOnFront = 20
	nodesOnFront    = 10
)

// Look holds what a server knows beyond the API's objects.
type Look struct {
	Status       health.Status
	Own          checkup.Own
	Certificates []nodestate.Certificate
	// Snapshot is when the server last saved a snapshot, or zero.
	Snapshot time.Time
	Stacks   []engine.Record
}

// finding is something that is wrong, and what to do.
type finding struct {
	Tone                          tone
	Code                          health.Code
	Message, Detail, Affects, Fix string
	Link                          link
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
	verdict := v.verdict(look.Own)
	reading.Wait()
	o.addVerdict(verdict)
	o.MoreNodes = max(0, len(o.Nodes.Rows)-nodesOnFront)
	o.Nodes.Rows = o.Nodes.Rows[:len(o.Nodes.Rows)-o.MoreNodes]
	if seesStatus {
		o.Tiles = append(o.Tiles, v.statusTiles(look)...)
	}
	o.conclude(len(verdict.Findings))
	return v.render("overview", page{Title: "Overview", Section: "overview", Data: o})
}

// verdict judges the cluster with the user's rights. A verdict that took long is kept for ten times as long, as a long list is.
func (v *visit) verdict(own checkup.Own) checkup.Verdict {
	const key = "verdict"
	if known, found := v.recent.Get(key); found {
		return known.(checkup.Verdict)
	}
	started := time.Now()
	verdict := checkup.Look(v.ctx, v.api, own)
	if verdict.Pods.Total > rowsPerRequest {
		v.recent.Add(key, verdict, 10*time.Since(started))
	}
	return verdict
}

func (o *overview) addVerdict(verdict checkup.Verdict) {
	for _, given := range verdict.Findings[:min(len(verdict.Findings), findingsOnFront)] {
		f := finding{Tone: map[health.Severity]tone{health.Error: bad, health.Warning: warn}[given.Severity], Code: given.Code}
		if f.Message, f.Detail, f.Affects = headline(given.Message), given.Detail, given.Consequences(); given.Fix != "" {
			f.Fix = sentence(given.Fix)
		}
		if about := given.Object; about.Name != "" {
			f.Link = link{"See the " + about.Noun(), objectPath(strings.ToLower(about.Kind), about.Namespace, about.Name)}
		} else if given.Code == health.CodePodsStarting {
			f.Link = link{"See the pods", allPods}
		}
		o.Findings = append(o.Findings, f)
	}
	if more := len(verdict.Findings) - findingsOnFront; more > 0 {
		o.Findings = append(o.Findings, finding{Tone: warn, Message: fmt.Sprint("And ", more, " more"), Link: link{"List all", path("operations", "cluster", "health")}})
	}
	for _, counted := range []struct {
		checkup.Count
		title, url string
	}{{verdict.Nodes, "Nodes", "/nodes"}, {verdict.Pods, "Pods", allPods}} {
		if t := (tile{counted.title, fmt.Sprint(counted.Ready, " of ", counted.Total), "ready", good, counted.url}); counted.Total > 0 {
			if counted.Ready < counted.Total {
				t.Tone = map[bool]tone{true: warn, false: bad}[verdict.Healthy]
			}
			o.Tiles = append(o.Tiles, t)
		}
	}
	if len(verdict.Unseen) > 0 {
		o.Unseen = append(o.Unseen, "all "+strings.Join(verdict.Unseen, ", "))
	}
}

// allPods is the list of the pods of all namespaces.
const allPods = "/objects/pods"

func (o *overview) conclude(findings int) {
	switch {
	case findings == 1:
		o.Verdict, o.Tone = "1 thing needs attention", o.Findings[0].Tone
	case findings > 1:
		o.Verdict, o.Tone = fmt.Sprint(findings, " things need attention"), o.Findings[0].Tone
	case len(o.Unseen) > 0:
		o.Verdict = "Nothing that you can see is wrong"
	default:
		o.Verdict, o.Tone = "All is well", good
	}
}

func (o *overview) addStatus(look Look) {
	for _, c := range look.Status.Components {
		i := item{Name: c.Name, State: "healthy", Tone: good}
		if c.Restarts > 0 {
			i.Detail = count(c.Restarts, "restart")
		}
		if c.Cause != "" {
			i.State, i.Tone, i.Detail = "waiting", warn, "for "+c.Cause
		} else if !c.Healthy {
			i.State, i.Tone = "failing", bad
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
