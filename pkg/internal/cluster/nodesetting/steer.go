package nodesetting

import (
	"cmp"
	"maps"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/labels"

	"keelson.dev/keelson/pkg/internal/cluster/store"
	"keelson.dev/keelson/pkg/internal/model/clusterinfo"
	"keelson.dev/keelson/pkg/internal/model/config"
)

const (
	// fetchTime is how long a node may take to fetch its settings. A node that is off then no longer holds up the others, and has its
	// trial when it is back.
	fetchTime = time.Minute
	// aloneTime is how long a node tries one setting before it may be given another too, which may be what it needs to work at all.
	aloneTime = 2 * time.Minute
)

// setting is a NodeSetting object, checked.
type setting struct {
	config.NodeSetting
	selector labels.Selector
	// batch is 0 for the default.
	batch int
	// fault is set if the object is wrong. Its nodes then keep the revision that they have.
	fault error
}

// target is what steering needs of a Node.
type target struct {
	labels labels.Set
	ready  bool
}

// rollout decides which node gets which revision next. It is pure.
type rollout struct {
	*store.Contents
	settings map[string]setting
	targets  map[string]target
	now      time.Time
}

type state int

const (
	settled state = iota
	offered
	absent
	trying
	failed
)

func (r rollout) stateOf(a store.Assignment) state {
	switch fetched := maps.Equal(a.Given, a.Wanted); {
	case !fetched && r.now.Sub(a.Since) < fetchTime:
		return offered
	case !fetched:
		return absent
	case maps.Equal(a.Has, a.Wanted):
		return settled
	case a.Failure != "":
		return failed
	}
	return trying
}

// desired returns the revision of a setting that a node is to have in the end, or "".
func (r rollout) desired(node store.Node, name string) string {
	s, exists := r.settings[name]
	t, registered := r.targets[node.Name]
	switch {
	case exists && (s.fault != nil || !registered):
		return r.AssignmentOf(node).Wanted[name]
	case exists && s.selector.Matches(t.labels):
		return s.Revision
	}
	return ""
}

func (r rollout) want(node store.Node, a store.Assignment, name, revision string) store.Assignment {
	wanted := clusterinfo.Revisions{}
	if maps.Copy(wanted, a.Wanted); revision == "" {
		delete(wanted, name)
	} else {
		wanted[name] = revision
	}
	a.Wanted, a.Since = wanted, r.now
	r.Assignments[node.Name] = a
	return a
}

// takeBack wants of a node the revision of a setting that it has. A node's word is taken only for a setting that it was meant to have.
func (r rollout) takeBack(node store.Node, a store.Assignment, name string) store.Assignment {
	if has := a.Has[name]; a.Wanted[name] != "" && (has == "" || r.NodeSettings[store.SettingKey(name, has)] != nil) {
		return r.want(node, a, name, has)
	}
	return a
}

// step changes the assignments and the halts.
func (r rollout) step() {
	maps.DeleteFunc(r.Assignments, func(name string, a store.Assignment) bool { return r.Nodes[name].KeyID != a.KeyID })
	r.halt()
	// busy counts the nodes that are moving to each revision, and proven holds the revisions that have worked on a node.
	busy, proven, busyServer := map[string]int{}, map[string]bool{}, ""
	for name, a := range r.Assignments {
		node := r.Nodes[name]
		for setting, revision := range a.Has {
			proven[store.SettingKey(setting, revision)] = true
		}
		for _, setting := range a.Has.Changes(a.Wanted) {
			key := store.SettingKey(setting, a.Wanted[setting])
			_, halted := r.SettingHalts[key]
			switch state := r.stateOf(a); {
			case halted && (state == offered || state == absent):
				a = r.takeBack(node, a, setting)
			case state == offered || state == trying:
				if busy[key]++; node.Role == clusterinfo.Server && r.now.Sub(a.Since) < 5*aloneTime {
					busyServer = name
				}
			}
		}
	}
	for _, node := range r.order() {
		if isServer := node.Role == clusterinfo.Server; (!isServer || busyServer == "" || busyServer == node.Name) && r.advance(node, busy, proven) && isServer {
			busyServer = node.Name
		}
	}
	r.sweep()
}

