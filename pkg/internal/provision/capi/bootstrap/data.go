package bootstrap

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"slices"
	"strconv"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/client"

	bootstrapv1 "keelson.dev/keelson/pkg/apis/capi/bootstrap/v1"
	"keelson.dev/keelson/pkg/internal/cluster/adminapi"
	"keelson.dev/keelson/pkg/internal/model/clusterinfo"
	"keelson.dev/keelson/pkg/internal/model/layout"
	"keelson.dev/keelson/pkg/internal/model/token"
	"keelson.dev/keelson/pkg/internal/provision/capi/contract"
	"keelson.dev/keelson/pkg/internal/provision/capi/userdata"
	"keelson.dev/keelson/pkg/internal/provision/capi/workload"
)

// tokenAnnotation holds the id of the token in a Secret's data. The first server's Secret has no token.
const tokenAnnotation = "keelson.dev/token-id"

// waiting says why the bootstrap data cannot be made yet. It is not a fault.
type waiting struct{ reason, message string }

func (w waiting) Error() string { return w.message }

// provide creates the bootstrap data once. It never changes the data, since a machine may be booting with it.
func (r *reconcileRun) provide(ctx context.Context) (again time.Duration, err error) {
	owner := contract.ControllerRef(r.config, bootstrapv1.GroupVersion.WithKind(kind))
	secret := &corev1.Secret{ObjectMeta: contract.Meta(r.cluster, r.config.Name, owner), Type: clusterv1.ClusterSecretType}
	err = r.Client.Get(ctx, client.ObjectKeyFromObject(secret), secret)
	if name := r.machine.Spec.Bootstrap.DataSecretName; err == nil && name != nil && *name == secret.Name {
		err = contract.Adopt(ctx, r.Client, secret, owner)
	}
	switch controller := metav1.GetControllerOf(secret); {
	case apierrors.IsNotFound(err) && (r.machine.Spec.Bootstrap.DataSecretName != nil && r.machine.Spec.ProviderID != "" || !r.machine.DeletionTimestamp.IsZero()):
		return 0, nil // it has no more use for any
	case apierrors.IsNotFound(err):
		err = r.create(ctx, secret)
	case err == nil && (controller == nil || controller.UID != r.config.UID):
		err = &userdata.Fault{Reason: "SecretTaken", Message: fmt.Sprintf("the Secret %q is not this config's, and the data needs that name; rename either", secret.Name)}
	}
	status := &r.config.Status
	status.FailureReason, status.FailureMessage = "", ""
	if fault, is := errors.AsType[*userdata.Fault](err); is {
		r.fail(fault.Reason, fault.Message)
		return soon, nil
	} else if wait, is := errors.AsType[waiting](err); is {
		r.conditions.Set(clusterv1.ReadyCondition, false, wait.reason, wait.message)
		return soon, nil
	} else if err != nil {
		return 0, err
	}
	status.Ready, status.Initialization.DataSecretCreated, status.DataSecretName = true, true, secret.Name
	r.conditions.Flag(clusterv1.ReadyCondition, true, "")
	if secret.Annotations[tokenAnnotation] == "" {
		return 0, r.noteFounding(ctx)
	}
	return r.maintainToken(ctx)
}

func (r *reconcileRun) role() clusterinfo.Role {
	if _, is := r.machine.Labels[clusterv1.MachineControlPlaneLabel]; is {
		return clusterinfo.Server
	}
	return clusterinfo.Agent
}

