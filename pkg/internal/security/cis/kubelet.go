package cis

import (
	"cmp"
	"context"
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"net/netip"
	"os"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/client-go/tools/clientcmd"

	"keelson.dev/keelson/pkg/internal/host/nodestate"
	"keelson.dev/keelson/pkg/internal/host/supervise"
	"keelson.dev/keelson/pkg/internal/model/component"
	"keelson.dev/keelson/pkg/internal/model/layout"
	"keelson.dev/keelson/pkg/internal/model/pki"
	"keelson.dev/keelson/pkg/internal/security/audit"
)

// setting checks a value of the running kubelet. The value comes from its flag, or else from its config file, or else from the default.
func setting(flag, key, fallback string, judge func(r running, value, evidence string) audit.Verdict) look {
	return func(ctx context.Context, env audit.Env) audit.Verdict {
		return of(component.Kubelet, func(_ context.Context, r running) audit.Verdict {
			if len(r.values(flag)) > 0 {
				value, evidence := r.flag(flag, "")
				return judge(r, value, evidence)
			}
			var config map[string]any
			if _, err := r.config("config", &config); err != nil {
				return unseen(err)
			}
			path, _ := r.flag("config", "")
			value, evidence := fallback, fmt.Sprintf("%s does not set %s, which means %s", path, key, cmp.Or(fallback, "none"))
			if given, found, _ := unstructured.NestedFieldNoCopy(config, strings.Split(key, ".")...); found {
				value = fmt.Sprint(given)
				evidence = fmt.Sprintf("%s has %s: %s", path, key, value)
			}
			found := judge(r, value, evidence)
			if doubt := doubtOf(r, path, env); doubt != "" && found.Result == audit.Pass {
				return verdict(audit.Warn, "%s; but %s", found.Detail, doubt)
			}
			return found
		})(ctx, env)
	}
}

// doubtOf says why the running kubelet may not be using what its config file now holds.
func doubtOf(r running, config string, env audit.Env) string {
	file, fileErr := os.Stat(config)
	start, startErr := os.Stat(supervise.RecordPath(layout.New(env.Layout.DataDir).ChildrenDir, component.Kubelet))
	if len(r.values("config-dir")) > 0 {
		return "a drop-in in --config-dir may say otherwise"
	} else if fileErr == nil && startErr == nil && file.ModTime().After(start.ModTime()) {
		return "the file has been written since the kubelet started"
	}
	return ""
}

func settingIs(flag, key, fallback string, good func(string) bool) look {
	return setting(flag, key, fallback, func(_ running, value, evidence string) audit.Verdict { return holds(good(value), "%s", evidence) })
}

