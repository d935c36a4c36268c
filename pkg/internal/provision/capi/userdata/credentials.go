package userdata

import (
	"encoding/json"
	"fmt"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"keelson.dev/keelson/pkg/internal/model/config"
)

// This file turns the user's Secrets into files on the machine.

const registriesPath = "/etc/keelson/registries.yaml"

// addFile adds a file to the draft, and returns its path on the machine.
func (d *Draft) addFile(name string, content []byte) string {
	d.files = append(d.files, private(ownDir+name, content))
	return ownDir + name
}

func (d *Draft) addS3() error {
	const field, id, key = "s3SecretName", "aws_access_key_id", "aws_secret_access_key"
	if d.Spec.S3SecretName == "" {
		return nil
	}
	data, err := d.secret(field, d.Spec.S3SecretName, id, key)
	if err != nil {
		return err
	}
	paths := map[string]string{"credentialsFile": d.addFile("s3-credentials", fmt.Appendf(nil, "%s = %s\n%s = %s\n", id, text(data[id]), key, text(data[key])))}
	if ca := data["ca.crt"]; ca != nil {
		paths["caFile"] = d.addFile("s3-ca.crt", ca)
	}
	for name, path := range paths {
		if _, given, _ := unstructured.NestedFieldNoCopy(d.config, "snapshots", "s3", name); given || unstructured.SetNestedField(d.config, path, "snapshots", "s3", name) != nil {
			return fault(InvalidConfig, "%s takes the place of config.snapshots.s3.%s; remove one of them", field, name)
		}
	}
	return nil
}

// text drops the line break that `kubectl create secret --from-file` keeps.
func text(value []byte) string { return strings.TrimRight(string(value), "\r\n") }

func (d *Draft) addRegistries() error {
	if len(d.Spec.Registries) == 0 {
		return nil
	} else if _, given, _ := unstructured.NestedFieldNoCopy(d.config, "registries", "file"); given {
		return fault(InvalidConfig, "registries takes the place of config.registries.file; remove one of them")
	}
	mirrors, configs := map[string]any{}, map[string]any{}
	for i, registry := range d.Spec.Registries {
		if len(registry.Mirrors) > 0 {
			mirrors[registry.Host] = map[string]any{"endpoint": registry.Mirrors}
		}
		if registry.SecretName != "" {
			var err error
			if configs[registry.Host], err = d.access(i); err != nil {
				return err
			}
		}
	}
	content, err := json.MarshalIndent(map[string]any{"mirrors": mirrors, "configs": configs}, "", "  ")
	if err != nil {
		return err
	} else if err := config.VetRegistries(content); err != nil {
		return fault(InvalidConfig, "registries: %v", err)
	}
	d.files = append(d.files, private(registriesPath, content))
	return nil
}

// access returns a registry's entry for the key configs of registries.yaml.
func (d *Draft) access(i int) (map[string]any, error) {
	field, registry := fmt.Sprintf("registries[%d]", i), d.Spec.Registries[i]
	data, err := d.secret(field, registry.SecretName)
	if err != nil {
		return nil, err
	}
	entry, files := map[string]any{}, map[string]string{}
	for key, name := range map[string]string{"ca.crt": "ca_file", corev1.TLSCertKey: "cert_file", corev1.TLSPrivateKeyKey: "key_file"} {
		if data[key] != nil {
			files[name], entry["tls"] = d.addFile(fmt.Sprintf("registry-%d-%s", i, key), data[key]), files
		}
	}
	if data[corev1.BasicAuthUsernameKey] != nil {
		entry["auth"] = map[string]string{"username": text(data[corev1.BasicAuthUsernameKey]), "password": text(data[corev1.BasicAuthPasswordKey])}
	} else if login := dockerLogin(data[corev1.DockerConfigJsonKey], registry.Host); login != nil {
		entry["auth"] = login
	} else if len(files) == 0 || data[corev1.DockerConfigJsonKey] != nil {
		return nil, fault(SecretMissing, "%s: the Secret %q has nothing for %s; give it username and password, a .dockerconfigjson with that host, or ca.crt",
			field, registry.SecretName, registry.Host)
	}
	return entry, nil
}

// dockerLogin finds a host's credentials in a Docker config file, whose keys may be URLs.
func dockerLogin(content []byte, host string) map[string]string {
	var file struct {
		Auths map[string]struct{ Username, Password, Auth string }
	}
	_ = json.Unmarshal(content, &file) // then it has none
	for address, login := range file.Auths {
		name, _, _ := strings.Cut(strings.TrimPrefix(strings.TrimPrefix(address, "https://"), "http://"), "/")
		if name != host && name != "index."+host {
			continue
		} else if login.Auth != "" {
			return map[string]string{"auth": login.Auth}
		}
		return map[string]string{"username": login.Username, "password": login.Password}
	}
	return nil
}
