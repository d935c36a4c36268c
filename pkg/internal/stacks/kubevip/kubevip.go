// Package kubevip renders the stack that announces floating addresses: kube-vip's static pod, the rights of its credential,
// and the objects in which kube-vip and the address pool keep their state. The objects are in manifests/kube-vip.
package kubevip

import (
	"cmp"
	"slices"
	"strings"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"

	"keelson.dev/keelson/pkg/internal/model/stack"
	"keelson.dev/keelson/pkg/internal/stacks/addon"
)

const (
	// Name is the stack's name.
	Name = "kube-vip"
	// PodFile is the file that holds the static pod.
	PodFile = "pod.yaml"

	policyFile, policyBindingFile = "2-pool-policy.yaml", "2-pool-policy-binding.yaml"
)

// Wanted is the stack's condition.
func Wanted(s stack.Settings) bool { return s.VIPAddress != "" || len(s.VIPPool) > 0 }

// Render is the stack's StackFunc.
func Render(c stack.Context) (map[string][]byte, error) {
	var (
		pod    corev1.Pod
		role   rbacv1.ClusterRole
		policy admissionv1.MutatingAdmissionPolicy
	)
	files, err := addon.Load(Name, addon.Objects{PodFile: &pod, "1-cluster-role.yaml": &role, policyFile: &policy})
	if err != nil {
		return nil, err
	}
	setPod(&pod.Spec, c)
	if len(c.VIPPool) == 0 {
		role.Rules = []rbacv1.PolicyRule{}
		return files.Render(policyFile, policyBindingFile)
	}
	setPool(&policy, c.VIPPoolCIDRs)
	return files.Render()
}

func setPod(pod *corev1.PodSpec, c stack.Context) {
	container := &pod.Containers[0]
	container.Image = cmp.Or(c.VIPImage, cmp.Or(c.SystemRegistry, "ghcr.io")+"/kube-vip/kube-vip:"+c.Versions.KubeVip)
	container.VolumeMounts[0].MountPath = c.Server.Kubeconfig
	addon.SetHostPath(pod, "kubeconfig", c.Server.Kubeconfig)
	if c.Server.SELinux {
		pod.SecurityContext.SELinuxOptions = &corev1.SELinuxOptions{Type: "spc_t"} // unconfined, to change the host's addresses
	}

	var unused []string
	if c.VIPAddress == "" {
		unused = append(unused, "address", "cp_enable", "port", "vip_leasename")
	}
	if len(c.VIPPool) == 0 {
		unused = append(unused, "svc_enable", "svc_leasename")
	}
	container.Env = slices.DeleteFunc(container.Env, func(v corev1.EnvVar) bool { return slices.Contains(unused, v.Name) })
	values := map[string]string{
		"address": c.VIPAddress, "k8s_config_file": c.Server.Kubeconfig, "vip_interface": c.Server.VIPLink, "vip_nodename": c.Server.Name,
	}
	for i, variable := range container.Env {
		container.Env[i].Value = cmp.Or(variable.Value, values[variable.Name])
	}
}

// setPool writes the pool into the policy's CEL, because match conditions cannot use a policy's variables.
func setPool(policy *admissionv1.MutatingAdmissionPolicy, cidrs []string) {
	var items []string
	for _, cidr := range cidrs {
		items = append(items, `cidr("`+cidr+`")`)
	}
	for i, condition := range policy.Spec.MatchConditions {
		policy.Spec.MatchConditions[i].Expression = strings.Replace(condition.Expression, "POOL", strings.Join(items, ", "), 1)
	}
}
