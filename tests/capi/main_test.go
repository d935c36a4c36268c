// Package capi tests the providers for Cluster API. One sandbox host is the management cluster, and the others become machines.
package capi

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/go-logr/logr"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	apiruntime "k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/tools/clientcmd"
	"k8s.io/client-go/util/cert"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/log"

	bootstrapv1 "keelson.dev/keelson/pkg/apis/capi/bootstrap/v1"
	controlplanev1 "keelson.dev/keelson/pkg/apis/capi/controlplane/v1"
	"keelson.dev/keelson/tests/internal/rig"
)

// What `make test-capi` has made, beside bin/keelson.
const (
	builtRelease   = ".build/capi"
	builtUpstream  = ".build/cluster-api"
	builtFirstBoot = ".build/first-boot"
)

var build *rig.Build

func TestMain(m *testing.M) {
	log.SetLogger(logr.Discard())
	os.Exit(rig.Main(m, &build))
}

// manager is the management cluster.
type manager struct {
	rig.Node
	box    *rig.SandboxHost
	api    client.Client
	infra  *infrastructure
	mirror *http.ServeMux
	// version is that of the file which new clusters get.
	version version
}

type version struct{ Version, Kubernetes, checksum string }

// asSpec is the part of a KeelsonConfig that asks for it.
func (v version) asSpec() string {
	return fmt.Sprintf(`{"version": %q, "download": {"sha256": {%q: %q}}}`, v.Version, runtime.GOARCH, v.checksum)
}

func (m manager) in(t *testing.T) manager {
	m.Node = m.In(t)
	return m
}

// step reports whether it ran to its end, so that a story can go on.
func (m manager) step(name string, run func(manager)) (finished bool) {
	finished = true // if it is not among those to run
	m.T.Run(name, func(t *testing.T) {
		finished = false
		run(m.in(t))
		finished = true
	})
	return finished
}

func newManager(t *testing.T, machines int) manager {
	sandbox, err := build.NewSandbox(build.Keelson, "--hosts", strconv.Itoa(1+machines))
	t.Cleanup(func() {
		if err := sandbox.Remove(); err != nil {
			t.Error(err)
		}
	})
	if err != nil {
		t.Fatal(err)
	}
	m := manage(t, sandbox.Hosts[0])
	m.mirror = m.serveMirror()
	m.publish(build.Keelson)
	m.infra = startInfrastructure(m, sandbox.Hosts[1:])
	return m
}

// manage makes a host a management cluster.
func manage(t *testing.T, box *rig.SandboxHost) manager {
	m := manager{Node: rig.Node{T: t, Build: build, Machine: box, Address: box.Address, Patience: 8 * time.Minute, Pace: time.Second}, box: box}
	m.StartServer("--disable", "metrics-server")
	m.AwaitHealthy()
	m.version = m.versionOf("/usr/local/bin/keelson")
	m.api = m.connect([]byte(m.Run("cat", "/etc/kubernetes/admin.conf")))
	t.Cleanup(m.dump)
	m.install()
	return m
}

func (m manager) versionOf(file string) (v version) {
	m.Must(json.Unmarshal([]byte(m.Run(file, "version", "-o", "json")), &v))
	v.checksum = strings.Fields(m.Run("sha256sum", file))[0]
	return v
}

// connect returns a client that reaches a cluster from the management host.
func (m manager) connect(kubeconfig []byte) client.Client {
	m.T.Helper()
	config, err := clientcmd.RESTConfigFromKubeConfig(kubeconfig)
	m.Must(err)
	config.Dial, config.Timeout, config.QPS, config.Proxy = m.box.Dial, 10*time.Second, -1, http.ProxyURL(nil)
	scheme := apiruntime.NewScheme()
	m.Must(errors.Join(corev1.AddToScheme(scheme), clusterv1.AddToScheme(scheme), bootstrapv1.AddToScheme(scheme), controlplanev1.AddToScheme(scheme)))
	api, err := client.New(config, client.Options{Scheme: scheme})
	m.Must(err)
	return api
}

