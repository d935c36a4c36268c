package storage

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"path"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes"
	"k8s.io/component-helpers/storage/volume"

	"keelson.dev/keelson/pkg/internal/model/stack"
)

const (
	actor = "keelson-volumes"
	// nodeAnnotation names the node of a local volume.
	nodeAnnotation = "keelson.dev/node"
)

// provisioner serves the claims of the StorageClasses that name it.
type provisioner struct {
	name    string
	api     kubernetes.Interface
	cluster stack.Context
	log     *slog.Logger
}

// LocalController is the controller of the stack Local.
func LocalController(env stack.ControllerEnv) stack.Controller {
	return newController(localProvisioner, env)
}

// NFSController is the controller of the stack NFS.
func NFSController(env stack.ControllerEnv) stack.Controller {
	return newController(nfsProvisioner, env)
}

func newController(name string, env stack.ControllerEnv) stack.Controller {
	c := &provisioner{name: name, api: env.Clientset, cluster: env.Context, log: env.Log}
	core := c.api.CoreV1().RESTClient()
	return stack.Controller{Name: "volumes", Sync: c.sync, Watches: []stack.Watch{
		{Client: c.api.StorageV1().RESTClient(), Resource: "storageclasses", Example: new(storagev1.StorageClass)},
		{Client: core, Resource: "persistentvolumeclaims", Example: new(corev1.PersistentVolumeClaim)},
		{Client: core, Resource: "persistentvolumes", Example: new(corev1.PersistentVolume)},
		{Client: core, Resource: "pods", Example: new(corev1.Pod), Labels: helperLabel},
	}}
}

func (c *provisioner) sync(ctx context.Context) error {
	var all metav1.ListOptions
	classes, classErr := c.api.StorageV1().StorageClasses().List(ctx, all)
	claims, claimErr := c.api.CoreV1().PersistentVolumeClaims(metav1.NamespaceAll).List(ctx, all)
	volumes, volumeErr := c.api.CoreV1().PersistentVolumes().List(ctx, all)
	if err := errors.Join(classErr, claimErr, volumeErr); err != nil {
		return err
	}
	var errs []error
	if c.name == localProvisioner {
		errs = append(errs, c.keepDefault(ctx, classes.Items))
	}
	var jobs []job
	add := func(subject corev1.ObjectReference, j job, err error) {
		if refused, ok := errors.AsType[refusal](err); ok {
			err = c.warn(ctx, subject, string(refused))
		} else if err == nil {
			j.subject = subject
			jobs = append(jobs, j)
		}
		errs = append(errs, err)
	}
	made := map[string]bool{}
	for _, v := range volumes.Items {
		if made[v.Name] = true; v.Annotations[volume.AnnDynamicallyProvisioned] == c.name &&
			v.Status.Phase == corev1.VolumeReleased && v.Spec.PersistentVolumeReclaimPolicy == corev1.PersistentVolumeReclaimDelete &&
			v.Spec.ClaimRef != nil && volumeName(v.Spec.ClaimRef.UID) == v.Name { // not if somebody is handing it to another claim
			j, err := c.deletion(ctx, &v)
			add(corev1.ObjectReference{APIVersion: "v1", Kind: "PersistentVolume", Name: v.Name, UID: v.UID}, j, err)
		}
	}
	for _, claim := range claims.Items {
		i := slices.IndexFunc(classes.Items, func(class storagev1.StorageClass) bool {
			return class.Name == volume.GetPersistentVolumeClaimClass(&claim)
		})
		// Kubernetes sets the annotation once it has found that no existing volume fits.
		if i >= 0 && classes.Items[i].Provisioner == c.name && claim.Annotations[volume.AnnStorageProvisioner] != "" &&
			claim.Spec.VolumeName == "" && claim.DeletionTimestamp == nil && !made[volumeName(claim.UID)] {
			j, err := c.creation(ctx, &claim, &classes.Items[i])
			add(referenceTo(&claim), j, err)
		}
	}
	return errors.Join(append(errs, c.run(ctx, jobs))...)
}

// refusal says what is wrong with a claim or a volume. It becomes an Event on that object.
type refusal string

func (r refusal) Error() string { return string(r) }

func volumeName(claim types.UID) string { return "pvc-" + string(claim) }

func referenceTo(claim *corev1.PersistentVolumeClaim) corev1.ObjectReference {
	return corev1.ObjectReference{APIVersion: "v1", Kind: "PersistentVolumeClaim", Namespace: claim.Namespace, Name: claim.Name, UID: claim.UID}
}

