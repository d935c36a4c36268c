// Package workload gives the providers access to a cluster that they manage: to its Secrets in the management cluster, and to its servers.
package workload

import (
	"bytes"
	"context"
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/tools/clientcmd"
	"k8s.io/client-go/tools/clientcmd/api"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"keelson.dev/keelson/pkg/internal/model/pki"
	"keelson.dev/keelson/pkg/internal/model/token"
	"keelson.dev/keelson/pkg/internal/plan/render"
	"keelson.dev/keelson/pkg/internal/provision/capi/contract"
	"keelson.dev/keelson/pkg/internal/provision/capi/userdata"
)

// Cluster is a workload cluster whose CA has been read.
type Cluster struct {
	*clusterv1.Cluster
	CA *pki.Secrets

	management client.Client
}

// Open reads a cluster's CA. If mayCreate is set, it creates a missing CA, unless a machine has already begun to start the cluster.
func Open(ctx context.Context, management client.Client, cluster *clusterv1.Cluster, mayCreate bool) (*Cluster, error) {
	secret := &corev1.Secret{ObjectMeta: contract.Meta(cluster, cluster.Name+"-ca", contract.OwnerRef(cluster)), Type: clusterv1.ClusterSecretType}
	err := management.Get(ctx, client.ObjectKeyFromObject(secret), secret)
	if apierrors.IsNotFound(err) {
		err = createCA(ctx, management, cluster, secret, mayCreate)
	}
	if err != nil {
		return nil, err
	}
	ca, err := pki.OnlyCA(pki.KeyPair{Cert: secret.Data[corev1.TLSCertKey], Key: secret.Data[corev1.TLSPrivateKeyKey]})
	if err != nil {
		return nil, &userdata.Fault{Reason: "InvalidCA", Message: fmt.Sprintf("the Secret %q: %v; correct its tls.crt and tls.key", secret.Name, err)}
	}
	return &Cluster{cluster, ca, management}, nil
}

func createCA(ctx context.Context, management client.Client, cluster *clusterv1.Cluster, secret *corev1.Secret, mayCreate bool) error {
	if claim, err := ReadClaim(ctx, management, cluster); err != nil {
		return err
	} else if !mayCreate || claim.Machine != "" || claim.Founded {
		return &userdata.Fault{Reason: userdata.SecretMissing, Message: fmt.Sprintf(
			"the Secret %q is gone; make it again, with tls.crt and tls.key from a server's /etc/kubernetes/pki/ca.crt and ca.key", secret.Name)}
	}
	made, err := pki.NewSecrets(time.Now())
	if err != nil {
		return err
	}
	secret.Data = map[string][]byte{corev1.TLSCertKey: made.Files[pki.ClusterCA+".crt"], corev1.TLSPrivateKeyKey: made.Files[pki.ClusterCA+".key"]}
	return management.Create(ctx, secret)
}

// CheckSupplied returns a fault if the user has made one of Cluster API's Secrets that the servers would not use.
func CheckSupplied(ctx context.Context, management client.Reader, cluster *clusterv1.Cluster) error {
	for _, unused := range [][2]string{{"-sa", "key for service accounts"}, {"-etcd", "CA for etcd"}, {"-proxy", "CA for the front proxy"}} {
		if data, err := contract.Secrets(ctx, management, cluster.Namespace)(cluster.Name + unused[0]); err != nil {
			return err
		} else if data[corev1.TLSCertKey] != nil || data[corev1.TLSPrivateKeyKey] != nil {
			return &userdata.Fault{Reason: "SecretUnsupported", Message: fmt.Sprintf(
				"the Secret %q cannot be used, since the first server makes its own %s; delete the Secret", cluster.Name+unused[0], unused[1])}
		}
	}
	return nil
}

// Pair returns the CA's certificate and key, for the first server.
func (c *Cluster) Pair() pki.KeyPair {
	return pki.KeyPair{Cert: c.CA.Files[pki.ClusterCA+".crt"], Key: c.CA.Files[pki.ClusterCA+".key"]}
}

// TokenID returns the id of a KeelsonConfig's token. It is derived from the config's name, so it survives a crash and `clusterctl move`.
func TokenID(config string) string { return token.IDFor("cluster-api/" + config) }

func (c *Cluster) url() string { return "https://" + c.Spec.ControlPlaneEndpoint.String() }

// KeepKubeconfig writes and renews the Secret CLUSTER-kubeconfig. It leaves the Secret alone if somebody else has created it.
func (c *Cluster) KeepKubeconfig(ctx context.Context, owner metav1.OwnerReference) error {
	secret := &corev1.Secret{ObjectMeta: contract.Meta(c.Cluster, c.Name+"-kubeconfig", owner), Type: clusterv1.ClusterSecretType}
	if err := c.management.Get(ctx, client.ObjectKeyFromObject(secret), secret); client.IgnoreNotFound(err) != nil {
		return err
	}
	have := secret.Data[contract.ValueKey]
	if old, err := clientcmd.Load(have); err == nil && secret.Type == clusterv1.ClusterSecretType && old.CurrentContext == c.Name+"-admin@"+c.Name {
		if err := contract.Adopt(ctx, c.management, secret, owner); err != nil {
			return err
		}
	}
	if controller := metav1.GetControllerOf(secret); controller == nil || controller.Kind != owner.Kind {
		return nil
	}
	want, err := c.kubeconfig(have, time.Now())
	if err != nil || bytes.Equal(have, want) {
		return err
	}
	if secret.Data = map[string][]byte{contract.ValueKey: want}; secret.ResourceVersion == "" {
		return c.management.Create(ctx, secret)
	}
	return c.management.Update(ctx, secret)
}

func (c *Cluster) kubeconfig(have []byte, now time.Time) ([]byte, error) {
	var pair pki.KeyPair
	user := c.Name + "-admin"
	if old, err := clientcmd.Load(have); err == nil && old.AuthInfos[user] != nil {
		pair = pki.KeyPair{Cert: old.AuthInfos[user].ClientCertificateData, Key: old.AuthInfos[user].ClientKeyData}
	}
	pair, err := c.CA.Ensure(pki.Identity{Authority: pki.ClusterCA, CommonName: "kubernetes-admin", Groups: []string{render.AdminGroup}, Client: true}, pair, now)
	if err != nil {
		return nil, err
	}
	return clientcmd.Write(api.Config{
		Clusters:       map[string]*api.Cluster{c.Name: {Server: c.url(), CertificateAuthorityData: pki.PEM(c.CA.CA())}},
		AuthInfos:      map[string]*api.AuthInfo{user: {ClientCertificateData: pair.Cert, ClientKeyData: pair.Key}},
		Contexts:       map[string]*api.Context{user + "@" + c.Name: {Cluster: c.Name, AuthInfo: user}},
		CurrentContext: user + "@" + c.Name,
	})
}
