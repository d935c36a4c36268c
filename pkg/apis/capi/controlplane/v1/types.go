package v1

import (
	"encoding/json"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"

	bootstrapv1 "keelson.dev/keelson/pkg/apis/capi/bootstrap/v1"
)

// KeelsonControlPlane is a cluster's servers.
// +kubebuilder:object:root=true
// +kubebuilder:resource:categories=cluster-api
// +kubebuilder:metadata:labels="cluster.x-k8s.io/v1beta2=v1"
// +kubebuilder:subresource:status
// +kubebuilder:subresource:scale:specpath=.spec.replicas,statuspath=.status.replicas,selectorpath=.status.selector
// +kubebuilder:printcolumn:name="Cluster",type=string,JSONPath=".metadata.labels['cluster\\.x-k8s\\.io/cluster-name']"
// +kubebuilder:printcolumn:name="Available",type=string,JSONPath=".status.conditions[?(@.type=='Available')].status"
// +kubebuilder:printcolumn:name="Desired",type=integer,JSONPath=".spec.replicas"
// +kubebuilder:printcolumn:name="Current",type=integer,JSONPath=".status.replicas"
// +kubebuilder:printcolumn:name="Ready",type=integer,JSONPath=".status.readyReplicas"
// +kubebuilder:printcolumn:name="Up-to-date",type=integer,JSONPath=".status.upToDateReplicas"
// +kubebuilder:printcolumn:name="Version",type=string,JSONPath=".spec.version"
// +kubebuilder:printcolumn:name="Age",type=date,JSONPath=".metadata.creationTimestamp"
// +kubebuilder:validation:XValidation:rule="self.metadata.name.size() <= 57",message="the name has at most 57 characters, since the machines' names add six"
// +kubebuilder:validation:XValidation:rule="!oldSelf.?status.?bootstrapped.orValue(false) || !self.spec.keelsonConfigSpec.?config.?cni.hasValue() || (oldSelf.spec.keelsonConfigSpec.?config.?cni.hasValue() ? self.spec.keelsonConfigSpec.config.cni == oldSelf.spec.keelsonConfigSpec.config.cni : self.spec.keelsonConfigSpec.config.cni == 'flannel')",message="config.cni was fixed when the cluster started"
// +kubebuilder:validation:XValidation:rule="!oldSelf.?status.?bootstrapped.orValue(false) || !self.spec.keelsonConfigSpec.?config.?flannel.?backend.hasValue() || (oldSelf.spec.keelsonConfigSpec.?config.?flannel.?backend.hasValue() ? self.spec.keelsonConfigSpec.config.flannel.backend == oldSelf.spec.keelsonConfigSpec.config.flannel.backend : self.spec.keelsonConfigSpec.config.flannel.backend == 'vxlan')",message="config.flannel.backend was fixed when the cluster started"
// +kubebuilder:validation:XValidation:rule="!oldSelf.?status.?bootstrapped.orValue(false) || !self.spec.keelsonConfigSpec.?config.?clusterDomain.hasValue() || (oldSelf.spec.keelsonConfigSpec.?config.?clusterDomain.hasValue() ? self.spec.keelsonConfigSpec.config.clusterDomain == oldSelf.spec.keelsonConfigSpec.config.clusterDomain : self.spec.keelsonConfigSpec.config.clusterDomain == 'cluster.local')",message="config.clusterDomain was fixed when the cluster started"
// +kubebuilder:validation:XValidation:rule="!oldSelf.?status.?bootstrapped.orValue(false) || !self.spec.keelsonConfigSpec.?config.?clusterDNS.hasValue() || oldSelf.spec.keelsonConfigSpec.?config.?clusterDNS.hasValue() && self.spec.keelsonConfigSpec.config.clusterDNS == oldSelf.spec.keelsonConfigSpec.config.clusterDNS",message="config.clusterDNS was fixed when the cluster started"
// +kubebuilder:validation:XValidation:rule="!oldSelf.?status.?bootstrapped.orValue(false) || !self.spec.keelsonConfigSpec.?config.?podCIDR.hasValue() || oldSelf.spec.keelsonConfigSpec.?config.?podCIDR.hasValue() && self.spec.keelsonConfigSpec.config.podCIDR == oldSelf.spec.keelsonConfigSpec.config.podCIDR",message="config.podCIDR was fixed when the cluster started"
// +kubebuilder:validation:XValidation:rule="!oldSelf.?status.?bootstrapped.orValue(false) || !self.spec.keelsonConfigSpec.?config.?serviceCIDR.hasValue() || oldSelf.spec.keelsonConfigSpec.?config.?serviceCIDR.hasValue() && self.spec.keelsonConfigSpec.config.serviceCIDR == oldSelf.spec.keelsonConfigSpec.config.serviceCIDR",message="config.serviceCIDR was fixed when the cluster started"
type KeelsonControlPlane struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitzero"`
	// +required
	Spec   KeelsonControlPlaneSpec   `json:"spec"`
	Status KeelsonControlPlaneStatus `json:"status,omitzero"`
}