func checkClaim(claim *corev1.PersistentVolumeClaim, class *storagev1.StorageClass) error {
	spec, local := claim.Spec, class.Provisioner == localProvisioner
	switch err := checkClass(class); {
	case err != nil:
		return refusal(fmt.Sprintf("in the StorageClass %s, the parameter %v", class.Name, err))
	case spec.VolumeMode != nil && *spec.VolumeMode == corev1.PersistentVolumeBlock:
		return refusal("this class gives directories; take out volumeMode: Block")
	case spec.Selector != nil, spec.DataSource != nil, spec.DataSourceRef != nil:
		return refusal("this class gives new, empty directories; take out selector and dataSource")
	case local && (slices.Contains(spec.AccessModes, corev1.ReadWriteMany) || slices.Contains(spec.AccessModes, corev1.ReadOnlyMany)):
		return refusal("a volume of this class is on one node; ask for ReadWriteOnce, or use the stack nfs")
	case local && claim.Annotations[volume.AnnSelectedNode] == "":
		return refusal("no node is chosen; the class needs volumeBindingMode: WaitForFirstConsumer, and a pod that has no nodeName")
	}
	return nil
}

// creation returns the job for a new volume. The directory is made first, so that no volume lacks its directory.
func (c *provisioner) creation(ctx context.Context, claim *corev1.PersistentVolumeClaim, class *storagev1.StorageClass) (job, error) {
	if err := checkClaim(claim, class); err != nil {
		return job{}, err
	}
	v := &corev1.PersistentVolume{
		ObjectMeta: metav1.ObjectMeta{Name: volumeName(claim.UID), Annotations: map[string]string{volume.AnnDynamicallyProvisioned: class.Provisioner}},
		Spec: corev1.PersistentVolumeSpec{
			Capacity: corev1.ResourceList{corev1.ResourceStorage: *claim.Spec.Resources.Requests.Storage()}, AccessModes: claim.Spec.AccessModes,
			ClaimRef: new(referenceTo(claim)), StorageClassName: class.Name, PersistentVolumeReclaimPolicy: *class.ReclaimPolicy, MountOptions: class.MountOptions,
		},
	}
	dir := path.Join(class.Parameters["path"], fmt.Sprintf("%s_%s_%.100s", v.Name, claim.Namespace, claim.Name))
	if class.Provisioner == nfsProvisioner {
		v.Spec.NFS = &corev1.NFSVolumeSource{Server: class.Parameters["server"], Path: dir}
	} else if node, err := c.api.CoreV1().Nodes().Get(ctx, claim.Annotations[volume.AnnSelectedNode], metav1.GetOptions{}); apierrors.IsNotFound(err) {
		delete(claim.Annotations, volume.AnnSelectedNode) // the scheduler then chooses again
		if _, err := c.api.CoreV1().PersistentVolumeClaims(claim.Namespace).Update(ctx, claim, metav1.UpdateOptions{}); err != nil {
			return job{}, err
		}
		return job{}, refusal("the chosen node is gone; another is being chosen")
	} else if err != nil {
		return job{}, err
	} else {
		v.Annotations[nodeAnnotation], v.Spec.Local = node.Name, &corev1.LocalVolumeSource{Path: dir}
		v.Spec.NodeAffinity = &corev1.VolumeNodeAffinity{Required: &corev1.NodeSelector{NodeSelectorTerms: []corev1.NodeSelectorTerm{{
			MatchExpressions: []corev1.NodeSelectorRequirement{{Key: corev1.LabelHostname, Operator: corev1.NodeSelectorOpIn, Values: []string{node.Labels[corev1.LabelHostname]}}},
		}}}}
	}
	return job{verb: makeVerb, volume: v, dir: dir, then: func() error {
		_, err := c.api.CoreV1().PersistentVolumes().Create(ctx, v, metav1.CreateOptions{})
		return err
	}}, nil
}

func (c *provisioner) deletion(ctx context.Context, v *corev1.PersistentVolume) (job, error) {
	j := job{verb: deleteVerb, volume: v, then: func() error {
		return c.api.CoreV1().PersistentVolumes().Delete(ctx, v.Name, *metav1.NewPreconditionDeleteOptions(string(v.UID)))
	}}
	var err error
	if c.name == nfsProvisioner && v.Spec.NFS != nil {
		j.dir = v.Spec.NFS.Path
	} else if c.name == localProvisioner && v.Spec.Local != nil && v.Annotations[nodeAnnotation] != "" {
		j.dir = v.Spec.Local.Path
		_, err = c.api.CoreV1().Nodes().Get(ctx, v.Annotations[nodeAnnotation], metav1.GetOptions{})
	}
	if !strings.HasPrefix(path.Base(j.dir), v.Name+"_") {
		return j, refusal("its directory was not made for it, and is kept; delete the volume yourself")
	} else if apierrors.IsNotFound(err) {
		return j, refusal("its node is gone; delete the volume yourself")
	}
	return j, err
}
