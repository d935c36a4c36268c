package engine

import (
	"errors"
	"fmt"
	"log/slog"
	"testing"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	metadatafake "k8s.io/client-go/metadata/fake"
	clienttesting "k8s.io/client-go/testing"
	"sigs.k8s.io/yaml"
)

// storeOfKind is a store that knows one kind.
type storeOfKind struct {
	*store
	kind schema.GroupVersionKind
}

func (s storeOfKind) RESTMapper() meta.RESTMapper {
	mapper := meta.NewDefaultRESTMapper([]schema.GroupVersion{s.kind.GroupVersion()})
	mapper.Add(s.kind, meta.RESTScopeRoot)
	return mapper
}

func TestWhatPruningDeletesAndWhatItSpares(t *testing.T) {
	const (
		ours      = "name: a, uid: a, labels: {keelson.dev/stack: mine}"
		configMap = "{apiVersion: v1, kind: ConfigMap, metadata: {" + ours
		crd       = "{apiVersion: apiextensions.k8s.io/v1, kind: CustomResourceDefinition, metadata: {" + ours +
			"}, spec: {group: example.com, names: {plural: things}, versions: [{name: v1, served: true}]}}"
	)
	leaving := metav1.PartialObjectMetadata{ObjectMeta: metav1.ObjectMeta{DeletionTimestamp: new(metav1.Now())}}
	for name, c := range map[string]struct {
		live string
		fate fate
		// claim is one that the object owns, and things are the objects of the CRD's kind.
		claim    string
		claimErr error
		things   []metav1.PartialObjectMetadata
		want     string
	}{
		"the stack's object":             {live: configMap + "}}", want: "deleted"},
		"taken over by another stack":    {live: "{apiVersion: v1, kind: ConfigMap, metadata: {name: a, labels: {keelson.dev/stack: other}}}", want: "kept"},
		"made again by the user":         {live: "{apiVersion: v1, kind: ConfigMap, metadata: {name: a}}", want: "kept"},
		"with our resource policy":       {live: configMap + ", annotations: {keelson.dev/resource-policy: keep}}}", fate: remove, want: "kept"},
		"with Helm's resource policy":    {live: configMap + ", annotations: {helm.sh/resource-policy: keep}}}", want: "kept"},
		"with a policy the engine set":   {live: configMap + ", annotations: {helm.sh/resource-policy: keep, " + sparedAnnotation + ": set}}}", want: "deleted"},
		"a namespace":                    {live: "{apiVersion: v1, kind: Namespace, metadata: {" + ours + "}}", fate: remove, want: "kept"},
		"a claim":                        {live: "{apiVersion: v1, kind: PersistentVolumeClaim, metadata: {" + ours + "}}", fate: remove, want: "kept"},
		"a node":                         {live: "{apiVersion: v1, kind: Node, metadata: {" + ours + "}}", fate: remove, want: "kept"},
		"left while nobody watched":      {live: configMap + "}}", fate: orphan, want: "orphaned: it left its source while no supervisor was watching"},
		"the owner of a claim":           {live: configMap + "}}", claim: "data", want: "orphaned: it owns the claim data"},
		"the owner of a claim, on order": {live: configMap + "}}", claim: "data", fate: remove, want: "deleted"},
		"claims cannot be listed":        {live: configMap + "}}", claimErr: errors.New("no list"), want: "failed: no list"},
		"an unused CRD":                  {live: crd, want: "deleted"},
		"a CRD in use":                   {live: crd, things: []metav1.PartialObjectMetadata{leaving, {}}, fate: remove, want: "kept"},
		"a CRD whose objects are going":  {live: crd, things: []metav1.PartialObjectMetadata{leaving}, want: "failed: " + errObjectsLeaving.Error()},
	} {
		live, got := new(unstructured.Unstructured), "kept"
		must(t, yaml.Unmarshal([]byte(c.live), live))
		objects := &store{objects: map[string]*unstructured.Unstructured{"a": live}, deleted: func(string) { got = "deleted" }}
		metadata := metadatafake.NewSimpleMetadataClient(runtime.NewScheme())
		metadata.PrependReactor("list", "things", func(clienttesting.Action) (bool, runtime.Object, error) {
			list := new(metav1.List)
			for _, thing := range c.things {
				list.Items = append(list.Items, runtime.RawExtension{Object: &thing})
			}
			return true, list, nil
		})
		kind := live.GroupVersionKind()
		engine := &term{Engine: Engine{Cluster: &Cluster{client: storeOfKind{objects, kind}, metadata: metadata}, Log: slog.New(slog.DiscardHandler)}}
		if c.fate == "" {
			c.fate = prune
		}
		why, err := engine.dispose(t.Context(), "mine", Ref{Group: kind.Group, Kind: kind.Kind, Name: "a"}, c.fate, func() (map[types.UID]string, error) {
			return map[types.UID]string{"a": c.claim}, c.claimErr
		})
		if got == "kept" && err != nil {
			got = "failed: " + err.Error()
		} else if got == "kept" && why != "" {
			got = "orphaned: " + why
		}
		if got != c.want {
			t.Errorf("%s: got %q, want %q", name, got, c.want)
		}
	}
}

func TestPruningReversesTheOrderOfApplyingAndEndsWithLeases(t *testing.T) {
	const rbac = "rbac.authorization.k8s.io"
	var kinds []string
	for _, ref := range pruneOrder([]Ref{
		{Group: "coordination.k8s.io", Kind: "Lease"}, {Kind: "Namespace"}, {Group: rbac, Kind: "RoleBinding"}, {Group: "apps", Kind: "Deployment"},
	}) {
		kinds = append(kinds, ref.Kind)
	}
	if got := fmt.Sprint(kinds); got != "[Deployment RoleBinding Namespace Lease]" {
		t.Errorf("got %s", got)
	}
}