// KeelsonControlPlaneSpec is what the servers are to be.
// +kubebuilder:validation:XValidation:rule="self.replicas >= 3 || self.rollout.strategy.type != 'RollingUpdate' || !(string(self.rollout.strategy.rollingUpdate.maxSurge) in ['0', '0%'])",message="maxSurge 0 needs at least 3 replicas, since the only server cannot go before another has come"
type KeelsonControlPlaneSpec struct {
	// Replicas is the number of servers.
	// +kubebuilder:default=1
	// +kubebuilder:validation:Minimum=1
	// +kubebuilder:validation:Maximum=9
	// +kubebuilder:validation:XValidation:rule="self % 2 == 1",message="replicas must be odd: etcd tolerates no more failures with an even number than with one fewer"
	Replicas int32 `json:"replicas,omitempty"`
	// Version is that of Kubernetes.
	// +required
	// +kubebuilder:validation:Pattern=`^v[0-9]+\.[0-9]+\.[0-9]+([-+][0-9A-Za-z.+-]+)?$`
	// +kubebuilder:validation:MaxLength=64
	Version string `json:"version"`
	// MachineTemplate shapes the Machines.
	// +required
	MachineTemplate MachineTemplate `json:"machineTemplate"`
	// KeelsonConfigSpec is what each is given. A change replaces them.
	// +kubebuilder:default={}
	KeelsonConfigSpec bootstrapv1.KeelsonConfigSpec `json:"keelsonConfigSpec,omitzero"`
	// Rollout says how they are replaced.
	// +kubebuilder:default={}
	Rollout Rollout `json:"rollout,omitzero"`
}

// MachineTemplate shapes Machines. Only a change of infrastructureRef replaces them.
type MachineTemplate struct {
	ObjectMeta clusterv1.ObjectMeta `json:"metadata,omitzero"`
	// +required
	Spec MachineSpec `json:"spec"`
}

// MachineSpec is the part of a Machine's that can be chosen.
type MachineSpec struct {
	// InfrastructureRef names a machine template of the infrastructure provider.
	// +required
	InfrastructureRef clusterv1.ContractVersionedObjectReference `json:"infrastructureRef"`
	MachineOptions    `json:",inline"`
}

// MachineOptions reach the Machines that there are.
type MachineOptions struct {
	// ReadinessGates are more conditions for a Machine to be Ready.
	// +listType=map
	// +listMapKey=conditionType
	// +kubebuilder:validation:MaxItems=32
	ReadinessGates []clusterv1.MachineReadinessGate `json:"readinessGates,omitempty"`
	// Taints are those that Cluster API keeps on the Nodes. They need its feature gate MachineTaintPropagation.
	// +listType=map
	// +listMapKey=key
	// +listMapKey=effect
	// +kubebuilder:validation:MaxItems=64
	Taints []clusterv1.MachineTaint `json:"taints,omitempty"`
	// Deletion bounds the steps of a Machine's deletion.
	Deletion clusterv1.MachineDeletionSpec `json:"deletion,omitzero"`
}

// Rollout says when and how machines are replaced.
type Rollout struct {
	// After makes the machines that are older than this time outdated, once it has come.
	After metav1.Time `json:"after,omitzero"`
	// +kubebuilder:default={}
	Strategy Strategy `json:"strategy,omitzero"`
}

// Strategy says how outdated machines are replaced.
type Strategy struct {
	// Type is RollingUpdate, or OnDelete to wait until you delete each.
	// +kubebuilder:validation:Enum=RollingUpdate;OnDelete
	// +kubebuilder:default=RollingUpdate
	Type string `json:"type,omitempty"`
	// RollingUpdate counts only for that type.
	// +kubebuilder:default={}
	RollingUpdate RollingUpdate `json:"rollingUpdate,omitzero"`
}

// RollingUpdate replaces one machine at a time.
type RollingUpdate struct {
	// MaxSurge is 1 for the new machine to come first, or 0 for the old one to go first. Any percentage but 0% means 1.
	// +kubebuilder:validation:Schemaless
	// +kubebuilder:validation:XIntOrString
	// +kubebuilder:validation:XValidation:rule="string(self).matches('^([01]|([1-9]?[0-9]|100)%)$')",message="maxSurge is 0, 1 or a percentage, since etcd takes one new member at a time"
	// +kubebuilder:default=1
	MaxSurge *int32 `json:"maxSurge,omitempty"`
}

