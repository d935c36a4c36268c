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

// tokenAnnotation has the id of the token in a Secret's data. The first server's has none.
const tokenAnnotation = "keelson.dev/token-id"

// waiting is why the data is not made yet, though nothing is wrong.
type waiting struct{ reason, message string }

func (w waiting) Error() string { return w.message }

// provide makes the data once, and never changes it: a machine may be booting with it.
func (p *pass) provide(ctx context.Context) (again time.Duration, err error) {
	owner := contract.ControllerRef(p.config, bootstrapv1.GroupVersion.WithKind(kind))
	secret := &corev1.Secret{ObjectMeta: contract.Meta(p.cluster, p.config.Name, owner), Type: clusterv1.ClusterSecretType}
	err = p.Client.Get(ctx, client.ObjectKeyFromObject(secret), secret)
	if name := p.machine.Spec.Bootstrap.DataSecretName; err == nil && name != nil && *name == secret.Name {
		err = contract.Adopt(ctx, p.Client, secret, owner)
	}
	switch controller := metav1.GetControllerOf(secret); {
	case apierrors.IsNotFound(err) && (p.machine.Spec.Bootstrap.DataSecretName != nil && p.machine.Spec.ProviderID != "" || !p.machine.DeletionTimestamp.IsZero()):
		return 0, nil // it has no more use for any
	case apierrors.IsNotFound(err):
		err = p.create(ctx, secret)
	case err == nil && (controller == nil || controller.UID != p.config.UID):
		err = &userdata.Fault{Reason: "SecretTaken", Message: fmt.Sprintf("the Secret %q is not this config's, and the data needs that name; rename either", secret.Name)}
	}
	status := &p.config.Status
	status.FailureReason, status.FailureMessage = "", ""
	if fault, is := errors.AsType[*userdata.Fault](err); is {
		p.fail(fault.Reason, fault.Message)
		return soon, nil
	} else if wait, is := errors.AsType[waiting](err); is {
		p.conditions.Set(clusterv1.ReadyCondition, false, wait.reason, wait.message)
		return soon, nil
	} else if err != nil {
		return 0, err
	}
	status.Ready, status.Initialization.DataSecretCreated, status.DataSecretName = true, true, secret.Name
	p.conditions.Flag(clusterv1.ReadyCondition, true, "")
	if secret.Annotations[tokenAnnotation] == "" {
		return 0, p.noteFounding(ctx)
	}
	return p.tendToken(ctx)
}

func (p *pass) role() clusterinfo.Role {
	if _, is := p.machine.Labels[clusterv1.MachineControlPlaneLabel]; is {
		return clusterinfo.Server
	}
	return clusterinfo.Agent
}

func (p *pass) create(ctx context.Context, secret *corev1.Secret) error {
	draft, err := userdata.Prepare(userdata.Request{
		Spec: p.config.Spec, Cluster: p.cluster.Spec, Machine: p.machine.Name, Kubernetes: p.machine.Spec.Version, Role: p.role(),
		Secret: contract.Secrets(ctx, p.Client, p.config.Namespace),
	})
	if err != nil {
		return err
	} else if !contract.Reachable(p.cluster) {
		return waiting{"WaitingForInfrastructure", "the Cluster's infrastructure is not provisioned, or has no controlPlaneEndpoint"}
	}
	claim, err := workload.ReadClaim(ctx, p.Client, p.cluster)
	if err != nil {
		return err
	}
	var entry userdata.Entry
	if claim.Founded {
		secret.Annotations = map[string]string{tokenAnnotation: workload.TokenID(p.config.Name)}
		entry, err = p.invite(ctx)
	} else {
		entry, err = p.found(ctx, claim)
	}
	if err != nil {
		return err
	}
	data, err := draft.Render(entry)
	if err != nil {
		return err
	}
	secret.Data = map[string][]byte{contract.ValueKey: data, "format": []byte(draft.Format())}
	return p.Client.Create(ctx, secret)
}

// found lets one machine start the cluster. Another may only when that one is gone, and so is its host.
func (p *pass) found(ctx context.Context, claim workload.Claim) (userdata.Entry, error) {
	wait := waiting{"WaitingForControlPlane", "the first server has not answered yet"}
	if p.role() != clusterinfo.Server {
		return userdata.Entry{}, wait
	}
	if claim.Machine != "" && claim.Machine != p.machine.Name {
		if err := p.Client.Get(ctx, client.ObjectKey{Namespace: p.machine.Namespace, Name: claim.Machine}, new(clusterv1.Machine)); !apierrors.IsNotFound(err) {
			return userdata.Entry{}, cmp.Or(err, error(wait))
		}
	}
	if err := workload.CheckSupplied(ctx, p.Client, p.cluster); err != nil {
		return userdata.Entry{}, err
	}
	opened, err := workload.Open(ctx, p.Client, p.cluster, true)
	if err != nil {
		return userdata.Entry{}, err
	}
	claim.Machine = p.machine.Name
	return userdata.Entry{CA: opened.Pair()}, claim.Store(ctx, p.Client)
}

// noteFounding keeps in the claim what the Cluster's status says, for a control plane that is not a KeelsonControlPlane.
func (p *pass) noteFounding(ctx context.Context) error {
	claim, err := workload.ReadClaim(ctx, p.Client, p.cluster)
	if err != nil || !claim.Founded {
		return err
	}
	return claim.Store(ctx, p.Client)
}

// invite grants a token. If the Secret is not written after all, the next one takes its place.
func (p *pass) invite(ctx context.Context) (userdata.Entry, error) {
	opened, err := workload.Open(ctx, p.Client, p.cluster, false)
	if err != nil {
		return userdata.Entry{}, err
	} else if err := p.holdForRemoval(ctx); err != nil {
		return userdata.Entry{}, err
	}
	pin := token.Pin(opened.CA.CA())
	made := token.New(p.role(), pin).WithID(workload.TokenID(p.config.Name))
	credential, err := made.Credential(pin)
	if err != nil {
		return userdata.Entry{}, err
	}
	census, err := opened.Census(ctx)
	if err == nil {
		err = opened.Grant(ctx, adminapi.Grant{
			ID: credential.ID, Digest: credential.Digest(), Role: made.Role, Seconds: int(p.TokenTTL.Seconds()), Description: "Machine " + p.machine.Name,
		})
	}
	if err != nil {
		return userdata.Entry{}, waiting{"WaitingForControlPlane", err.Error()}
	}
	entry := userdata.Entry{Token: made.Text()}
	for _, server := range slices.DeleteFunc(census.Servers, func(s adminapi.Server) bool { return !s.Votes || !s.Healthy }) {
		entry.Servers = append(entry.Servers, layout.URL(server.Address, layout.NodeAPIPort))
	}
	// It leads to a server if it is a floating address, or a balancer that passes this port on.
	entry.Servers = append(entry.Servers, "https://"+net.JoinHostPort(p.cluster.Spec.ControlPlaneEndpoint.Host, strconv.Itoa(layout.NodeAPIPort)))
	return entry, nil
}
