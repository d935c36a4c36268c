package nodestate

import (
	"errors"
	"fmt"
	"net/netip"
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"testing"
	"time"

	"keelson.dev/keelson/pkg/internal/host/facts"
	"keelson.dev/keelson/pkg/internal/model/clusterinfo"
	"keelson.dev/keelson/pkg/internal/model/health"
	"keelson.dev/keelson/pkg/internal/model/layout"
	"keelson.dev/keelson/pkg/internal/model/pki"
)

const (
	unchanged  = ". It cannot be made again, and nothing was changed => "
	fromBackup = unchanged + "restore it from a backup of the data directory; or give up the cluster and its data with `keelson reset`"
	fromCopy   = unchanged + "restore it from its intact copy: install -D -m 0600 "
	wal        = "/data/etcd/member/wal/0000000000000000-0000000000000000.wal"
)

// files maps paths on a host to their content.
type files = map[string]string

type testHost struct {
	layout.Layout
	root string
}

func newHost(t *testing.T, content files) testHost {
	root := t.TempDir()
	h := testHost{layout.Under(root, "/data"), root}
	h.put(t, content)
	return h
}

// put writes the files. In them, ROOT stands for the host's root.
func (h testHost) put(t *testing.T, content files) {
	t.Helper()
	for path, text := range content {
		must(t, os.MkdirAll(filepath.Dir(h.root+path), 0o755))
		must(t, os.WriteFile(h.root+path, []byte(strings.ReplaceAll(text, "\"ROOT/", "\""+h.root+"/")), 0o600))
	}
}

// show gives a value as the host's operator would see it.
func (h testHost) show(value any) string {
	var problems health.Problems
	if err, ok := value.(error); ok && errors.As(err, &problems) {
		value = string(problems[0].Code) + ": " + problems[0].Message + " => " + problems[0].Fix
	}
	return strings.ReplaceAll(fmt.Sprint(value), h.root, "")
}

func sample() Record {
	return Record{
		Version: 1, DataDir: "/var/lib/keelson", NodeName: "edge-01", CgroupDriver: facts.SystemdDriver, Role: clusterinfo.Server,
		Fixed: clusterinfo.Fixed{
			ClusterDomain: "cluster.local", FlannelBackend: clusterinfo.VXLAN,
			ServiceCIDR: clusterinfo.MustRanges("10.43.0.0/16"), PodCIDR: clusterinfo.MustRanges("10.42.0.0/16"),
		},
		Created: true, Address: netip.MustParseAddr("192.0.2.10"), PodSubnet: clusterinfo.MustRanges("10.42.0.0/24"),
	}
}

// fixture is the record that installed nodes have. It must never be edited: a new format gets a new file.
func fixture(t *testing.T) string { return read(t, "testdata/node-v1.json") }

func read(t *testing.T, path string) string {
	content, err := os.ReadFile(path)
	must(t, err)
	return string(content)
}

func ownRecord(t *testing.T) string {
	return strings.Replace(fixture(t), "/var/lib/keelson", "ROOT/data", 1)
}

func newSecrets(t *testing.T) *pki.Secrets {
	secrets, err := pki.NewSecrets(time.Now())
	must(t, err)
	return secrets
}

func TestVersion1StaysReadable(t *testing.T) {
	got, err := LoadRecord(newHost(t, files{"/data/node.json": fixture(t)}).Layout)
	if err != nil || !reflect.DeepEqual(*got, sample()) {
		t.Errorf("got %+v, %v", got, err)
	}
}

func TestSaveWritesOnlyWhatDiffers(t *testing.T) {
	h := newHost(t, nil)
	must(t, sample().Save(h.Layout))
	h.put(t, files{"/etc/kubernetes/keelson.json": "{"})
	before, err := os.Stat(h.Record)
	must(t, err)
	must(t, sample().Save(h.Layout))
	after, err := os.Stat(h.Record)
	must(t, err)
	if !os.SameFile(before, after) || InstalledDataDir(h.Layout) != h.DataDir {
		t.Errorf("the record was kept: %t; the copy names %q", os.SameFile(before, after), InstalledDataDir(h.Layout))
	}
}

