package e2e

import (
	"cmp"
	"crypto"
	"crypto/ecdsa"
	"crypto/elliptic"
	cryptorand "crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/json"
	"encoding/pem"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/clientcmd"
	"k8s.io/client-go/util/keyutil"
)

// serials returns those of a node's certificates, but for the CAs, by path.
func (h host) serials() map[string]string {
	h.T.Helper()
	var list struct {
		Certificates []struct {
			Path, Serial string
			Authority    bool
		}
	}
	h.Must(json.Unmarshal([]byte(h.Exec(nil, "keelson", "cert", "check", "-o", "json").Stdout), &list))
	serials := map[string]string{}
	for _, c := range list.Certificates {
		if !c.Authority {
			serials[c.Path] = c.Serial
		}
	}
	return serials
}

func TestDayTwoRenewals(t *testing.T) {
	dayTwo(t)
	hosts := newHosts(t, 5)
	for i := range hosts {
		hosts[i].Patience = 15 * time.Minute
		hosts[i].Pace = 2 * time.Second
	}
	h, nodes := hosts[0], hosts[:4]
	h.configure("  certificates: {lifetime: 5m}\n")
	form(nodes, 3)
	replicated(h, nodes)
	before, stop := workloads(nodes...), visit(hosts[4], nodes)
	// Through the agent's balancer, with a credential that outlasts the test.
	config, err := clientcmd.RESTConfigFromKubeConfig([]byte(h.Run("keelson", "kubeconfig", "tester", "--group", "kubeadm:cluster-admins", "--api", "https://"+localBalancer)))
	h.Must(err)
	config.Dial, config.Proxy = nodes[3].Dial, http.ProxyURL(nil)
	api := kubernetes.NewForConfigOrDie(config)
	traffic, began := startTraffic(h, api), time.Now()

	seen := map[string]map[string]bool{}
	h.Eventually("three renewals of every certificate", func() error {
		time.Sleep(10 * time.Second)
		for _, node := range nodes {
			for path, serial := range node.serials() {
				if seen[node.Name+path] == nil {
					seen[node.Name+path] = map[string]bool{}
				}
				seen[node.Name+path][serial] = true
			}
		}
		return expect(!slices.ContainsFunc(slices.Collect(maps.Values(seen)), func(serials map[string]bool) bool { return len(serials) < 4 }), "%v", seen)
	})
	awaitHealthy(nodes...)
	t.Logf("%d certificates; the longest pause in writes was %s", len(seen), traffic.longestGap(0, began))
	traffic.awaitWrites(h, 0)
	traffic.check(h, api)
	stop()
	h.Equal("the workloads", workloads(nodes...), before)
	h.Contains(h.Kubectl("logs", "deployment/web"), "serving on")

	// Each server has finished its renewal before the next begins.
	var spans [][2]string
	for _, server := range nodes[:3] {
		for _, found := range regexp.MustCompile(`(?s)(\S+) renewing the node's certificates\n.*?(\S+) reloaded, in`).FindAllStringSubmatch(server.file(ownLog), -1) {
			spans = append(spans, [2]string{found[1], found[2]})
		}
	}
	slices.SortFunc(spans, func(a, b [2]string) int { return strings.Compare(a[0], b[0]) })
	h.Equal("the servers have renewed three times each", len(spans) >= 9, true)
	for i, span := range spans[1:] {
		h.Equal(fmt.Sprint(spans[i], " overlaps ", span), span[0] < spans[i][1], false)
	}
}

// certify makes a certificate, and a key unless it is given one. Without a parent it signs itself.
func certify(h host, template *x509.Certificate, public crypto.PublicKey, parent *tls.Certificate) (certificate, key []byte) {
	private, err := ecdsa.GenerateKey(elliptic.P256(), nil)
	h.Must(err)
	if public == nil {
		public = private.Public()
	}
	if parent == nil {
		parent = &tls.Certificate{Leaf: template, PrivateKey: private}
	}
	der, err := x509.CreateCertificate(cryptorand.Reader, template, parent.Leaf, public, parent.PrivateKey)
	h.Must(err)
	key, err = keyutil.MarshalPrivateKeyToPEM(private)
	h.Must(err)
	return pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der}), key
}

