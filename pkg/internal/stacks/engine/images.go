package engine

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/distribution/reference"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"keelson.dev/keelson/pkg/internal/model/clusterinfo"
	"keelson.dev/keelson/pkg/internal/model/manifest"
	"keelson.dev/keelson/pkg/internal/plan/render"
	"keelson.dev/keelson/pkg/internal/stacks/helm"
)

// Render returns a unit's objects, including a chart's hooks. It needs no cluster.
func (u Unit) Render(ctx context.Context, kubernetes string) ([]manifest.Object, error) {
	objects, err := u.Objects, u.Err
	if u.Release != nil {
		var rendered helm.Rendered
		rendered, err = helm.Template(ctx, *u.Release, kubernetes)
		objects = slices.Concat(rendered.Objects, rendered.Hooks)
	}
	if err != nil {
		return nil, fmt.Errorf("%s: %w", u.Name, err)
	}
	return objects, nil
}

// Required is an image that no node can make itself. Its JSON is the output of `keelson image list --required`.
type Required struct {
	Name string `json:"name"`
	// For names the stacks and the config's keys that need it.
	For []string `json:"for"`
}

// RequiredImages lists the images that a config and its units need from a registry.
func RequiredImages(ctx context.Context, in render.Input, units []Unit) ([]Required, error) {
	users := map[string][]string{}
	var errs []error
	add := func(user string, images ...string) {
		for _, image := range images {
			if image == "" || strings.HasPrefix(image, render.OwnImages) {
				continue
			} else if named, err := reference.ParseDockerRef(image); err != nil {
				errs = append(errs, fmt.Errorf("%s: %.200q is not an image's name; correct it", user, image))
			} else if !slices.Contains(users[named.String()], user) {
				users[named.String()] = append(users[named.String()], user)
			}
		}
	}
	spec := in.Config
	add("pauseImage", spec.PauseImage)
	add("apiServer.image", spec.APIServer.Image)
	add("controllerManager.image", spec.ControllerManager.Image)
	if in.Runs(clusterinfo.Scheduler) {
		add("scheduler.image", spec.Scheduler.Image)
	}
	for _, unit := range units {
		objects, err := unit.Render(ctx, in.Base().Kubernetes)
		add(unit.Name, manifest.Images(objects)...)
		errs = append(errs, err)
		if unit.Pod != nil {
			for _, container := range slices.Concat(unit.Pod.Spec.InitContainers, unit.Pod.Spec.Containers) {
				add(unit.Name, container.Image)
			}
		}
	}
	required := []Required{}
	for _, name := range slices.Sorted(maps.Keys(users)) {
		required = append(required, Required{name, users[name]})
	}
	return required, errors.Join(errs...)
}

// Missing is an image that the pods of a stack wait for.
type Missing struct {
	Stack, Image string
	Nodes        []string
}

// MissingImages looks at the pods of the stacks that are not ready. It skips what it cannot list.
func (c *Cluster) MissingImages(ctx context.Context, records []Record) []Missing {
	records = slices.DeleteFunc(slices.Clone(records), func(r Record) bool { return r.State != Progressing && r.State != Failed })
	if len(records) == 0 {
		return nil
	}
	pods, err := c.api.CoreV1().Pods("").List(ctx, metav1.ListOptions{FieldSelector: "status.phase=Pending", ResourceVersion: "0"})
	if err != nil {
		return nil
	}
	return missingImages(pods.Items, records)
}

func missingImages(pods []corev1.Pod, records []Record) (all []Missing) {
	for _, pod := range pods {
		owner := metav1.GetControllerOf(&pod)
		if owner == nil {
			continue
		}
		workload := Ref{Group: "apps", Kind: owner.Kind, Namespace: pod.Namespace, Name: owner.Name}
		if owner.Kind == "ReplicaSet" {
			workload.Kind, workload.Name = "Deployment", strings.TrimSuffix(owner.Name, "-"+pod.Labels["pod-template-hash"])
		}
		of := slices.IndexFunc(records, func(r Record) bool { return slices.Contains(r.Objects, workload) })
		for _, container := range slices.Concat(pod.Status.InitContainerStatuses, pod.Status.ContainerStatuses) {
			if waiting := container.State.Waiting; of < 0 || waiting == nil || waiting.Reason != "ErrImagePull" && waiting.Reason != "ImagePullBackOff" {
				continue
			}
			i := slices.IndexFunc(all, func(m Missing) bool { return m.Stack == records[of].Name && m.Image == container.Image })
			if i < 0 {
				i, all = len(all), append(all, Missing{Stack: records[of].Name, Image: container.Image})
			}
			all[i].Nodes = slices.Compact(slices.Sorted(slices.Values(append(all[i].Nodes, pod.Spec.NodeName))))
		}
	}
	return all
}