func TestLoadRecord(t *testing.T) {
	const record, duplicate, key = "/data/node.json", "/etc/kubernetes/keelson.json", "/data/secrets/ca.key"
	const broken = "state-damaged: /data/node.json is damaged: "
	const lost = "data-dir-missing: this host is a node, but /data/node.json is missing => mount or restore /data; or start a new, empty cluster after `keelson reset`"
	good := ownRecord(t)
	edit := func(from, to string) string { return strings.Replace(good, from, to, 1) }
	for _, test := range []struct {
		name  string
		files files
		want  string
	}{
		{"never a node", nil, "no record"},
		{"secrets alone are ForeignData's to refuse", files{key: "k"}, "no record"},
		{"intact", files{record: good, duplicate: good}, "created true"},
		{"first boot", files{record: edit("true", "false")}, "created false"},
		{"the mark is lost", files{record: edit(`"created"`, `"cseated"`)}, broken + "it does not match its checksum" + fromBackup},
		{"the copy is damaged", files{record: good, duplicate: ""}, "created true"},
		{"the directory has moved", files{record: fixture(t), duplicate: fixture(t)}, "created true"},
		{"cut short", files{record: good[:50], duplicate: good}, broken + "unexpected end of JSON input" + fromCopy + duplicate + " " + record},
		{"both empty", files{record: "", duplicate: ""}, broken + "unexpected end of JSON input" + fromBackup},
		{"a field is missing", files{record: edit("edge-01", "")}, broken + "a field is missing" + fromBackup},
		{"an agent of no cluster", files{record: edit(`"created"`, `"role": "agent", "created"`)}, broken + "a field is missing" + fromBackup},
		{"an unknown role", files{record: edit(`"created"`, `"role": "witness", "created"`)}, broken + "a field is missing" + fromBackup},
		{
			"a damaged CA", files{record: edit(`"created"`, `"join": {"ca": "x"}, "created"`)},
			broken + "its CA: data does not contain any valid RSA or ECDSA certificates" + fromBackup,
		},
		{"a range too many", files{record: edit("10.42.0.0/16", "10.42.0.0/16,fd42::/56")}, broken + "its podCIDR and serviceCIDR are not one range of each family" + fromBackup},
		{"missing beside secrets", files{duplicate: good, key: "k"}, broken + "it is missing" + fromCopy + duplicate + " " + record},
		{"the directory is not mounted", files{duplicate: good}, lost},
		{"only a damaged copy", files{duplicate: "{"}, lost},
		{
			"a later format", files{record: `{"nodeName": [], "version": 2}`, duplicate: good},
			"state-too-new: /data/node.json was written by a later Keelson: it has format 2, and this build reads format 1 => start that version again",
		},
		{
			"another directory", files{duplicate: fixture(t)},
			"data-dir-changed: this host is a node with its data in /var/lib/keelson, and /data holds no node => " +
				"set dataDir to /var/lib/keelson; or run `keelson stop` and move that directory; or start afresh with `keelson reset`",
		},
	} {
		h := newHost(t, test.files)
		got := "no record"
		if loaded, err := LoadRecord(h.Layout); err != nil {
			got = h.show(err)
		} else if loaded != nil {
			got = fmt.Sprint("created ", loaded.Created)
		}
		if got != test.want {
			t.Errorf("%s:\ngot  %s\nwant %s", test.name, got, test.want)
		}
	}
}

func TestOrdinaryUserIsToldToBeRoot(t *testing.T) {
	if os.Geteuid() == 0 {
		t.Skip("root can read everything")
	}
	h := newHost(t, files{"/data/node.json": ownRecord(t)})
	must(t, os.Chmod(h.DataDir, 0))
	defer func() { must(t, os.Chmod(h.DataDir, 0o700)) }()
	_, recordErr := LoadRecord(h.Layout)
	_, secretsErr := LoadSecrets(h.Layout, &Record{Created: true})
	for _, err := range []error{recordErr, secretsErr, CheckEtcd(h.Layout, &Record{Created: true})} {
		if !strings.HasSuffix(fmt.Sprint(err), ": permission denied; run this as root") {
			t.Errorf("got %v", err)
		}
	}
}