// halt records the revisions that have broken a node, and forgets those that no longer stand in any node's way.
func (r rollout) halt() {
	stands := map[string]bool{}
	for _, name := range slices.Sorted(maps.Keys(r.Assignments)) {
		a, node := r.Assignments[name], r.Nodes[name]
		for _, setting := range slices.Concat(slices.Collect(maps.Keys(r.settings)), a.Has.Changes(a.Wanted)) {
			revision := r.desired(node, setting)
			key := store.SettingKey(setting, revision)
			if _, halted := r.SettingHalts[key]; a.Has[setting] == revision {
				continue
			} else if !halted && r.stateOf(a) == failed && a.Wanted[setting] == revision {
				r.SettingHalts[key] = store.SettingHalt{Node: name, Why: a.Failure}
			}
			stands[key] = stands[key] || r.SettingHalts[key].Node == name
		}
	}
	maps.DeleteFunc(r.SettingHalts, func(key string, _ store.SettingHalt) bool { return !stands[key] })
}

// order lists the nodes in the order of their turns: one that the last revision broke, then agents, then servers, and nodes that are
// not ready last.
func (r rollout) order() []store.Node {
	rank := func(node store.Node) int {
		switch {
		case r.stateOf(r.AssignmentOf(node)) == failed:
			return 0
		case !r.targets[node.Name].ready:
			return 3
		case node.Role == clusterinfo.Server:
			return 2
		}
		return 1
	}
	return slices.SortedFunc(maps.Values(r.Nodes), func(a, b store.Node) int { return cmp.Or(rank(a)-rank(b), cmp.Compare(a.Name, b.Name)) })
}

// advance gives a node its next change if it is the node's turn. A node gets one change at a time, so that a failure has one cause.
func (r rollout) advance(node store.Node, busy map[string]int, proven map[string]bool) (changed bool) {
	a := r.AssignmentOf(node)
	if a.Since.IsZero() && len(a.Given) > 0 { // it has settings from after the snapshot that the cluster was restored from
		a, changed = r.want(node, a, "", ""), true
	}
	names := slices.AppendSeq(slices.Collect(maps.Keys(r.settings)), maps.Keys(a.Wanted))
	for _, name := range slices.Compact(slices.Sorted(slices.Values(names))) {
		revision, state := r.desired(node, name), r.stateOf(a)
		key := store.SettingKey(name, revision)
		others := slices.DeleteFunc(a.Has.Changes(a.Wanted), func(other string) bool { return other == name })
		_, halted := r.SettingHalts[key]
		limit := cmp.Or(r.settings[name].batch, max(1, len(r.Nodes)/10))
		if !proven[key] && revision != "" {
			limit = 1
		}
		// Going back to what the node has needs no turn.
		waits := revision != a.Has[name] && (halted || busy[key] >= limit)
		if revision == a.Wanted[name] || waits || len(others) > 0 && state != failed && r.now.Sub(a.Since) < aloneTime {
			continue
		}
		for _, other := range others {
			if state == failed {
				a = r.takeBack(node, a, other)
			}
		}
		r.want(node, a, name, revision)
		busy[key]++
		return true
	}
	return changed
}

// sweep deletes the revisions that no node has or is to have.
func (r rollout) sweep() {
	used := map[string]bool{}
	for _, a := range r.Assignments {
		for _, revisions := range []clusterinfo.Revisions{a.Wanted, a.Has} {
			for name, revision := range revisions {
				used[store.SettingKey(name, revision)] = true
			}
		}
	}
	maps.DeleteFunc(r.NodeSettings, func(key string, _ []byte) bool { return !used[key] })
}