func kubelet() []audit.Check {
	const name = component.Kubelet
	value := func(id, title, flag, key, fallback string, good func(string) bool) audit.Check {
		return argument(id, title, name, flag, settingIs(flag, key, fallback, good))
	}
	return []audit.Check{
		argument("4.2.1", "The kubelet refuses anonymous callers", name, "anonymous-auth",
			func(ctx context.Context, env audit.Env) audit.Verdict {
				return refusesAnonymous(ctx, kubeletAddress(env), "/pods")
			}),
		value("4.2.2", "The kubelet authorizes its callers", "authorization-mode", "authorization.mode", "Webhook", func(mode string) bool { return mode == "Webhook" }),
		argument("4.2.3", "The kubelet verifies clients' certificates", name, "client-ca-file", setting("client-ca-file", "authentication.x509.clientCAFile", "", running.pem)),
		value("4.2.4", "The kubelet has no port without authentication", "read-only-port", "readOnlyPort", "0", func(port string) bool { return port == "0" }),
		judgement("4.2.5", "Idle streams are closed", "nothing on the kubelet: containerd serves the streams, and closes idle ones after four hours",
			settingIs("streaming-connection-idle-timeout", "streamingConnectionIdleTimeout", "4h", anything)),
		withProfile(value("4.2.6", "The kubelet may make its iptables chains", "make-iptables-util-chains", "makeIPTablesUtilChains", "true", is(true))),
		judgement("4.2.7", "The node goes by its host's name", "nothing, if that name is right: it is fixed at first boot, and the node's certificates carry it",
			flagIs(name, "hostname-override", "", anything)),
		judgement("4.2.8", "The kubelet may record enough events", "change --event-qps in kubelet.extraArgs if it does not suit", settingIs("event-qps", "eventRecordQPS", "50", anything)),
		argument("4.2.9", "The kubelet serves with a certificate of the cluster's CA", name, "tls-cert-file", servesTrusted),
		argument("4.2.10", "The kubelet's client certificate is renewed", name, "rotate-certificates",
			all(settingIs("rotate-certificates", "rotateCertificates", "", func(given string) bool { return !is(false)(given) }), of(name, hasTimeLeft))),
		withProfile(argument("4.2.11", "The kubelet renews its serving certificate", name, "rotate-server-certificates",
			setting("rotate-server-certificates", "serverTLSBootstrap", "false", func(r running, value, evidence string) audit.Verdict {
				return holds(is(true)(value) && gateIsOn(r, rotationGate), "%s; its feature gates: %s", evidence, few(r.items("feature-gates")))
			}))),
		withProfile(argument("4.2.12", "The kubelet takes only strong ciphers", name, "tls-cipher-suites",
			func(ctx context.Context, env audit.Env) audit.Verdict {
				return onlyStrongCiphers(ctx, kubeletAddress(env))
			})),
		withProfile(value("4.2.13", "A pod's processes are limited", "pod-max-pids", "podPidsLimit", "-1", atLeast(1))),
		withProfile(value("4.2.14", "Containers get the runtime's seccomp profile", "seccomp-default", "seccompDefault", "false", is(true))),
		argument("4.3.1", "kube-proxy's metrics are local", component.KubeProxy, "metrics-bind-address", configuredAs(component.KubeProxy, "metrics-bind-address", "metricsBindAddress", "127.0.0.1:10249", isLocal)),
	}
}

func kubeletAddress(env audit.Env) string {
	return netip.AddrPortFrom(nodestate.Installed(layout.New(env.Layout.DataDir)).LocalAPI(), layout.KubeletPort).String()
}

func servesTrusted(ctx context.Context, env audit.Env) audit.Verdict {
	state, err := handshake(ctx, kubeletAddress(env), new(tls.Config))
	if err != nil {
		return unseen(err)
	}
	ca, err := os.ReadFile(layout.New(env.Layout.DataDir).PKI("ca.crt"))
	if err != nil {
		return unseen(err)
	}
	roots, served := x509.NewCertPool(), state.PeerCertificates[0]
	roots.AppendCertsFromPEM(ca)
	if _, err := served.Verify(x509.VerifyOptions{Roots: roots}); err != nil {
		return verdict(audit.Fail, "it serves as %s: %v", served.Subject.CommonName, err)
	}
	return verdict(audit.Pass, "it serves as %s, until %s", served.Subject.CommonName, served.NotAfter.Format(time.DateOnly))
}

// hasTimeLeft looks at the certificate itself, because the supervisor renews it and not the kubelet.
func hasTimeLeft(_ context.Context, r running) audit.Verdict {
	path, _ := r.flag("kubeconfig", "")
	config, err := clientcmd.BuildConfigFromFlags("", cmp.Or(path, os.DevNull))
	if err != nil {
		return unseen(err)
	}
	certificate, err := pki.ParseCertificate(config.CertData)
	if err != nil {
		return verdict(audit.Fail, "%s: %v", path, err)
	}
	return holds(time.Until(certificate.NotAfter) > time.Since(pki.RenewalOf(certificate)),
		"the supervisor renews it, and it lasts until %s", certificate.NotAfter.Format(time.DateOnly))
}
