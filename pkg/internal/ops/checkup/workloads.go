package checkup

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"keelson.dev/keelson/pkg/internal/model/component"
	"keelson.dev/keelson/pkg/internal/model/health"
	"keelson.dev/keelson/pkg/internal/model/podstate"
)

// workload is a controller with its pods, or a pod that has no controller.
type workload struct {
	Object
	// meta is nil for a kind that is not listed. wanted is then the number of its pods.
	meta   metav1.Object
	wanted int
	// refused says why its pods cannot be created, if its status tells.
	refused string
	pods    []*corev1.Pod
}

func workloadOf(pod *corev1.Pod) Object {
	owner := metav1.GetControllerOfNoCopy(pod)
	if owner == nil || owner.Kind == "Node" {
		return Object{"Pod", pod.Namespace, pod.Name}
	} else if hash := pod.Labels[appsv1.DefaultDeploymentUniqueLabelKey]; owner.Kind == "ReplicaSet" && hash != "" {
		return Object{"Deployment", pod.Namespace, strings.TrimSuffix(owner.Name, "-"+hash)}
	}
	return Object{owner.Kind, pod.Namespace, owner.Name}
}

// group sorts the pods by workload. It leaves out the pods that have been replaced, or are about to be.
func (j *judge) group() (all []*workload) {
	byObject := map[Object]*workload{}
	add := func(about Object, meta metav1.Object, wanted *int32) *workload {
		w := &workload{Object: about, meta: meta}
		if wanted != nil && meta.GetDeletionTimestamp() == nil {
			w.wanted = int(*wanted)
		}
		all, byObject[about] = append(all, w), w
		return w
	}
	for _, d := range j.Deployments {
		w := add(Object{"Deployment", d.Namespace, d.Name}, d, d.Spec.Replicas)
		for _, c := range d.Status.Conditions {
			if c.Type == appsv1.DeploymentReplicaFailure && c.Status == corev1.ConditionTrue {
				w.refused = c.Message
			}
		}
	}
	for _, s := range j.StatefulSets {
		add(Object{"StatefulSet", s.Namespace, s.Name}, s, s.Spec.Replicas)
	}
	for _, d := range j.DaemonSets {
		add(Object{"DaemonSet", d.Namespace, d.Name}, d, &d.Status.DesiredNumberScheduled)
	}
	for _, r := range j.ReplicaSets {
		add(Object{"ReplicaSet", r.Namespace, r.Name}, r, r.Spec.Replicas)
	}
	for _, pod := range j.Pods {
		about := workloadOf(pod)
		if deleted := pod.DeletionTimestamp; deleted != nil && j.ofNode[pod.Spec.NodeName] == nil && j.now.Sub(deleted.Time) > stuckTime {
			self := Object{"Pod", pod.Namespace, pod.Name}
			j.add(health.CodePodStuck, health.Warning, self, self.String()+" was deleted, and does not go away", j.warning(pod), "look at its finalizers and its events")
		}
		// A StatefulSet waits for its pod on a dead node to go.
		held := about.Kind == "StatefulSet" && j.ofNode[pod.Spec.NodeName] != nil
		if pod.DeletionTimestamp != nil && !held || pod.Status.Phase == corev1.PodSucceeded || podstate.Ended(pod) && about.Kind != "Pod" {
			continue
		}
		w := byObject[about]
		if w == nil {
			w = add(about, nil, nil)
		}
		if w.pods = append(w.pods, pod); w.meta == nil && !podstate.Ended(pod) {
			w.wanted++
		}
	}
	return all
}

func (j *judge) workloads() {
	if !j.sees("pods") {
		return
	}
	starting := 0
	for _, w := range j.group() {
		starting += j.workload(w)
	}
	if starting > 0 {
		j.add(health.CodePodsStarting, health.Warning, Object{}, "some pods are not ready yet", fmt.Sprintf("There are %d.", starting), "")
	}
}

