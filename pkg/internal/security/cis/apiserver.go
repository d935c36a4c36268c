package cis

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net/http"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strings"

	apiserverv1 "k8s.io/apiserver/pkg/apis/apiserver/v1"
	"sigs.k8s.io/yaml"

	"keelson.dev/keelson/pkg/internal/host/nodestate"
	"keelson.dev/keelson/pkg/internal/model/component"
	"keelson.dev/keelson/pkg/internal/model/layout"
	"keelson.dev/keelson/pkg/internal/security/audit"
)

const api = component.APIServer

func apiServer() []audit.Check {
	flag := func(id, title, name, fallback string, good func(string) bool) audit.Check {
		return argument(id, title, api, name, flagIs(api, name, fallback, good))
	}
	files := func(id, title string, names ...string) audit.Check {
		return argument(id, title, api, strings.Join(names, " and --"), namesPEM(api, names...))
	}
	authorizes := func(id, title, mode string, want bool) audit.Check {
		return argument(id, title, api, "authorization-mode", of(api, hasAuthorizer(mode, want)))
	}
	plugin := func(id, title, name string, byDefault, want bool) audit.Check {
		return argument(id, title, api, "enable-admission-plugins or --disable-admission-plugins", of(api, hasPlugin(name, byDefault, want)))
	}
	address := func(env audit.Env) string {
		return netip.AddrPortFrom(nodestate.Installed(layout.New(env.Layout.DataDir)).LocalAPI(), layout.APIPort).String()
	}
	return []audit.Check{
		withProfile(argument("1.2.1", "The API refuses anonymous callers, probes aside", api, "anonymous-auth",
			all(func(ctx context.Context, env audit.Env) audit.Verdict {
				return refusesAnonymous(ctx, address(env), "/version")
			}, of(api, opensOnlyProbes)))),
		flag("1.2.2", "There is no file of static tokens", "token-auth-file", "", func(path string) bool { return path == "" }),
		withProfile(plugin("1.2.3", "Services cannot claim external addresses", "DenyServiceExternalIPs", false, true)),
		files("1.2.4", "The API server shows kubelets a certificate", "kubelet-client-certificate", "kubelet-client-key"),
		files("1.2.5", "The API server verifies kubelets", "kubelet-certificate-authority"),
		authorizes("1.2.6", "No authorizer allows everything", "AlwaysAllow", false),
		authorizes("1.2.7", "Kubelets are held to their own nodes", "Node", true),
		authorizes("1.2.8", "RBAC decides", "RBAC", true),
		withProfile(plugin("1.2.9", "Events have a rate limit", "EventRateLimit", false, true)),
		plugin("1.2.10", "AlwaysAdmit is off", "AlwaysAdmit", false, false),
		judgement("1.2.11", "Pods cannot use images that others have pulled",
			"if tenants must not share images, add --enable-admission-plugins=AlwaysPullImages to apiServer.extraArgs; pods can then no longer run from imported or bundled images, CoreDNS among them",
			of(api, hasPlugin("AlwaysPullImages", false, true))),
		plugin("1.2.12", "Pods are given service accounts", "ServiceAccount", true, true),
		plugin("1.2.13", "Nothing is made in a namespace that is going", "NamespaceLifecycle", true, true),
		plugin("1.2.14", "Kubelets can change only their own objects", "NodeRestriction", false, true),
		flag("1.2.15", "The API server has no profiler", "profiling", "true", is(false)),
		withProfile(argument("1.2.16", "Requests are logged", api, "audit-log-path", of(api, keepsLog))),
		withProfile(flag("1.2.17", "That log is kept for 30 days", "audit-log-maxage", "", atLeast(30))),
		withProfile(flag("1.2.18", "Ten old files of it are kept", "audit-log-maxbackup", "", atLeast(10))),
		withProfile(flag("1.2.19", "Each of them may grow to 100 MB", "audit-log-maxsize", "", atLeast(100))),
		judgement("1.2.20", "Requests time out soon enough", "change --request-timeout in apiServer.extraArgs if it does not suit", flagIs(api, "request-timeout", "1m", anything)),
		flag("1.2.21", "Tokens of deleted service accounts are refused", "service-account-lookup", "true", is(true)),
		files("1.2.22", "Service account tokens have a key of their own", "service-account-key-file"),
		files("1.2.23", "The API server shows etcd a certificate", "etcd-certfile", "etcd-keyfile"),
		files("1.2.24", "The API server has a serving certificate", "tls-cert-file", "tls-private-key-file"),
		files("1.2.25", "The API server verifies clients' certificates", "client-ca-file"),
		files("1.2.26", "The API server verifies etcd", "etcd-cafile"),
		argument("1.2.27", "Secrets have an encryption config", api, "encryption-provider-config", of(api, encrypts(anything))),
		argument("1.2.28", "Secrets are encrypted with a sound provider", api, "encryption-provider-config",
			of(api, encrypts(func(provider string) bool { return slices.Contains([]string{"secretbox", "aescbc", "kms"}, provider) }))),
		withProfile(argument("1.2.29", "The API server takes only strong ciphers", api, "tls-cipher-suites",
			func(ctx context.Context, env audit.Env) audit.Verdict { return onlyStrongCiphers(ctx, address(env)) })),
		withProfile(flag("1.2.30", "Pods' tokens expire when they say", "service-account-extend-token-expiration", "true", is(false))),
	}
}

