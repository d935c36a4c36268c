package workload

import (
	"context"
	"fmt"
	"maps"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"keelson.dev/keelson/pkg/internal/cluster/adminapi"
	"keelson.dev/keelson/pkg/internal/model/pki"
)

const (
	recoveryField = "recovery-key"
	// clusterAnnotation holds the UID of the Cluster whose key is in the Secret.
	clusterAnnotation = "keelson.dev/cluster-uid"
	moveLabel         = "clusterctl.cluster.x-k8s.io/move"
)

// KeepRecoveryKey copies the key of the cluster's snapshots to the Secret CLUSTER-recovery-key, since a rollout replaces every
// disk that holds the key. The Secret has no owner: snapshots outlive their Cluster, and so must their key.
func (c *Cluster) KeepRecoveryKey(ctx context.Context) error {
	secret := &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Namespace: c.Namespace, Name: c.Name + "-recovery-key"}}
	if err := c.management.Get(ctx, client.ObjectKeyFromObject(secret), secret); client.IgnoreNotFound(err) != nil {
		return err
	} else if secret.Annotations[clusterAnnotation] == string(c.UID) && len(secret.Data[recoveryField]) > 0 {
		return nil
	}
	var answer adminapi.Recovery
	if err := c.ask(ctx, requestTimeout, "", adminapi.RecoveryRoute, struct{}{}, &answer); err != nil {
		return err
	}
	key, err := pki.ParseRecoveryKey(answer.Key)
	if err != nil {
		return fmt.Errorf("the server's answer %w", err)
	}
	secret.Data = withRecoveryKey(secret.Data, key)
	metav1.SetMetaDataAnnotation(&secret.ObjectMeta, clusterAnnotation, string(c.UID))
	metav1.SetMetaDataLabel(&secret.ObjectMeta, clusterv1.ClusterNameLabel, c.Name)
	metav1.SetMetaDataLabel(&secret.ObjectMeta, moveLabel, "")
	if secret.ResourceVersion == "" {
		return c.management.Create(ctx, secret)
	}
	return c.management.Update(ctx, secret)
}

// withRecoveryKey keeps the key of an earlier cluster of the same name beside the new one.
func withRecoveryKey(data map[string][]byte, key pki.RecoveryKey) map[string][]byte {
	next := map[string][]byte{}
	maps.Copy(next, data)
	if old, err := pki.ParseRecoveryKey(string(data[recoveryField])); err == nil && old != key {
		next[recoveryField+"."+old.Cluster()] = data[recoveryField]
	}
	next[recoveryField] = []byte(key.Text() + "\n")
	return next
}
