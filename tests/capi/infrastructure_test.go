package capi

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/client"

	controlplanev1 "keelson.dev/keelson/pkg/apis/capi/controlplane/v1"
	"keelson.dev/keelson/tests/internal/rig"
)

const (
	infraGroup = "infrastructure.cluster.x-k8s.io"
	// holdKey, in a SandboxMachine's spec, is for how many seconds its host does not boot once its data is there.
	holdKey = "holdSeconds"
)

// infrastructure is a provider whose machines are sandbox hosts, each used once. They boot with cloud-init itself.
type infrastructure struct {
	m     manager
	work  sync.WaitGroup
	ports map[string]int

	mu sync.Mutex
	// management is the cluster that has its objects.
	management client.Client
	blank      []*rig.SandboxHost
	hosts      map[string]*host
	// fewest and most are how many hosts of servers there have been at once, since extremes was last called.
	fewest, most int
}

// host is that of a machine.
type host struct {
	*rig.SandboxHost
	cluster, data string
	server, off   bool
	abort         context.CancelFunc
}

func startInfrastructure(m manager, hosts []*rig.SandboxHost) *infrastructure {
	i := &infrastructure{m: m, management: m.api, blank: hosts, hosts: map[string]*host{}, ports: map[string]int{}}
	ctx, cancel := context.WithCancel(context.Background())
	m.T.Cleanup(func() { cancel(); i.work.Wait() })
	i.work.Go(func() {
		for ; ctx.Err() == nil; time.Sleep(time.Second) {
			if err := errors.Join(i.each(ctx, "SandboxCluster", i.tendCluster), i.each(ctx, "SandboxMachine", i.tendMachine)); err != nil && ctx.Err() == nil {
				m.T.Log("the infrastructure will try again:", err)
			}
		}
	})
	return i
}

func (i *infrastructure) api() (api client.Client) {
	i.change(func() { api = i.management })
	return api
}

func (i *infrastructure) each(ctx context.Context, kind string, tend func(context.Context, *unstructured.Unstructured) error) error {
	var list unstructured.UnstructuredList
	list.SetGroupVersionKind(schema.GroupVersionKind{Group: infraGroup, Version: "v1", Kind: kind + "List"})
	err := i.api().List(ctx, &list)
	for _, object := range list.Items {
		if _, moved := object.GetAnnotations()["clusterctl.cluster.x-k8s.io/delete-for-move"]; !moved {
			err = errors.Join(err, client.IgnoreNotFound(tend(ctx, &object)))
		}
	}
	return err
}

func (i *infrastructure) patch(ctx context.Context, object client.Object, format string, args ...any) error {
	return i.api().Patch(ctx, object, client.RawPatch(types.MergePatchType, fmt.Appendf(nil, format, args...)))
}

func (i *infrastructure) tendCluster(ctx context.Context, object *unstructured.Unstructured) error {
	name := object.GetLabels()[clusterv1.ClusterNameLabel]
	if _, done := object.Object["status"]; done || name == "" {
		return nil
	}
	if i.ports[name] == 0 {
		port := 7443 + len(i.ports)
		listener, err := i.m.listen(port)
		if err != nil {
			return err
		}
		i.ports[name] = port
		i.work.Go(func() { balance(ctx, listener, i.m.box.Dial, func() []*host { return i.servers(name) }) })
	}
	return i.patch(ctx, object, `{"spec": {"controlPlaneEndpoint": {"host": %q, "port": %d}}, "status": {"initialization": {"provisioned": true}, "failureDomains": [
		{"name": "a", "controlPlane": true}, {"name": "b", "controlPlane": true}, {"name": "c", "controlPlane": true}, {"name": "0-no-servers", "controlPlane": false}]}}`,
		i.m.Address, i.ports[name])
}

func (i *infrastructure) tendMachine(ctx context.Context, object *unstructured.Unstructured) error {
	if h := i.host(object.GetName()); object.GetDeletionTimestamp() != nil {
		if h != nil {
			i.checkLeft(ctx, object, h)
			if err := i.cut(h); err != nil {
				return err
			}
			i.change(func() { delete(i.hosts, object.GetName()) })
		}
		return i.patch(ctx, object, `{"metadata": {"finalizers": null}}`)
	} else if h != nil || metav1.GetControllerOf(object) == nil {
		return nil
	}
	var (
		machine clusterv1.Machine
		secret  corev1.Secret
	)
	key := client.ObjectKey{Namespace: object.GetNamespace(), Name: metav1.GetControllerOf(object).Name}
	if err := i.api().Get(ctx, key, &machine); err != nil || machine.Spec.Bootstrap.DataSecretName == nil {
		return err
	}
	key.Name = *machine.Spec.Bootstrap.DataSecretName
	if err := errors.Join(i.api().Get(ctx, key, &secret), i.patch(ctx, object, `{"metadata": {"finalizers": ["keelson.dev/sandbox"]}}`)); err != nil {
		return err
	} else if len(i.blank) == 0 {
		return errors.New("no blank host is left")
	}
	booting, abort := context.WithCancel(ctx)
	h := &host{SandboxHost: i.blank[0], cluster: machine.Spec.ClusterName, data: string(secret.Data["value"]), abort: abort}
	_, h.server = machine.Labels[clusterv1.MachineControlPlaneLabel]
	i.change(func() { i.blank, i.hosts[object.GetName()] = i.blank[1:], h })
	hold, _, _ := unstructured.NestedInt64(object.Object, "spec", holdKey)
	i.work.Go(func() {
		time.Sleep(time.Duration(hold) * time.Second)
		started := time.Now()
		err := h.boot(booting)
		if err == nil {
			i.m.T.Logf("%s is up on %s after %.0f s", object.GetName(), h.Name, time.Since(started).Seconds())
			err = i.patch(booting, object, `{"spec": {"providerID": "sandbox://%s"}, "status": {"initialization": {"provisioned": true}}}`, h.Name)
		}
		if err != nil && booting.Err() == nil {
			i.m.T.Errorf("%s on %s: %v", object.GetName(), h.Name, err)
		}
	})
	return nil
}

