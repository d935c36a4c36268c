package e2e

import (
	"context"
	"crypto/tls"
	"encoding/base64"
	"fmt"
	"net"
	"net/http"
	"os/exec"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/golang-jwt/jwt/v5"
	"github.com/google/go-containerregistry/pkg/authn"
	"github.com/google/go-containerregistry/pkg/name"
	"github.com/google/go-containerregistry/pkg/v1/remote"
)

// sleeper starts a pod of Debian's, and waits until it runs.
func (h host) sleeper(name, spec string) {
	h.T.Helper()
	h.apply(fmt.Sprintf(`{apiVersion: v1, kind: Pod, metadata: {name: %s}, spec: {%s terminationGracePeriodSeconds: 0,
  containers: [{name: c, image: "localhost/debian:1", command: [sleep, "9999"]}]}}`, name, spec))
	h.shows("Running", "pod", name)
}

// chainedPlugin is a DaemonSet that adds a plugin to the first CNI config, as Istio's does. The plugin notes each pod.
const chainedPlugin = `
apiVersion: apps/v1
kind: DaemonSet
metadata: {name: chained}
spec:
  selector: {matchLabels: {app: chained}}
  template:
    metadata: {labels: {app: chained}}
    spec:
      terminationGracePeriodSeconds: 0
      containers:
        - name: install
          image: localhost/debian:1
          command:
            - sh
            - -ec
            - |
              cat >/host/bin/noting <<'END'
              #!/bin/sh
              echo "$CNI_COMMAND $CNI_ARGS" >>/var/log/noted
              [ "$CNI_COMMAND" != ADD ] || sed 's/.*"prevResult"://; s/,"type":"noting"}$//'
              END
              chmod 755 /host/bin/noting
              config=$(ls /host/conf/*.conflist | head -n 1)
              grep -q noting $config || { sed 's/^  \]$/, {"type": "noting"} ]/' $config >/host/conf/.new && mv /host/conf/.new $config; }
              test -S /host/containerd/containerd.sock -a -S /host/nri/nri.sock
              echo installed
              exec sleep 9999
          volumeMounts:
            - {name: bin, mountPath: /host/bin}
            - {name: conf, mountPath: /host/conf}
            - {name: containerd, mountPath: /host/containerd, mountPropagation: HostToContainer}
            - {name: nri, mountPath: /host/nri}
      volumes:
        - {name: bin, hostPath: {path: /opt/cni/bin, type: DirectoryOrCreate}}
        - {name: conf, hostPath: {path: /etc/cni/net.d}}
        - {name: containerd, hostPath: {path: /run/containerd}}
        - {name: nri, hostPath: {path: /var/run/nri}}
`

