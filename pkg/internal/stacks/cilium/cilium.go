// Package cilium renders the stack of Cilium's agent and operator, for a cluster with `cni: cilium`. The objects are in
// manifests/cilium.
package cilium

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/apimachinery/pkg/util/validation"

	"keelson.dev/keelson/pkg/internal/model/stack"
	"keelson.dev/keelson/pkg/internal/stacks/addon"
)

// Name is the stack's name, and the value of the config key cni that asks for it.
const Name = "cilium"

// Wanted is the stack's condition.
func Wanted(s stack.Settings) bool { return s.PodNetwork == Name }

type values struct {
	Image         string `json:"image"`
	OperatorImage string `json:"operatorImage"`
	// Config holds the agent's and the operator's settings, by the names of their flags.
	Config map[string]any `json:"config"`
}

// Render is the stack's StackFunc.
func Render(c stack.Context) (map[string][]byte, error) {
	repository := cmp.Or(c.SystemRegistry, "quay.io") + "/cilium/"
	given := values{Image: repository + "cilium:" + c.Versions.Cilium, OperatorImage: repository + "operator-generic:" + c.Versions.Cilium}
	if err := errors.Join(c.DecodeValues(&given), addon.CheckImage("image", given.Image), addon.CheckImage("operatorImage", given.OperatorImage)); err != nil {
		return nil, err
	}
	var (
		role     rbacv1.Role
		config   corev1.ConfigMap
		agent    appsv1.DaemonSet
		operator appsv1.Deployment
	)
	files, err := addon.Load(Name, addon.Objects{"04-role.yaml": &role, "11-configmap.yaml": &config, "12-daemonset.yaml": &agent, "13-deployment.yaml": &operator})
	if err != nil {
		return nil, err
	}
	setClusterSettings(config.Data, c)
	if err := setUserSettings(config.Data, given.Config); err != nil {
		return nil, err
	}

	agentPod, operatorPod := &agent.Spec.Template, &operator.Spec.Template
	agentPod.Spec.InitContainers[0].Image, agentPod.Spec.Containers[0].Image = given.Image, given.Image
	if agent := agentPod.Spec.Containers[0]; config.Data["enable-ipv4"] == "false" {
		// Without IPv4 the agent listens only here.
		for _, probe := range []*corev1.Probe{agent.StartupProbe, agent.ReadinessProbe, agent.LivenessProbe} {
			probe.HTTPGet.Host = "::1"
		}
	}
	if announces, _ := strconv.ParseBool(config.Data["enable-l2-announcements"]); announces {
		role.Rules = append(role.Rules, addon.Rule("coordination.k8s.io", "leases", "create get update list delete"))
	}
	addon.SetHostPath(&agentPod.Spec, "cni-programs", c.Paths.CNIBinDir)
	addon.SetHostPath(&agentPod.Spec, "cni-config", c.Paths.CNIConfDir)
	operatorPod.Spec.Containers[0].Image = given.OperatorImage
	for _, pod := range []*corev1.PodTemplateSpec{agentPod, operatorPod} {
		addon.SetHostPath(&pod.Spec, "kubeconfig", c.Paths.PodKubeconfig)
		addon.RestartOn(pod, config.Data)
	}
	return files.Render()
}

func setClusterSettings(config map[string]string, c stack.Context) {
	has4, has6 := strconv.FormatBool(strings.Contains(c.PodCIDR, ".")), strconv.FormatBool(strings.Contains(c.PodCIDR, ":"))
	config["enable-ipv4"], config["k8s-require-ipv4-pod-cidr"] = has4, has4
	config["enable-ipv6"], config["k8s-require-ipv6-pod-cidr"] = has6, has6
	config["enable-k8s-networkpolicy"] = strconv.FormatBool(!slices.Contains(c.Disabled, "network-policy"))
	if slices.Contains(c.Disabled, "kube-proxy") {
		config["kube-proxy-replacement"] = "true"
	} else {
		config["cni-chaining-mode"] = "portmap" // Cilium handles host ports itself only when it replaces kube-proxy
	}
}

// setUserSettings applies the value config. A null deletes a setting.
func setUserSettings(config map[string]string, given map[string]any) error {
	for _, name := range slices.Sorted(maps.Keys(given)) {
		if len(validation.IsConfigMapKey(name)) > 0 || strings.HasPrefix(name, "-") {
			return fmt.Errorf("config has %.100q; write the name of a flag of Cilium's, without the dashes before it", name)
		}
		switch value := given[name].(type) {
		case nil:
			delete(config, name)
		case float64:
			config[name] = strconv.FormatFloat(value, 'f', -1, 64)
		case string, bool, int64:
			config[name] = fmt.Sprint(value)
		default:
			return fmt.Errorf("config.%s must be a single value; write it as the flag takes it, in quotes", name)
		}
	}
	return nil
}
