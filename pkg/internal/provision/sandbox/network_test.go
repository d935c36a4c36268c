package sandbox_test

import (
	"os"
	"strings"
	"testing"

	"keelson.dev/keelson/pkg/internal/provision/sandbox"
)

func TestIsolatedNetwork(t *testing.T) {
	box, hosts := up(t, sandbox.Options{Hosts: 3})
	client, server := hosts[0], hosts[1]
	equal(t, "address", server.Address().String(), "10.99.0.12")
	equal(t, "API address", box.APIAddress(), "")
	equal(t, "resolv.conf", run(t, client, "cat", "/etc/resolv.conf"), "")
	equal(t, "routes", sh(t, client, "tail -n +2 /proc/net/route | cut -f1-3"), "eth0\t0000630A\t00000000")

	ask := []string{"keelson", "ask", "tcp", "10.99.0.12:80"}
	start(t, server, "keelson", "serve", ":80")
	equal(t, "answer", eventually(t, client, ask...), "host2")

	check(t, client.Partition())
	check(t, box.Up(t.Context()))
	equal(t, "partitioned", client.Partitioned(), true)
	equal(t, "carrier", run(t, client, "cat", "/sys/class/net/eth0/carrier"), "1")
	fails(t, client, ask...)
	equal(t, "answer to a third host", eventually(t, hosts[2], ask...), "host2")

	check(t, client.PowerCut(t.Context()))
	check(t, box.Up(t.Context()))
	fails(t, client, ask...)

	check(t, client.Heal())
	equal(t, "partitioned", client.Partitioned(), false)
	equal(t, "answer after healing", eventually(t, client, ask...), "host2")
}

// createNested makes a sandbox with a gateway on a host, which stands in for the user's machine.
func createNested(t *testing.T, machine *sandbox.Host, apiPort string) {
	t.Helper()
	helper, err := os.Open(os.Getenv(helperVariable))
	check(t, err)
	defer helper.Close()
	cmd := machine.Command(t.Context(), "keelson", "nested", "create", apiPort)
	cmd.Stdin = helper
	if output, err := cmd.CombinedOutput(); err != nil {
		t.Fatalf("create a nested sandbox: %v: %s", err, output)
	}
}

// inner is a command line for the machine that runs a command on the nested host1.
func inner(command string) []string {
	return append([]string{"keelson", "nested", "run"}, strings.Fields(command)...)
}

func TestGateway(t *testing.T) {
	_, hosts := up(t, sandbox.Options{Hosts: 2})
	machine, world := hosts[0], hosts[1]
	sh(t, machine, "keelson address 198.51.100.1/24; keelson address 169.254.7.1/24; echo 198.51.100.2 world.test >>/etc/hosts")
	sh(t, world, "keelson address 198.51.100.2/24; keelson address 169.254.7.2/24; keelson address 10.99.0.1/24")
	start(t, world, "keelson", "serve", "198.51.100.2:80")
	start(t, world, "keelson", "serve", ":81")
	createNested(t, machine, "0")
	api := run(t, machine, "keelson", "nested", "up")

	t.Run("carries traffic out", func(t *testing.T) {
		equal(t, "TCP", eventually(t, machine, inner("keelson ask tcp 198.51.100.2:80")...), "host2")
		equal(t, "UDP", eventually(t, machine, inner("keelson ask udp 198.51.100.2:80")...), "host2")
		contains(t, fails(t, machine, inner("keelson ask tcp 198.51.100.2:82")...), "refused")
	})

	t.Run("resolves as the machine does", func(t *testing.T) {
		equal(t, "resolv.conf", run(t, machine, inner("cat /etc/resolv.conf")...), "nameserver 10.99.0.1")
		equal(t, "address", eventually(t, machine, inner("keelson resolve world.test")...), "198.51.100.2")
	})

	t.Run("keeps hosts from the machine's own links", func(t *testing.T) {
		for _, address := range []string{"169.254.7.2:81", "10.99.0.1:81"} {
			equal(t, "answer to the machine", eventually(t, machine, "keelson", "ask", "tcp", address), "host2")
			fails(t, machine, inner("keelson ask tcp "+address)...)
		}
	})

	t.Run("forwards the API port", func(t *testing.T) {
		fails(t, machine, "keelson", "ask", "tcp", api)
		run(t, machine, "keelson", "nested", "start", "keelson", "serve", "10.99.0.11:6443")
		equal(t, "answer", eventually(t, machine, "keelson", "ask", "tcp", api), "host1")
	})

	t.Run("repairs a dead switch", func(t *testing.T) {
		pid := sh(t, machine, `sed -n '/"switch"/,/}/s/.*"pid": \([0-9]*\).*/\1/p' `+sandbox.DefaultDir+"/inner/sandbox.json")
		sh(t, machine, "kill "+pid)
		eventually(t, machine, "test", "!", "-e", "/proc/"+pid)
		equal(t, "API address", run(t, machine, "keelson", "nested", "up"), api)
		equal(t, "answer", eventually(t, machine, "keelson", "ask", "tcp", api), "host1")
	})

	t.Run("says when the API port is taken", func(t *testing.T) {
		createNested(t, world, "81")
		contains(t, fails(t, world, "keelson", "nested", "up"), "address already in use; free it")
		run(t, world, "keelson", "nested", "remove")
	})
}
