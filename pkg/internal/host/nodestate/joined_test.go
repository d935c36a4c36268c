package nodestate

import (
	"net/netip"
	"os"
	"reflect"
	"regexp"
	"strings"
	"testing"

	"keelson.dev/keelson/pkg/internal/model/clusterinfo"
)

const keyID = "0123456789abcdef0123456789abcdef"

// Like the first server's record, the fixtures of the next two tests must never be edited.
func TestAnAgentsRecordIsPinned(t *testing.T) {
	stored := read(t, "testdata/agent-v1.json")
	h := newHost(t, files{"/data/node.json": stored})
	got, err := LoadRecord(h.Layout)
	must(t, err)
	want := sample()
	want.Role, want.FlannelBackend, want.KeyID, want.Join, want.Removed = clusterinfo.Agent, clusterinfo.HostGW, keyID, Join{CA: got.Join.CA, Enrolled: true}, true
	want.ServiceCIDR, want.PodCIDR = clusterinfo.MustRanges("10.43.0.0/16,fd43::/112"), clusterinfo.MustRanges("10.42.0.0/16,fd42::/56")
	want.SecondAddress, want.PodSubnet = netip.MustParseAddr("2001:db8::10"), clusterinfo.MustRanges("10.42.1.0/24,fd42:0:0:1::/64")
	if secrets, err := LoadSecrets(h.Layout, got); !reflect.DeepEqual(*got, want) || got.CA().Subject.CommonName != "kubernetes" || secrets != nil || err != nil {
		t.Errorf("got %+v, %v", got, err)
	}
	want.Removed = false
	must(t, want.Save(h.Layout))
	must(t, MarkRemoved(h.Layout))
	if written := regexp.MustCompile(`  "checksum": "[0-9a-f]{64}",\n`).ReplaceAllString(read(t, h.RecordCopy), ""); written != strings.Replace(stored, "/var/lib/keelson", h.DataDir, 1) {
		t.Errorf("wrote %s", written)
	}
}

func TestTheViewIsPinned(t *testing.T) {
	stored, settings := read(t, "testdata/cluster-v1.json"), clusterinfo.Settings{"disable": "coredns"}
	view := clusterinfo.View{Settings: settings, Tombstones: []string{keyID}, Servers: []clusterinfo.Peer{
		{Name: "one", Address: netip.MustParseAddr("192.0.2.1"), Declared: settings}, {Name: "two", Address: netip.MustParseAddr("192.0.2.2")},
	}}
	for content, want := range map[string]clusterinfo.View{
		stored: view, "": {}, stored[:200]: {}, strings.Replace(stored, ": 1,", ": 2,", 1): {}, strings.Replace(stored, "192.0.2.2", "x", 1): {},
	} {
		h := newHost(t, files{"/data/cluster.json": content})
		got := LoadView(h.Layout)
		must(t, SaveView(h.Layout, view))
		if !reflect.DeepEqual(got, want) || read(t, h.View) != stored {
			t.Errorf("%s\nis read as %+v, and then holds\n%s", content, got, read(t, h.View))
		}
	}
}

func TestANodesKeyIsMadeOnce(t *testing.T) {
	const own, duplicate = "/data/node.key", "/etc/kubernetes/pki/node.key"
	// A key that the record does not name yet is from a start that was cut short.
	h, record := newHost(t, files{own: "part of a key"}), sample()
	key, err := LoadNodeKey(h.Layout, &record)
	must(t, err)
	other, err := LoadNodeKey(h.Layout, nil)
	must(t, err)
	must(t, SaveIdentity(h.Layout, &record, key))
	info, err := os.Stat(h.NodeKey)
	must(t, err)
	if again, err := LoadNodeKey(h.Layout, new(Installed(h.Layout))); err != nil || again.ID != key.ID || info.Mode().Perm() != 0o600 {
		t.Fatalf("the key has changed, or has the mode %s: %v", info.Mode(), err)
	}
	for want, content := range map[string]files{
		"it holds no private key" + fromCopy + duplicate + " " + own: {own: "", duplicate: string(key.PEM)},
		"it is another node's key" + fromBackup:                      {own: string(other.PEM), duplicate: string(other.PEM)},
		"open " + own + ": no such file or directory" + fromBackup:   nil,
	} {
		h := newHost(t, content)
		if _, err := LoadNodeKey(h.Layout, &record); h.show(err) != "state-damaged: "+own+" is damaged: "+want {
			t.Errorf("got %s, want %s", h.show(err), want)
		}
	}
}

func TestAJoiningServersSecretsAreNeverMadeAfresh(t *testing.T) {
	h := newHost(t, nil)
	for enrolled, want := range map[bool]string{false: "<nil>", true: "state-damaged: /data/secrets/ca.crt is damaged: it is missing" + fromBackup} {
		if _, err := LoadSecrets(h.Layout, &Record{Role: clusterinfo.Server, Join: Join{CA: "ca", Enrolled: enrolled}}); h.show(err) != want {
			t.Errorf("enrolled %t: got %v", enrolled, err)
		}
	}
}
