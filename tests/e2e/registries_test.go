package e2e

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"net/http"
	"strings"
	"testing"
	"time"

	"k8s.io/client-go/util/keyutil"
)

// selfSigned makes a certificate for a server or a client, and writes it to /etc/keelson/NAME.{crt,key}.
func (h host) selfSigned(name string) tls.Certificate {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	h.Must(err)
	template := &x509.Certificate{Subject: pkix.Name{CommonName: name}, DNSNames: []string{name}, NotAfter: time.Now().Add(time.Hour)}
	der, err := x509.CreateCertificate(rand.Reader, template, template, key.Public(), key)
	h.Must(err)
	certPEM := pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der})
	keyPEM, err := keyutil.MarshalPrivateKeyToPEM(key)
	h.Must(err)
	h.write("/etc/keelson/"+name+".crt", string(certPEM))
	h.write("/etc/keelson/"+name+".key", string(keyPEM))
	pair, err := tls.X509KeyPair(certPEM, keyPEM)
	h.Must(err)
	return pair
}

func TestRegistries(t *testing.T) {
	t.Parallel()
	hosts := newHosts(t, 2)
	h, site := hosts[0], hosts[1]
	h.write("/etc/hosts", "127.0.0.1 localhost\n"+site.Node.Address+" registry.test\n")
	own, clients := h.selfSigned("registry.test"), x509.NewCertPool()
	clients.AddCert(h.selfSigned("client").Leaf)
	const password = `p"a ss#: é`
	var (
		origin  = site.serveRegistry("5000", own, nil, open)
		mirror  = site.serveRegistry("5001", own, nil, byPassword(password))
		cloud   = site.serveRegistry("5002", own, clients, byToken("refresh-me", "of-the-pod"))
		guarded = site.serveRegistry("5003", own, clients, open)
		plugged = site.serveRegistry("5004", own, nil, byPassword("from-the-plugin"))
	)
	const (
		file      = "/etc/keelson/registries.yaml"
		trust     = "ca_file: /etc/keelson/registry.test.crt"
		withCert  = "{" + trust + ", cert_file: /etc/keelson/client.crt, key_file: /etc/keelson/client.key}"
		asWritten = `mirrors:
  registry.test:5000:
    endpoint: ["https://registry.test:5999", registry.test:5001]
    rewrite: {"^team/(.*)": "copies/$1"}
  docker.io:
    endpoint: [registry.test:5002]
    rewrite: {"^library/": "hub/"}
  "*":
    endpoint: [registry.test:5003]
configs:
  registry.test:5001:
    auth: {username: robot, password: '` + password + `'}
    tls: {` + trust + `}
  registry.test:5002:
    auth: {identity_token: refresh-me}
    tls: ` + withCert + `
  registry.test:5003:
    tls: ` + withCert + `
  "*":
    tls: {` + trust + "}\n"
	)
	h.write(file, asWritten)
	h.StartServer()
	h.Equal("the relay is healthy", h.AwaitHealthy().Component("registry-relay").Healthy, true)

	pulls := func(h host, image, digest string, flags ...string) {
		h.T.Helper()
		h.Run(append(append([]string{"keelson", "crictl", "pull"}, flags...), image)...)
		h.Contains(h.Run("keelson", "crictl", "inspecti", image), digest)
	}
	change := func(h host, registries, spec string, restarts ...string) {
		h.T.Helper()
		before := h.Identities()
		h.write(file, registries)
		h.configure(spec)
		h.reload()
		h.AwaitHealthy()
		h.Restarted(before, restarts...)
	}

	h.step("a pod's image comes from a mirror, with a rewrite and a password", func(h host) {
		digest := mirror.push(h, "copies/app")
		origin.push(h, "team/app")
		h.Kubectl("run", "app", "--image", origin.Host+"/team/app:1")
		h.Prints("serving on", "keelson", "kubectl", "logs", "app")
		h.Prints(digest, "keelson", "kubectl", "get", "pod", "app", "-o", "jsonpath={.status.containerStatuses[0].imageID}")
		h.Contains(mirror.requests(), "/v2/copies/app/blobs/sha256:")
		h.Equal("requests to the registry itself", origin.requests(), "")
	})
	h.step("what the mirrors lack comes from the registry, under its own name", func(h host) {
		digest := origin.push(h, "team/late")
		answers := strings.Split(h.Run("keelson", "image", "check", origin.Host+"/team/late:1"), "\n")
		h.Contains(answers[1], ":5999/v2", "connection refused")
		h.Contains(answers[2], ":5001/v2", "copies/late", "404 Not Found")
		h.Contains(answers[3], ":5000/v2", "team/late", "found "+digest)
		pulls(h, origin.Host+"/team/late:1", digest)
	})
	h.step("an identity token, client certificates and a wildcard", func(h host) {
		pulls(h, "app:1", cloud.push(h, "hub/app"))
		pulls(h, cloud.Host+"/private:1", cloud.push(h, "private"))
		pulls(h, "unlisted.test/any:1", guarded.push(h, "any"))
		h.Contains(guarded.requests(), "/v2/any/manifests/1?ns=unlisted.test")
	})
	h.step("the relay lends the node's credentials to nobody else, and needs no supervisor", func(h host) {
		stranger := http.Client{Transport: &http.Transport{DialContext: h.Dial, TLSClientConfig: &tls.Config{InsecureSkipVerify: true}}}
		response, err := stranger.Get("https://127.0.0.1:6445/mirror-2/team/app/manifests/1?ns=" + origin.Host)
		if err == nil {
			response.Body.Close()
			h.T.Error("it answers a client without its key:", response.Status)
		}
		h.Prints("didn't provide a certificate", "keelson", "logs", "registry-relay")

		before := h.Identities()
		h.end("KILL", h.Status().PID)
		pulls(h, origin.Host+"/team/alone:1", mirror.push(h, "copies/alone"))
		h.StartServer()
		h.AwaitHealthy()
		h.Restarted(before)
	})
	h.step("without fallback the registry is not asked", func(h host) {
		change(h, asWritten, "  registries: {fallback: false}\n", "registry-relay")
		origin.push(h, "team/never")
		origin.requests()
		h.Fails(1, "keelson", "crictl", "pull", origin.Host+"/team/never:1")
		h.Contains(h.Fails(1, "keelson", "image", "check", origin.Host+"/team/never:1"), "404 Not Found")
		h.Equal("requests to the registry itself", origin.requests(), "")
		pulls(h, origin.Host+"/team/still:1", mirror.push(h, "copies/still"))
	})
	h.step("when the node's credentials are wrong, a pod's own work", func(h host) {
		change(h, strings.Replace(asWritten, "refresh-me", "stale-token", 1), "  registries: {fallback: false}\n", "registry-relay")
		digest := cloud.push(h, "hub/own")
		h.Fails(1, "keelson", "crictl", "pull", "own:1")
		h.Contains(h.Fails(1, "keelson", "image", "check", "own:1"), "cannot sign in", "401")
		pulls(h, "own:1", digest, "--creds", "me:of-the-pod")
		h.Contains(h.Run("keelson", "logs", "registry-relay"), "hub/own: with the node's credentials: cannot sign in")
		h.Lacks(h.Run("keelson", "plan")+h.Sh("cat /var/log/keelson/*.log /proc/[0-9]*/cmdline 2>/dev/null || true"), "ss#: é", "refresh-me", "stale-token", "of-the-pod")
	})
	h.step("a wrong file changes nothing", func(h host) {
		good := h.file(file)
		h.write(file, "mirrors:\n  docker.io:\n    endpoints: [x]\n")
		h.reload()
		h.Prints(file+`:3: unknown key "endpoints"; did you mean "endpoint"?`, "keelson", "status")
		pulls(h, origin.Host+"/team/kept:1", mirror.push(h, "copies/kept"))
		// Until a reload succeeds, the node reads the file again by itself, and would take the next step's change early.
		h.write(file, good)
		h.Run("keelson", "reload")
	})
	const onlyTrust = `configs: {"*": {tls: {` + trust + `}}, lost.test: {tls: {ca_file: /no/ca.crt}}}`
	h.step("what is taken out of the file is gone", func(h host) {
		h.write(file, onlyTrust)
		h.Contains(h.Run("keelson", "plan", "--diff"), "stop    registry-relay", "remove  /var/lib/keelson/config/registries/docker.io")
		change(h, onlyTrust, "", "registry-relay")
		h.Equal("rendered", h.Run("ls", "-A", "/var/lib/keelson/config/registries"), "_default\nlost.test\n")
		h.Contains(strings.Join(h.problems("registry-tls"), "\n"), "lost.test", "/no/ca.crt")
		mirror.requests()
		pulls(h, origin.Host+"/team/direct:1", origin.push(h, "team/direct"))
		h.Equal("requests to the mirror", mirror.requests(), "")
	})
	h.step("a credential provider signs in", func(h host) {
		const api = "credentialprovider.kubelet.k8s.io/v1"
		h.Must(h.Put("/opt/providers/plugin", []byte(`#!/bin/sh
echo '{"apiVersion": "`+api+`", "kind": "CredentialProviderResponse", "cacheKeyType": "Registry",
	"auth": {"`+plugged.Host+`": {"username": "u", "password": "from-the-plugin"}}}'
`), 0o755))
		provider := func(match string) {
			h.write("/etc/keelson/providers.yaml", "apiVersion: kubelet.config.k8s.io/v1\nkind: CredentialProviderConfig\n"+
				"providers: [{name: plugin, apiVersion: "+api+", defaultCacheDuration: 1m, matchImages: ['"+match+"']}]\n")
			change(h, onlyTrust, "  credentialProvider: {config: /etc/keelson/providers.yaml, binDir: /opt/providers}\n", "kubelet")
		}
		plugged.push(h, "app")
		h.Fails(1, "keelson", "crictl", "pull", plugged.Host+"/app:1")
		provider("elsewhere.test")
		provider(plugged.Host)
		h.Kubectl("run", "plugged", "--image", plugged.Host+"/app:1")
		h.Prints("serving on", "keelson", "kubectl", "logs", "plugged")
	})
	h.step("system images come from the system registry", func(h host) {
		h.configure("  registries: {system: " + origin.Host + "/site}\n  vip: {pool: [10.99.0.200]}\n")
		h.reload()
		h.Eventually("the pull of kube-vip", func() error {
			return expect(strings.Contains(origin.requests(), "/v2/site/kube-vip/kube-vip/manifests/v"), "the registry has not been asked")
		})
	})
}
