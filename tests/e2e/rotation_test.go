package e2e

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"
	"time"

	"keelson.dev/keelson/tests/internal/rig"
)

type keyStatus struct {
	Keys, WaitingFor []string
	Rotation         string
	ProfileEncrypts  bool
}

func (h host) keys() (status keyStatus) {
	h.T.Helper()
	h.Eventually("the keys' status", func() error {
		out, err := h.Try("keelson", "secrets", "status", "-o", "json")
		if err != nil {
			return err
		}
		return json.Unmarshal([]byte(out), &status)
	})
	return status
}

// storedWith counts the Secrets whose value in etcd starts with a provider's prefix.
func (h host) storedWith(provider string) int {
	h.T.Helper()
	return strings.Count(h.Run("keelson", "etcdctl", "get", "--prefix", "/registry/secrets/", "--print-value-only"), "k8s:enc:"+provider+":")
}

func (h host) makeSecrets(count int) {
	var list strings.Builder
	for i := range count {
		fmt.Fprintf(&list, "---\napiVersion: v1\nkind: Secret\nmetadata: {name: s%d}\nimmutable: %t\nstringData: {password: %s}\n", i, i%2 == 0, rig.SecretValue)
	}
	h.Pipe([]byte(list.String()), "keelson", "kubectl", "create", "-f", "-")
}

func (h host) readsSecrets(count int) {
	h.T.Helper()
	h.Equal("Secrets that "+h.Name+" reads", strings.Count(h.Kubectl("get", "secrets", "--field-selector", "type=Opaque", "-o", `go-template={{range .items}}{{.data.password|base64decode}}{{end}}`), rig.SecretValue), count)
}

func TestLongRotationWithACutAtEveryStage(t *testing.T) {
	long(t)
	const count = 1500
	hosts := newHosts(t, 3)
	for i := range hosts {
		hosts[i].Patience = 5 * time.Minute
	}
	one := hosts[0]
	form(hosts, 3)
	one.makeSecrets(count)
	old := one.keys().Keys[0]
	one.Equal("Secrets under the first key", one.storedWith("secretbox:v1:"+old), count)

	one.Contains(one.Fails(1, "keelson", "secrets", "rotate", "--timeout", "2s"), "goes on by itself")
	for i, stage := range []string{"adding", "switching", "rewriting", "retiring"} {
		one.step("a power cut while "+stage, func(h host) {
			h.Eventually(stage, func() error { return expect(h.keys().Rotation == stage, "it is at %+v", h.keys()) })
			victims := hosts[i%3 : i%3+1]
			if stage == "rewriting" {
				victims = hosts
				h.Eventually("the first Secrets", func() error { return expect(h.storedWith("secretbox:v1:"+old) < count, "none yet") })
				h.T.Logf("Secrets left under the old key just before the cut: %d of %d", h.storedWith("secretbox:v1:"+old), count)
			}
			for _, victim := range victims {
				h.Must(victim.Do("cut"))
			}
			h.Must(h.box.Up())
			for _, victim := range victims {
				victim.in(h.T).StartServer()
			}
			// Not health, which may take until after the next stage.
			for _, victim := range victims {
				victim.in(h.T).Prints("ok", "keelson", "kubectl", "get", "--raw", "/readyz")
			}
			for _, server := range hosts {
				server.in(h.T).readsSecrets(count)
			}
		})
	}
	one.step("the old key is gone, and every Secret is there", func(h host) {
		h.Eventually("the end", func() error { return expect(h.keys().Rotation == "", "it is at %+v", h.keys()) })
		keys := h.keys().Keys
		h.Equal("keys", len(keys), 1)
		h.Equal("Secrets under the new key", h.storedWith("secretbox:v1:"+keys[0]), count)
		for _, server := range hosts {
			server = server.in(h.T)
			server.AwaitHealthy()
			server.readsSecrets(count)
			h.Equal("files with the old key", server.Exec(nil, "grep", "-rl", old, "/etc/kubernetes", configDir, "/var/lib/keelson/secrets").Stdout, "")
		}
	})
}

func TestLongProvidersOfAProfile(t *testing.T) {
	long(t)
	hosts := acmeHosts(t, 2)
	for i := range hosts {
		hosts[i].Patience = 5 * time.Minute
	}
	one, two := hosts[0], hosts[1]
	form(hosts[:1], 1)
	one.makeSecrets(3)
	use := func(h host, profile string, encrypts bool) {
		h.configure("  profile: " + profile + "\n")
		h.reload()
		h.Eventually("the providers", func() error {
			status := h.keys()
			return expect(status.ProfileEncrypts == encrypts && len(status.WaitingFor) == 0, "%+v", status)
		})
	}
	one.step("they encrypt, and the engine's key still decrypts", func(h host) {
		use(h, "vault", true)
		h.Kubectl("create", "secret", "generic", "new", "--from-literal", "password="+rig.SecretValue)
		h.Equal("Secrets of the profile's", h.storedWith("aesgcm:v1:vault"), 1)
		h.readsSecrets(4)
	})
	one.step("a server that joins reads them, also once the profile is gone", func(h host) {
		two.in(h.T).Join("server", h.Node, h.Token("server"))
		two.in(h.T).AwaitHealthy()
		use(h, "default", false)
		two.in(h.T).readsSecrets(4)
	})
	one.step("a rotation drops them, and restarts nothing", func(h host) {
		h.AwaitHealthy()
		before := h.Identities()
		h.Contains(h.Run("keelson", "secrets", "rotate"), "every Secret has been rewritten")
		h.Equal("Secrets of the engine's", h.storedWith("secretbox:v1:"+h.keys().Keys[0]), 4)
		h.Lacks(two.file(configDir+"encryption/config.yaml"), "vault")
		two.in(h.T).readsSecrets(4)
		h.Restarted(before)
	})
}
