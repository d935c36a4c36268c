package upgrade

import (
	"cmp"
	"context"
	"encoding/json"
	"maps"
	"reflect"
	"slices"
	"time"

	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes"

	"keelson.dev/keelson/pkg/internal/cluster/members"
	"keelson.dev/keelson/pkg/internal/cluster/store"
	"keelson.dev/keelson/pkg/internal/model/clusterinfo"
	"keelson.dev/keelson/pkg/internal/platform/controller"
	"keelson.dev/keelson/pkg/internal/platform/retry"
)

// Progress is what the nodes run, and how far the latest rollout has come. Its JSON is the output of `keelson upgrade status`,
// and the status of the custom resource.
type Progress struct {
	// Phase is empty, with Version and Build, if the cluster has never had a rollout.
	Phase    store.Phase    `json:"phase,omitempty"`
	Version  string         `json:"version,omitempty"`
	Build    string         `json:"build,omitempty"`
	Message  string         `json:"message,omitempty"`
	Upgraded int            `json:"upgraded"`
	Total    int            `json:"total"`
	Nodes    []NodeProgress `json:"nodes"`
}

// NodeProgress is one node of a Progress.
type NodeProgress struct {
	Name string            `json:"name"`
	Role clusterinfo.Role  `json:"role"`
	Runs clusterinfo.Build `json:"runs"`
	// State is a stage, or Pending, Failed, Uncommitted, Upgraded, or Skipped for a node of another platform.
	State  string `json:"state,omitempty"`
	Detail string `json:"detail,omitempty"`
}

// ProgressOf describes a registry's contents.
func ProgressOf(c *store.Contents) Progress {
	r := c.Rollout
	progress := Progress{Phase: r.Phase, Version: r.Build.Version, Build: r.Build.ID, Message: r.Message, Total: len(c.Nodes), Nodes: []NodeProgress{}}
	for _, name := range slices.Sorted(maps.Keys(c.Nodes)) {
		node := c.Nodes[name]
		entry := NodeProgress{Name: name, Role: node.Role, Runs: node.Runs}
		switch step, active := r.Active[name]; {
		case r.Phase == "" && node.Runs.Held == "":
		case node.Failed != "" && node.Failed == r.Attempt:
			entry.State, entry.Detail = "Failed", node.Failure
		case active && r.Phase == store.RollingBack && step.Stage == store.Upgrading:
			entry.State, entry.Detail = string(r.Phase), step.Waiting
		case active:
			entry.State, entry.Detail = string(step.Stage), step.Waiting
		case node.Runs.Held != "":
			entry.State = "Uncommitted"
		case node.Runs.ID == r.Build.ID:
			entry.State = "Upgraded"
			progress.Upgraded++
		case !fits(r, node):
			entry.State, entry.Detail = "Skipped", "it needs a binary for "+node.Runs.Platform
		case r.Busy() && r.Phase != store.RollingBack:
			entry.State = "Pending"
		}
		progress.Nodes = append(progress.Nodes, entry)
	}
	return progress
}

const group, kind, plural = "keelson.dev", "Upgrade", "upgrades"

func definition() *apiextensionsv1.CustomResourceDefinition {
	column := func(name, kind, field string) apiextensionsv1.CustomResourceColumnDefinition {
		return apiextensionsv1.CustomResourceColumnDefinition{Name: name, Type: kind, JSONPath: ".status." + field}
	}
	return &apiextensionsv1.CustomResourceDefinition{
		TypeMeta:   metav1.TypeMeta{APIVersion: apiextensionsv1.SchemeGroupVersion.String(), Kind: "CustomResourceDefinition"},
		ObjectMeta: metav1.ObjectMeta{Name: plural + "." + group},
		Spec: apiextensionsv1.CustomResourceDefinitionSpec{
			Group: group, Scope: apiextensionsv1.ClusterScoped, Names: apiextensionsv1.CustomResourceDefinitionNames{Kind: kind, Plural: plural},
			Versions: []apiextensionsv1.CustomResourceDefinitionVersion{{
				Name: "v1", Served: true, Storage: true,
				Schema: &apiextensionsv1.CustomResourceValidation{OpenAPIV3Schema: &apiextensionsv1.JSONSchemaProps{
					Type: "object", Description: "Upgrade shows the progress of `keelson upgrade --cluster`. Changing it has no effect.",
					Properties: map[string]apiextensionsv1.JSONSchemaProps{"status": {Type: "object", XPreserveUnknownFields: new(true)}},
				}},
				AdditionalPrinterColumns: []apiextensionsv1.CustomResourceColumnDefinition{
					column("Phase", "string", "phase"), column("Version", "string", "version"),
					column("Upgraded", "integer", "upgraded"), column("Total", "integer", "total"), column("Message", "string", "message"),
				},
			}},
		},
	}
}

// publish shows the progress as a custom resource. It is a copy only: the right to edit an object must not run programs as root.
func publish(ctx context.Context, api kubernetes.Interface, progress Progress) error {
	put := func(path string, object any) error {
		body, err := json.Marshal(object)
		if err != nil {
			return err
		}
		return api.Discovery().RESTClient().Patch(types.ApplyPatchType).AbsPath(path).Param("fieldManager", "keelson").Param("force", "true").Body(body).Do(ctx).Error()
	}
	return retry.Until(ctx, func(context.Context) error {
		err := put("/apis/"+group+"/v1/"+plural+"/cluster", map[string]any{
			"apiVersion": group + "/v1", "kind": kind, "metadata": map[string]string{"name": "cluster"}, "status": progress,
		})
		if apierrors.IsNotFound(err) {
			return cmp.Or(put("/apis/apiextensions.k8s.io/v1/customresourcedefinitions/"+definition().Name, definition()), err)
		}
		return err
	})
}

// Loop is the operator's job.
func Loop(r *members.Client) controller.Loop {
	var shown Progress
	return controller.Loop{Name: "upgrades", Every: 2 * time.Second, Sync: func(ctx context.Context) error {
		if err := Steer(ctx, r.Store, r, time.Now().UTC()); err != nil {
			return err
		}
		contents, err := r.Store.Read(ctx)
		if err != nil || contents.Rollout.Phase == "" {
			return err
		}
		ctx, cancel := context.WithTimeout(ctx, 5*time.Second)
		defer cancel()
		if progress := ProgressOf(contents); !reflect.DeepEqual(progress, shown) {
			if err = publish(ctx, r.API, progress); err == nil {
				shown = progress
			}
		}
		return err
	}}
}
