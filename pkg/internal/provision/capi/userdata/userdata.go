// Package userdata turns a KeelsonConfig into the data that a machine boots with. It is pure: Secrets come in through a function.
package userdata

import (
	"cmp"
	"fmt"
	"slices"

	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"

	bootstrapv1 "keelson.dev/keelson/pkg/apis/capi/bootstrap/v1"
	"keelson.dev/keelson/pkg/internal/model/clusterinfo"
	"keelson.dev/keelson/pkg/internal/model/config"
	"keelson.dev/keelson/pkg/internal/model/layout"
	"keelson.dev/keelson/pkg/internal/model/pki"
)

// The paths of Keelson's files on a machine.
const (
	ownDir     = layout.ClusterAPIDir
	scriptPath = ownDir + "bootstrap.sh"
	tokenPath  = layout.ClusterAPIToken
	caPath     = ownDir + "ca.crt"
	caKeyPath  = layout.ClusterAPIKey
	configPath = "/etc/keelson/config.yaml.d/20-cluster-api.yaml"
)

// maxSize is the size limit of a Secret, less room for its other key.
const maxSize = 1<<20 - 1<<10

// The reasons of a Fault.
const (
	InvalidConfig = "InvalidConfig"
	InvalidPatch  = "InvalidPatch"
	InvalidFile   = "InvalidFile"
	SecretMissing = "SecretMissing"
)

// Fault is something that the user must correct. It never quotes a Secret.
type Fault struct{ Reason, Message string }

func (f *Fault) Error() string { return f.Message }

func fault(reason, format string, args ...any) error {
	return &Fault{reason, fmt.Sprintf(format, args...)}
}

// Request is what is known of a machine before it has an Entry.
type Request struct {
	Spec    bootstrapv1.KeelsonConfigSpec
	Cluster clusterv1.ClusterSpec
	// Machine is the machine's name. Kubernetes is its version, and may be empty.
	Machine, Kubernetes string
	Role                clusterinfo.Role
	// Secret returns a Secret's data, or nil if there is none of that name.
	Secret func(name string) (map[string][]byte, error)
}

// Entry is how a machine enters its cluster: with the CA if it starts the cluster, or else with a token and the URLs of servers.
type Entry struct {
	CA      pki.KeyPair
	Token   string
	Servers []string
}

// Draft is a Request that has been validated.
type Draft struct {
	Request
	// Vetted is the config, without the keys that come from the Entry.
	Vetted config.Vetted

	config map[string]any
	files  []file
}

// Prepare validates a request. It returns a *Fault for a mistake in the request. Any other error comes from the request's Secret function.
func Prepare(r Request) (*Draft, error) {
	d := &Draft{Request: r}
	var err error
	if d.config, err = r.keys(); err != nil {
		return nil, err
	}
	for _, step := range []func() error{d.addRegistries, d.addS3, d.settle, d.addFiles} {
		if err := step(); err != nil {
			return nil, err
		}
	}
	if _, err := d.Render(Entry{}); err != nil {
		return nil, err
	}
	return d, nil
}

// Format returns Cluster API's name for the format of the data.
func (d *Draft) Format() string { return cmp.Or(d.Spec.Format, "cloud-config") }

// Render returns the bootstrap data.
func (d *Draft) Render(entry Entry) ([]byte, error) {
	config, err := withEntry(d.config, entry)
	if err != nil {
		return nil, err
	}
	script, err := d.script(entry)
	if err != nil {
		return nil, err
	}
	files := append(slices.Clone(d.files), private(configPath, config), private(scriptPath, script))
	if entry.Token != "" {
		files = append(files, private(tokenPath, []byte(entry.Token+"\n")))
	} else {
		files = append(files, private(caPath, entry.CA.Cert), private(caKeyPath, entry.CA.Key))
	}
	hostname, write := "", cloudConfig
	if d.Spec.HostnameFromMachine {
		hostname = d.Machine
	}
	if d.Format() == "ignition" {
		write = ignition
	}
	data, err := write(hostname, files)
	if len(data) > maxSize {
		return nil, fault(InvalidFile, "the bootstrap data has %d KiB, and a Secret holds 1 MiB; have a command download the large files", len(data)>>10)
	}
	return data, err
}

// value returns a field's inline value, or reads it from the Secret that the field names.
func (r Request) value(field, given string, from *bootstrapv1.Source) ([]byte, error) {
	if from == nil {
		return []byte(given), nil
	}
	data, err := r.secret(field, from.Secret.Name, from.Secret.Key)
	return data[from.Secret.Key], err
}

// secret returns a Secret's data. The Secret must have these keys.
func (r Request) secret(field, name string, keys ...string) (map[string][]byte, error) {
	data, err := r.Secret(name)
	if err != nil {
		return nil, err
	} else if data == nil {
		return nil, fault(SecretMissing, "%s needs the Secret %q, which is not in this namespace; create it", field, name)
	}
	for _, key := range keys {
		if _, has := data[key]; !has {
			return nil, fault(SecretMissing, "%s needs the key %q, which the Secret %q lacks; add it", field, key, name)
		}
	}
	return data, nil
}
