package e2e

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"
)

// serveS3 runs SeaweedFS on a host, with a bucket and one pair of keys, and returns a file of those.
func serveS3(h host) (credentials string) {
	program, err := exec.LookPath("weed")
	if err != nil {
		h.T.Fatal("this needs SeaweedFS's program weed on the PATH; conda-forge has it as seaweedfs")
	}
	program, err = filepath.EvalSymlinks(program)
	h.Must(err)
	content, err := os.ReadFile(program)
	h.Must(errors.Join(err, h.Put("/usr/local/bin/weed", content, 0o755)))
	h.write("/var/s3/s3.json", `{"identities": [{"name": "test", "credentials": [{"accessKey": "the-id", "secretKey": "the-s3-secret"}], "actions": ["Admin", "Read", "Write", "List"]}]}`)
	_, err = h.Start("/var/log/weed.log", "weed", "server", "-dir=/var/s3", "-ip="+h.Node.Address, "-s3", "-s3.config=/var/s3/s3.json", "-master.volumeSizeLimitMB=64", "-master.telemetry=false")
	h.Must(err)
	h.Eventually("the bucket", func() error {
		_, err := h.Try("curl", "-fsS", "-X", "PUT", "--aws-sigv4", "aws:amz:us-east-1:s3", "-u", "the-id:the-s3-secret", httpURL(h.Node.Address, "8333")+"/backups")
		return err
	})
	return "\ufeff[default]\r\naws_access_key_id = the-id\r\n\r\naws_secret_access_key = the-s3-secret\r\n"
}

type snapshot struct{ Name, Location, Reason, Cluster, Node string }

func (h host) snapshots(prefix, reason string, flags ...string) (found []snapshot) {
	h.T.Helper()
	h.Must(json.Unmarshal([]byte(h.Run(append([]string{"keelson", "snapshot", "list", "-o", "json"}, flags...)...)), &found))
	return slices.DeleteFunc(found, func(s snapshot) bool { return !strings.HasPrefix(s.Location, prefix) || s.Reason != reason })
}

func TestDayTwoEveryHostIsLost(t *testing.T) {
	dayTwo(t)
	hosts := newHosts(t, 4)
	h, agent, blank, store := hosts[0], hosts[1], hosts[2], hosts[3]
	blank.DumpOnFailure()
	credentials := serveS3(store)
	s3 := func(folder string) []string {
		return []string{"--s3-endpoint", httpURL(store.Node.Address, "8333"), "--s3-bucket", "backups", "--s3-folder", folder, "--s3-credentials-file", "/etc/keelson/s3"}
	}
	settings := func(name, schedule string) string {
		return fmt.Sprintf("  clusterDomain: corp.test\n  snapshots:\n    {name: %s, schedule: '%s', retention: 2,\n     s3: {endpoint: '%s', bucket: backups, folder: prod, credentialsFile: /etc/keelson/s3}}\n",
			name, schedule, httpURL(store.Node.Address, "8333"))
	}
	h.write("/etc/keelson/s3", credentials)
	h.configure(settings("first", "@every 10s"))
	form(hosts[:2], 1)
	h.makeSecrets(3)
	var saved, key string

	h.step("retention holds across a rename, and spares what is not its own", func(h host) {
		h.Run(append([]string{"keelson", "snapshot", "save"}, s3("prod/deeper")...)...)
		h.Run(append([]string{"keelson", "snapshot", "save"}, s3("prod-2")...)...)
		h.write("/var/lib/keelson/snapshots/first-notes.snapshot", "the user's")
		h.Eventually("two scheduled snapshots", func() error { return expect(len(h.snapshots("s3://", "scheduled")) == 2, "not yet") })
		h.change(settings("second", "@every 10s"))
		h.Eventually("the renamed ones to take their place", func() error {
			all := h.snapshots("", "scheduled")
			return expect(len(all) == 4 && !slices.ContainsFunc(all, func(s snapshot) bool { return !strings.HasPrefix(s.Name, "second-") }), "%v", all)
		})
		h.change(settings("second", "off"))
		h.Equal("manual ones", len(h.snapshots("/", "manual"))+len(h.snapshots("s3://", "manual", s3("prod-2")...))+len(h.snapshots("s3://", "manual", s3("prod/deeper")...)), 4)
		h.Equal("the user's file", h.file("/var/lib/keelson/snapshots/first-notes.snapshot"), "the user's")
	})
	h.step("a snapshot needs no API server, and a failed upload loses nothing", func(h host) {
		h.Run("keelson", "stop")
		h.write("/etc/keelson/s3", strings.ReplaceAll(credentials, "the-s3-secret", "a-wrong-secret"))
		said := h.Fails(1, "keelson", "snapshot", "save")
		h.Contains(said, "/var/lib/keelson/snapshots/second-host1-", "upload s3://backups/prod/")
		h.Lacks(said, "a-wrong-secret")
		h.write("/etc/keelson/s3", credentials)
		places := strings.Fields(h.Run("keelson", "snapshot", "save"))
		saved, key = places[1], h.file("/var/lib/keelson/recovery-key")
		h.Contains(h.Run("keelson", "snapshot", "verify", saved), "The snapshot is sound")
		h.Lacks(h.file(places[0]), "PRIVATE KEY", "/registry/")
		blank.write("/var/whole", h.file(places[0]))
	})
	h.Must(errors.Join(h.Do("cut"), agent.Do("cut")))

	blank.step("a wrong key or a bad file fails before anything is touched", func(h host) {
		h.write("/var/key", "\ufeffOur cluster:\r\n"+strings.TrimSpace(key)+"\r\n\r\n")
		h.write("/var/wrong", "keelson-recovery-1-"+strings.Repeat("a", 52))
		whole := h.file("/var/whole")
		h.write("/var/short", whole[:len(whole)-100])
		h.Contains(h.Fails(1, "keelson", "snapshot", "restore", "/var/whole", "--recovery-key-file", "/var/wrong"), "another cluster's, or mistyped")
		h.Contains(h.Fails(1, "keelson", "snapshot", "restore", "/var/short", "--recovery-key-file", "/var/key"), "/var/short: it is damaged or cut short")
		h.Contains(h.Fails(2, "keelson", "snapshot", "restore", "/var/whole"), "pass --recovery-key-file")
		h.wroteNothing()
	})
	blank.step("a blank host with another name and address restores it from the bucket", func(h host) {
		h.Patience *= 2
		h.write("/etc/keelson/s3", credentials)
		h.Run(append([]string{"keelson", "snapshot", "restore", saved, "--recovery-key-file", "/var/key"}, s3("prod")...)...)
		h.StartServer()
		h.AwaitHealthy()
		h.readsSecrets(3)
		h.Contains(h.Run("keelson", "etcdctl", "get", "/registry/secrets/default/s0"), "k8s:enc:secretbox:v1:")
		h.Contains(h.file("/etc/kubernetes/manifests/kube-apiserver.yaml"), "svc.corp.test")
		h.Equal("the recovery key", h.file("/var/lib/keelson/recovery-key"), key)
		h.Contains(strings.Join(h.problems("servers-away"), ""), "host1")
		h.Run("keelson", "node", "remove", "host1", "--yes")
		h.Run("keelson", "node", "remove", "host2", "--yes")
		h.DeployDemo()
	})
	blank.step("a reset keeps the snapshots and their key", func(h host) {
		own := strings.TrimSpace(h.Run("keelson", "snapshot", "save"))
		h.Run("keelson", "reset", "--yes")
		h.Contains(h.Run("keelson", "snapshot", "verify", own), "sound")
	})
}

