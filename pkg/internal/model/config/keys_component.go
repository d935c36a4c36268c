package config

import (
	"slices"

	v1 "keelson.dev/keelson/pkg/apis/config/v1"
)

// componentKeys lists the keys that adjust a single component, grouped by component.
func componentKeys() []key {
	all := sections()
	apiServer, manager, scheduler, kubelet, proxy, etcd := all[0], all[1], all[2], all[3], all[4], all[5]
	return slices.Concat(
		apiServer.ofPod(), manager.ofPod(), scheduler.ofPod(),
		kubelet.ofAny(), []key{
			{
				name: "kubelet.config", flag: "kubelet-setting", shape: entries, nests: true, checkEntry: checkKubeletSetting,
				usage: "setting of the kubelet's config file, as key.subkey=value",
				field: func(s *v1.Spec) any { return &s.Kubelet.Config },
			},
			{
				name: "kubelet.path", flag: "kubelet-path", check: checkFilePath,
				usage: "another kubelet to run (default: the built-in one)",
				field: func(s *v1.Spec) any { return &s.Kubelet.Path },
			},
		},
		proxy.ofAny(),
		etcd.ofAny(), []key{{
			name: "etcd.metrics", flag: "etcd-metrics", k3s: "etcd-expose-metrics", scope: ofServer, check: checkBool,
			usage: "true or false: serve etcd's metrics on the node's address, to anyone (default: false)",
			field: func(s *v1.Spec) any { return &s.Etcd.Metrics },
		}})
}

// section builds the keys of one component.
type section struct {
	name, flag, program string
	scope               scope
	inPod               bool
	of                  func(*v1.Spec) *v1.Component
}

func sections() []section {
	return []section{
		{"apiServer", "api-server", "kube-apiserver", ofServer, true, func(s *v1.Spec) *v1.Component { return &s.APIServer }},
		{"controllerManager", "controller-manager", "kube-controller-manager", ofServer, true, func(s *v1.Spec) *v1.Component { return &s.ControllerManager }},
		{"scheduler", "scheduler", "kube-scheduler", ofServer, true, func(s *v1.Spec) *v1.Component { return &s.Scheduler }},
		{"kubelet", "kubelet", "kubelet", ofNode, false, func(s *v1.Spec) *v1.Component { return &s.Kubelet }},
		{"kubeProxy", "kube-proxy", "kube-proxy", ofNode, false, func(s *v1.Spec) *v1.Component { return &s.KubeProxy }},
		{"etcd", "etcd", "etcd", ofServer, false, func(s *v1.Spec) *v1.Component { return &s.Etcd }},
	}
}

func (c section) ofAny() []key {
	return []key{
		{
			name: c.name + ".extraArgs", flag: c.flag + "-arg", k3s: c.program + "-arg", shape: arguments, scope: c.scope, check: checkArgument,
			usage: "extra argument for " + c.program + ", as name=value",
			field: func(s *v1.Spec) any { return &c.of(s).ExtraArgs },
		},
		{
			name: c.name + ".extraEnv", flag: c.flag + "-env", k3s: c.program + "-extra-env", shape: entries, scope: c.scope, checkEntry: checkVariable,
			usage: "environment variable of " + c.program + ", as NAME=value",
			field: func(s *v1.Spec) any { return &c.of(s).ExtraEnv },
		},
	}
}

// ofPod returns the keys of a component that runs as a static pod.
func (c section) ofPod() []key {
	return append(c.ofAny(),
		key{
			name: c.name + ".extraMounts", flag: c.flag + "-mount", k3s: c.program + "-extra-mount", shape: list, scope: c.scope, check: checkMount,
			usage: "path of the host for " + c.program + " to see, as HOST[:POD][:ro|rw]",
			field: func(s *v1.Spec) any { return &c.of(s).ExtraMounts },
		},
		key{
			name: c.name + ".resources", flag: c.flag + "-resource", shape: entries, nests: true, scope: c.scope, checkEntry: checkResource,
			usage: "request or limit of " + c.program + ", such as limits.memory=1Gi",
			field: func(s *v1.Spec) any { return &c.of(s).Resources },
		},
		key{
			name: c.name + ".image", flag: c.flag + "-image", k3s: c.program + "-image", scope: c.scope, check: checkImage,
			usage: "image of another " + c.program + " to run (default: the built-in one)",
			field: func(s *v1.Spec) any { return &c.of(s).Image },
		})
}