// shift signs every certificate of a node again, as if the clock had been so far off when it was made.
func (h host) shift(by time.Duration, server host) {
	for path := range h.serials() {
		content := []byte(h.file(path))
		config, notConfig := clientcmd.Load(content)
		certificate := &content
		if notConfig == nil {
			certificate = &slices.Collect(maps.Values(config.AuthInfos))[0].ClientCertificateData
		}
		block, _ := pem.Decode(*certificate)
		leaf, err := x509.ParseCertificate(block.Bytes)
		h.Must(err)
		stem := dataDir + "/secrets/" + cmp.Or(map[string]string{"etcd-ca": "etcd/ca", "front-proxy-ca": "front-proxy-ca"}[leaf.Issuer.CommonName], "ca")
		ca, err := tls.LoadX509KeyPair(server.Path(stem+".crt"), server.Path(stem+".key"))
		h.Must(err)
		leaf.NotBefore, leaf.NotAfter = leaf.NotBefore.Add(by), leaf.NotAfter.Add(by)
		if *certificate, _ = certify(h, leaf, leaf.PublicKey, &ca); notConfig == nil {
			content, err = clientcmd.Write(*config)
		}
		h.Must(errors.Join(err, os.WriteFile(h.Path(path), content, 0o600)))
	}
}

func TestDayTwoCertificates(t *testing.T) {
	dayTwo(t)
	hosts := newHosts(t, 2)
	h, agent := hosts[0], hosts[1]
	agent.DumpOnFailure()

	h.step("a CA of the user's, which the clock has not reached yet, is waited for", func(h host) {
		authority := func(name string, from time.Time) *x509.Certificate {
			return &x509.Certificate{
				Subject: pkix.Name{CommonName: name}, NotBefore: from, NotAfter: from.AddDate(5, 0, 0), IsCA: true, BasicConstraintsValid: true, KeyUsage: x509.KeyUsageCertSign,
			}
		}
		rootPEM, rootKey := certify(h, authority("Corp Root", time.Now()), nil, nil)
		root, err := tls.X509KeyPair(rootPEM, rootKey)
		h.Must(err)
		own, key := certify(h, authority("Corp Kubernetes", time.Now().Add(25*time.Second)), nil, &root)
		h.write("/etc/keelson/ca.crt", strings.ReplaceAll(string(rootPEM)+string(own), "\n", "\r\n"))
		h.write("/etc/keelson/ca.key", string(key))
		h.configure("  certificates: {caFile: /etc/keelson/ca.crt, caKeyFile: /etc/keelson/ca.key}\n")
		pid := h.StartServer()
		h.Prints("set the clock", "sh", "-c", "keelson status; true")
		h.wroteNothing()
		h.Equal("the supervisor", h.AwaitHealthy().PID, pid)
		h.Equal("the cluster's CA", h.file("/etc/kubernetes/pki/ca.crt"), string(own))
		h.Run("rm", "/etc/keelson/ca.key")
		agent.in(h.T).Join("agent", h.Node, h.Token("agent"))
		agent.in(h.T).AwaitHealthy()
	})
	h.step("a user's kubeconfig has only that user's rights", func(h host) {
		h.write("/var/ada.conf", h.Run("keelson", "kubeconfig", "ada", "--group", "readers", "--ttl", "5m"))
		h.Contains(h.Kubectl("--kubeconfig", "/var/ada.conf", "auth", "whoami"), "ada", "readers")
		h.Contains(h.Fails(1, "keelson", "kubectl", "--kubeconfig", "/var/ada.conf", "get", "pods"), "Forbidden")
		h.Contains(h.Fails(2, "keelson", "kubeconfig", "ada", "--group", "system:masters"), "kubeadm:cluster-admins")
	})
	h.step("cert rotate replaces them all", func(h host) {
		for _, node := range h.within(hosts) {
			before := node.serials()
			node.Contains(node.Run("keelson", "cert", "rotate"), fmt.Sprint(len(before), " certificates are replaced"))
			node.Run("keelson", "cert", "check")
		}
	})
	for _, tc := range []struct {
		name, finding string
		by            time.Duration
	}{{"off for 400 days", "expired at", -400 * 24 * time.Hour}, {"made by a clock that was hours ahead", "is not valid before", 5 * time.Hour}} {
		h.step("nodes recover from certificates that were "+tc.name, func(h host) {
			for _, node := range h.within(hosts) {
				node.powerCycle()
				node.shift(tc.by, h)
				node.Contains(node.Fails(1, "keelson", "cert", "check"), tc.finding)
			}
			agent.in(h.T).restart("agent")
			h.restart("server")
			for _, node := range h.within(hosts) {
				node.AwaitHealthy()
				node.Run("keelson", "cert", "check")
			}
		})
	}
}
