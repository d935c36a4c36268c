package nodestate

import (
	"os"
	"reflect"
	"testing"
)

func TestEveryFlippedBitIsCaught(t *testing.T) {
	for _, firstRelease := range []bool{false, true} {
		h := newHost(t, files{"/data/node.json": ownRecord(t), "/etc/kubernetes/keelson.json": ownRecord(t)})
		if !firstRelease {
			must(t, sample().Save(h.Layout))
		}
		want, err := LoadRecord(h.Layout)
		must(t, err)
		good := read(t, h.Record)
		for bit := range 8 * len(good) {
			damaged := []byte(good)
			damaged[bit/8] ^= 1 << (bit % 8)
			must(t, os.WriteFile(h.Record, damaged, 0o600))
			if got, err := LoadRecord(h.Layout); err == nil {
				t.Fatalf("%s\nis read as %+v", damaged, got)
			}
		}
		must(t, os.WriteFile(h.Record, []byte(read(t, h.RecordCopy)), 0o600))
		if got, err := LoadRecord(h.Layout); err != nil || !reflect.DeepEqual(got, want) {
			t.Errorf("from the copy: %+v, %v", got, err)
		}
	}
}