func TestLoadSecretsOffersOnlyAnIntactCopy(t *testing.T) {
	const stored, copied, gone = "/data/secrets/", "/etc/kubernetes/pki/", "(deleted)"
	const noCert, noKey = "data does not contain any valid RSA or ECDSA certificates", "it holds no private key"
	ours, theirs := newSecrets(t), newSecrets(t)
	foreign := func(name string) string { return string(theirs.Files[name]) }
	type test struct {
		name        string
		change      files
		file, cause string
		offered     bool
	}
	tests := []test{
		{"emptied", files{stored + "ca.key": ""}, "ca.key", noKey, true},
		{"the copy too", files{stored + "ca.key": "", copied + "ca.key": ""}, "ca.key", noKey, false},
		{"a later file too", files{stored + "ca.key": "", stored + "sa.key": ""}, "ca.key", noKey, true},
		{"both of a pair", files{stored + "ca.crt": "", stored + "ca.key": ""}, "ca.crt", noCert, true},
		{"foreign copy of a key", files{stored + "ca.key": "", copied + "ca.key": foreign("ca.key")}, "ca.key", noKey, false},
		{"foreign copy of a certificate", files{stored + "ca.crt": "", copied + "ca.crt": foreign("ca.crt")}, "ca.crt", noCert, false},
		{"foreign copies", files{stored + "sa.key": "", copied + "sa.key": foreign("sa.key"), copied + "ca.crt": foreign("ca.crt")}, "sa.key", noKey, false},
		{"foreign key", files{stored + "ca.key": foreign("ca.key")}, "ca.key", "it is not the key of ca.crt", true},
		{"foreign certificate", files{stored + "ca.crt": foreign("ca.crt")}, "ca.crt", "it is not the certificate of ca.key", true},
	}
	whole := files{}
	for _, name := range pki.SecretFiles() {
		whole[stored+name], whole[copied+name] = string(ours.Files[name]), string(ours.Files[name])
		tests = append(tests,
			test{"missing", files{stored + name: gone}, name, "it is missing", true},
			test{"missing twice", files{stored + name: gone, copied + name: gone}, name, "it is missing", false})
	}
	for _, test := range tests {
		h := newHost(t, whole)
		h.put(t, test.change)
		for path, content := range test.change {
			if content == gone {
				must(t, os.Remove(h.root+path))
			}
		}
		fix := fromBackup
		if test.offered {
			fix = fromCopy + copied + test.file + " " + stored + test.file
		}
		// Stored secrets are final even before the node is marked as created.
		secrets, err := LoadSecrets(h.Layout, &Record{})
		if want := "state-damaged: " + stored + test.file + " is damaged: " + test.cause + fix; secrets != nil || h.show(err) != want {
			t.Errorf("%s:\ngot  %s\nwant %s", test.name, h.show(err), want)
		}
	}
}

func TestLoadSecretsOfACreatedNodeNeverStartsAfresh(t *testing.T) {
	for want, content := range map[string]files{
		"state-damaged: /data/secrets/ca.crt is damaged: it is missing" + fromBackup: nil,
		"/data/secrets/ca.crt is larger than 1 MiB":                                  {"/data/secrets/ca.crt": strings.Repeat("x", maxFileSize+1)},
	} {
		h := newHost(t, content)
		if _, err := LoadSecrets(h.Layout, &Record{Created: true}); h.show(err) != want {
			t.Errorf("got %v, want %s", err, want)
		}
	}
}

func TestShellQuote(t *testing.T) {
	for text, want := range map[string]string{"/a-1/b_c.d": "/a-1/b_c.d", "/my disk/k": "'/my disk/k'", "/it's/$x": `'/it'\''s/$x'`} {
		if got := shellQuote(text); got != want {
			t.Errorf("got %s, want %s", got, want)
		}
	}
}

func TestCheckEtcd(t *testing.T) {
	const lost = "state-damaged: /data/etcd is damaged: /data/etcd/member/wal is missing or empty. Nothing was changed => " +
		"choose from `keelson snapshot list` and run `keelson snapshot restore` with it, which sets it aside; or give up the cluster with `keelson reset`"
	for _, test := range []struct {
		name   string
		record *Record
		files  files
		want   string
	}{
		{"no node", nil, nil, "<nil>"},
		{"first boot", &Record{}, nil, "<nil>"},
		{"intact", &Record{Created: true}, files{wal: "w"}, "<nil>"},
		{"gone", &Record{Created: true}, nil, lost},
		{"an agent", &Record{Created: true, Role: clusterinfo.Agent}, nil, "<nil>"},
		{
			"gone, on one server of several", &Record{Created: true, NodeName: "one"}, files{"/data/cluster.json": read(t, "testdata/cluster-v1.json")},
			"state-damaged: /data/etcd is damaged: /data/etcd/member/wal is missing or empty. Nothing was changed => " +
				"run `keelson repair etcd`, which sets it aside and gets the data from the other servers",
		},
		{"only the database", &Record{Created: true}, files{"/data/etcd/member/snap/db": "d"}, lost},
		{"only the file allocated ahead", &Record{Created: true}, files{"/data/etcd/member/wal/0.tmp": ""}, lost},
	} {
		h := newHost(t, test.files)
		if got := h.show(CheckEtcd(h.Layout, test.record)); got != test.want {
			t.Errorf("%s: got %s", test.name, got)
		}
	}
}

