package secretsync

import (
	"bytes"
	"context"
	"fmt"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	apiserverv1 "k8s.io/apiserver/pkg/apis/apiserver/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/pager"

	"keelson.dev/keelson/pkg/internal/cluster/etcd"
	"keelson.dev/keelson/pkg/internal/model/pki"
	"keelson.dev/keelson/pkg/internal/plan/render"
)

// Rewrite writes every Secret back unchanged, so the API server encrypts it with the current key. Rewrite
// then checks the values in etcd, because a Secret that was missed would be lost with the old key.
func Rewrite(ctx context.Context, api kubernetes.Interface, store *etcd.Member, ring pki.Keyring) error {
	pages := pager.New(func(ctx context.Context, options metav1.ListOptions) (runtime.Object, error) {
		return api.CoreV1().Secrets("").List(ctx, options)
	})
	pages.PageSize, pages.PageBufferSize = 100, 1
	if err := pages.EachListItem(ctx, metav1.ListOptions{}, func(object runtime.Object) error {
		secret := object.(*corev1.Secret)
		_, err := api.CoreV1().Secrets(secret.Namespace).Update(ctx, secret, metav1.UpdateOptions{})
		if err == nil || apierrors.IsConflict(err) || apierrors.IsNotFound(err) {
			return nil
		}
		return fmt.Errorf("rewrite the Secret %s/%s: %w", secret.Namespace, secret.Name, err)
	}); err != nil {
		return err
	}
	providers, err := render.EncryptionProviders(ring)
	if err != nil {
		return err
	}
	want := prefix(providers[0])
	return store.Scan(ctx, "/registry/secrets/", func(key string, value []byte) error {
		if !bytes.HasPrefix(value, []byte(want)) {
			return fmt.Errorf("%s is still encrypted with an old key, so the old key is kept", key)
		}
		return nil
	})
}

// prefix is what a provider puts before each value that it encrypts.
func prefix(p apiserverv1.ProviderConfiguration) string {
	switch {
	case p.Secretbox != nil:
		return "k8s:enc:secretbox:v1:" + p.Secretbox.Keys[0].Name + ":"
	case p.AESGCM != nil:
		return "k8s:enc:aesgcm:v1:" + p.AESGCM.Keys[0].Name + ":"
	case p.AESCBC != nil:
		return "k8s:enc:aescbc:v1:" + p.AESCBC.Keys[0].Name + ":"
	}
	return "k8s:enc:kms:v2:" + p.KMS.Name + ":"
}
