package gctune

import (
	"testing"

	"github.com/prometheus/procfs"
)

func TestReleaseCodeUnmapsPages(t *testing.T) {
	mapped := func() uint64 {
		self, err := procfs.Self()
		if err != nil {
			t.Fatal(err)
		}
		status, err := self.NewStatus()
		if err != nil {
			t.Fatal(err)
		}
		return status.RssFile
	}
	before := mapped()
	if ReleaseCode(); mapped() >= before {
		t.Errorf("%d bytes of files were mapped before, and %d are now", before, mapped())
	}
}
