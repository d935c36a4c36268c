package join

import (
	"testing"
	"time"

	"keelson.dev/keelson/pkg/internal/pki"
)

func TestOnlyTheClustersOwnNoticeCounts(t *testing.T) {
	ours, err := pki.NewSecrets(time.Now())
	must(t, err)
	theirs, err := pki.NewSecrets(time.Now())
	must(t, err)
	notice, err := Standing{Epoch: 7}.Sign(ours)
	must(t, err)
	if notice.Verify(ours).Epoch != 7 || notice.Verify(theirs).Epoch != 0 || (Notice{[]byte(`{"epoch":7}`)}).Verify(ours).Epoch != 0 || (Notice{}).Verify(ours).Epoch != 0 {
		t.Error("a notice counts if, and only if, it was made with the cluster's key")
	}
}
