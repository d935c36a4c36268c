package v1

import (
	"k8s.io/apimachinery/pkg/util/json"

	configv1 "keelson.dev/keelson/pkg/apis/config/v1"
)

// NodeConfig has the keys of a node's configuration file.
// +kubebuilder:object:generate=false
// +kubebuilder:validation:XValidation:rule="!has(self.server) && !has(self.token) && !has(self.tokenFile)",message="server, token and tokenFile are set for each machine by the provider; remove them"
// +kubebuilder:validation:XValidation:rule="!has(self.agentToken)",message="agentToken is a credential; use agentTokenFile, with a file from a Secret"
// +kubebuilder:validation:XValidation:rule="!has(self.kubeconfig) || !has(self.kubeconfig.mode) || self.kubeconfig.mode.matches('^(0o|0)?[0-7]{1,3}$')",message="kubeconfig.mode takes octal digits up to 0777, in quotes"
type NodeConfig struct {
	configv1.Spec `json:",inline"`
}

// DeepCopyInto copies it. It goes through JSON, since the values of stacks and charts have no types, and panics if they are not JSON's.
func (in *NodeConfig) DeepCopyInto(out *NodeConfig) {
	content, err := json.Marshal(in)
	if *out = (NodeConfig{}); err == nil {
		err = json.Unmarshal(content, out)
	}
	if err != nil {
		panic(err)
	}
}
