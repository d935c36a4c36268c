package fastboot

import (
	"errors"
	"os"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/kubernetes/fake"
	clienttesting "k8s.io/client-go/testing"
)

var renewed = time.Unix(1000, 0)

func withLease(holder string) *fake.Clientset {
	return fake.NewClientset(&coordinationv1.Lease{
		ObjectMeta: metav1.ObjectMeta{Namespace: metav1.NamespaceSystem, Name: "it"},
		Spec:       coordinationv1.LeaseSpec{HolderIdentity: &holder, RenewTime: new(metav1.NewMicroTime(renewed))},
	})
}

func TestOnlyTheLeaseOfADeadProcessIsReleased(t *testing.T) {
	host, _ := os.Hostname()
	for _, c := range []struct {
		name, holder string
		started      time.Time
		released     bool
	}{
		{"nothing has run since the boot", host + "_7f", time.Time{}, true},
		{"a new process waits", host + "_7f", renewed.Add(time.Second), true},
		{"the holder runs", host + "_7f", renewed.Add(-time.Second), false},
		{"another host holds it", host + "-2_7f", time.Time{}, false},
	} {
		api := withLease(c.holder)
		err := ReleaseLease(t.Context(), api, "it", func() (time.Time, error) { return c.started, nil })
		lease, _ := api.CoordinationV1().Leases(metav1.NamespaceSystem).Get(t.Context(), "it", metav1.GetOptions{})
		if err != nil || (lease.Spec.HolderIdentity == nil) != c.released {
			t.Errorf("%s: %v, %v", c.name, lease.Spec.HolderIdentity, err)
		}
	}
}

func TestTheWaitForALeaseEnds(t *testing.T) {
	host, _ := os.Hostname()
	refusing := func(times int) *fake.Clientset {
		api := fake.NewClientset()
		api.PrependReactor("get", "leases", func(clienttesting.Action) (bool, runtime.Object, error) {
			times--
			return times >= 0, nil, apierrors.NewForbidden(coordinationv1.Resource("leases"), "it", errors.New("not yet"))
		})
		return api
	}
	for name, c := range map[string]struct {
		api  *fake.Clientset
		want time.Duration
	}{
		"there is none":          {refusing(0), 0},
		"another server leads":   {withLease("another-" + host + "_7f"), 0},
		"the rights come":        {refusing(20), time.Second},
		"they never come":        {refusing(1e6), longestWait},
		"nobody releases it now": {withLease(host + "_7f"), forRelease},
	} {
		synctest.Test(t, func(t *testing.T) { // on a clock of its own
			started := time.Now()
			if awaitLease(t.Context(), c.api, "it"); time.Since(started).Truncate(time.Second) != c.want {
				t.Errorf("%s: it waited for %s", name, time.Since(started))
			}
		})
	}
}

func TestTheLeadersGetTheirRightsLast(t *testing.T) {
	api := fake.NewSimpleClientset(&rbacv1.ClusterRole{ObjectMeta: metav1.ObjectMeta{Name: "cluster-admin"}})
	if err := CreateRights(t.Context(), api); err != nil {
		t.Fatal(err)
	}
	var names []string
	for _, action := range api.Actions() {
		names = append(names, action.(clienttesting.CreateAction).GetObject().(metav1.Object).GetName())
	}
	last := slices.Sorted(slices.Values(names[len(names)-2:]))
	if !slices.Equal(last, []string{"system:kube-controller-manager", "system:kube-scheduler"}) || !slices.Contains(names, "system:controller:node-controller") {
		t.Errorf("it creates %q", names)
	}
}

func TestAdministratorsGetTheirRightsFirst(t *testing.T) {
	for manifest, onlyTheirs := range map[string]bool{"": false, "--feature-gates=A=true": true} {
		api := fake.NewSimpleClientset()
		Server{API: api, NewCluster: true, APIServerManifest: []byte(manifest)}.Help(t.Context())
		var names []string
		for _, action := range api.Actions()[:3] {
			names = append(names, action.(clienttesting.CreateAction).GetObject().(metav1.Object).GetName())
		}
		if slices.Sort(names); !slices.Equal(names, []string{"keelson:cluster-admins", "keelson:super-admins", "keelson:super-admins"}) || (len(api.Actions()) == 3) != onlyTheirs {
			t.Errorf("with %q it begins with %q, and creates %d objects", manifest, names, len(api.Actions()))
		}
	}
}