func (m manager) apply(manifest string) {
	m.T.Helper()
	m.Pipe([]byte(manifest), "keelson", "kubectl", "apply", "-f", "-")
}

func (m manager) clusterctl(environment []string, args ...string) string {
	m.T.Helper()
	return m.Run(slices.Concat([]string{"env", "HOME=/root", "KUBECONFIG=/etc/kubernetes/admin.conf", "CLUSTERCTL_DISABLE_VERSIONCHECK=true", "CLUSTER_TOPOLOGY=true", "EXP_MACHINE_TAINT_PROPAGATION=true"},
		environment, []string{build.Path(builtUpstream + "/clusterctl"), "--config", "/root/clusterctl.yaml"}, args)...)
}

// install has clusterctl install Cluster API, as built from its module, and our release files.
func (m manager) install() {
	source := os.Getenv("CAPI_SOURCE")
	_, coreVersion, _ := strings.Cut(filepath.Base(source), "@")
	const coreImage = "gcr.io/k8s-staging-cluster-api/cluster-api-controller:main"
	m.Pipe(m.Image(coreImage, nil, map[string]string{"/manager": build.Path(builtUpstream + "/core")}), "keelson", "image", "import", "-")
	m.Run("keelson", "image", "import", build.Path(builtRelease+"/keelson-capi-"+runtime.GOARCH+".tar"))
	core := "/root/repository/cluster-api/" + coreVersion
	components := strings.ReplaceAll(m.Kubectl("kustomize", source+"/core/config/default"), "imagePullPolicy: Always", "imagePullPolicy: Never")
	m.Must(m.box.Put(core+"/core-components.yaml", []byte(components), 0o644))
	m.Run("cp", source+"/metadata.yaml", core)
	m.Must(m.box.Put("/root/clusterctl.yaml", fmt.Appendf(nil, `providers:
- {name: cluster-api, type: CoreProvider, url: %s/core-components.yaml}
- {name: keelson, type: BootstrapProvider, url: %[2]s/bootstrap-keelson/%[3]s/bootstrap-components.yaml}
- {name: keelson, type: ControlPlaneProvider, url: %[2]s/control-plane-keelson/%[3]s/control-plane-components.yaml}
`, core, build.Path(builtRelease), m.version.Version), 0o644))

	// Only Cluster API's own webhooks need cert-manager, whose part the test plays.
	m.define("cert-manager.io", "Issuer", "Certificate")
	m.define(infraGroup, "SandboxCluster", "SandboxClusterTemplate", "SandboxMachine", "SandboxMachineTemplate")
	m.Kubectl("label", "crd", "-l", "group="+infraGroup, "clusterctl.cluster.x-k8s.io=")
	m.clusterctl(nil, "init", "--core", "cluster-api:"+coreVersion, "--bootstrap", "keelson:"+m.version.Version, "--control-plane", "keelson:"+m.version.Version)
	m.certify()
	for _, namespace := range []string{"capi-system", "keelson-bootstrap-system", "keelson-control-plane-system"} {
		m.Kubectl("-n", namespace, "wait", "--for", "condition=Available", "deployment", "--all", "--timeout", m.Patience.String())
	}
	m.Eventually("Cluster API's webhooks", func() error {
		return m.api.Create(context.Background(), &clusterv1.Cluster{
			ObjectMeta: metav1.ObjectMeta{Namespace: "default", Name: "trial"},
			Spec:       clusterv1.ClusterSpec{InfrastructureRef: clusterv1.ContractVersionedObjectReference{APIGroup: infraGroup, Kind: "SandboxCluster", Name: "trial"}},
		}, client.DryRunAll)
	})
}

