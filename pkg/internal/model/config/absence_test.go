package config

import (
	"encoding/json"
	"os"
	"slices"
	"strings"
	"testing"
	"time"
)

func TestWhatCountsAsTakenOut(t *testing.T) {
	const main, dropIn = "config.yaml", "config.yaml.d/site.yaml"
	const label, chart = "  nodeLabels: {a: b}\n", "  charts: {app: {chart: /app.tgz}}\n"
	const gone = "gone"
	for _, test := range []struct {
		name          string
		before, after files
		unwatched     bool
		has, dropped  string
	}{
		{name: "a key is deleted", before: files{main: label + "  profile: edge\n"}, after: files{main: label}, dropped: "profile"},
		{name: "a chart is deleted", before: files{main: chart + "  profile: edge\n"}, after: files{main: "  profile: edge\n"}, has: "profile", dropped: "charts.app"},
		{name: "while the node is stopped", before: files{main: label + chart}, after: files{main: label}, unwatched: true},
		{name: "the file is emptied", before: files{main: chart + "  profile: edge\n"}, after: files{main: ""}},
		{name: "the file is gone", before: files{main: chart}, after: files{main: gone}},
		{name: "a drop-in is gone", before: files{main: label, dropIn: chart}, after: files{dropIn: gone}},
		{name: "a key moves to a drop-in", before: files{main: label + chart}, after: files{main: label, dropIn: chart}, has: "charts.app"},
		{name: "a vanished drop-in bares an old value", before: files{main: "  profile: default\n", dropIn: "  profile: edge\n"}, after: files{dropIn: gone}},
		{name: "or the same value", before: files{main: "  profile: edge\n", dropIn: "  profile: edge\n"}, after: files{dropIn: gone}, has: "profile"},
		{name: "most keys go at once", before: files{main: label + chart + "  profile: edge\n  disable: [metrics]\n"}, after: files{main: label}},
	} {
		t.Run(test.name, func(t *testing.T) {
			enter(t, files{"config.yaml.d/README": ""})
			write := func(content files) *Loaded {
				for name, text := range content {
					if text == gone {
						must(t, os.Remove(name))
						continue
					} else if text != "" {
						text = header + text
					}
					must(t, os.WriteFile(name, []byte(text), 0o600))
				}
				loaded, err := loadHere(Sources{})
				must(t, err)
				return loaded
			}
			before := write(test.before)
			// The second reload must come to the same result.
			for _, change := range []files{test.after, nil} {
				after := write(change)
				after.Succeed(before, !test.unwatched)
				for _, setting := range []string{"profile", "charts.app", "disable"} {
					if after.Has(setting) != (test.has == setting) || after.Dropped(setting) != (test.dropped == setting) {
						t.Errorf("%s: has %t, dropped %t", setting, after.Has(setting), after.Dropped(setting))
					}
				}
				before = after
			}
		})
	}
}

func TestAnOldValueCountsOnceItsFileIsSaved(t *testing.T) {
	enter(t, files{"config.yaml": header + "  profile: default\n", "config.yaml.d/site.yaml": header + "  profile: edge\n"})
	before, err := loadHere(Sources{})
	must(t, err)
	must(t, os.Remove("config.yaml.d/site.yaml"))
	must(t, os.Chtimes("config.yaml", time.Now(), time.Now().Add(time.Second)))
	after, err := loadHere(Sources{})
	must(t, err)
	after.Succeed(before, true)
	equal(t, after.Has("profile"), true)
}

func TestAStoredConfigIsTheSame(t *testing.T) {
	loaded, err := loadText(t, header+"  profile: edge\n  kubelet: {extraArgs: [--v=2], config: {maxPods: 90}}\n  charts: {a: {chart: /a.tgz, values: {id: 9007199254740993}}}\n  kubeconfig: {path: /k, mode: '0640'}\n  tlsSANs: []\n")
	must(t, err)
	content, err := json.Marshal(loaded)
	must(t, err)
	var back Loaded
	must(t, json.Unmarshal(content, &back))
	equal(t, back.Changes(loaded), nil)
	equal(t, back.Fingerprint(), loaded.Fingerprint())
	equal(t, back.Origin("profile"), loaded.Origin("profile"))
}

func TestFlagsBecomeADropIn(t *testing.T) {
	enter(t, files{"config.yaml": header + "  nodeName: same\n"})
	plain, err := loadHere(Sources{})
	must(t, err)
	running, err := loadHere(Sources{Flags: flags{"profile": {"edge"}, "node-name": {"same"}, "node-label": {"a=true"}}})
	must(t, err)
	content, keys := running.DropIn(plain)
	equal(t, slices.Sorted(slices.Values(keys)), []string{"nodeLabels", "profile"})
	enter(t, files{"config.yaml": header + "  nodeName: same\n", "config.yaml.d/flags.yaml": string(content)})
	again, err := loadHere(Sources{})
	must(t, err)
	equal(t, strings.Join(again.Changes(running), " "), "")
}

func TestWhatIsCutShort(t *testing.T) {
	const earlier = "a: 1\r\n---\r\nb: 20\r\nc: 30\r\n"
	for text, want := range map[string]bool{
		"a: 1\r\n---\r\nb: 2": true, "a: 1\r\n-": true, "a: 1\r\n": false, "a: 1": false, "a: 1\r\n---\r\nb: 20\r\nc: 3": false, "b: 2": false, earlier: false, "": false,
	} {
		if err := CheckWhole("file", []byte(text), []byte(earlier)); (err != nil) != want {
			t.Errorf("%q: got %v", text, err)
		}
	}
}
