package checkup

import (
	"cmp"

	corev1 "k8s.io/api/core/v1"
	schedulinghelpers "k8s.io/component-helpers/scheduling/corev1"

	"keelson.dev/keelson/pkg/internal/model/health"
)

// This file judges what workloads are given: claims and load balancers.

const claimKind = "PersistentVolumeClaim"

func (j *judge) claims() {
	volumes := map[string]*corev1.PersistentVolume{}
	for _, volume := range j.Volumes {
		volumes[volume.Name] = volume
	}
	for _, claim := range j.Claims {
		if about := (Object{claimKind, claim.Namespace, claim.Name}); claim.DeletionTimestamp == nil {
			j.ofClaim[about] = j.claim(about, claim, volumes[claim.Spec.VolumeName])
		}
	}
}

// claim returns the finding that says why a claim cannot be used, or nil.
func (j *judge) claim(about Object, claim *corev1.PersistentVolumeClaim, volume *corev1.PersistentVolume) *Finding {
	switch {
	case claim.Status.Phase == corev1.ClaimLost:
		return j.add(health.CodeClaimStranded, health.Error, about, about.String()+" has lost its volume", "", "create the volume "+claim.Spec.VolumeName+" again, or delete the claim")
	case claim.Status.Phase == corev1.ClaimPending:
		said := j.warning(claim)
		if said == "" && j.now.Sub(claim.CreationTimestamp.Time) >= settleTime && hasNoClass(claim) {
			said = "It has no storage class, and no volume fits it."
		}
		// Otherwise it waits for its first pod, or its volume is being made.
		if said != "" {
			return j.add(health.CodeClaimPending, health.Error, about, about.String()+" gets no volume", said, "name a class from `kubectl get storageclasses`, or create a volume that fits")
		}
	case volume != nil && volume.Spec.NodeAffinity != nil && volume.Spec.NodeAffinity.Required != nil && j.sees("nodes"):
		cause, fitsAny := j.blockedBy(func(node *corev1.Node) bool {
			fits, _ := schedulinghelpers.MatchNodeSelectorTerms(node, volume.Spec.NodeAffinity.Required)
			return fits
		})
		if !fitsAny {
			return j.add(health.CodeClaimStranded, health.Error, about, about.String()+" has its data on a node that the cluster does not have", "Its volume is "+volume.Name+".",
				"join that host again under its old name; or give up the data by deleting the claim")
		} else if cause != nil && cause.Code != health.CodeCordoned {
			cause.affect(about.String(), health.Error)
		}
		return cause
	}
	return nil
}

func hasNoClass(claim *corev1.PersistentVolumeClaim) bool {
	return claim.Spec.StorageClassName == nil || *claim.Spec.StorageClassName == ""
}

func (j *judge) services() {
	for _, service := range j.Services {
		if len(service.Status.LoadBalancer.Ingress) > 0 || service.DeletionTimestamp != nil {
			continue
		}
		if said := j.warning(service); said != "" || j.now.Sub(service.CreationTimestamp.Time) >= startTime {
			about := Object{"Service", service.Namespace, service.Name}
			j.add(health.CodeLoadBalancerPending, health.Error, about, about.String()+" is a LoadBalancer, and gets no address", cmp.Or(said, "No controller has answered it."),
				"remove that cause, or give the Service another type")
		}
	}
}
