package spec

import (
	"fmt"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"keelson.dev/keelson/pkg/internal/model/config"
	"keelson.dev/keelson/pkg/internal/platform/yamltree"
)

type converter struct {
	config.Remarks
	// file is the converted description, and spec is its key "spec".
	file, spec tree
	// from and to are the directories of the source and of the result, where their local paths start.
	from, to string
}

// placed is a value of the result, with its position in the source.
type placed struct {
	value any
	at    yamltree.Place
}

func (p placed) MarshalYAML() (any, error) { return p.value, nil }

// from returns a value that carries the position of source.
func from(source config.Value, value any) any {
	if value == "" || value == 0 {
		return value
	}
	return placed{value, source.Place()}
}

// same copies a value of the source unchanged.
func same(source config.Value) any { return from(source, source.Text()) }

// Convert translates a k0sctl.yaml into a fleet description that is to be saved in the directory to.
func Convert(file, to string) (*config.Converted, error) {
	c, found := &converter{from: filepath.Dir(file), to: to}, false
	c.file, c.spec = newDraft("keelson")
	document := config.Document{Several: true, Expand: ourVariables}
	err := document.Read(file, func(root config.Value) {
		switch kind := root.Get("kind"); {
		case strings.EqualFold(kind.Text(), "ClusterConfig"):
			c.clusterConfig(root)
		case strings.EqualFold(kind.Text(), "Cluster") && strings.HasPrefix(root.Get("apiVersion").Text(), "k0sctl."):
			found = true
			c.cluster(root)
		default:
			c.Decide(kind.Place(), "left out: a document of another kind; upload it into the servers' manifests directory")
		}
	})
	if err == nil && (!found || c.spec["hosts"] == nil) {
		err = fmt.Errorf("%s is not a k0sctl.yaml with hosts that SSH reaches; name one that has kind: Cluster", file)
	}
	if err != nil {
		return nil, err
	}
	c.keepDefaults(yamltree.Place{Source: file})
	content, err := c.prune(file)
	if err != nil {
		return nil, err
	}
	return c.With(content), nil
}

// peerVariable is k0sctl's notation, which has $NAME, $$ and more ways to give a default.
var peerVariable = regexp.MustCompile(`\$\$\{?|\$([A-Za-z_]\w*)|\$\{(\w+)(?::=|-|=)`)

func ourVariables(text string) (string, error) {
	text = peerVariable.ReplaceAllStringFunc(text, func(match string) string {
		switch parts := peerVariable.FindStringSubmatch(match); {
		case parts[1] != "":
			return "${" + parts[1] + "}"
		case parts[2] != "":
			return "${" + parts[2] + ":-"
		}
		return escape(match[1:])
	})
	_, err := expand(text, anyVariable)
	return text, err
}

// anyVariable gives every variable a value, since the environment of a later run is unknown.
func anyVariable(string) (string, bool) { return "x", true }

// take returns a getter for these keys of a mapping, and reports what happens to the other keys.
func (c *converter) take(v config.Value, keys ...string) func(string) config.Value {
	needless := strings.Fields(`version versionChannel dynamicConfig telemetry konnectivity installConfig nodeLocalLoadBalancing peerAddress
		uploadBinary k0sBinaryPath k0sDownloadURL k0sInstallPath useExistingK0s os wait uploads workerDisruptionPercent concurrencyLevel order timeout forceUpgrade`)
	// These are k0s's own defaults, which its commands write into a new file.
	usual := strings.Fields(`port=6443 k0sApiPort=9443 type=etcd type=external_storage autoMTU=true metricsPort=8080 hairpin=Enabled metricsBindAddress=0.0.0.0:10249
		defaultPolicy=00-k0s-privileged force=true ignoreDaemonSets=true gracePeriod=2m0s gracePeriod=2m expiresAfter=87600h0m0s certificatesExpireAfter=8760h0m0s`)
	for _, entry := range v.Entries() {
		switch name := entry.Name(); {
		case slices.Contains(keys, name), entry.Unset(), entry.IsList() && len(entry.Items()) == 0:
		case entry.IsMapping() && !entry.Get("enabled").Bool(true):
		case slices.Contains(needless, name):
			c.Note(entry.Place(), "left out: %s is not needed here", name)
		case entry.IsMapping():
			c.take(entry)
		case !entry.IsList() && (slices.Contains(usual, name+"="+entry.Literal()) || slices.Contains([]string{"false", "0", "0s"}, entry.Literal())):
		default:
			c.Decide(entry.Place(), "left out: %.40q under %.40q has no counterpart; see whether the cluster can do without it", name, v.Name())
		}
	}
	return v.Get
}

func (c *converter) cluster(root config.Value) {
	if name, err := config.NodeName(root.Get("metadata").Get("name").Text()); err == nil {
		c.file.set(name, "metadata", "name")
	}
	spec := c.take(root.Get("spec"), "hosts", "k0s", "options")
	c.clusterConfig(c.take(spec("k0s"), "config")("config"))
	options := c.take(spec("options"), "drain", "concurrency")
	drain := c.take(options("drain"), "enabled", "timeout", "deleteEmptyDirData")
	// k0sctl does both by default.
	if drain("enabled").Bool(true) {
		c.spec.set(true, "upgrade", "drain")
		c.spec.set(drain("deleteEmptyDirData").Bool(true), "upgrade", "deleteEmptyDirData")
	}
	c.spec.set(same(drain("timeout")), "upgrade", "drainTimeout")
	if limit := c.take(options("concurrency"), "limit")("limit"); limit.Text() == "0" {
		c.spec.set(maxConcurrency, "concurrency")
	} else {
		c.spec.set(same(limit), "concurrency")
	}
	for _, item := range spec("hosts").Items() {
		c.host(item)
	}
}
