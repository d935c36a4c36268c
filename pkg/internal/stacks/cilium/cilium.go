// Package cilium renders the stack of Cilium's agent and operator, for a cluster with `cni: cilium`.
package cilium

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/validation"

	v1 "keelson.dev/keelson/pkg/apis/config/v1"
	"keelson.dev/keelson/pkg/internal/model/clusterinfo"
	"keelson.dev/keelson/pkg/internal/model/layout"
	"keelson.dev/keelson/pkg/internal/plan/render"
	"keelson.dev/keelson/pkg/internal/stacks/addon"
)

const (
	// Name is the stack's name.
	Name = clusterinfo.Cilium
	// Cilium's own tools look for these names and labels.
	configName = "cilium-config"
)

// Wanted reports whether a config asks for the stack.
func Wanted(spec v1.Spec) bool { return spec.CNI == clusterinfo.Cilium }

type values struct {
	Image         string `json:"image"`
	OperatorImage string `json:"operatorImage"`
	// Config holds the agent's and the operator's settings, by the names of their flags.
	Config map[string]any `json:"config"`
}

// Render is the stack's StackFunc.
func Render(c render.StackContext) (map[string][]byte, error) {
	repository := cmp.Or(c.SystemRegistry, "quay.io") + "/cilium/"
	given := values{Image: repository + "cilium:" + c.Versions.Cilium, OperatorImage: repository + "operator-generic:" + c.Versions.Cilium}
	if err := errors.Join(c.DecodeValues(&given), addon.CheckImage("image", given.Image), addon.CheckImage("operatorImage", given.OperatorImage)); err != nil {
		return nil, err
	}
	config, err := settings(c, given.Config)
	if err != nil {
		return nil, err
	}
	agent := addon.Addon{Name: Name, Labels: map[string]string{"k8s-app": Name}}
	operator := addon.Addon{Name: "cilium-operator", Labels: map[string]string{"io.cilium/app": "operator", "name": "cilium-operator"}}
	operating := operator.Deployment(operatorPod(c, given.OperatorImage), config)
	operating.Spec.Strategy.Type = "Recreate" // its port is the host's
	return addon.Files(slices.Concat(
		agent.Account(agent.Name, agentRules(), addon.Rule("", "configmaps", addon.Read)),
		operator.Account(operator.Name, operatorRules(), operatorRulesAtHome()...),
		[]runtime.Object{&corev1.ConfigMap{ObjectMeta: agent.Meta(configName), Data: config}, agent.DaemonSet(agentPod(c, given.Image), config), operating},
	)...)
}

func settings(c render.StackContext, given map[string]any) (map[string]string, error) {
	has4, has6 := strconv.FormatBool(strings.Contains(c.PodCIDR, ".")), strconv.FormatBool(strings.Contains(c.PodCIDR, ":"))
	config := map[string]string{
		"ipam": "kubernetes", "enable-ipv4": has4, "enable-ipv6": has6, "k8s-require-ipv4-pod-cidr": has4, "k8s-require-ipv6-pod-cidr": has6,
		"routing-mode": "tunnel", "tunnel-protocol": "vxlan", "identity-allocation-mode": "crd",
		"enable-k8s-networkpolicy":   strconv.FormatBool(!slices.Contains(c.Disabled, clusterinfo.NetworkPolicy)),
		"bpf-map-dynamic-size-ratio": "0.0025", "monitor-aggregation": "medium",
		"k8s-kubeconfig-path": kubeconfig, "procfs": "/host/proc", "bpf-root": bpfRoot, "cgroup-root": "/run/cilium/cgroupv2",
		"write-cni-conf-when-ready": "/host/etc/cni/net.d/05-cilium.conflist", "cni-exclusive": "true", "cni-log-file": runDir + "/cilium-cni.log",
		"operator-api-serve-addr": layout.Local(operatorPort), "agent-health-port": strconv.Itoa(agentPort),
	}
	if slices.Contains(c.Disabled, clusterinfo.KubeProxy) {
		config["kube-proxy-replacement"] = "true"
	} else {
		config["cni-chaining-mode"] = "portmap" // only the replacement has host ports of its own
	}
	for _, name := range slices.Sorted(maps.Keys(given)) {
		if len(validation.IsConfigMapKey(name)) > 0 || strings.HasPrefix(name, "-") {
			return nil, fmt.Errorf("config has %.100q; write the name of a flag of Cilium's, without the dashes before it", name)
		}
		switch value := given[name].(type) {
		case nil:
			delete(config, name)
		case float64:
			config[name] = strconv.FormatFloat(value, 'f', -1, 64)
		case string, bool, int64:
			config[name] = fmt.Sprint(value)
		default:
			return nil, fmt.Errorf("config.%s must be a single value; write it as the flag takes it, in quotes", name)
		}
	}
	return config, nil
}
