package chartobjects

import (
	"context"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"maps"
	"net/url"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	v1 "keelson.dev/keelson/pkg/apis/config/v1"
	"keelson.dev/keelson/pkg/internal/model/registries"
	"keelson.dev/keelson/pkg/internal/network/registryproxy"
)

// access holds the fields of a HelmChart that say how its repository is reached.
type access struct {
	RepoCA                string                      `json:"repoCA"`
	RepoCAConfigMap       corev1.LocalObjectReference `json:"repoCAConfigMap"`
	AuthSecret            corev1.LocalObjectReference `json:"authSecret"`
	AuthPassCredentials   bool                        `json:"authPassCredentials"`
	DockerRegistrySecret  corev1.LocalObjectReference `json:"dockerRegistrySecret"`
	InsecureSkipTLSVerify bool                        `json:"insecureSkipTLSVerify"`
	PlainHTTP             bool                        `json:"plainHTTP"`
}

// location says where the chart is, in the config's terms.
func (s spec) location() v1.Chart {
	switch {
	case strings.Contains(s.Chart, "://"):
		return v1.Chart{Chart: s.Chart, Version: s.Version}
	case strings.HasPrefix(s.Repo, "oci://"):
		return v1.Chart{Chart: strings.TrimSuffix(s.Repo, "/") + "/" + s.Chart, Version: s.Version}
	}
	return v1.Chart{Chart: s.Chart, Repository: s.Repo, Version: s.Version}
}

// withAccess lays a HelmChart's credentials and certificates over the server's registries.yaml.
func (r reader) withAccess(ctx context.Context, s spec) (registryproxy.Source, error) {
	from, at := r.registries, s.location()
	if at.Repository == "" {
		at.Repository = at.Chart
	}
	address, err := url.Parse(at.Repository)
	if err != nil || address.Host == "" {
		return from, fmt.Errorf("repo or chart is not a URL; write it as https://HOST/PATH")
	} else if s.access == (access{}) {
		return from, nil
	}
	host := registries.Canonical(address.Host)
	entry := from.Config.Hosts[host]
	entry.CA, entry.Insecure = s.RepoCA, entry.Insecure || s.InsecureSkipTLSVerify
	if name := s.RepoCAConfigMap.Name; name != "" {
		found, err := r.api.CoreV1().ConfigMaps(metav1.NamespaceSystem).Get(ctx, name, metav1.GetOptions{})
		if err != nil {
			return from, fmt.Errorf("repoCAConfigMap: %w", err)
		}
		entry.CA += "\n" + strings.Join(slices.Collect(maps.Values(found.Data)), "\n")
	}
	field, name := "authSecret", s.AuthSecret.Name
	if address.Scheme == "oci" && s.DockerRegistrySecret.Name != "" {
		field, name = "dockerRegistrySecret", s.DockerRegistrySecret.Name
	}
	if name != "" {
		secret, err := r.api.CoreV1().Secrets(metav1.NamespaceSystem).Get(ctx, name, metav1.GetOptions{})
		if err != nil {
			return from, fmt.Errorf("%s: %w", field, err)
		} else if entry.User, entry.Secret = credentialsIn(secret, host); entry.Secret == "" {
			return from, fmt.Errorf("%s: the Secret %s has no password for %s; add one", field, name, host)
		}
	}
	from.Config.Hosts = maps.Collect(maps.All(from.Config.Hosts))
	from.Config.Hosts[host] = entry
	if s.AuthPassCredentials {
		from.ForAllHosts = &entry
	}
	if s.PlainHTTP {
		from.Config.Mirrors = map[string]registries.Mirror{host: {Endpoints: []registries.Address{{Scheme: "http", Host: address.Host, Path: registries.APIPath}}}}
		from.Config.NoFallback = true
	}
	return from, nil
}

// credentialsIn reads a Secret of the type basic-auth or dockerconfigjson.
func credentialsIn(secret *corev1.Secret, host string) (user, password string) {
	var config struct {
		Auths map[string]struct{ Username, Password, Auth string }
	}
	_ = json.Unmarshal(secret.Data[corev1.DockerConfigJsonKey], &config) // then it has no entry
	for name, entry := range config.Auths {
		name, _, _ = strings.Cut(strings.TrimPrefix(strings.TrimPrefix(name, "https://"), "http://"), "/")
		if pair, _ := base64.StdEncoding.DecodeString(entry.Auth); registries.Canonical(name) == host && entry.Password == "" {
			user, password, _ = strings.Cut(string(pair), ":")
			return user, password
		} else if registries.Canonical(name) == host {
			return entry.Username, entry.Password
		}
	}
	return string(secret.Data[corev1.BasicAuthUsernameKey]), string(secret.Data[corev1.BasicAuthPasswordKey])
}
