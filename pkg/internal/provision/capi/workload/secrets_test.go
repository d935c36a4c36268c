package workload

import (
	"bytes"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/client/fake"

	"keelson.dev/keelson/pkg/internal/model/pki"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func TestTheCAIsMadeOnceAndTheKubeconfigRenewed(t *testing.T) {
	management, cluster := fake.NewFakeClient(), &clusterv1.Cluster{ObjectMeta: metav1.ObjectMeta{Namespace: "a", Name: "shop"}}
	opened, err := Open(t.Context(), management, cluster, true)
	must(t, err)
	first, err := opened.kubeconfig(nil, time.Now())
	must(t, err)
	for days, renewed := range map[int]bool{200: false, 250: true} {
		later, err := opened.kubeconfig(first, time.Now().AddDate(0, 0, days))
		must(t, err)
		if bytes.Equal(first, later) == renewed || pki.CertificateIn(later).CheckSignatureFrom(opened.CA.CA()) != nil {
			t.Errorf("after %d days the kubeconfig is\n%s", days, later)
		}
	}

	claim, err := ReadClaim(t.Context(), management, cluster)
	must(t, err)
	rival := claim
	rival.stored, claim.Machine, rival.Machine = claim.stored.DeepCopy(), "one", "two"
	if must(t, claim.Store(t.Context(), management)); rival.Store(t.Context(), management) == nil {
		t.Error("two machines have the claim")
	}
	must(t, management.Delete(t.Context(), &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Namespace: "a", Name: "shop-ca"}}))
	if _, err := Open(t.Context(), management, cluster, true); err == nil || !strings.Contains(err.Error(), `"shop-ca" is gone`) {
		t.Errorf("a CA that a machine has, and that is lost: %v", err)
	}
}
