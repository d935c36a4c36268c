package remote

import (
	"fmt"
	"math/rand/v2"
	"os/exec"
	"strings"
	"testing"
)

// The line that sudo has had no use for is skipped, and what follows the script is the script's own input.
func TestAnyTextReachesTheShellAsItIs(t *testing.T) {
	pieces := []string{" ", "'", `"`, `\`, "\n", "\r", "$(echo run)", "`echo run`", "$HOME", "%s", `\0101`, `\c`, "7", "é", "\xff", ";", "*"}
	for seed := range uint64(200) {
		r, text := rand.New(rand.NewPCG(seed, 1)), ""
		for range r.IntN(12) {
			text += pieces[r.IntN(len(pieces))]
		}
		command := exec.Command("sh", "-c", shell)
		command.Stdin = strings.NewReader(strings.Repeat("a password\n", int(seed%2)) + oneLine(": fleet; printf %s "+Quote(text)+"; cat") + "\n" + text)
		if out, err := command.CombinedOutput(); err != nil || string(out) != text+text {
			t.Fatalf("seed %d: %q came back as %q, %v", seed, text, out, err)
		}
	}
}

func TestWhatALoginPrintsIsLeftOut(t *testing.T) {
	all := "Welcome\n" + begun + "the answer " + begun
	for size := 1; size < len(all); size++ {
		var got strings.Builder
		w := &afterLogin{to: &got}
		for i := 0; i < len(all); i += size {
			if _, err := w.Write([]byte(all[i:min(i+size, len(all))])); err != nil {
				t.Fatal(err)
			}
		}
		if got.String() != "the answer "+begun {
			t.Errorf("in pieces of %d: %q", size, got.String())
		}
	}
}

func TestParseTarget(t *testing.T) {
	for text, want := range map[string]string{
		"a": " a 0", "ssh://me@a:2": "me a 2", "fd00::1": " fd00::1 0", "[fd00::1]:22": " fd00::1 22", "me@realm@a": "me@realm a 0",
		"": "", "a:0": "", "a:b": "", "a b": "", "me@": "", "$(a)": "",
	} {
		target, err := ParseTarget(text)
		if got := fmt.Sprintf("%s %s %d", target.User, target.Address, target.Port); (err != nil) != (want == "") || err == nil && got != want {
			t.Errorf("%q: got %q, %v", text, got, err)
		}
	}
}
