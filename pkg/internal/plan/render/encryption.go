package render

import (
	"encoding/base64"
	"encoding/json"
	"fmt"
	"maps"
	"path/filepath"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	apiserverv1 "k8s.io/apiserver/pkg/apis/apiserver/v1"
	"sigs.k8s.io/yaml"

	"keelson.dev/keelson/pkg/internal/model/pki"
)

// EncryptionProviders lists a keyring's providers, starting with the provider that encrypts. There is no identity provider: Keelson
// never stores a Secret unencrypted, so an unencrypted Secret in etcd must have been planted.
func EncryptionProviders(ring pki.Keyring) ([]apiserverv1.ProviderConfiguration, error) {
	own := new(apiserverv1.SecretboxConfiguration)
	for _, key := range ring.Keys {
		own.Keys = append(own.Keys, apiserverv1.Key{Name: key.Name, Secret: base64.StdEncoding.EncodeToString(key.Secret)})
	}
	all := []apiserverv1.ProviderConfiguration{{Secretbox: own}}
	for _, name := range slices.Sorted(maps.Keys(ring.Providers)) {
		var providers []apiserverv1.ProviderConfiguration
		if json.Unmarshal(ring.Providers[name], &providers) != nil {
			return nil, fmt.Errorf("the keyring's providers %s are damaged", name)
		}
		if name == ring.Writer {
			all = append(providers, all...)
		} else {
			all = append(all, providers...)
		}
	}
	// The API server refuses two KMS plugins with the same name.
	plugins := map[string]bool{}
	return slices.DeleteFunc(all, func(p apiserverv1.ProviderConfiguration) bool {
		if p.KMS == nil {
			return false
		}
		defer func() { plugins[p.KMS.Name] = true }()
		return plugins[p.KMS.Name]
	}), nil
}

func (in Input) encryptionConfig() (File, error) {
	providers, err := EncryptionProviders(in.Secrets.Keyring)
	if err != nil {
		return File{}, err
	}
	content, err := yaml.Marshal(apiserverv1.EncryptionConfiguration{
		TypeMeta:  metav1.TypeMeta{APIVersion: apiserverv1.SchemeGroupVersion.String(), Kind: "EncryptionConfiguration"},
		Resources: []apiserverv1.ResourceConfiguration{{Resources: []string{"secrets"}, Providers: providers}},
	})
	return File{Path: in.Layout.EncryptionConfig, Mode: 0o600, Content: content, Secret: true}, err
}

// pluginDirs returns the directories that hold the sockets of KMS plugins.
func (in Input) pluginDirs() (dirs []string) {
	providers, _ := EncryptionProviders(in.Secrets.Keyring) // encryptionConfig reports the error
	for _, provider := range providers {
		if provider.KMS != nil && strings.HasPrefix(provider.KMS.Endpoint, "unix:///") && !strings.HasPrefix(provider.KMS.Endpoint, "unix:///@") {
			dirs = append(dirs, filepath.Dir(strings.TrimPrefix(provider.KMS.Endpoint, "unix://")))
		}
	}
	return dirs
}
