package images

import (
	"fmt"
	"strings"
	"testing"

	"github.com/opencontainers/go-digest"
)

func TestWhatMayBeDeleted(t *testing.T) {
	from := func(name string) archiveRecord { return archiveRecord{Targets: map[string]digest.Digest{name: ""}} }
	in := Inventory{
		OwnPrefix: "localhost/keelson/", usedBy: map[string]string{"2": "shop/web"}, hasFile: func(path string) bool { return path == "/there.tar" },
		Images: []Image{
			{Name: "localhost/keelson/stub:1", ID: "1"}, {Name: "r.test/used:1", ID: "2"}, {Name: "docker.io/library/pulled:latest", ID: "3"},
			{Name: "r.test/dropped:1", ID: "4", Pinned: true}, {Name: "r.test/imported:1", ID: "5"}, {Name: "r.test/imported:alias", ID: "5"},
		},
		record: record{
			Images:   map[string]string{"r.test/imported:1": "5"},
			Archives: map[string]archiveRecord{"/there.tar": from("r.test/dropped:1"), "/gone.tar": from("r.test/imported:1")},
		},
	}
	for name, want := range map[string]string{
		"localhost/keelson/stub:1": "own images", "r.test/used:1": "the pod shop/web uses", "r.test/dropped:1": "again from /there.tar",
		"r.test/none:1": "has no image", "pulled": "3 <nil>", "r.test/imported:1": "5 <nil>",
	} {
		if image, err := in.Choose(name); !strings.Contains(fmt.Sprint(image.ID, " ", err), want) {
			t.Errorf("%s: got %v, %v; want %s", name, image, err, want)
		}
	}
	if unused := in.Unused(); len(unused) != 1 || unused[0].ID != "3" {
		t.Errorf("a prune would delete %v", unused)
	}
}
