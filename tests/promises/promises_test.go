// Package promises holds the built file and the public packages to testdata/promised.txt, which has a line for each
// thing that the user docs show: the manual, and the public packages' own documentation. A line is added with
// `make test-api UPDATE=1`, and never changed or removed.
package promises

import (
	"encoding/json"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
	"unicode"

	"keelson.dev/keelson/tests/internal/rig"
)

const record = "testdata/promised.txt"

func TestNothingPromisedHasChanged(t *testing.T) {
	checkout := os.Getenv("KEELSON_TEST_BUILD")
	if checkout == "" {
		t.Skip("SKIPPED: `make test-api` runs this")
	}
	keelson := func(args ...string) string {
		command := exec.Command(filepath.Join(checkout, "bin/keelson"), args...)
		command.Env = []string{}
		return run(t, command)
	}
	offered := slices.Concat(goAPI(t, "keelson.dev/keelson/pkg/cli", "keelson.dev/keelson/pkg/capi", "keelson.dev/keelson/pkg/apis/..."), commands(keelson), configKeys(t, keelson))
	content, err := os.ReadFile(record)
	if err != nil {
		t.Fatal(err)
	}
	promised := strings.FieldsFunc(string(content), func(c rune) bool { return c == '\n' })
	for _, line := range without(promised, offered) {
		t.Errorf("this was promised, and has changed or gone: %s", line)
	}
	added := slices.DeleteFunc(without(offered, promised), undocumented(t, checkout))
	if os.Getenv("UPDATE") != "" && !t.Failed() {
		all := slices.Compact(slices.Sorted(slices.Values(append(promised, added...))))
		if err := os.WriteFile(record, []byte(strings.Join(all, "\n")+"\n"), 0o644); err != nil {
			t.Fatal(err)
		}
		return
	}
	for _, line := range added {
		t.Errorf("this is new; if it is to be kept for good, record it with `make test-api UPDATE=1`: %s", line)
	}
}

// undocumented returns a function that is true of a command or a flag which no page of the manual shows.
func undocumented(t *testing.T, checkout string) func(line string) bool {
	pages, _ := filepath.Glob(filepath.Join(checkout, "docs/*/*.md"))
	var manual string
	for _, page := range append(pages, filepath.Join(checkout, "README.md")) {
		content, err := os.ReadFile(page)
		if err != nil {
			t.Fatal(err)
		} else if filepath.Base(filepath.Dir(page)) != "contribute" {
			manual += string(content)
		}
	}
	words := strings.FieldsFunc(manual, func(c rune) bool { return c != '-' && !unicode.IsLetter(c) && !unicode.IsDigit(c) })
	slices.Sort(words)
	return func(line string) bool {
		kind, rest, _ := strings.Cut(strings.TrimSuffix(line, " VALUE"), " ")
		return (kind == "command" || kind == "flag") && slices.ContainsFunc(strings.Fields(rest), func(word string) bool {
			_, shown := slices.BinarySearch(words, word)
			return !shown
		})
	}
}

func run(t *testing.T, command *exec.Cmd) string {
	t.Helper()
	out, err := rig.Output(command)
	if err != nil {
		t.Fatalf("%s: %v", command, err)
	}
	return out
}

func without(lines, others []string) []string {
	return slices.DeleteFunc(slices.Clone(lines), func(line string) bool { return slices.Contains(others, line) })
}

// commands walks the help. Completion says what there is, and the help which flags take a value.
func commands(keelson func(...string) string, path ...string) (lines []string) {
	complete := func(last string) []string {
		return strings.Fields(keelson(slices.Concat([]string{"__complete"}, path, []string{last})...))
	}
	name := strings.Join(append([]string{"keelson"}, path...), " ")
	// The others are upstream's tools.
	if len(path) > 0 && !slices.ContainsFunc(complete("-"), func(flag string) bool { return flag != "--help" }) && len(complete("")) == 0 {
		return []string{"command " + name}
	}
	help := keelson(append(slices.Clone(path), "--help")...)
	lines = []string{"command " + name}
	_, options, _ := strings.Cut(help, "OPTIONS:\n")
	for _, line := range regexp.MustCompile(`(?m)^   (-.*?)(  |$)`).FindAllStringSubmatch(options, -1) {
		for _, flag := range regexp.MustCompile(`(--?[\w-]+)( \w+)?`).FindAllStringSubmatch(line[1], -1) {
			if flag[2] != "" {
				flag[1] += " VALUE"
			}
			lines = append(lines, "flag "+name+" "+flag[1])
		}
	}
	if len(path) == 0 || strings.Contains(help, "COMMANDS:") {
		for _, sub := range without(complete(""), []string{"help"}) {
			lines = append(lines, commands(keelson, append(slices.Clone(path), sub)...)...)
		}
	}
	return lines
}

// configKeys has each key's shape and default, and the profiles' names.
func configKeys(t *testing.T, keelson func(...string) string) (lines []string) {
	empty := filepath.Join(t.TempDir(), "config.yaml")
	var (
		settings []struct {
			Key   string
			Value json.RawMessage
		}
		profiles []struct{ Name string }
	)
	if os.WriteFile(empty, nil, 0o600) != nil || json.Unmarshal([]byte(keelson("config", "show", empty, "--role", "server", "-o", "json")), &settings) != nil ||
		json.Unmarshal([]byte(keelson("profile", "list", "-o", "json")), &profiles) != nil {
		t.Fatal("cannot read the config keys and profiles")
	}
	for _, setting := range settings {
		lines = append(lines, "key "+setting.Key+" = "+string(setting.Value))
	}
	for _, profile := range profiles {
		lines = append(lines, "profile "+profile.Name)
	}
	return lines
}
