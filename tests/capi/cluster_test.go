package capi

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"slices"
	"strings"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/client"

	controlplanev1 "keelson.dev/keelson/pkg/apis/capi/controlplane/v1"
	"keelson.dev/keelson/tests/internal/rig"
)

// A workload cluster has a namespace of its own name.
type cluster struct {
	manager
	name string
}

// draft makes a cluster from the release's template, paused so that a test can add to it.
func (m manager) draft(name string, servers, agents int) cluster {
	m.T.Helper()
	m.Kubectl("create", "namespace", name)
	manifest := m.clusterctl([]string{
		"INFRASTRUCTURE_CLUSTER_KIND=SandboxCluster", "INFRASTRUCTURE_MACHINE_TEMPLATE_KIND=SandboxMachineTemplate",
		"KEELSON_VERSION=" + m.version.Version, "KEELSON_URL=" + m.fileURL(), "KEELSON_SHA256_" + strings.ToUpper(runtime.GOARCH) + "=" + m.version.checksum,
	}, "generate", "cluster", name, "--from", build.Path(builtRelease+"/cluster-template.yaml"), "--target-namespace", name,
		"--kubernetes-version", m.version.Kubernetes, fmt.Sprint("--control-plane-machine-count=", servers), fmt.Sprint("--worker-machine-count=", agents))
	m.apply(strings.Replace(manifest, "\nspec:\n", "\nspec:\n  paused: true\n", 1))
	c := cluster{m, name}
	c.infraObject("SandboxCluster", name, "{}")
	c.infraObject("SandboxMachineTemplate", name, "{template: {spec: {}}}")
	return c
}

func (c cluster) infraObject(kind, name, spec string) {
	c.apply(fmt.Sprintf("apiVersion: %s/v1\nkind: %s\nmetadata: {namespace: %s, name: %s}\nspec: %s", infraGroup, kind, c.name, name, spec))
}

func (c cluster) step(name string, run func(cluster)) bool {
	return c.manager.step(name, func(m manager) { run(cluster{m, c.name}) })
}

func (c cluster) command(args ...string) []string {
	return append([]string{"keelson", "kubectl", "-n", c.name}, args...)
}

func (c cluster) kubectl(args ...string) string { c.T.Helper(); return c.Run(c.command(args...)...) }

func (c cluster) patch(object, patch string) {
	c.T.Helper()
	c.kubectl("patch", object, "--type", "merge", "-p", patch)
}

func (c cluster) planeName() string { return "keelsoncontrolplane/" + c.plane().Name }

// want changes the control plane's spec.
func (c cluster) want(spec string) { c.T.Helper(); c.patch(c.planeName(), `{"spec": `+spec+`}`) }

func (c cluster) pause(on bool) {
	c.patch("cluster/"+c.name, fmt.Sprintf(`{"spec": {"paused": %t}}`, on))
}

func (c cluster) plane() (plane controlplanev1.KeelsonControlPlane) {
	c.T.Helper()
	c.Eventually("a control plane", func() error {
		var list controlplanev1.KeelsonControlPlaneList
		if err := c.api.List(context.Background(), &list, client.InNamespace(c.name)); err != nil || len(list.Items) != 1 {
			return fmt.Errorf("there are %d: %w", len(list.Items), err)
		}
		plane = list.Items[0]
		return nil
	})
	return plane
}

// says waits for one of the control plane's conditions, at its present generation.
func (c cluster) says(name string, status metav1.ConditionStatus, part string) {
	c.T.Helper()
	c.Eventually(fmt.Sprintf("%s to be %s, with %q", name, status, part), func() error {
		plane := c.plane()
		got := meta.FindStatusCondition(plane.Status.Conditions, name)
		if got == nil || got.Status != status || got.ObservedGeneration != plane.Generation || !strings.Contains(got.Reason+": "+got.Message, part) {
			return fmt.Errorf("it is %+v", got)
		}
		return nil
	})
}

// machines are the servers' or the agents', in name order.
func (c cluster) machines(servers bool) []clusterv1.Machine {
	c.T.Helper()
	var list clusterv1.MachineList
	c.Must(c.api.List(context.Background(), &list, client.InNamespace(c.name)))
	return slices.DeleteFunc(list.Items, func(m clusterv1.Machine) bool {
		_, is := m.Labels[clusterv1.MachineControlPlaneLabel]
		return is != servers
	})
}

func (c cluster) names(servers bool) (names []string) {
	for _, machine := range c.machines(servers) {
		names = append(names, machine.Name)
	}
	return names
}

