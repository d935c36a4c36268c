package v1

import (
	"encoding/json"
	"testing"
)

func TestFileModeFromJSON(t *testing.T) {
	for text, want := range map[string]FileMode{
		`"0640"`: 0o640, `"640"`: 0o640, `640`: 0o640, `"0o640"`: 0o640, `"00640"`: 0o640, `777`: 0o777, `null`: 0,
	} {
		var got FileMode
		if err := json.Unmarshal([]byte(text), &got); err != nil || got != want {
			t.Errorf("%s: got %04o, %v; want %04o", text, got, err, want)
		}
	}
	for _, text := range []string{`""`, `"0o"`, `648`, `1000`, `"4755"`, `-640`, `6.4`, `"0x1a0"`, `"u+rw"`, `"6_40"`, `true`, `[640]`} {
		var got FileMode
		if err := json.Unmarshal([]byte(text), &got); err == nil {
			t.Errorf("%s: got %04o, want an error", text, got)
		}
	}
}

func TestConfigToJSON(t *testing.T) {
	got, err := json.Marshal(Config{APIVersion, Kind, Spec{Kubeconfig: Kubeconfig{Path: "/k", Mode: 0o640}}})
	const want = `{"apiVersion":"keelson.dev/v1","kind":"Config","spec":{"kubeconfig":{"path":"/k","mode":"0640"}}}`
	if err != nil || string(got) != want {
		t.Errorf("got %s, %v; want %s", got, err, want)
	}
}
