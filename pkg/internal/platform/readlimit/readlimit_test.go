package readlimit

import (
	"fmt"
	"os"
	"path/filepath"
	"testing"
)

func TestTheLimitIsExact(t *testing.T) {
	path := filepath.Join(t.TempDir(), "file")
	if err := os.WriteFile(path, make([]byte, 2049), 0o600); err != nil {
		t.Fatal(err)
	}
	for limit, want := range map[int64]string{2049: "2049 <nil>", 2048: "0 " + path + " is larger than 2 KiB", 5: "0 " + path + " is larger than 5 bytes"} {
		if content, err := File(path, limit); fmt.Sprint(len(content), " ", err) != want {
			t.Errorf("with %d: got %d bytes and %v", limit, len(content), err)
		}
	}
}
