package engine

import (
	"fmt"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
)

// A Job runs once for each spec that it is given. Kubernetes deletes a finished one that has a TTL, and the engine must not
// take that for a deletion by hand.

// runsOnce is true of a Job, and of a Pod that is not restarted when it has succeeded.
func runsOnce(object *unstructured.Unstructured) bool {
	policy, _, _ := unstructured.NestedString(object.Object, "spec", "restartPolicy")
	kind := object.GroupVersionKind().GroupKind()
	return kind == schema.GroupKind{Group: "batch", Kind: "Job"} || kind == schema.GroupKind{Kind: "Pod"} && (policy == "Never" || policy == "OnFailure")
}

// endOf reports whether such an object has finished, and why if it has failed.
func endOf(live *unstructured.Unstructured) (ended bool, failure string) {
	conditions, _, _ := unstructured.NestedSlice(live.Object, "status", "conditions")
	for _, item := range conditions {
		if condition, _ := item.(map[string]any); condition["status"] == "True" && condition["type"] == "Failed" {
			return true, fmt.Sprint("it has failed: ", condition["message"])
		} else if condition["status"] == "True" && condition["type"] == "Complete" {
			return true, ""
		}
	}
	phase, _, _ := unstructured.NestedString(live.Object, "status", "phase")
	return phase == "Succeeded", ""
}

// hasRun decides whether such an object, which is not there, stays away. One with a TTL may have come and gone unseen. Helm has
// made a chart's.
func hasRun(object *unstructured.Unstructured, note Note, ofChart bool) bool {
	_, expires, _ := unstructured.NestedFieldNoCopy(object.Object, "spec", "ttlSecondsAfterFinished")
	return ofChart && expires || note.Ran == digestOf(object.Object["spec"]) && (note.Ended || expires)
}
