package stack

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	applycorev1 "k8s.io/client-go/applyconfigurations/core/v1"

	"keelson.dev/keelson/pkg/internal/stack/source"
)

const (
	recordLabel  = "keelson.dev/record"
	recordKey    = "record.json"
	recordFormat = 1
)

// State is how a unit is doing.
type State string

// The states.
const (
	Ready       State = "ready"
	Progressing State = "progressing"
	Failed      State = "failed"
	Disabled    State = "disabled"
)

// Record is what the cluster keeps of a unit, in a ConfigMap in kube-system. An object is in it before it is applied.
type Record struct {
	Version int    `json:"version"`
	Name    string `json:"name"`
	State   State  `json:"state"`
	// Details say what has failed, or else what is waited for.
	Details []string `json:"details,omitempty"`
	// Unused names the patches that found no object.
	Unused  []string `json:"unused,omitempty"`
	Objects []Ref    `json:"objects,omitempty"`
	// Namespaces are those in which a chart may have a release.
	Namespaces []string `json:"namespaces,omitempty"`
}

func recordName(unit string) string { return source.ObjectName("keelson-stack", unit) }

// Records returns the records by their names.
func (c *Cluster) Records(ctx context.Context) ([]Record, error) {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	list, err := c.api.CoreV1().ConfigMaps(metav1.NamespaceSystem).List(ctx, metav1.ListOptions{LabelSelector: recordLabel})
	if err != nil {
		return nil, err
	}
	var records []Record
	for _, stored := range list.Items {
		var record Record
		err := json.Unmarshal([]byte(stored.Data[recordKey]), &record)
		if record.Version > recordFormat {
			return nil, fmt.Errorf("the ConfigMap %s in kube-system has format %d, and this build reads format %d; upgrade this server", stored.Name, record.Version, recordFormat)
		}
		// A damaged one is written again. Until then nothing is deleted on its word.
		if err == nil && record.Version > 0 {
			records = append(records, record)
		}
	}
	slices.SortFunc(records, func(a, b Record) int { return strings.Compare(a.Name, b.Name) })
	return records, nil
}

func (c *Cluster) saveRecord(ctx context.Context, record Record) error {
	record.Version = recordFormat
	text, _ := json.Marshal(record) // it is all text
	stored := applycorev1.ConfigMap(recordName(record.Name), metav1.NamespaceSystem).
		WithLabels(map[string]string{recordLabel: "true"}).WithData(map[string]string{recordKey: string(text)})
	_, err := c.api.CoreV1().ConfigMaps(metav1.NamespaceSystem).Apply(ctx, stored, metav1.ApplyOptions{FieldManager: FieldManager, Force: true})
	return err
}

func (c *Cluster) deleteRecord(ctx context.Context, unit string) error {
	if err := c.api.CoreV1().ConfigMaps(metav1.NamespaceSystem).Delete(ctx, recordName(unit), metav1.DeleteOptions{}); !apierrors.IsNotFound(err) {
		return err
	}
	return nil
}

// Sources returns what the servers have given the cluster.
func (c *Cluster) Sources(ctx context.Context) ([]source.Source, error) {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	return source.List(ctx, c.api)
}
