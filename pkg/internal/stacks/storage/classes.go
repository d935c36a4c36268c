// Package storage holds two stacks that give each claim a directory: on the disk of the pod's node, or on an NFS export.
// Each stack has a controller, which starts a short-lived pod to make or delete a directory.
package storage

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"path"
	"slices"
	"strconv"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/validation"

	"keelson.dev/keelson/pkg/internal/model/stack"
	"keelson.dev/keelson/pkg/internal/stacks/addon"
)

// The names of the two stacks.
const (
	Local = "local-storage"
	NFS   = "nfs"
)

// A user's own StorageClass may name these provisioners, with the parameters path and server.
const localProvisioner, nfsProvisioner = "keelson.dev/local", "keelson.dev/nfs"

const (
	isDefault = "storageclass.kubernetes.io/is-default-class"
	// fallback asks the controller to keep a class the default for as long as no other is.
	fallback = "keelson.dev/fallback-class"
)

// RenderLocal is the StackFunc of Local.
func RenderLocal(c stack.Context) (map[string][]byte, error) {
	given := struct {
		Path          string `json:"path"`
		Default       bool   `json:"default"`
		ReclaimPolicy string `json:"reclaimPolicy"`
	}{c.Paths.VolumesDir, true, "Delete"}
	if err := c.DecodeValues(&given); err != nil {
		return nil, err
	}
	return renderClass(given.ReclaimPolicy, &storagev1.StorageClass{
		ObjectMeta:  metav1.ObjectMeta{Name: "local-path", Annotations: map[string]string{fallback: strconv.FormatBool(given.Default)}},
		Provisioner: localProvisioner, Parameters: map[string]string{"path": given.Path}, VolumeBindingMode: new(storagev1.VolumeBindingWaitForFirstConsumer),
	})
}

// RenderNFS is the StackFunc of NFS.
func RenderNFS(c stack.Context) (map[string][]byte, error) {
	given := struct {
		Server        string   `json:"server"`
		Path          string   `json:"path"`
		MountOptions  []string `json:"mountOptions"`
		Default       bool     `json:"default"`
		ReclaimPolicy string   `json:"reclaimPolicy"`
	}{ReclaimPolicy: "Delete"}
	if err := c.DecodeValues(&given); err != nil {
		return nil, err
	}
	return renderClass(given.ReclaimPolicy, &storagev1.StorageClass{
		ObjectMeta:  metav1.ObjectMeta{Name: NFS, Annotations: map[string]string{isDefault: strconv.FormatBool(given.Default)}},
		Provisioner: nfsProvisioner, Parameters: map[string]string{"server": given.Server, "path": given.Path}, MountOptions: given.MountOptions,
	})
}

func renderClass(policy string, class *storagev1.StorageClass) (map[string][]byte, error) {
	if class.ReclaimPolicy = new(corev1.PersistentVolumeReclaimPolicy(policy)); policy != "Delete" && policy != "Retain" {
		return nil, errors.New("the value reclaimPolicy must be Delete or Retain")
	} else if err := checkClass(class); err != nil {
		return nil, fmt.Errorf("the value %w", err)
	}
	return addon.Files(class)
}

func checkClass(class *storagev1.StorageClass) error {
	server := class.Parameters["server"]
	addr, notAddress := netip.ParseAddr(server)
	if class.Provisioner == nfsProvisioner && (notAddress != nil || addr.Zone() != "") && len(validation.IsDNS1123Subdomain(server)) > 0 {
		return errors.New("server must be the NFS server's name or address")
	} else if dir := class.Parameters["path"]; !path.IsAbs(dir) || path.Clean(dir) != dir {
		return errors.New("path must be an absolute path, without dots for parts or a slash at its end")
	}
	return nil
}

// keepDefault makes a fallback class the default while no other class is.
func (c *provisioner) keepDefault(ctx context.Context, classes []storagev1.StorageClass) error {
	taken := slices.ContainsFunc(classes, func(class storagev1.StorageClass) bool {
		return class.Annotations[isDefault] == "true" && class.Annotations[fallback] == ""
	})
	for _, class := range classes {
		want := strconv.FormatBool(class.Annotations[fallback] == "true" && !taken)
		if class.Annotations[fallback] == "" || class.Annotations[isDefault] == want {
			continue
		}
		patch := fmt.Appendf(nil, `{"metadata":{"annotations":{%q:%q}}}`, isDefault, want)
		if _, err := c.api.StorageV1().StorageClasses().Patch(ctx, class.Name, types.MergePatchType, patch, metav1.PatchOptions{FieldManager: actor}); err != nil {
			return err
		}
	}
	return nil
}