func (c cluster) node(machine string) rig.Node {
	n, h := c.Node, c.infra.host(machine)
	n.Machine, n.Address = h.SandboxHost, h.Address
	return n
}

// server is any.
func (c cluster) server() rig.Node { return c.node(c.names(true)[0]) }

// workload uses the generated kubeconfig.
func (c cluster) workload() client.Client {
	return c.connect([]byte(c.clusterctl(nil, "get", "kubeconfig", "-n", c.name, c.name)))
}

// settles waits for so many ready servers, of which so many are up to date. Then etcd, Keelson and Kubernetes must each know just the Machines.
func (c cluster) settles(servers, upToDate, agents int) {
	c.T.Helper()
	c.Eventually(fmt.Sprintf("%d servers and %d agents", servers, agents), func() error {
		plane := c.plane()
		status, ready := plane.Status, 0
		if status.ObservedGeneration != plane.Generation || status.Replicas == nil {
			return errors.New("the control plane has not been looked at")
		}
		all := slices.Concat(c.machines(true), c.machines(false))
		for _, machine := range all {
			if machine.DeletionTimestamp == nil && meta.IsStatusConditionTrue(machine.Status.Conditions, clusterv1.ReadyCondition) {
				ready++
			}
		}
		got := []int{int(*status.Replicas), int(*status.ReadyReplicas), int(*status.AvailableReplicas), int(*status.UpToDateReplicas), len(all), ready}
		if want := []int{servers, servers, servers, upToDate, servers + agents, servers + agents}; !slices.Equal(got, want) {
			return fmt.Errorf("servers, ready, available and up to date; machines, and ready: %v, want %v", got, want)
		}
		return nil
	})
	names := c.names(true)
	members, err := c.infra.host(names[0]).members(context.Background())
	c.Must(err)
	c.Equal("etcd's members", fmt.Sprint(members), fmt.Sprint(names))
	all := strings.Join(slices.Sorted(slices.Values(slices.Concat(names, c.names(false)))), "\n") + "\n"
	c.Equal("Keelson's nodes", c.server().Sh("keelson node list | awk 'NR > 1 { print $1 }'"), all)
	c.Equal("the Nodes", c.server().Kubectl("get", "nodes", "--no-headers", "-o", "custom-columns=:metadata.name"), all)
}

// write keeps writing until the step ends, as a controller would: it tries again, and fails the test if a write takes half a minute.
// At the end every write must be there.
func (c cluster) write() {
	api := c.workload()
	ctx, cancel := context.WithCancel(context.Background())
	var (
		running          sync.WaitGroup
		written, retries int
		longest          time.Duration
	)
	run := map[string]string{"run": fmt.Sprint(time.Now().UnixNano())}
	running.Go(func() {
		for ; ctx.Err() == nil; time.Sleep(time.Second) {
			for started := time.Now(); ; time.Sleep(500 * time.Millisecond) {
				err := client.IgnoreAlreadyExists(api.Create(context.Background(), &corev1.ConfigMap{
					ObjectMeta: metav1.ObjectMeta{Namespace: "default", Name: fmt.Sprint("write-", run["run"], "-", written), Labels: run},
				}))
				if longest = max(longest, time.Since(started)); err == nil {
					written++
					break
				} else if retries++; time.Since(started) > 30*time.Second {
					c.T.Errorf("the API has taken no write since %s: %v", started.Format(time.TimeOnly), err)
					return
				}
			}
		}
	})
	c.T.Cleanup(func() {
		cancel()
		running.Wait()
		c.T.Logf("%d writes, %d tried again; the slowest took %.1f s", written, retries, longest.Seconds())
		var list corev1.ConfigMapList
		c.Eventually("the writes", func() error { return api.List(context.Background(), &list, client.MatchingLabels(run)) })
		c.Equal("the writes that are there", len(list.Items), written)
	})
}

// deleteAll deletes the Cluster, and checks that its namespace is left with only these.
func (c cluster) deleteAll(kept ...string) {
	c.T.Helper()
	c.kubectl("delete", "cluster", c.name, "--timeout", c.Patience.String())
	want := slices.Sorted(slices.Values(append(kept, "configmap/kube-root-ca.crt")))
	c.Eventually("nothing to be left", func() error {
		if left := slices.Sorted(slices.Values(strings.Fields(c.kubectl("get", "cluster-api,infrastructure,secrets,configmaps", "-o", "name")))); !slices.Equal(left, want) {
			return fmt.Errorf("there are %v", left)
		}
		return nil
	})
	c.infra.change(func() {
		for name, h := range c.infra.hosts {
			if h.cluster == c.name {
				c.T.Errorf("%s still has a host", name)
			}
		}
	})
}
