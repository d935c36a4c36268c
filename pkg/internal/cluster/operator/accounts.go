package operator

import (
	"context"
	"errors"
	"slices"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	applycorev1 "k8s.io/client-go/applyconfigurations/core/v1"

	"keelson.dev/keelson/pkg/internal/platform/controller"
)

// accounts keeps default service accounts from mounting tokens, or undoes that under a profile that allows the tokens.
func (o *Operator) accounts() controller.Loop {
	const manager = "keelson-profile"
	defaults := fields.OneTermEqualSelector("metadata.name", "default")
	var sources []controller.Source
	if o.DisableDefaultTokens {
		sources = []controller.Source{{Client: o.API.CoreV1().RESTClient(), Resource: "serviceaccounts", Example: new(corev1.ServiceAccount), Fields: defaults.String()}}
	}
	return controller.Loop{
		Name: "accounts", Sources: sources,
		Sync: func(ctx context.Context) error {
			list, err := o.API.CoreV1().ServiceAccounts("").List(ctx, metav1.ListOptions{FieldSelector: defaults.String()})
			if err != nil {
				return err
			}
			var errs []error
			for _, account := range list.Items {
				// The UID keeps the apply from creating an account again that has just been deleted.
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
