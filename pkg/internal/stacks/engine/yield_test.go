package engine

import (
	"encoding/json"
	"strings"
	"testing"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"keelson.dev/keelson/pkg/internal/model/manifest"
)

func parsed(t *testing.T, text string) manifest.Object {
	t.Helper()
	objects, err := manifest.Parse("test", []byte(text))
	must(t, err)
	return objects[0]
}

// withManagers has the engine own an object's labels, and another manager the given fields.
func withManagers(t *testing.T, text, manager, fields string) *unstructured.Unstructured {
	live := parsed(t, text).Unstructured
	var entries []any
	must(t, json.Unmarshal([]byte(`[{"manager": "keelson", "operation": "Apply", "fieldsV1": {"f:metadata": {"f:labels": {}}}},
		{"manager": "`+manager+`", "operation": "Update", "fieldsV1": `+fields+`}]`), &entries))
	must(t, unstructured.SetNestedSlice(live.Object, entries, "metadata", "managedFields"))
	return live
}

func TestWhatIsLeftToAController(t *testing.T) {
	deployment := func(replicas string) string {
		return "{apiVersion: apps/v1, kind: Deployment, metadata: {name: a}, spec: {replicas: " + replicas + "}}"
	}
	webhook := func(bundle string) string {
		return "{apiVersion: admissionregistration.k8s.io/v1, kind: ValidatingWebhookConfiguration, metadata: {name: a}, webhooks: [{name: w, clientConfig: {caBundle: " + bundle + "}}]}"
	}
	const replicas, bundle = `{"f:spec": {"f:replicas": {}}}`, `{"f:webhooks": {"k:{\"name\":\"w\"}": {"f:clientConfig": {"f:caBundle": {}}}}}`
	for _, test := range []struct {
		name, before, source, live, manager, fields, field string
		sent                                               bool
	}{
		{"autoscaled", deployment("1"), deployment("1"), deployment("5"), "kube-controller-manager", replicas, "replicas", false},
		{"autoscaled before a restart", "", deployment("1"), deployment("5"), "kube-controller-manager", replicas, "replicas", false},
		{"scaled by hand", deployment("1"), deployment("1"), deployment("5"), "kubectl", replicas, "replicas", true},
		{"changed in the source", deployment("1"), deployment("2"), deployment("5"), "kube-controller-manager", replicas, "replicas", true},
		{"a certificate that is injected", webhook("Cg=="), webhook("Cg=="), webhook("Y2E="), "cainjector", bundle, "caBundle", false},
		{"a blank one that a Job fills in with kubectl", webhook("''"), webhook("''"), webhook("Y2E="), "kubectl-patch", bundle, "caBundle", false},
		{"the source's own, changed by hand", webhook("b3du"), webhook("b3du"), webhook("Y2E="), "kubectl-patch", bundle, "caBundle", true},
	} {
		var before *unstructured.Unstructured
		if test.before != "" {
			before = parsed(t, test.before).Unstructured
		}
		how := plan(target{Object: parsed(t, test.source)}, withManagers(t, test.live, test.manager, test.fields), before, Note{}, false)
		if sent, _ := json.Marshal(how.object); strings.Contains(string(sent), test.field) != test.sent {
			t.Errorf("%s: it sends %s", test.name, sent)
		}
	}
}

func TestAnAggregatedRoleIsSentWithoutRules(t *testing.T) {
	role := parsed(t, "{apiVersion: rbac.authorization.k8s.io/v1, kind: ClusterRole, metadata: {name: a}, aggregationRule: {clusterRoleSelectors: [{}]}, rules: []}")
	if _, has := plan(target{Object: role}, nil, nil, Note{}, false).object.Object["rules"]; has {
		t.Error("it has rules")
	}
}

func TestAJobRunsOnceForEachSpec(t *testing.T) {
	job := func(spec, status string) manifest.Object {
		return parsed(t, "{apiVersion: batch/v1, kind: Job, metadata: {name: a}, spec: {"+spec+"}, status: {"+status+"}}")
	}
	const ttl, plain, changed = "ttlSecondsAfterFinished: 0", "backoffLimit: 1", "backoffLimit: 2"
	done, running := job(plain, "conditions: [{type: Complete, status: 'True'}]").Unstructured, job(plain, "").Unstructured
	for _, test := range []struct {
		name, ran, spec string
		ended           bool
		live            *unstructured.Unstructured
		want            string
	}{
		{"new", "", ttl, false, nil, "apply"},
		{"gone with its TTL, unseen", ttl, ttl, false, nil, "leave"},
		{"deleted once it had finished", plain, plain, true, nil, "leave"},
		{"deleted while it ran", plain, plain, false, nil, "apply"},
		{"gone, and changed", plain, changed, true, nil, "apply"},
		{"finished, and changed", plain, changed, true, done, "replace"},
		{"running, and changed", plain, changed, false, running, "apply"},
		{"finished under the first release", "", plain, false, done, "apply"},
	} {
		note := Note{Ended: test.ended}
		if test.ran != "" {
			note.Ran = digestOf(job(test.ran, "").Object["spec"])
		}
		got, how := "apply", plan(target{Object: job(test.spec, "")}, test.live, nil, note, false)
		if how.object == nil {
			got = "leave"
		} else if how.replace {
			got = "replace"
		}
		if got != test.want {
			t.Errorf("%s: got %s", test.name, got)
		}
	}
}