// UnmarshalJSON turns a percentage into the number of machines that it means.
func (r *RollingUpdate) UnmarshalJSON(data []byte) error {
	var given struct {
		MaxSurge *intstr.IntOrString `json:"maxSurge"`
	}
	if err := json.Unmarshal(data, &given); err != nil || given.MaxSurge == nil {
		return err
	}
	r.MaxSurge = new(int32(1))
	if text := given.MaxSurge.String(); text == "0" || text == "0%" {
		r.MaxSurge = new(int32(0))
	}
	return nil
}

// KeelsonControlPlaneStatus is what the servers are.
type KeelsonControlPlaneStatus struct {
	// Initialization says whether the cluster has ever answered.
	Initialization Initialization `json:"initialization,omitzero"`
	// Bootstrapped says the same.
	Bootstrapped bool `json:"bootstrapped,omitempty"`
	// Selector selects the Machines.
	Selector string `json:"selector,omitempty"`
	// Replicas counts them.
	Replicas *int32 `json:"replicas,omitempty"`
	// ReadyReplicas counts those that are Ready.
	ReadyReplicas *int32 `json:"readyReplicas,omitempty"`
	// AvailableReplicas counts those that are Available.
	AvailableReplicas *int32 `json:"availableReplicas,omitempty"`
	// UnavailableReplicas is how many more would have to be Available for all that are wanted.
	UnavailableReplicas *int32 `json:"unavailableReplicas,omitempty"`
	// UpToDateReplicas counts those that are as the spec says.
	UpToDateReplicas *int32 `json:"upToDateReplicas,omitempty"`
	// Version is the oldest of their versions of Kubernetes.
	Version string `json:"version,omitempty"`
	// Versions counts them by their version of Kubernetes, the oldest first.
	// +listType=map
	// +listMapKey=version
	Versions []clusterv1.StatusVersion `json:"versions,omitempty"`
	// ObservedGeneration is the one that this status is about.
	ObservedGeneration int64 `json:"observedGeneration,omitempty"`
	// Conditions are Available, SpecValid, EtcdClusterHealthy, MachinesReady, MachinesUpToDate, RollingOut, ScalingUp, ScalingDown,
	// Remediating, RecoveryKeyKept, SecretsUsed, Deleting and Paused.
	// +listType=map
	// +listMapKey=type
	Conditions []metav1.Condition `json:"conditions,omitempty"`
}

// Initialization is Cluster API's.
type Initialization struct {
	ControlPlaneInitialized bool `json:"controlPlaneInitialized,omitempty"`
}

// KeelsonControlPlaneTemplate is what a ClusterClass makes a KeelsonControlPlane from.
// +kubebuilder:object:root=true
// +kubebuilder:resource:categories=cluster-api
// +kubebuilder:metadata:labels="cluster.x-k8s.io/v1beta2=v1"
type KeelsonControlPlaneTemplate struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitzero"`
	// +required
	Spec KeelsonControlPlaneTemplateSpec `json:"spec"`
}

// KeelsonControlPlaneTemplateSpec holds the template.
type KeelsonControlPlaneTemplateSpec struct {
	// +required
	Template KeelsonControlPlaneTemplateResource `json:"template"`
}

// KeelsonControlPlaneTemplateResource is the template.
type KeelsonControlPlaneTemplateResource struct {
	ObjectMeta clusterv1.ObjectMeta `json:"metadata,omitzero"`
	// +kubebuilder:default={}
	Spec ClassSpec `json:"spec,omitzero"`
}

// ClassSpec is a KeelsonControlPlaneSpec without what the topology gives: the replicas, the version and the infrastructure.
type ClassSpec struct {
	MachineTemplate   ClassMachineTemplate          `json:"machineTemplate,omitzero"`
	KeelsonConfigSpec bootstrapv1.KeelsonConfigSpec `json:"keelsonConfigSpec,omitzero"`
	Rollout           Rollout                       `json:"rollout,omitzero"`
}

// ClassMachineTemplate is a MachineTemplate without the infrastructure.
type ClassMachineTemplate struct {
	ObjectMeta clusterv1.ObjectMeta `json:"metadata,omitzero"`
	Spec       MachineOptions       `json:"spec,omitzero"`
}

// KeelsonControlPlaneList is a list of them.
// +kubebuilder:object:root=true
type KeelsonControlPlaneList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata,omitzero"`
	Items           []KeelsonControlPlane `json:"items"`
}

// KeelsonControlPlaneTemplateList is a list of them.
// +kubebuilder:object:root=true
type KeelsonControlPlaneTemplateList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata,omitzero"`
	Items           []KeelsonControlPlaneTemplate `json:"items"`
}