// define makes kinds that take any fields.
func (m manager) define(group string, kinds ...string) {
	for _, kind := range kinds {
		m.apply(fmt.Sprintf(`---
{apiVersion: apiextensions.k8s.io/v1, kind: CustomResourceDefinition,
 metadata: {name: %[2]ss.%[1]s, labels: {cluster.x-k8s.io/v1beta2: v1, group: %[1]s}},
 spec: {group: %[1]s, scope: Namespaced, names: {kind: %[3]s, plural: %[2]ss, categories: [%[4]s]},
  versions: [{name: v1, served: true, storage: true, schema: {openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}}}]}}`,
			group, strings.ToLower(kind), kind, strings.Split(group, ".")[0]))
	}
	m.Kubectl("wait", "--for", "condition=Established", "crd", "--all")
}

func (m manager) certify() {
	chain, key, err := cert.GenerateSelfSignedCertKey("capi-webhook-service.capi-system.svc", nil, nil)
	m.Must(err)
	m.Must(m.api.Create(context.Background(), &corev1.Secret{
		ObjectMeta: metav1.ObjectMeta{Namespace: "capi-system", Name: "capi-webhook-service-cert"}, Data: map[string][]byte{"tls.crt": chain, "tls.key": key},
	}))
	var objects unstructured.UnstructuredList
	m.Must(objects.UnmarshalJSON([]byte(m.Kubectl("get", "-o", "json", "-l", "cluster.x-k8s.io/provider=cluster-api", "crd,mutatingwebhookconfigurations,validatingwebhookconfigurations"))))
	for _, object := range objects.Items {
		var paths []string
		webhooks, _, _ := unstructured.NestedSlice(object.Object, "webhooks")
		for i := range webhooks {
			paths = append(paths, fmt.Sprint("/webhooks/", i))
		}
		if _, converts, _ := unstructured.NestedMap(object.Object, "spec", "conversion", "webhook"); converts {
			paths = append(paths, "/spec/conversion/webhook")
		}
		operations := []map[string]any{}
		for _, path := range paths {
			operations = append(operations, map[string]any{"op": "add", "path": path + "/clientConfig/caBundle", "value": chain})
		}
		patch, err := json.Marshal(operations)
		m.Must(errors.Join(err, m.api.Patch(context.Background(), &object, client.RawPatch(types.JSONPatchType, patch))))
	}
}

func (m manager) listen(port int) (listener net.Listener, err error) {
	err = m.box.InNetwork(func() (err error) { listener, err = net.Listen("tcp", fmt.Sprint(m.Address, ":", port)); return err })
	return listener, err
}

func (m manager) fileURL() string { return "http://" + m.Address + ":8080/{version}/keelson-{arch}" }

// serveMirror starts the one that machines download Keelson from.
func (m manager) serveMirror() *http.ServeMux {
	listener, err := m.listen(8080)
	m.Must(err)
	routes := http.NewServeMux()
	server := httptest.NewUnstartedServer(routes)
	server.Listener.Close()
	server.Listener = listener
	server.Start()
	m.T.Cleanup(server.Close)
	return routes
}

func (m manager) publish(file string) version {
	content, err := os.ReadFile(file)
	m.Must(err)
	m.Must(m.box.Put("/root/published", content, 0o755))
	v := m.versionOf("/root/published")
	path := "/" + v.Version + "/keelson-" + runtime.GOARCH
	m.mirror.HandleFunc(path, func(w http.ResponseWriter, r *http.Request) { http.ServeFile(w, r, file) })
	return v
}

func (m manager) dump() {
	if !m.T.Failed() {
		return
	}
	for _, command := range []string{
		"get cluster-api,pods -A", "get keelsoncontrolplanes,keelsonconfigs,machines -A -o custom-columns=:metadata.name,:status.conditions[*].message",
		"-n capi-system logs --tail 15 deployment/capi-controller-manager", "-n keelson-bootstrap-system logs --tail 20 deployment/keelson-bootstrap",
		"-n keelson-control-plane-system logs --tail 30 deployment/keelson-control-plane",
	} {
		result := m.Exec(nil, append([]string{"keelson", "kubectl"}, strings.Fields(command)...)...)
		m.T.Logf("kubectl %s:\n%s%s", command, result.Stdout, result.Stderr)
	}
}