// workload adds one finding for each cause among a workload's pods, and returns how many of them are just starting.
func (j *judge) workload(w *workload) (starting int) {
	var (
		troubles []trouble
		examples []*corev1.Pod
	)
	working := 0
	for _, pod := range w.pods {
		switch t := j.troubleOf(pod); {
		case podstate.Ready(pod) && t == (trouble{}):
			working++
		case t.code == health.CodePodsStarting:
			starting++
		case !slices.ContainsFunc(troubles, func(other trouble) bool { return other.cause == t.cause && other.why == t.why }):
			troubles, examples = append(troubles, t), append(examples, pod)
		}
	}
	j.verdict.Pods.Ready += working
	j.verdict.Pods.Total += max(w.wanted, working)
	// A rollout that is stuck leaves the old pods working.
	severity, state := health.Error, fmt.Sprintf("%s has %d of %d pods working", w, working, w.wanted)
	if working >= w.wanted {
		severity = health.Warning
	}
	for i, t := range troubles {
		pod := examples[i]
		switch {
		case isControlPlane(pod) && (t.cause != nil || j.ofComponent[pod.Labels["component"]] != nil || podstate.Ready(pod)):
			// Its server's report says whether it works.
		case t.cause != nil:
			t.cause.affect(w.String(), severity)
		case w.Kind == "Pod" && j.ofTrouble[t] != nil:
			j.ofTrouble[t].Affects = append(j.ofTrouble[t].Affects, w.String())
		case w.Kind == "Pod":
			j.ofTrouble[t] = j.add(t.code, severity, w.Object, w.String()+" "+t.why, t.detail, t.fix)
		default:
			j.explainDNS(w, j.add(t.code, severity, Object{"Pod", pod.Namespace, pod.Name}, state+": one "+t.why, t.detail, t.fix))
		}
	}
	if w.meta != nil && (len(w.pods) < w.wanted || w.refused != "") {
		starting += j.lacking(w, severity, state, len(troubles)+starting > 0)
	}
	return starting
}

// lacking explains why a workload has too few pods, or else returns how many are still to come. explained is set if one of its pods
// may be what its controller waits for.
func (j *judge) lacking(w *workload, severity health.Severity, state string, explained bool) (starting int) {
	refused, manager := w.refused, j.ofComponent[component.ControllerManager]
	if refused == "" && !explained {
		refused = j.warning(w.meta, "FailedCreate")
	}
	switch {
	case refused != "":
		j.explainDNS(w, j.add(health.CodeReplicasMissing, severity, w.Object, state+": its pods cannot be created", refused, "provide what they lack, or correct its spec"))
	case explained:
	case manager != nil:
		manager.affect(w.String(), severity)
	case j.now.Sub(w.meta.GetCreationTimestamp().Time) < settleTime:
		return w.wanted - len(w.pods)
	default:
		j.add(health.CodeReplicasMissing, severity, w.Object, state+": the others do not exist", j.warning(w.meta), "if that lasts, see its events")
	}
	return 0
}

func isControlPlane(pod *corev1.Pod) bool {
	return pod.Namespace == metav1.NamespaceSystem && pod.Annotations[corev1.MirrorPodAnnotationKey] != "" && pod.Labels["tier"] == "control-plane"
}

// explainDNS hides the nodes' reports that DNS fails, if the cause is in CoreDNS's own Deployment.
func (j *judge) explainDNS(w *workload, cause *Finding) {
	if symptom := j.ofComponent[dnsCheck]; symptom != nil && w.Namespace == metav1.NamespaceSystem && w.Name == dnsCheck {
		j.found = slices.DeleteFunc(j.found, func(f *Finding) bool { return f == symptom })
		cause.affect("the cluster's DNS", symptom.Severity)
	}
}

// jobs adds the Jobs that have failed for good, and those whose pods cannot be created.
func (j *judge) jobs() {
	succeeded := map[Object]*metav1.Time{}
	for _, c := range j.CronJobs {
		succeeded[Object{"CronJob", c.Namespace, c.Name}] = c.Status.LastSuccessfulTime
	}
	// Of a CronJob's failures only the latest counts.
	latestFirst := slices.SortedStableFunc(slices.Values(j.Jobs), func(a, b *batchv1.Job) int { return b.CreationTimestamp.Compare(a.CreationTimestamp.Time) })
	named := map[Object]bool{}
	for _, job := range latestFirst {
		about := Object{"Job", job.Namespace, job.Name}
		series := about
		if owner := metav1.GetControllerOfNoCopy(job); owner != nil && owner.Kind == "CronJob" {
			series = Object{owner.Kind, job.Namespace, owner.Name}
		}
		failed := slices.IndexFunc(job.Status.Conditions, func(c batchv1.JobCondition) bool {
			return c.Type == batchv1.JobFailed && c.Status == corev1.ConditionTrue
		})
		switch {
		case named[series] || job.DeletionTimestamp != nil:
		case failed >= 0 && !job.CreationTimestamp.Before(succeeded[series]):
			named[series] = true
			j.add(health.CodeJobFailed, health.Error, about, about.String()+" has failed", cmp.Or(job.Status.Conditions[failed].Message, job.Status.Conditions[failed].Reason),
				"read its pods' logs; deleting the Job ends this finding")
		case len(job.Status.Conditions) == 0 && job.Status.Active == 0:
			if refused := j.warning(job, "FailedCreate"); refused != "" {
				named[series] = true
				j.add(health.CodeReplicasMissing, health.Error, about, about.String()+" does not run: its pods cannot be created", refused, "provide what they lack, or correct its spec")
			}
		}
	}
}
