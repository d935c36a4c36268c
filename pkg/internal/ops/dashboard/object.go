package dashboard

import (
	"cmp"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/rest"

	"keelson.dev/keelson/pkg/internal/model/podstate"
)

// heading is the top part that all pages of one object share.
type heading struct {
	Kind kind
	row
	Tabs []link
	// Tab is the text of the current page's tab.
	Tab string
}

func (h heading) page(script string, data any) page {
	return page{Title: h.Name, Section: sectionOf(h.Kind), Script: script, Data: data}
}

// openObject reads the object that the path names.
func (v *visit) openObject(id, tab string) (h heading, object *unstructured.Unstructured, err error) {
	if h.Kind, err = v.kindOf(id); err != nil {
		return h, nil, err
	}
	namespace, name := v.r.PathValue("namespace"), v.r.PathValue("name")
	if len(rest.IsValidPathSegmentName(name))+len(rest.IsValidPathSegmentName(namespace)) > 0 {
		return h, nil, refusal{http.StatusNotFound, "No object can have such a name.", ""}
	}
	var part printed
	object = new(unstructured.Unstructured)
	if err := v.decode(v.get(h.Kind, namespace).Name(name), object); err != nil {
		return h, nil, err
	}
	t := v.newTable(h.Kind)
	if v.decode(asTable(h.Kind, v.get(h.Kind, namespace).Name(name)), &part) == nil { // some add-on APIs cannot return a Table
		t.add(part, true)
	}
	if len(t.Rows) == 1 {
		h.row = t.Rows[0]
	}
	h.Namespace, h.Name, h.Tab = object.GetNamespace(), name, tab

	self := objectPath(h.Kind.ID(), h.Namespace, name)
	h.Tabs = []link{{"Summary", self}}
	if h.Kind == podKind() {
		h.Tabs = append(h.Tabs, link{"Log", path("pods", namespace, name, "log")})
		if v.offers(execRight(namespace, name)) {
			h.Tabs = append(h.Tabs, link{"Shell", path("pods", namespace, name, "shell")})
		}
	} else if h.Kind.ID() == "nodes" && v.allowNodeShell() == nil {
		h.Tabs = append(h.Tabs, link{"Shell", path("nodes", name, "shell")})
	}
	h.Tabs = append(h.Tabs, link{"YAML", self + "/yaml"})
	return h, object, nil
}

type condition struct{ Type, Status, Reason, Message, Since string }

type container struct {
	Name, Image, State, Detail string
	Tone                       tone
	Restarts                   int32
}

type summary struct {
	heading
	Facts      []cell
	Labels     map[string]string
	Conditions []condition
	Containers []container
	// Keys is set for a Secret.
	Keys    []secretKey
	Actions []link
	Charts  *charts
	Parts   []excerpt
}

func (v *visit) object() error {
	h, object, err := v.openObject(v.r.PathValue("kind"), "Summary")
	if err != nil {
		return err
	}
	s := summary{heading: h, Labels: object.GetLabels(), Conditions: conditionsOf(object)}
	s.Facts = slices.DeleteFunc(slices.Clone(h.Cells), func(c cell) bool { return c.Column == "Name" || c.Text == "" })
	for _, owner := range object.GetOwnerReferences() {
		group := schema.FromAPIVersionAndKind(owner.APIVersion, strings.ToLower(owner.Kind)).GroupKind()
		s.Facts = append(s.Facts, cell{Column: owner.Kind, Text: owner.Name, URL: objectPath(group.String(), h.Namespace, owner.Name)})
	}
	switch h.Kind.ID() {
	case "pods":
		var pod corev1.Pod
		err = runtime.DefaultUnstructuredConverter.FromUnstructured(object.Object, &pod)
		if s.Containers = containersOf(&pod); h.State == nodeDown {
			for i := range s.Containers {
				s.Containers[i].State, s.Containers[i].Tone, s.Containers[i].Detail = "Unknown", bad, "Its node has stopped reporting."
			}
		}
	case "secrets":
		s.Keys = keysOf(object)
	case "nodes":
		var node corev1.Node
		err = runtime.DefaultUnstructuredConverter.FromUnstructured(object.Object, &node)
		s.Actions, s.Charts = v.nodeActions(&node), v.charts(node.Name, []corev1.Node{node})
		s.Parts = append(s.Parts, v.part(listing{kind: podKind(), fields: fields.OneTermEqualSelector("spec.nodeName", h.Name).String()}, ""))
	default:
		if selector := podSelector(object); selector != "" {
			s.Parts = append(s.Parts, v.part(listing{kind: podKind(), namespace: h.Namespace, labels: selector}, ""))
		}
	}
	if err != nil {
		return err
	}
	about := fields.SelectorFromSet(fields.Set{"involvedObject.name": h.Name, "involvedObject.kind": h.Kind.Kind})
	events := v.part(listing{kind: eventKind(), namespace: h.Namespace, fields: about.String()}, "")
	events.Namespaces, events.Empty = false, "There are no recent events. The cluster keeps them for an hour."
	s.Parts = append(s.Parts, events)
	return v.render("summary", h.page("summary", s))
}

