package upgrade

import (
	"crypto/sha256"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

func TestTheChecksumBesideAFile(t *testing.T) {
	sum := fmt.Sprintf("%x", sha256.Sum256([]byte("build")))
	for beside, want := range map[string]string{
		sum + "  new\n": "<nil>", "\ufeff\r\n" + strings.ToUpper(sum) + " *new\r\n": "<nil>", "SHA256 (new) = " + sum: "<nil>",
		"": "its .sha256 is empty", "\r\n": "its .sha256 is empty", "<html>Not Found": "is not the one given", sum[1:]: "is not the one given",
	} {
		path := filepath.Join(t.TempDir(), "new")
		for name, content := range map[string]string{path: "build", path + ".sha256": beside} {
			if err := os.WriteFile(name, []byte(content), 0o600); err != nil {
				t.Fatal(err)
			}
		}
		delivery, err := Open(t.Context(), path, "")
		if err == nil {
			_, err = delivery.receive(path+".received", "")
			delivery.Body.Close()
		}
		if !strings.Contains(fmt.Sprint(err), want) {
			t.Errorf("%q: %v", beside, err)
		}
	}
}
