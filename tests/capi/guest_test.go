package capi

import (
	"context"
	"os"
	"strings"
	"testing"
	"time"

	"keelson.dev/keelson/tests/internal/rig"
	"keelson.dev/keelson/tests/internal/vm"
)

// A first server's data needs no network, so it can boot a guest after its management cluster has gone.
func TestIgnitionAndSystemd(t *testing.T) {
	var data, ca string
	if !t.Run("the data is made", func(t *testing.T) {
		c := cluster{newManager(t, 0), "default"}
		c.infraObject("SandboxCluster", c.name, "{}")
		c.apply(`apiVersion: cluster.x-k8s.io/v1beta2
kind: Cluster
metadata: {name: default}
spec: {infrastructureRef: {apiGroup: ` + infraGroup + `, kind: SandboxCluster, name: default}}`)
		giveSecret(c)
		c.serverWithoutHost("first", `{format: ignition, hostnameFromMachine: true, config: {disable: [metrics-server]},
  files: [{path: /srv/noise, owner: "nobody:nogroup", permissions: "0640", contentFrom: {secret: {name: `+ownSecret+`, key: noise}}}],
  postInstallCommands: ["keelson kubectl get nodes -o name >/srv/nodes"]}`)
		data, ca = c.secret(c.founderAmong(1), "value"), c.secret("default-ca", "tls.crt")
	}) {
		return
	}

	ctx, cancel := context.WithTimeout(t.Context(), time.Hour)
	defer cancel()
	n := rig.Node{T: t}
	guest, err := vm.New(os.Getenv("VM_IMAGE"), t.TempDir())
	n.Must(err)
	defer func() { n.Must(guest.Close()) }()
	sh := func(input, script string) string {
		t.Helper()
		command := guest.Command(ctx, "sh", "-ec", script)
		command.Stdin = strings.NewReader(input)
		out, err := rig.Output(command)
		n.Must(err)
		return out
	}
	n.Must(guest.Boot(ctx))
	n.Must(guest.Install(ctx, build.Keelson, "/usr/local/bin/keelson", 0o755))
	n.Must(guest.Install(ctx, build.Path(builtFirstBoot+"/usr/lib/dracut/modules.d/30ignition/ignition"), "/root/ignition", 0o755))
	// What an initramfs and a first boot would do.
	sh(data, `cat >/run/data.ign; mkdir /sysroot; mount --bind / /sysroot
		for stage in fetch files; do IGNITION_CONFIG_FILE=/run/data.ign /root/ignition --root /sysroot --platform file --stage $stage --log-to-stdout >&2; done
		systemctl preset keelson-bootstrap.service; sync`)
	n.Must(guest.Kill())
	n.Must(guest.Boot(ctx))

	sh("", "systemctl is-active keelson-bootstrap.service | grep -q activating && systemctl start keelson-bootstrap.service || :\n"+
		"test -e /run/cluster-api/bootstrap-success.complete || { journalctl -n 40 -u 'keelson*' >&2; false; }")
	n.Equal("the Nodes", sh("", "cat /srv/nodes"), "node/first\n")
	n.Equal("the CA", sh("", "cat /etc/kubernetes/pki/ca.crt"), ca)
	n.Equal("the file is intact", sh("", "cat /srv/noise") == string(noise()), true)
	n.Equal("its owner and mode", sh("", "stat -c '%U:%G %a' /srv/noise"), "nobody:nogroup 640\n")
	n.Equal("the node's unit", sh("", "systemctl start keelson; systemctl is-active keelson; systemctl is-enabled keelson"), "active\nenabled\n")
	n.Equal("whether the bootstrap would run again", sh("", "systemctl start keelson-bootstrap; systemctl show --value -p ConditionResult keelson-bootstrap"), "no\n")
}