// cloudInit is a script's start, after which cloud_init is that program.
func cloudInit() string {
	return fmt.Sprintf("cloud_init() { PYTHONPATH=%s/usr/lib/python3/dist-packages /usr/bin/python3 -m cloudinit.cmd.main \"$@\"; }\n", build.Path(builtFirstBoot))
}

// boot gives the host what a cloud would, and takes away the keelson binary that a sandbox gives it.
func (h *host) boot(ctx context.Context) error {
	for path, content := range map[string]string{
		"/var/lib/cloud/seed/nocloud/user-data":       h.data,
		"/var/lib/cloud/seed/nocloud/meta-data":       "instance-id: " + h.Name,
		"/etc/keelson/config.yaml.d/10-provider.yaml": "spec: {kubelet: {config: {providerID: 'sandbox://" + h.Name + "'}}}",
		"/etc/cloud/cloud.cfg": `{datasource_list: [NoCloud], network: {config: disabled}, system_info: {distro: debian},
 cloud_init_modules: [write-files, set_hostname], cloud_config_modules: [runcmd], cloud_final_modules: [scripts-user]}`,
	} {
		if err := h.Put(path, []byte(content), 0o600); err != nil {
			return err
		}
	}
	_, err := rig.Output(h.Command(ctx, "sh", "-ec", cloudInit()+`umount /usr/local/bin/keelson; rm /usr/local/bin/keelson
		cloud_init schema --config-file /var/lib/cloud/seed/nocloud/user-data >&2
		{ cloud_init init --local; cloud_init init; } >/dev/null; cloud_init modules --mode config; cloud_init modules --mode final >&2
		test -e /run/cluster-api/bootstrap-success.complete`))
	return err
}

// checkLeft fails the test if a server's host goes while etcd counts on it.
func (i *infrastructure) checkLeft(ctx context.Context, object client.Object, h *host) {
	var cluster clusterv1.Cluster
	if err := i.api().Get(ctx, client.ObjectKey{Namespace: object.GetNamespace(), Name: h.cluster}, &cluster); err != nil || !h.server || cluster.DeletionTimestamp != nil {
		return
	}
	var plane controlplanev1.KeelsonControlPlane
	if i.api().Get(ctx, client.ObjectKey{Namespace: cluster.Namespace, Name: cluster.Spec.ControlPlaneRef.Name}, &plane) == nil && plane.DeletionTimestamp != nil {
		return
	}
	for _, other := range i.servers(h.cluster) {
		if members, err := other.members(ctx); other != h && err == nil {
			if slices.Contains(members, object.GetName()) {
				i.m.T.Errorf("the host of %s goes, and etcd still has the members %v", object.GetName(), members)
			}
			return
		}
	}
	i.m.T.Errorf("the host of %s goes, and no other answers for etcd", object.GetName())
}

// members lists etcd's by name, as etcdctl does on this host.
func (h *host) members(ctx context.Context) (names []string, err error) {
	out, err := rig.Output(h.Command(ctx, "keelson", "etcdctl", "member", "list"))
	for line := range strings.Lines(out) {
		names = append(names, strings.Split(line, ", ")[2])
	}
	slices.Sort(names)
	return names, err
}

func (i *infrastructure) cut(h *host) error {
	h.abort()
	var was bool
	if i.change(func() { was, h.off = h.off, true }); was {
		return nil
	}
	return h.Do("cut")
}

func (i *infrastructure) change(do func()) {
	i.mu.Lock()
	defer i.mu.Unlock()
	do()
	count := i.count()
	i.fewest, i.most = min(i.fewest, count), max(i.most, count)
}

func (i *infrastructure) count() (servers int) {
	for _, h := range i.hosts {
		if h.server {
			servers++
		}
	}
	return servers
}

func (i *infrastructure) extremes() (seen [2]int) {
	i.change(func() { seen, i.fewest, i.most = [2]int{i.fewest, i.most}, i.count(), i.count() })
	return seen
}

func (i *infrastructure) host(machine string) (h *host) {
	i.change(func() { h = i.hosts[machine] })
	return h
}

// servers are the hosts of a cluster's that have power.
func (i *infrastructure) servers(cluster string) (on []*host) {
	i.change(func() {
		for _, h := range i.hosts {
			if h.server && h.cluster == cluster && !h.off {
				on = append(on, h)
			}
		}
	})
	return on
}
