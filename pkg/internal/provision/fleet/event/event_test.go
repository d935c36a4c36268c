package event

import (
	"strings"
	"testing"
)

func TestEveryViewTellsAFailureWithoutSecretsOrEscapes(t *testing.T) {
	var out strings.Builder
	live := NewLive(&out, []string{"one"}, func() (int, int) { return 80, 24 })
	live.Close()
	for name, show := range map[string]func(Event){"json": JSON(&out), "log": Log(&out), "troubles": Troubles(&out), "live": live.Show} {
		out.Reset()
		stream := Stream{Show: show}
		stream.Hide("", `se"cret`, `se"cret-longer`)
		stream.Emit(Event{Type: Task, State: Failed, Phase: "files", Host: "one", Task: "upload", Message: `with se"cret-longer.`, Output: "\x1b[2Jsaid se\\\"cret.", Fix: "do this"})
		for _, want := range []string{"files", "one", "upload", "with (hidden).", "said (hidden).", "do this"} {
			if !strings.Contains(out.String(), want) || strings.Contains(out.String(), "\x1b") {
				t.Errorf("%s: want %q in %q", name, want, out.String())
			}
		}
	}
}

func TestPartsOfASecretAreHidden(t *testing.T) {
	var stream Stream
	stream.Hide("the first line\nbefore this\\tand after it")
	if got := stream.Clean("before this\tand after it; the first line"); got != "(hidden)\t(hidden); (hidden)" {
		t.Errorf("got %q", got)
	}
}

func TestTheBoardFitsTheTerminal(t *testing.T) {
	var out strings.Builder
	live := NewLive(&out, strings.Fields("a b c d e f"), func() (int, int) { return 20, 5 })
	live.Close()
	live.Show(Event{Type: Phase, State: Start, Phase: "join agents"})
	for host, state := range map[string]State{"a": OK, "d": Start, "e": Retry, "f": Start} {
		live.Show(Event{Type: Task, State: state, Host: host, Task: "a task with a very long name"})
	}
	if got, want := strings.Join(live.board(), "\n"), "› join agents\n  › d  a task with \n  › e  a task with "; got != want {
		t.Errorf("got\n%s\nwant\n%s", got, want)
	}
}
