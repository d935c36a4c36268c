package render

import (
	"cmp"
	"maps"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"

	"keelson.dev/keelson/pkg/internal/model/component"
	"keelson.dev/keelson/pkg/internal/model/layout"
)

// APIServer is the API server's static pod.
func (in Input) APIServer() StaticPod {
	at := in.Layout.PKI
	ofKeys, filesOfKeys := in.accessArgs()
	args, filesOfProfile := in.apiServerProfileArgs(ofKeys)
	c := controlPlanePod{
		name: component.APIServer, port: layout.APIPort, live: "/livez", ready: "/readyz", cpu: "250m",
		extraArgs: args, moreFiles: slices.Concat(filesOfProfile, filesOfKeys),
		watched: []string{filepath.Dir(in.Layout.EncryptionConfig)}, writable: in.pluginDirs(),
		flags: flags{
			"advertise-address":        cmp.Or(in.Config.AdvertiseAddress, in.Node.Address().String()),
			"service-cluster-ip-range": in.Node.ServiceCIDR.String(),
			"etcd-servers":             localURL(layout.EtcdClientPort),
			"enable-admission-plugins": "NodeRestriction",
			"allow-privileged":         "true",
			"service-account-issuer":   "https://kubernetes.default.svc." + in.Node.ClusterDomain,

			"kubelet-preferred-address-types": "InternalIP,ExternalIP,Hostname",
			// Otherwise open watches hold up every restart for a minute.
			"shutdown-watch-termination-grace-period": "2s",

			"encryption-provider-config":                  in.Layout.EncryptionConfig,
			"encryption-provider-config-automatic-reload": "true",

			"enable-aggregator-routing":          "true", // so aggregation does not depend on kube-proxy
			"requestheader-allowed-names":        frontProxyUser,
			"requestheader-username-headers":     "X-Remote-User",
			"requestheader-group-headers":        "X-Remote-Group",
			"requestheader-extra-headers-prefix": "X-Remote-Extra-",
		},
		files: flags{
			"client-ca-file":                   at("ca.crt"),
			"tls-cert-file":                    at("apiserver.crt"),
			"tls-private-key-file":             at("apiserver.key"),
			"etcd-cafile":                      at("etcd/ca.crt"),
			"etcd-certfile":                    at("apiserver-etcd-client.crt"),
			"etcd-keyfile":                     at("apiserver-etcd-client.key"),
			"kubelet-certificate-authority":    at("ca.crt"),
			"kubelet-client-certificate":       at("apiserver-kubelet-client.crt"),
			"kubelet-client-key":               at("apiserver-kubelet-client.key"),
			"requestheader-client-ca-file":     at("front-proxy-ca.crt"),
			"proxy-client-cert-file":           at("front-proxy-client.crt"),
			"proxy-client-key-file":            at("front-proxy-client.key"),
			"service-account-key-file":         at("sa.pub"),
			"service-account-signing-key-file": at("sa.key"),
		},
	}
	if in.Node.Bound {
		c.flags["bind-address"] = in.Node.Address().String()
	}
	if in.Config.NodePortRange != "" {
		c.flags["service-node-port-range"] = in.Config.NodePortRange
	}
	if in.OwnsAuthorization() {
		c.flags["authorization-config"], c.watched = in.authorizationPath(), append(c.watched, in.authorizationDir())
	} else if !in.hasAPIServerArg("--authorization-config") {
		c.flags["authorization-mode"] = "Node,RBAC"
	}
	// Mount the audit log's directory, but never over the container's own root, /dev or /proc, as for /dev/stdout.
	if log, _ := Value(c.extraArgs, "audit-log-path"); filepath.IsAbs(log) && !regexp.MustCompile(`^/($|dev|proc)(/|$)`).MatchString(filepath.Dir(log)) {
		c.writable = append(c.writable, filepath.Dir(log))
	}
	// The kubelet's probes have no credentials, so without anonymous access they can only test the port.
	anonymous, _ := Value(c.extraArgs, "anonymous-auth")
	allowed, err := strconv.ParseBool(anonymous)
	c.portOnly = err == nil && !allowed
	given := in.Config.APIServer
	given.ExtraMounts = append(in.profileMounts(), given.ExtraMounts...)
	if policy := in.Config.AuditPolicy; policy != "" {
		given.ExtraMounts = append([]string{policy + ":" + policy + ":ro"}, given.ExtraMounts...)
	}
	return adjust(in.staticPod(c), given)
}

// ControllerManager is the controller manager's static pod.
func (in Input) ControllerManager() StaticPod {
	at := in.Layout.PKI
	c := in.controller(component.ControllerManager, "controller-manager", layout.ControllerManagerPort)
	c.live, c.ready, c.cpu = "/healthz", "/healthz", "200m"
	c.extraArgs, c.moreFiles = in.withProfileFlags(in.Profile().ControllerManagerFlags, in.Config.ControllerManager.ExtraArgs)
	maps.Copy(c.flags, flags{
		"use-service-account-credentials": "true",
		"allocate-node-cidrs":             "true",
		"cluster-cidr":                    in.Node.PodCIDR.String(),
		"service-cluster-ip-range":        in.Node.ServiceCIDR.String(),
		// At its start the controller manager creates an account and a token for each of about forty controllers.
		"kube-api-qps":   "200",
		"kube-api-burst": "400",
		// The controller manager always creates this directory, and its root file system is read-only.
		"flex-volume-plugin-dir": "/tmp",
	})
	maps.Copy(c.files, flags{
		"root-ca-file":                     at("ca.crt"),
		"cluster-signing-cert-file":        at("ca.crt"),
		"cluster-signing-key-file":         at("ca.key"),
		"service-account-private-key-file": at("sa.key"),
	})
	if name := in.Config.CloudProvider.Name; name != "" {
		c.flags["cloud-provider"] = name
	}
	return adjust(in.staticPod(c), in.Config.ControllerManager)
}

// Scheduler is the scheduler's static pod.
func (in Input) Scheduler() StaticPod {
	c := in.controller(component.Scheduler, "scheduler", layout.SchedulerPort)
	c.live, c.ready, c.cpu = "/livez", "/readyz", "100m"
	c.extraArgs, c.moreFiles = in.withProfileFlags(in.Profile().SchedulerFlags, in.Config.Scheduler.ExtraArgs)
	return adjust(in.staticPod(c), in.Config.Scheduler)
}

// controller returns the settings that the controller manager and the scheduler have in common.
func (in Input) controller(name, fileName string, port int) controlPlanePod {
	at, kubeconfig := in.Layout.PKI, in.Layout.Kubeconfig(fileName)
	return controlPlanePod{
		name: name, port: port,
		flags: flags{
			"bind-address": in.MetricsAddress().String(),
			// The lookup is fatal while the API server is down, and client-ca-file already supplies the CA.
			"authentication-skip-lookup": "true",
		},
		files: flags{
			"kubeconfig":                kubeconfig,
			"authentication-kubeconfig": kubeconfig,
			"authorization-kubeconfig":  kubeconfig,
			"client-ca-file":            at("ca.crt"),
			"tls-cert-file":             at(fileName + ".crt"),
			"tls-private-key-file":      at(fileName + ".key"),
		},
	}
}