func TestFirstBootCutAfterEachWrite(t *testing.T) {
	first, second := newSecrets(t), newSecrets(t)
	created := ownRecord(t)
	unfinished := strings.Replace(created, "true", "false", 1)
	put := func(content files) func(*testing.T, testHost) {
		return func(t *testing.T, h testHost) { h.put(t, content) }
	}
	writes := []struct {
		name      string
		do        func(*testing.T, testHost)
		secrets   *pki.Secrets // that the cluster has in the end
		keepsEtcd bool
	}{
		{"part of the record", put(files{"/data/.node.json1234567890123456789": "{"}), second, false},
		{"the record", put(files{"/data/node.json": unfinished}), second, false},
		{"its copy", put(files{"/etc/kubernetes/keelson.json": unfinished}), second, false},
		{"some secrets", put(files{"/data/secrets.unfinished/ca.key": "k", "/data/secrets.unfinished/.sa.key1": ""}), second, false},
		{"the secrets", func(t *testing.T, h testHost) { must(t, SaveSecrets(h.Layout, first)) }, first, false},
		{"derived files", put(files{"/etc/kubernetes/admin.conf": "a", "/data/config/kubelet.conf": "k"}), first, false},
		{"etcd's first", put(files{wal: "w", "/data/etcd/unfinished/wal/old": "o"}), first, false},
		{"the mark", put(files{"/data/node.json": created}), first, true},
		{"the copy's mark", put(files{"/etc/kubernetes/keelson.json": created}), first, true},
	}
	for cut, last := range writes {
		t.Run(last.name, func(t *testing.T) {
			h := newHost(t, nil)
			for _, write := range writes[:cut+1] {
				write.do(t, h)
			}
			l := h.Layout
			stored, recordErr := LoadRecord(l)
			secrets, secretsErr := LoadSecrets(l, stored)
			must(t, errors.Join(recordErr, secretsErr, CheckEtcd(l, stored)))
			if foreign := append(ForeignData(l), ForeignKubernetes(l)...); len(foreign) > 0 || (secrets != nil) != (last.secrets == first) {
				t.Fatalf("foreign files %q; secrets were found: %t", foreign, secrets != nil)
			}

			must(t, errors.Join(sample().Save(l), SaveSecrets(l, second)))
			if stored == nil || !stored.Created {
				hadData := exists(h.root + wal)
				must(t, SetAsideUnfinishedEtcd(l))
				if exists(filepath.Join(l.UnfinishedEtcd, "wal", filepath.Base(wal))) != hadData {
					t.Error("etcd's data has not been kept aside")
				}
			}
			secrets, err := LoadSecrets(l, &Record{Created: true})
			must(t, err)
			if !reflect.DeepEqual(secrets.Files, last.secrets.Files) || exists(h.root+wal) != last.keepsEtcd || exists(l.UnfinishedSecrets) {
				t.Error("the node has the wrong secrets or etcd data, or leftovers")
			}
			for path, want := range map[string]os.FileMode{l.SecretsDir: 0o700, l.SecretsDir + "/etcd/ca.key": 0o600} {
				if info, err := os.Stat(path); err != nil || info.Mode().Perm() != want {
					t.Errorf("%s is not private: %v", path, err)
				}
			}
		})
	}
}

func TestOwnership(t *testing.T) {
	const ca, pods = "/etc/kubernetes/pki/ca.crt", "/var/lib/kubelet/pods/uid/x"
	record := ownRecord(t)
	for _, test := range []struct {
		name  string
		files files
		want  string // ForeignKubernetes, ForeignData, HasData, HasNode
	}{
		{"blank", nil, "[] [] false false"},
		{"a package's and mkfs's", files{"/etc/kubernetes/manifests/.kubelet-keep": "", "/data/etcd/lost+found/x": ""}, "[] [] false false"},
		{"the operator's", files{"/data/images/app.tar": "", "/data/notes": ""}, "[] [] false false"},
		{"kubeadm's", files{"/etc/kubernetes/admin.conf": "", ca: "theirs"}, "[/etc/kubernetes/admin.conf /etc/kubernetes/pki] [] false false"},
		{"another kubelet's", files{pods: ""}, "[/var/lib/kubelet/pods] [] false false"},
		{"another program's data", files{wal: "", "/data/bin": ""}, "[] [/data/etcd /data/bin] false false"},
		{"ours", files{"/data/node.json": record, "/etc/kubernetes/keelson.json": record, ca: "ours", wal: ""}, "[] [] true true"},
		{"ours, by the copy alone", files{"/etc/kubernetes/keelson.json": record}, "[] [] true true"},
		{"ours, in another directory", files{"/etc/kubernetes/keelson.json": fixture(t)}, "[] [] false true"},
		{"ours, by the CA", files{"/data/node.json": record, "/data/secrets/ca.crt": "ours", ca: "ours"}, "[] [] true true"},
		{"ours, without /etc/kubernetes", files{"/data/node.json": record, pods: ""}, "[] [] true true"},
		{"kubeadm came after us", files{"/data/node.json": record, "/data/secrets/ca.crt": "ours", ca: "theirs"}, "[/etc/kubernetes/pki] [] true true"},
	} {
		h := newHost(t, test.files)
		if got := h.show(fmt.Sprint(ForeignKubernetes(h.Layout), ForeignData(h.Layout), HasData(h.Layout), HasNode(h.Layout))); got != test.want {
			t.Errorf("%s: got %s, want %s", test.name, got, test.want)
		}
	}
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