func (r *reconcileRun) create(ctx context.Context, secret *corev1.Secret) error {
	draft, err := userdata.Prepare(userdata.Request{
		Spec: r.config.Spec, Cluster: r.cluster.Spec, Machine: r.machine.Name, Kubernetes: r.machine.Spec.Version, Role: r.role(),
		Secret: contract.Secrets(ctx, r.Client, r.config.Namespace),
	})
	if err != nil {
		return err
	} else if !contract.Reachable(r.cluster) {
		return waiting{"WaitingForInfrastructure", "the Cluster's infrastructure is not provisioned, or has no controlPlaneEndpoint"}
	}
	claim, err := workload.ReadClaim(ctx, r.Client, r.cluster)
	if err != nil {
		return err
	}
	var entry userdata.Entry
	if claim.Founded {
		secret.Annotations = map[string]string{tokenAnnotation: workload.TokenID(r.config.Name)}
		entry, err = r.invite(ctx)
	} else {
		entry, err = r.startCluster(ctx, claim)
	}
	if err != nil {
		return err
	}
	data, err := draft.Render(entry)
	if err != nil {
		return err
	}
	secret.Data = map[string][]byte{contract.ValueKey: data, "format": []byte(draft.Format())}
	return r.Client.Create(ctx, secret)
}

// startCluster lets one machine start the cluster. Another machine may do so only after that Machine and its host are gone.
func (r *reconcileRun) startCluster(ctx context.Context, claim workload.Claim) (userdata.Entry, error) {
	wait := waiting{"WaitingForControlPlane", "the first server has not answered yet"}
	if r.role() != clusterinfo.Server {
		return userdata.Entry{}, wait
	}
	if claim.Machine != "" && claim.Machine != r.machine.Name {
		if err := r.Client.Get(ctx, client.ObjectKey{Namespace: r.machine.Namespace, Name: claim.Machine}, new(clusterv1.Machine)); !apierrors.IsNotFound(err) {
			return userdata.Entry{}, cmp.Or(err, error(wait))
		}
	}
	if err := workload.CheckSupplied(ctx, r.Client, r.cluster); err != nil {
		return userdata.Entry{}, err
	}
	opened, err := workload.Open(ctx, r.Client, r.cluster, true)
	if err != nil {
		return userdata.Entry{}, err
	}
	claim.Machine = r.machine.Name
	return userdata.Entry{CA: opened.Pair()}, claim.Store(ctx, r.Client)
}

// noteFounding copies into the claim that the Cluster's control plane is initialized. Other kinds of control plane do not write the claim.
func (r *reconcileRun) noteFounding(ctx context.Context) error {
	claim, err := workload.ReadClaim(ctx, r.Client, r.cluster)
	if err != nil || !claim.Founded {
		return err
	}
	return claim.Store(ctx, r.Client)
}

// invite grants a join token. If the Secret then fails to be written, the next token replaces this one.
func (r *reconcileRun) invite(ctx context.Context) (userdata.Entry, error) {
	opened, err := workload.Open(ctx, r.Client, r.cluster, false)
	if err != nil {
		return userdata.Entry{}, err
	} else if err := r.holdForRemoval(ctx); err != nil {
		return userdata.Entry{}, err
	}
	pin := token.Pin(opened.CA.CA())
	made := token.New(r.role(), pin).WithID(workload.TokenID(r.config.Name))
	credential, err := made.Credential(pin)
	if err != nil {
		return userdata.Entry{}, err
	}
	census, err := opened.Census(ctx)
	if err == nil {
		err = opened.Grant(ctx, adminapi.Grant{
			ID: credential.ID, Digest: credential.Digest(), Role: made.Role, Seconds: int(r.TokenTTL.Seconds()), Description: "Machine " + r.machine.Name,
		})
	}
	if err != nil {
		return userdata.Entry{}, waiting{"WaitingForControlPlane", err.Error()}
	}
	entry := userdata.Entry{Token: made.Text()}
	for _, server := range slices.DeleteFunc(census.Servers, func(s adminapi.Server) bool { return !s.Votes || !s.Healthy }) {
		entry.Servers = append(entry.Servers, layout.URL(server.Address, layout.NodeAPIPort))
	}
	// The endpoint reaches a server if it is a floating address, or a load balancer that forwards this port.
	entry.Servers = append(entry.Servers, "https://"+net.JoinHostPort(r.cluster.Spec.ControlPlaneEndpoint.Host, strconv.Itoa(layout.NodeAPIPort)))
	return entry, nil
}
