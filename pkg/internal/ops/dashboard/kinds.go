package dashboard

import (
	"cmp"
	"maps"
	"net/http"
	"slices"
	"strings"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/discovery"
	"k8s.io/client-go/rest"
)

// kind is a resource of the API, in its preferred version.
type kind struct {
	schema.GroupVersionResource
	Kind       string
	Namespaced bool
}

func podKind() kind {
	return kind{schema.GroupVersionResource{Version: "v1", Resource: "pods"}, "Pod", true}
}

func eventKind() kind {
	return kind{schema.GroupVersionResource{Version: "v1", Resource: "events"}, "Event", true}
}

// ID returns the kind's name in URL paths, in the form that kubectl takes.
func (k kind) ID() string { return k.GroupResource().String() }

// Plural returns the resource's name, capitalized like the kind.
func (k kind) Plural() string {
	same := 0
	for same < min(len(k.Kind), len(k.Resource)) && strings.EqualFold(k.Kind[:same+1], k.Resource[:same+1]) {
		same++
	}
	return k.Kind[:same] + k.Resource[same:]
}

func (v *visit) get(k kind, namespace string) *rest.Request {
	prefix := []string{"/apis", k.Group, k.Version}
	if k.Group == "" {
		prefix = []string{"/api", k.Version}
	}
	return v.api.CoreV1().RESTClient().Get().AbsPath(prefix...).NamespaceIfScoped(namespace, k.Namespaced && namespace != "").Resource(k.Resource)
}

// kinds returns the kinds that can be listed, with Kubernetes' core group first.
func (v *visit) kinds() ([]kind, error) {
	const key = "kinds"
	if known, found := v.recent.Get(key); found {
		return known.([]kind), nil
	}
	client, err := discovery.NewDiscoveryClientForConfigAndClient(v.config, &http.Client{Transport: v.client.Transport, Timeout: pageTimeout})
	if err != nil {
		return nil, err
	}
	lists, err := client.ServerPreferredResources()
	if err != nil && !discovery.IsGroupDiscoveryFailedError(err) { // tolerate an add-on's API that is down
		return nil, err
	}
	var all []kind
	for _, list := range lists {
		version, _ := schema.ParseGroupVersion(list.GroupVersion) // discovery has parsed it already
		for _, r := range slices.DeleteFunc(list.APIResources, func(r metav1.APIResource) bool { return !slices.Contains(r.Verbs, "list") }) {
			all = append(all, kind{version.WithResource(r.Name), r.Kind, r.Namespaced})
		}
	}
	slices.SortFunc(all, func(a, b kind) int { return cmp.Or(cmp.Compare(a.Group, b.Group), cmp.Compare(a.Kind, b.Kind)) })
	v.recent.Add(key, all, 20*time.Second)
	return all, nil
}

// kindOf finds a kind by its ID. It also accepts the kind's own name, with or without the group, because events and owner references
// have only that name.
func (v *visit) kindOf(id string) (kind, error) {
	all, err := v.kinds()
	if err != nil {
		return kind{}, err
	}
	name, group, grouped := strings.Cut(id, ".")
	for _, k := range all {
		if (k.Resource == name || strings.EqualFold(k.Kind, name)) && (!grouped || k.Group == group) {
			return k, nil
		}
	}
	return kind{}, refusal{http.StatusNotFound, "The cluster has no kind of object named " + id + ".", ""}
}

func (v *visit) kindsPage() error {
	all, err := v.kinds()
	if err != nil {
		return err
	}
	type group struct {
		Name  string
		Kinds []kind
	}
	byGroup := map[string][]kind{}
	for _, k := range all {
		byGroup[k.Group] = append(byGroup[k.Group], k)
	}
	var groups []group
	for _, name := range slices.Sorted(maps.Keys(byGroup)) {
		groups = append(groups, group{cmp.Or(name, "core"), byGroup[name]})
	}
	return v.render("kinds", page{Title: "All objects", Section: "objects", Data: groups})
}
