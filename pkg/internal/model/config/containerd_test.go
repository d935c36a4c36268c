package config

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"
)

func TestContainerdDropIns(t *testing.T) {
	enter(t, files{
		"containerd.d/b.toml":  "\ufeffroot = '/elsewhere'\r\n[plugins.'io.containerd.nri.v1.nri']\r\nsocket_path = '/x'\r\ndisable = false\r\n",
		"containerd.d/a.toml":  "version = 3\n",
		"containerd.d/.c.toml": "[", "containerd.d/d.toml~": "[", "containerd.d/README": "[",
	})
	loaded, err := loadHere(Sources{})
	must(t, err)
	equal(t, len(loaded.Containerd), 2)
	settings, _, err := loaded.Containerd[1].Settings()
	must(t, err)
	equal(t, fmt.Sprint(settings), "map[plugins:map[io.containerd.nri.v1.nri:map[disable:false]] version:2]")
	equal(t, strings.Contains(strings.Join(loaded.Warnings, "\n"), "b.toml: the node sets root and plugins.io.containerd.nri.v1.nri.socket_path itself"), true)

	// The last good drop-ins are stored, and come back with a change that is taken back.
	text, err := json.Marshal(loaded)
	must(t, err)
	good := new(Loaded)
	must(t, json.Unmarshal(text, good))
	changed := *loaded
	changed.Containerd = loaded.Containerd[:1]
	equal(t, changed.Risks(good), []string{ContainerdDropIns})
	equal(t, changed.TakenBackTo(good).Fingerprint(), loaded.Fingerprint())
	equal(t, changed.Fingerprint() == loaded.Fingerprint(), false)
}

func TestABrokenDropInNamesItsLine(t *testing.T) {
	enter(t, files{"containerd.d/a.toml": "version = 3\n\n[plugins.\n"})
	_, err := loadHere(Sources{})
	wantFaults(t, err, "containerd.d/a.toml:3: this is not valid TOML (invalid character at start of key: U+000A); correct it, or delete the file")
}
