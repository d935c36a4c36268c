package nodesetting

import (
	"context"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"strings"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"
	kubejson "sigs.k8s.io/json"

	"keelson.dev/keelson/pkg/internal/model/config"
	"keelson.dev/keelson/pkg/internal/model/pki"
	"keelson.dev/keelson/pkg/internal/model/registries"
)

// object is a NodeSetting, as manifests/node-settings defines it.
type object struct {
	metav1.ObjectMeta `json:"metadata"`
	Spec              struct {
		NodeSelector metav1.LabelSelector `json:"nodeSelector"`
		Batch        int                  `json:"batch"`
		config.NodeSettingValues
	} `json:"spec"`
	Status status `json:"status"`
}

type status struct {
	progress
	Conditions []metav1.Condition `json:"conditions,omitempty"`
}

func decode(given *unstructured.Unstructured) (o object, err error) {
	content, err := given.MarshalJSON()
	if err == nil {
		err = kubejson.UnmarshalCaseSensitivePreserveInts(content, &o)
	}
	return o, err
}

// errAPI marks a failure that says nothing about the object.
var errAPI = errors.New("the API does not answer")

// check reads the Secrets that an object names. The error is the API's; a fault of the object is in the setting.
func (c *Controller) check(ctx context.Context, o object) (s setting, err error) {
	s.batch = o.Spec.Batch
	if s.selector, s.fault = metav1.LabelSelectorAsSelector(&o.Spec.NodeSelector); s.fault != nil {
		s.fault = fmt.Errorf("nodeSelector: %w", s.fault)
		return s, nil
	}
	s.NodeSetting, s.fault = o.Spec.Check(o.Name, func(name, host string) (user, password string, err error) {
		secret, err := c.API.CoreV1().Secrets(metav1.NamespaceSystem).Get(ctx, name, metav1.GetOptions{})
		if apierrors.IsNotFound(err) {
			return "", "", fmt.Errorf("kube-system has no Secret %s; create it", name)
		} else if err != nil {
			return "", "", fmt.Errorf("%w: %w", errAPI, err)
		}
		return credentialsIn(secret, host)
	})
	if errors.Is(s.fault, errAPI) {
		return s, s.fault
	} else if s.fault == nil {
		s.NodeSetting = s.WithRevision(c.Secrets.Files[pki.ClusterCA+".key"])
	}
	return s, nil
}

// credentialsIn reads only Secrets that are made for signing in, so that no other can be sent to a registry.
func credentialsIn(secret *corev1.Secret, host string) (user, password string, err error) {
	switch secret.Type {
	case corev1.SecretTypeBasicAuth:
		user, password = string(secret.Data[corev1.BasicAuthUsernameKey]), string(secret.Data[corev1.BasicAuthPasswordKey])
	case corev1.SecretTypeDockerConfigJson:
		var docker struct {
			Auths map[string]struct{ Username, Password, Auth string }
		}
		_ = json.Unmarshal(secret.Data[corev1.DockerConfigJsonKey], &docker) // the API has checked that it is JSON
		for server, entry := range docker.Auths {
			server, _, _ = strings.Cut(strings.TrimPrefix(strings.TrimPrefix(server, "https://"), "http://"), "/")
			if registries.Canonical(server) != registries.Canonical(host) {
				continue
			} else if user, password = entry.Username, entry.Password; user == "" {
				both, _ := base64.StdEncoding.DecodeString(entry.Auth)
				user, password, _ = strings.Cut(string(both), ":")
			}
		}
	default:
		return "", "", fmt.Errorf("the Secret %s has the type %s; make it with `kubectl create secret docker-registry`, or give it the type %s", secret.Name, secret.Type, corev1.SecretTypeBasicAuth)
	}
	if user == "" || password == "" {
		return "", "", fmt.Errorf("the Secret %s has no user and password for %s", secret.Name, host)
	}
	return user, password, nil
}

// publish puts a setting's progress into its object's status, unless it is there.
func (c *Controller) publish(ctx context.Context, o object, p progress) error {
	ready := metav1.Condition{Type: "Ready", Status: metav1.ConditionFalse, Reason: p.Phase, Message: p.Message, ObservedGeneration: o.Generation}
	if p.Phase == done {
		ready.Status = metav1.ConditionTrue
	}
	if changed := meta.SetStatusCondition(&o.Status.Conditions, ready); !changed && o.Status.progress == p {
		return nil
	}
	patch, err := json.Marshal(map[string]status{"status": {p, o.Status.Conditions}})
	if err == nil {
		err = c.objects.Patch(types.MergePatchType).Resource(resource).Name(o.Name).SubResource("status").Body(patch).Do(ctx).Error()
	}
	if apierrors.IsNotFound(err) {
		return nil
	}
	return err
}