func conditionsOf(object *unstructured.Unstructured) (all []condition) {
	found, _, _ := unstructured.NestedFieldNoCopy(object.Object, "status", "conditions")
	list, _ := found.([]any)
	for _, item := range list {
		if c, ok := item.(map[string]any); ok {
			found := condition{textOf(c["type"]), textOf(c["status"]), textOf(c["reason"]), textOf(c["message"]), ""}
			if changed, err := time.Parse(time.RFC3339, textOf(c["lastTransitionTime"])); err == nil {
				found.Since = span(time.Since(changed))
			}
			all = append(all, found)
		}
	}
	return all
}

// podSelector returns the label selector of an object's pods, or "" if the object selects no pods.
func podSelector(object *unstructured.Unstructured) string {
	given, _, _ := unstructured.NestedMap(object.Object, "spec", "selector")
	if object.GetKind() == "Service" {
		given = map[string]any{"matchLabels": given}
	} else if _, found, _ := unstructured.NestedFieldNoCopy(object.Object, "spec", "template"); !found {
		return ""
	}
	var selector metav1.LabelSelector
	if runtime.DefaultUnstructuredConverter.FromUnstructured(given, &selector) != nil {
		return ""
	}
	parsed, err := metav1.LabelSelectorAsSelector(&selector)
	if err != nil {
		return ""
	}
	return parsed.String()
}

func containersOf(pod *corev1.Pod) (all []container) {
	statuses := append(podstate.Containers(pod), pod.Status.EphemeralContainerStatuses...)
	specs := slices.Concat(pod.Spec.InitContainers, pod.Spec.Containers)
	for _, debug := range pod.Spec.EphemeralContainers {
		specs = append(specs, corev1.Container{Name: debug.Name, Image: debug.Image})
	}
	for i := range pod.Status.EphemeralContainerStatuses {
		statuses[len(statuses)-1-i].Ready = true // Kubernetes never calls a debug container ready
	}
	for _, spec := range specs {
		c := container{Name: spec.Name, Image: spec.Image, State: "Waiting", Tone: warn}
		if i := slices.IndexFunc(statuses, func(s corev1.ContainerStatus) bool { return s.Name == spec.Name }); i >= 0 {
			c.describe(statuses[i])
		}
		all = append(all, c)
	}
	return all
}

func (c *container) describe(status corev1.ContainerStatus) {
	c.Restarts = status.RestartCount
	switch state := status.State; {
	case state.Running != nil && status.Ready:
		c.State, c.Tone = "Running", good
	case state.Running != nil:
		c.State = "Not ready"
	case state.Terminated != nil:
		c.State, c.Tone = cmp.Or(state.Terminated.Reason, "Ended"), map[bool]tone{true: bad}[state.Terminated.ExitCode != 0]
	case state.Waiting != nil:
		if c.State, c.Detail = state.Waiting.Reason, state.Waiting.Message; c.Detail != "" {
			c.Tone = bad
		}
	}
	if last := cmp.Or(status.State.Terminated, status.LastTerminationState.Terminated); last != nil {
		waiting := c.Detail
		if c.State == "CrashLoopBackOff" { // whose message only repeats the pod's name
			waiting = ""
		}
		c.Detail = strings.TrimSpace(fmt.Sprintf("%s It last ended with code %d (%s). %s", waiting, last.ExitCode, last.Reason, textOf(last.Message)))
	}
}
