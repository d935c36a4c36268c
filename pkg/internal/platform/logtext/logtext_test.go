package logtext

import (
	"errors"
	"strings"
	"testing"
)

func TestRecordsBecomeSentences(t *testing.T) {
	var out strings.Builder
	log := To(&out)
	log.Debug("adopted etcd")
	log.Warn("cannot delete 100%s", "error", errors.New("busy"))
	log.With("step", "etcd").Error("no quorum")
	if want := "adopted etcd\nwarning: cannot delete 100%s: busy\nerror: no quorum\n"; out.String() != want {
		t.Errorf("got %q, want %q", out.String(), want)
	}
}

func TestOtherAttributesAreFields(t *testing.T) {
	var got Entry
	New(func(entry Entry) { got = entry }).With("step", "etcd").Info("done", "problem", "none")
	if got.Text != "done" || got.Fields["step"] != "etcd" || got.Fields["problem"] != "none" {
		t.Errorf("got %+v", got)
	}
}
