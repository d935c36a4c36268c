package engine

import (
	"fmt"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
)

// A Job runs once for each spec that it is given. Kubernetes deletes a finished one that has a TTL, and the engine must not
// take that for a deletion by hand.

// runsOnce reports whether an object is a Job, or a Pod that is not restarted after it has succeeded.
func runsOnce(object *unstructured.Unstructured) bool {
	policy, _, _ := unstructured.NestedString(object.Object, "spec", "restartPolicy")
	kind := object.GroupVersionKind().GroupKind()
	return kind == schema.GroupKind{Group: "batch", Kind: "Job"} || kind == schema.GroupKind{Kind: "Pod"} && (policy == "Never" || policy == "OnFailure")
}

// endOf reports whether a Job or Pod has finished. If it has failed, endOf also says why.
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

// hasRun decides whether a missing Job or Pod has already run, and must not be made again. A Job with a TTL may have come and gone
// unseen. A chart's Job was made by Helm.
func hasRun(object *unstructured.Unstructured, note Note, ofChart bool) bool {
	_, expires, _ := unstructured.NestedFieldNoCopy(object.Object, "spec", "ttlSecondsAfterFinished")
	return ofChart && expires || note.Ran == digestOf(object.Object["spec"]) && (note.Ended || expires)
}