func TestDayTwoServersFollowARestore(t *testing.T) {
	dayTwo(t)
	hosts := newCluster(t, 3, 0, 0)
	for i := range hosts {
		hosts[i].Patience = 5 * time.Minute
	}
	h := hosts[0]
	h.awaitVoters(3)
	h.mark("first")
	h.makeSecrets(2)
	together := func(h host, marks ...string) {
		h.awaitVoters(3)
		for _, server := range h.within(hosts) {
			server.AwaitHealthy()
			server.hasMarks(marks...)
			server.readsSecrets(2)
		}
	}

	h.step("the others set their data aside and rejoin", func(h host) {
		saved := strings.TrimSpace(h.Run("keelson", "snapshot", "save"))
		h.mark("lost")
		h.Contains(h.Fails(1, "keelson", "repair", "quorum", "--yes"), "has a quorum")
		h.Run("keelson", "snapshot", "restore", saved, "--yes")
		together(h, "first")
		h.Contains(hosts[2].in(h.T).Sh("ls /var/lib/keelson/etcd/set-aside-*/member/snap"), "db")
	})
	h.step("a lone survivor goes on with one command, and the others follow when they are back", func(h host) {
		h.mark("second")
		survivor := hosts[1].in(h.T)
		survivor.hasMarks("first", "second")
		h.Must(errors.Join(h.Do("cut"), hosts[2].Do("cut")))
		survivor.Prints("keelson repair quorum", "sh", "-c", "keelson status; true")
		survivor.Run("keelson", "repair", "quorum", "--yes")
		survivor.mark("third")
		h.Must(h.box.Up())
		h.restart("server")
		hosts[2].in(h.T).restart("server")
		survivor.awaitVoters(3)
		h.AwaitHealthy()
		together(h, "first", "second", "third")
	})
	h.step("a member with a damaged database gets a new one", func(h host) {
		server := hosts[2].in(h.T)
		server.damage("server", "/var/lib/keelson/etcd/member/snap/db", "keelson repair etcd")
		server.Run("keelson", "repair", "etcd", "--yes")
		together(h, "first", "second", "third")
	})
}

// damage overwrites the start of a database while the power is off, and checks that the node then names it and its repair.
func (h host) damage(role, path, repair string) {
	h.T.Helper()
	h.powerCycle()
	h.Sh("yes damaged | head -c 65536 | dd of=" + path + " conv=notrunc status=none")
	h.restart(role)
	h.Prints(repair, "sh", "-c", "keelson status; true")
	h.Contains(h.Fails(1, "keelson", "diagnose"), path, repair)
}
