// Package engine is the stack engine. It runs on one server at a time, and applies the objects of the build's stacks, of the
// users' manifests and of charts. It undoes edits by hand, leaves controllers' changes alone, and deletes what a person has taken
// out. It deletes only objects that it has recorded and that still carry its label.
package engine

import (
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	v1 "keelson.dev/keelson/pkg/apis/config/v1"
	"keelson.dev/keelson/pkg/internal/model/clusterinfo"
	"keelson.dev/keelson/pkg/internal/model/manifest"
	"keelson.dev/keelson/pkg/internal/plan/render"
	"keelson.dev/keelson/pkg/internal/stacks/helm"
	"keelson.dev/keelson/pkg/internal/stacks/source"
)

const (
	// Label names the stack that an object belongs to.
	Label = "keelson.dev/stack"
	// FieldManager is the name under which the node applies objects.
	FieldManager = "keelson"
)

// Unit is what succeeds or fails by itself: a stack of the build, one dropped file, or one chart.
type Unit struct {
	render.Stack
	// Release is set for a chart. Only Helm can list a chart's objects.
	Release *helm.Release
	// Absence is set if no server has the unit's source. The unit is then not applied.
	Absence source.Absence
	// Unwatched is copied from the unit's source.
	Unwatched string
}

// isUsers reports whether a unit comes from a file or the config, and not from the build.
func isUsers(unit string) bool { return strings.Contains(unit, "/") }

func isChart(unit string) bool {
	_, is := source.ReleaseOf(unit)
	return is
}

// labelOf is the value of Label on a unit's objects.
func labelOf(unit string) string {
	if strings.HasPrefix(unit, source.Manifests) {
		return clusterinfo.Manifests
	}
	return strings.Replace(unit, "/", ".", 1)
}

// namespace returns the namespace for the unit's objects that name none.
func (u Unit) namespace() string {
	if u.Release != nil {
		return u.Release.Namespace
	}
	return metav1.NamespaceDefault
}

// Units lists the units of a cluster with these sources. If two units have the same object, the earlier unit gets it.
func Units(in render.Input, sources []source.Source) (units []Unit) {
	given := map[string]v1.Stack{}
	for _, s := range sources {
		if s.Stack != nil && !s.Removed {
			given[strings.TrimPrefix(s.Name, source.Stacks)] = *s.Stack
		}
	}
	for _, stack := range in.RenderStacks(given) {
		units = append(units, Unit{Stack: stack})
	}
	var unused []string
	files, lastFile := 0, 0
	for _, s := range sources {
		unit := Unit{Stack: render.Stack{Name: s.Name}, Absence: s.Presence(), Unwatched: s.Unwatched}
		switch {
		case s.Digest == "": // an order, or only a fault
			continue
		case unit.Absence.State != "", s.Stack != nil:
		case s.Release != nil:
			unit.Release = s.Release
		case strings.HasPrefix(s.Name, source.Cloud):
			unit.Objects, unit.Err = manifest.Parse(s.Name, s.Manifest)
		case !strings.HasPrefix(s.Name, source.Manifests):
			continue
		case slices.Contains(in.Config.Disable, clusterinfo.Manifests):
			unit.Disabled = true
		default:
			var notHere []string
			if unit.Objects, unit.Err = manifest.Parse(s.Name, s.Manifest); unit.Err == nil {
				unit.Objects, notHere, unit.Err = manifest.Patch(unit.Objects, given[clusterinfo.Manifests].Patches)
			}
			if files, lastFile = files+1, len(units); files == 1 {
				unused = notHere
			}
			unused = slices.DeleteFunc(unused, func(target string) bool { return !slices.Contains(notHere, target) })
		}
		units = append(units, unit)
	}
	if len(unused) > 0 {
		units[lastFile].Unused = unused
	}
	return units
}
