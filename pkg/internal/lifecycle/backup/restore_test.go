package backup

import (
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"keelson.dev/keelson/pkg/internal/host/nodestate"
	"keelson.dev/keelson/pkg/internal/model/clusterinfo"
	"keelson.dev/keelson/pkg/internal/model/layout"
	"keelson.dev/keelson/pkg/internal/model/pki"
	"keelson.dev/keelson/pkg/internal/platform/logtext"
)

// etcdutl stands in for the tool: it makes a member's directory that holds the snapshot, unless the snapshot says "bad".
const etcdutl = `#!/bin/sh
if [ "$2" = status ]; then echo '{"revision":1}'; exit; fi
read -r data <"$3"
[ "$data" != bad ] && /bin/mkdir -p "$5/member" && echo "$data" >"$5/member/data"
`

// serverWithData returns a server whose etcd holds "old", an order for it, and the path of the order's database.
func serverWithData(t *testing.T, task Task, snapshot string) (Server, Pending, string) {
	root := t.TempDir()
	l, tool, database := layout.Under(root, "/var/lib/keelson"), filepath.Join(root, "etcdutl"), filepath.Join(root, "etcd.db")
	secrets, err := pki.NewSecrets(time.Now())
	must(t, err)
	must(t, os.MkdirAll(filepath.Join(l.EtcdDataDir, "member"), 0o700))
	must(t, os.WriteFile(filepath.Join(l.EtcdDataDir, "member/data"), []byte("old\n"), 0o600))
	must(t, os.WriteFile(tool, []byte(etcdutl), 0o700))
	must(t, os.WriteFile(database, []byte(snapshot+"\n"), 0o600))
	record := nodestate.Record{Role: clusterinfo.Server, NodeName: "a", Address: netip.MustParseAddr("192.0.2.1"), Created: true}
	view := clusterinfo.View{Servers: []clusterinfo.Peer{{Name: "a"}, {Name: "b", Address: netip.MustParseAddr("192.0.2.2")}}}
	return Server{Tools: Tools{Executable: tool}, Layout: l, Record: record, Log: logtext.To(t.Output())},
		Pending{Task: task, Epoch: 7, Manifest: Manifest{Secrets: secrets.Files, View: view}}, database
}

// dataOf returns what etcd holds, and what has been set aside.
func dataOf(l layout.Layout) (live string, aside []string) {
	read := func(path string) string { content, _ := os.ReadFile(path); return strings.TrimSpace(string(content)) }
	paths, _ := filepath.Glob(filepath.Join(l.EtcdDataDir, "set-aside-*/member/data"))
	for _, path := range paths {
		aside = append(aside, read(path))
	}
	return read(filepath.Join(l.EtcdDataDir, "member/data")), aside
}

func TestARestoreKeepsTheOldData(t *testing.T) {
	server, order, database := serverWithData(t, Restore, "restored")
	// The second time is the next start after a power cut.
	for range 2 {
		must(t, server.CarryOut(t.Context(), order, database))
		if live, aside := dataOf(server.Layout); live != "restored" || !slices.Contains(aside, "old") {
			t.Fatalf("etcd holds %q, and %q is set aside", live, aside)
		}
	}
	if view := nodestate.LoadView(server.Layout); len(view.Servers) != 1 || view.Epoch != 7 {
		t.Errorf("the restored server would call others: %+v", view)
	}
}

func TestARestoreThatFailsTouchesNoData(t *testing.T) {
	server, order, database := serverWithData(t, Restore, "bad")
	err := server.CarryOut(t.Context(), order, database)
	if live, aside := dataOf(server.Layout); err == nil || live != "old" || len(aside) > 0 {
		t.Errorf("got %v; etcd holds %q, and %q is set aside", err, live, aside)
	}
}

func TestARejoinKeepsTheOldData(t *testing.T) {
	server, order, database := serverWithData(t, Rejoin, "")
	must(t, server.CarryOut(t.Context(), order, database))
	if live, aside := dataOf(server.Layout); live != "" || !slices.Equal(aside, []string{"old"}) {
		t.Errorf("etcd holds %q, and %q is set aside", live, aside)
	}
}