func TestAddonsRuntime(t *testing.T) {
	h := addonHosts(t, 1)[0]
	crun, err := exec.CommandContext(t.Context(), "tar", "-c", "-C", addon("crun"), "bin/crun", "lib").Output()
	h.Must(err)
	h.Pipe(crun, "sh", "-ec", "mkdir -p /opt/crun && tar -x -C /opt/crun && ln -s /opt/crun/bin/crun /usr/local/bin/crun && mount --make-rprivate /")
	_, err = h.Start("/var/log/server.log", "sh", "-c", "ulimit -Sn 1024 && exec keelson server")
	h.Must(err)
	h.AwaitHealthy()
	h.importDebian()
	handlers := func(h host, want string) {
		h.T.Helper()
		h.shows(want, "node", h.Name, "-o", "jsonpath={.status.runtimeHandlers[*].name}")
	}

	h.step("a pod runs under crun by its RuntimeClass, with many files", func(h host) {
		h.shows("crun", "runtimeclass", "crun")
		h.sleeper("under-crun", "runtimeClassName: crun,")
		h.Contains(h.Run("crun", "--root", "/run/keelson/runc/runtimes/crun/k8s.io", "list"), "running")
		h.Equal("the limit of open files", h.Kubectl("exec", "under-crun", "--", "sh", "-c", "ulimit -Sn"), h.Sh("ulimit -Hn 1048576 2>/dev/null || :; ulimit -Hn"))
	})
	h.step("nvidia-ctk's drop-in is loaded, and survives a restart", func(h host) {
		h.copyIn(addon("nvidia-ctk"), "/usr/local/bin/nvidia-ctk")
		// There is no GPU, so runc stands in for NVIDIA's wrapper around it.
		h.Run("nvidia-ctk", "runtime", "configure", "--runtime=containerd", "--nvidia-runtime-path=/var/lib/keelson/bin/runc")
		h.shows("nvidia", "runtimeclass", "nvidia")
		h.AwaitHealthy()
		h.sleeper("on-gpu", "runtimeClassName: nvidia,")
		h.powerCycle()
		h.StartServer()
		h.AwaitHealthy()
		h.sleeper("on-gpu-again", "runtimeClassName: nvidia,")
		handlers(h, "nvidia")
		// The GPU operator signals containerd, which it finds by the usual socket.
		h.signal("HUP", h.Status().Component("containerd").PID)
		h.Prints("localhost/debian:1", "keelson", "ctr", "--address", "/run/containerd/containerd.sock", "--namespace", "k8s.io", "--connect-timeout", "1s", "images", "list")
		h.AwaitHealthy()
	})
	h.step("a chained plugin acts on new pods, also after a reload", func(h host) {
		h.apply(chainedPlugin)
		h.Prints("installed", "keelson", "kubectl", "logs", "daemonset/chained")
		h.change("  defaultRuntime: crun\n")
		h.sleeper("meshed", "")
		h.Contains(h.file("/var/log/noted"), "K8S_POD_NAME=meshed")
		id := strings.TrimPrefix(h.Kubectl("get", "pod", "meshed", "-o", "jsonpath={.status.containerStatuses[0].containerID}"), "containerd://")
		h.Contains(h.Run("crun", "--root", "/run/keelson/runc/runtimes/crun/k8s.io", "list"), id)
	})
	h.step("a drop-in with a mistake is refused, or taken back", func(h host) {
		const own = "/etc/keelson/containerd.d/own.toml"
		h.write(own, "version = 3\n[plugins.\n")
		h.Contains(h.Fails(2, "keelson", "reload"), own+":2: this is not valid TOML")
		h.write(own, "version = 3\n[plugins.'io.containerd.cri.v1.runtime'.containerd]\ndefault_runtime_name = 'none'\n")
		h.Exec(nil, "keelson", "reload")
		h.awaitProblem("config-taken-back", "containerd.d")
		h.AwaitHealthy()
		h.write(own, "\ufeff[plugins.'io.containerd.cri.v1.runtime']\r\ndevice_ownership_from_security_context = true\r\n")
		h.Run("keelson", "reload")
		h.Contains(h.Run("keelson", "crictl", "info"), `"device_ownership_from_security_context": true`)
	})
	h.step("image rm and prune spare what is needed", func(h host) {
		h.ImportDemo()
		h.Contains(h.Fails(1, "keelson", "image", "rm", "--yes", "localhost/debian:1"), "uses localhost/debian:1")
		h.Contains(h.Fails(1, "keelson", "image", "rm", "--yes", "localhost/keelson/stub:1"), "own images")
		h.Equal("what prune deletes", h.Run("keelson", "image", "prune", "--yes"), "")
		h.Run("keelson", "image", "rm", "--yes", "localhost/demo:1")
		h.Lacks(h.Run("keelson", "image", "list"), "localhost/demo")
	})
	h.step("a reset takes the usual paths away", func(h host) {
		h.Run("keelson", "reset", "--yes")
		for _, path := range []string{"/run/containerd/containerd.sock", "/run/nri/nri.sock", "/etc/cni/net.d/10-keelson.conflist"} {
			h.Equal(path+" exists", h.exists(path), false)
		}
	})
}

