package engine

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/wait"
	applycorev1 "k8s.io/client-go/applyconfigurations/core/v1"

	"keelson.dev/keelson/pkg/internal/stacks/source"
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
	// Orphaned: its source, or a part of it, is missing. Its objects stay until a person removes them.
	Orphaned State = "orphaned"
)

// Record is the stored state of a unit, in a ConfigMap in kube-system. The engine records an object before it applies the object.
type Record struct {
	Version int    `json:"version"`
	Name    string `json:"name"`
	State   State  `json:"state"`
	// Details say what has failed, or else what the unit waits for.
	Details []string `json:"details,omitempty"`
	// Unused names the patches that found no object.
	Unused  []string `json:"unused,omitempty"`
	Objects []Ref    `json:"objects,omitempty"`
	// Namespaces lists the namespaces in which a chart may have a release.
	Namespaces []string `json:"namespaces,omitempty"`
	// Orphans are objects that the unit no longer has, and that only `keelson stack remove` deletes.
	Orphans []Orphan `json:"orphans,omitempty"`
	// Contested names the objects that something keeps changing.
	Contested []string `json:"contested,omitempty"`
	Notes     []Note   `json:"notes,omitempty"`
	// Unwatched is the source's Unwatched at the time when the engine last looked at the objects that had left the source.
	Unwatched string `json:"unwatched,omitempty"`
}

// Orphan is an object that is kept, and the reason.
type Orphan struct {
	Ref
	Why string `json:"why"`
}

// Note is what the engine remembers about an object, so that it neither runs a Job twice nor fights a controller.
type Note struct {
	Ref
	// Ran is the digest of the spec that a Job was made with. Ended is set once it has finished, and Failure if it has failed.
	Ran     string `json:"ran,omitempty"`
	Ended   bool   `json:"ended,omitempty"`
	Failure string `json:"failure,omitempty"`
	// Yielded has the fields that are left to a controller, by their paths.
	Yielded map[string]Yield `json:"yielded,omitempty"`
}

// All lists the unit's objects and its orphans.
func (r Record) All() []Ref {
	all := slices.Clone(r.Objects)
	for _, orphan := range r.Orphans {
		all = append(all, orphan.Ref)
	}
	return all
}

// Listed leaves out the records that only say that a stack has values.
func Listed(records []Record) []Record {
	return slices.DeleteFunc(records, func(r Record) bool { return strings.HasPrefix(r.Name, source.Stacks) && r.State != Orphaned })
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
		// A damaged record is written again. Until then, the engine deletes nothing because of that record.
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

// OrderRemoval asks the engine to delete a unit's orphaned objects, and returns once they are deleted.
func (c *Cluster) OrderRemoval(ctx context.Context, unit string) error {
	order := source.Source{Name: source.Removals + unit}
	if err := order.Put(ctx, c.api); err != nil && !apierrors.IsAlreadyExists(err) {
		return err
	}
	return wait.PollUntilContextCancel(ctx, 300*time.Millisecond, false, func(ctx context.Context) (bool, error) {
		return order.Gone(ctx, c.api), nil
	})
}

// Disown makes the cluster forget that a server has a source, so that the server publishes its own copy again.
func (c *Cluster) Disown(ctx context.Context, name, keyID string) error {
	sources, err := c.Sources(ctx)
	for _, s := range sources {
		if had, held := s.Holders[keyID]; s.Name == name && held && had != s.Digest {
			s.Holders[keyID] = ""
			return s.Put(ctx, c.api)
		}
	}
	return err
}
