package roles

import (
	"fmt"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

func TestViewersGetEveryKindButSecretsAndHelmValues(t *testing.T) {
	list := func(version string, names ...string) *metav1.APIResourceList {
		l := &metav1.APIResourceList{GroupVersion: version, APIResources: []metav1.APIResource{{Name: "reviews", Verbs: []string{"create"}}}}
		for _, name := range names {
			l.APIResources = append(l.APIResources, metav1.APIResource{Name: name, Verbs: []string{"get", "list", "create"}})
		}
		return l
	}
	got := ""
	for _, rule := range viewerRules([]*metav1.APIResourceList{
		list("v1", "pods", "pods/exec", "nodes/proxy", "secrets"), list("helm.cattle.io/v1", "helmcharts"), list("a.test/v1", "notes", "*"), list("a.test/v2", "notes"),
	}) {
		got += fmt.Sprintln(rule.APIGroups, rule.Resources, rule.Verbs)
	}
	if want := "[] [pods] [get list watch]\n[a.test] [notes] [get list watch]\n"; got != want {
		t.Errorf("got:\n%s", got)
	}
}

func TestWithoutServersNoProxyIsAllowed(t *testing.T) {
	if rules := remoteRules(nil); len(rules) != 1 {
		t.Errorf("a rule without names would open every kubelet: %v", rules)
	}
}