// serveTokens is the token service of a real registry. Like ghcr.io's, it refuses a request that names any repository it does not have.
func (h host) serveTokens(own tls.Certificate) {
	server := &http.Server{TLSConfig: &tls.Config{Certificates: []tls.Certificate{own}}, Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		_, password, _ := r.BasicAuth()
		signedIn := password+r.FormValue("password") == "secret"
		var access []map[string]any
		for _, scope := range strings.Fields(strings.Join(r.Form["scope"], " ")) {
			parts := strings.Split(scope, ":")
			if !strings.HasPrefix(parts[1], "team/hub/") || !signedIn && (strings.Contains(scope, "private") || parts[2] != "pull") {
				w.WriteHeader(http.StatusForbidden)
				return
			}
			access = append(access, map[string]any{"type": parts[0], "name": parts[1], "actions": strings.Split(parts[2], ",")})
		}
		token := jwt.NewWithClaims(jwt.SigningMethodES256, jwt.MapClaims{"iss": "test", "aud": r.FormValue("service"), "exp": time.Now().Add(time.Hour).Unix(), "access": access})
		token.Header["x5c"] = []string{base64.StdEncoding.EncodeToString(own.Certificate[0])}
		signed, _ := token.SignedString(own.PrivateKey)
		fmt.Fprintf(w, `{"token": %q, "access_token": %[1]q}`, signed)
	})}
	var listener net.Listener
	h.Must(h.InNetwork(func() (err error) { listener, err = net.Listen("tcp", ":5001"); return err }))
	var serving sync.WaitGroup
	serving.Go(func() { _ = server.ServeTLS(listener, "", "") })
	h.T.Cleanup(func() { server.Close(); serving.Wait() })
}

func TestAddonsRegistry(t *testing.T) {
	hosts := addonHosts(t, 2)
	h, site := hosts[0], hosts[1]
	h.write("/etc/hosts", "127.0.0.1 localhost\n"+site.Node.Address+" registry.test\n")
	site.serveTokens(site.selfSigned("registry.test"))
	h.write("/etc/keelson/ca.crt", site.file("/etc/keelson/registry.test.crt"))
	site.copyIn(addon("docker-registry"), "/usr/local/bin/docker-registry")
	site.write("/etc/registry.yaml", `version: 0.1
storage: {filesystem: {rootdirectory: /var/lib/registry}}
http: {addr: ":5000", tls: {certificate: /etc/keelson/registry.test.crt, key: /etc/keelson/registry.test.key}}
auth: {token: {realm: "https://registry.test:5001/token", service: registry, issuer: test, rootcertbundle: /etc/keelson/registry.test.crt}}
`)
	_, err := site.Start("/var/log/registry.log", "docker-registry", "serve", "/etc/registry.yaml")
	h.Must(err)
	transport := &http.Transport{TLSClientConfig: &tls.Config{InsecureSkipVerify: true}, DialContext: func(ctx context.Context, network, address string) (net.Conn, error) {
		return site.Dial(ctx, network, strings.Replace(address, "registry.test", site.Node.Address, 1))
	}}
	for _, repository := range []string{"public", "private"} {
		tag, err := name.NewTag("registry.test:5000/team/hub/library/" + repository + ":1")
		h.Must(err)
		h.Eventually("the push", func() error {
			return remote.Write(tag, demoVariant(h, repository), remote.WithTransport(transport), remote.WithAuth(&authn.Basic{Username: "robot", Password: "secret"}))
		})
	}
	h.write("/etc/keelson/registries.yaml", `mirrors: {docker.io: {endpoint: ["https://registry.test:5000/v2/team/hub"]}}
configs: {"registry.test:5000": {tls: {ca_file: /etc/keelson/ca.crt}}}
`)
	h.configure("  registries: {fallback: false}\n")
	h.StartServer()
	h.AwaitHealthy()
	h.Contains(h.Run("keelson", "image", "check", "public:1"), "found")
	h.Kubectl("run", "public", "--image", "public:1")
	h.shows("Running", "pod", "public")

	h.Kubectl("run", "refused", "--image", "private:1")
	h.Prints("Image", "keelson", "kubectl", "get", "pod", "refused", "-o", "jsonpath={.status.containerStatuses[0].state.waiting.reason}")
	h.Kubectl("create", "secret", "docker-registry", "robot", "--docker-username", "robot", "--docker-password", "secret")
	h.Kubectl("run", "private", "--image", "private:1", "--overrides", `{"spec": {"imagePullSecrets": [{"name": "robot"}]}}`)
	h.shows("Running", "pod", "private")

	h.Kubectl("delete", "pod", "private", "refused", "--grace-period=1")
	h.Prints("docker.io/library/private:1", "keelson", "image", "prune", "--yes")
	names := strings.Fields(h.Run("keelson", "image", "list"))
	h.Equal("the image in use is kept", slices.Contains(names, "docker.io/library/public:1"), true)
	h.Equal("the unused image is kept", slices.Contains(names, "docker.io/library/private:1"), false)
}
