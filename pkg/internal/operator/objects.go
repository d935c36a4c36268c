package operator

import (
	"context"
	"errors"
	"slices"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/fields"
	applycorev1 "k8s.io/client-go/applyconfigurations/core/v1"
	"k8s.io/client-go/tools/cache"
)

// objects puts back what is deleted or changed of the profile's objects.
func (o *Operator) objects() job {
	objects := o.Objects
	objects.Retired = nil // each server's start has removed those
	return job{
		name: "objects",
		sources: func() (sources []source, err error) {
			watchers, err := o.Stacks.Sources(objects)
			for _, watcher := range watchers {
				sources = append(sources, source{watcher, new(unstructured.Unstructured)})
			}
			return sources, err
		},
		sync: func(ctx context.Context) error { return o.Stacks.Apply(ctx, objects) },
	}
}

// accounts keeps default service accounts from mounting tokens, or lets go of them under a profile that allows it.
func (o *Operator) accounts() job {
	const manager = "keelson-profile"
	defaults := fields.OneTermEqualSelector("metadata.name", "default")
	return job{
		name: "accounts",
		sources: func() ([]source, error) {
			if !o.DisableDefaultTokens {
				return nil, nil
			}
			return []source{{cache.NewListWatchFromClient(o.API.CoreV1().RESTClient(), "serviceaccounts", "", defaults), new(corev1.ServiceAccount)}}, nil
		},
		sync: func(ctx context.Context) error {
			list, err := o.API.CoreV1().ServiceAccounts("").List(ctx, metav1.ListOptions{FieldSelector: defaults.String()})
			if err != nil {
				return err
			}
			var errs []error
			for _, account := range list.Items {
				// With its id, so that one that has just been deleted is not made again.
				want := applycorev1.ServiceAccount(account.Name, account.Namespace).WithUID(account.UID)
				mounts := account.AutomountServiceAccountToken == nil || *account.AutomountServiceAccountToken
				ours := slices.ContainsFunc(account.ManagedFields, func(f metav1.ManagedFieldsEntry) bool { return f.Manager == manager })
				if o.DisableDefaultTokens && mounts {
					want.WithAutomountServiceAccountToken(false)
				} else if o.DisableDefaultTokens || !ours {
					continue
				}
				_, err := o.API.CoreV1().ServiceAccounts(account.Namespace).Apply(ctx, want, metav1.ApplyOptions{FieldManager: manager, Force: true})
				if !apierrors.IsNotFound(err) && !apierrors.IsConflict(err) {
					errs = append(errs, err)
				}
			}
			return errors.Join(errs...)
		},
	}
}
