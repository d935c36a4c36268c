// Package fastboot spares a starting control plane the waits that upstream's programs have for each other. Nothing
// depends on it: without it they come to the same state, seconds later.
package fastboot

import (
	"context"
	"slices"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/kubernetes/plugin/pkg/auth/authorizer/rbac/bootstrappolicy"

	"keelson.dev/keelson/pkg/internal/plan/render"
)

// createAdminRights lets a script use admin.conf as soon as /readyz answers. The stack engine starts only after that.
func createAdminRights(ctx context.Context, api kubernetes.Interface) error {
	role, superAdmins, admins := render.AdminRights()
	if err := createAll(ctx, api.RbacV1().ClusterRoles().Create, []rbacv1.ClusterRole{role}); err != nil {
		return err
	}
	return createAll(ctx, api.RbacV1().ClusterRoleBindings().Create, []rbacv1.ClusterRoleBinding{superAdmins, admins})
}

// CreateRights creates upstream's default cluster roles, their bindings and the controllers' accounts, for its default feature
// gates. A new API server would sleep for a second and then create the former one by one, and the controller manager the latter.
func CreateRights(ctx context.Context, api kubernetes.Interface) error {
	bindings := slices.Concat(bootstrappolicy.ControllerRoleBindings(), bootstrappolicy.ClusterRoleBindings())
	// The right to their leases lets these two start, so it comes when they have all others.
	var first, last []rbacv1.ClusterRoleBinding
	for _, binding := range bindings {
		if binding.Name == "system:kube-controller-manager" || binding.Name == "system:kube-scheduler" {
			last = append(last, binding)
		} else {
			first = append(first, binding)
		}
	}
	if err := createAll(ctx, api.RbacV1().ClusterRoles().Create, slices.Concat(bootstrappolicy.ClusterRoles(), bootstrappolicy.ControllerRoles())); err != nil {
		return err
	} else if err := createAll(ctx, api.RbacV1().ClusterRoleBindings().Create, first); err != nil {
		return err
	} else if err := createAll(ctx, api.CoreV1().ServiceAccounts(metav1.NamespaceSystem).Create, accounts()); err != nil {
		return err
	}
	return createAll(ctx, api.RbacV1().ClusterRoleBindings().Create, last)
}

func accounts() (all []corev1.ServiceAccount) {
	notRun := []string{"route-controller", "service-controller", "selinux-warning-controller"}
	for _, binding := range bootstrappolicy.ControllerRoleBindings() {
		for _, subject := range binding.Subjects {
			if subject.Kind == rbacv1.ServiceAccountKind && !slices.Contains(notRun, subject.Name) {
				all = append(all, corev1.ServiceAccount{ObjectMeta: metav1.ObjectMeta{Name: subject.Name}})
			}
		}
	}
	return all
}

func createAll[T any](ctx context.Context, create func(context.Context, *T, metav1.CreateOptions) (*T, error), objects []T) error {
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(16)
	for _, object := range objects {
		group.Go(func() error {
			if _, err := create(ctx, &object, metav1.CreateOptions{}); !apierrors.IsAlreadyExists(err) {
				return err
			}
			return nil
		})
	}
	return group.Wait()
}