func refusesAnonymous(ctx context.Context, address, path string) audit.Verdict {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, "https://"+address+path, nil)
	if err != nil {
		return unseen(err)
	}
	// The request carries no secret, so the certificate need not be verified.
	response, err := (&http.Transport{TLSClientConfig: &tls.Config{InsecureSkipVerify: true}, DisableKeepAlives: true}).RoundTrip(request)
	if err != nil {
		return unseen(err)
	}
	defer response.Body.Close()
	return holds(response.StatusCode == http.StatusUnauthorized, "without credentials, %s answers %s", request.URL, response.Status)
}

func opensOnlyProbes(_ context.Context, r running) audit.Verdict {
	var config apiserverv1.AuthenticationConfiguration
	if path, evidence := r.flag("authentication-config", ""); path == "" {
		return verdict(audit.Pass, "%s", evidence)
	} else if _, err := r.config("authentication-config", &config); err != nil {
		return unseen(err)
	}
	var paths []string
	if config.Anonymous != nil {
		for _, condition := range config.Anonymous.Conditions {
			paths = append(paths, condition.Path)
		}
	}
	isOther := func(path string) bool { return !slices.Contains([]string{"/livez", "/readyz", "/healthz"}, path) }
	return holds(!slices.ContainsFunc(paths, isOther), "the paths that are open to them: %s", few(paths))
}

// config reads the file that a flag names. The decoder's error is left out, since it could quote a key.
func (r running) config(flag string, into any) (evidence string, err error) {
	path, evidence := r.flag(flag, "")
	if path == "" {
		return "", errors.New(evidence)
	}
	content, err := r.read(path)
	if err == nil && yaml.Unmarshal(content, into) != nil {
		err = fmt.Errorf("%s, which cannot be read", evidence)
	}
	return evidence, err
}

func hasAuthorizer(mode string, want bool) func(context.Context, running) audit.Verdict {
	return func(_ context.Context, r running) audit.Verdict {
		modes, source := r.items("authorization-mode"), "--authorization-mode"
		if path, _ := r.flag("authorization-config", ""); path != "" {
			var config apiserverv1.AuthorizationConfiguration
			if _, err := r.config("authorization-config", &config); err != nil {
				return unseen(err)
			}
			for _, each := range config.Authorizers {
				modes, source = append(modes, each.Type), path
			}
		} else if len(modes) == 0 {
			modes, source = []string{"AlwaysAllow"}, "its default"
		}
		return holds(slices.Contains(modes, mode) == want, "the authorizers are %s, by %s", strings.Join(modes, ", "), source)
	}
}

func hasPlugin(name string, byDefault, want bool) func(context.Context, running) audit.Verdict {
	return func(_ context.Context, r running) audit.Verdict {
		enabled, disabled := r.items("enable-admission-plugins"), r.items("disable-admission-plugins")
		on := slices.Contains(enabled, name) || byDefault && !slices.Contains(disabled, name)
		return holds(on == want, "admission plugins turned on: %s; turned off: %s", few(enabled), few(disabled))
	}
}

func keepsLog(_ context.Context, r running) audit.Verdict {
	path, evidence := r.flag("audit-log-path", "")
	if !filepath.IsAbs(path) {
		return holds(path == "-", "%s", evidence)
	}
	log, err := os.Stat(r.inside(path))
	if err != nil {
		return unseen(err)
	}
	return verdict(audit.Pass, "%s, which has %d bytes", evidence, log.Size())
}

func encrypts(sound func(provider string) bool) func(context.Context, running) audit.Verdict {
	return func(_ context.Context, r running) audit.Verdict {
		var config struct {
			Resources []struct {
				Resources []string
				Providers []map[string]any
			}
		}
		evidence, err := r.config("encryption-provider-config", &config)
		if err != nil {
			return unseen(err)
		}
		for _, entry := range config.Resources {
			if len(entry.Providers) > 0 && slices.ContainsFunc(entry.Resources, func(name string) bool { return name == "secrets" || name == "*." || name == "*.*" }) {
				for provider := range entry.Providers[0] {
					return holds(sound(provider), "%s, which writes Secrets with %s", evidence, provider)
				}
			}
		}
		return verdict(audit.Fail, "%s, which says nothing of Secrets", evidence)
	}
}
