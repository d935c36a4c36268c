package source

import (
	"strings"
	"testing"
	"time"
)

func TestHowAFileHasGone(t *testing.T) {
	// One look every 20 s, with commas between. Each has the files that are there, and these signs: ! for a fault of any source,
	// ? for a file that is passed over, @ for another directory at the same path, and # for none. sub is a mount.
	for _, test := range []struct {
		name, looks string
		want        State
	}{
		{"missing at the start", "b, b, b, b, b", Lost},
		{"just deleted", "a b, b, b, b", Leaving},
		{"deleted a minute ago", "a b, b, b, b, b", Deleted},
		{"the only file", "a, , , , ", Deleted},
		{"back within the minute", "a b, b, b, a b, b, b", Leaving},
		{"renamed, with a typo in it", "a b, b c !, b c !, b c !, b c !, b c !", Leaving},
		{"a minute after the typo is mended", "a b, b c !, b c !, b c, b c, b c", Deleted},
		{"renamed to a mistyped ending", "a b, b ?, b ?, b ?, b ?, b ?", Leaving},
		{"deleted beside a file that was always passed over", "a b ?, b ?, b ?, b ?, b ?", Deleted},
		{"the directory has gone", "a, #, #, #, #, #", Lost},
		{"and is made again, empty", "a, #, @, @, @, @", Lost},
		{"the directory is replaced between two looks", "a b, b @, b @, b @, b @", Lost},
		{"deleted, and then the directory goes", "a b, b, #, #, #", Lost},
		{"most files at once", "a b c d, d, d, d, d", Lost},
		{"most files, one after the other", "a b c d, b c d, b c d, c d, c d, d, d, d, d", Lost},
		{"some of many", "a b c d e f g, d e f g, d e f g, d e f g, d e f g", Deleted},
		{"a mount below it has gone", "sub/a b, b, b, b, b", Lost},
	} {
		watch := Watch{Kind: Manifests}
		for i, look := range strings.Split(test.looks, ",") {
			listing := Listing{Dirs: map[string]Place{".": {Inode: 1}}}
			for word := range strings.FieldsSeq(look) {
				switch word {
				case "!":
				case "?":
					listing.Skipped = []string{"a.ymal"}
				case "@":
					listing.Dirs["."] = Place{Inode: 1, Born: 2}
				case "#":
					clear(listing.Dirs)
				case "sub/a":
					listing.Dirs["sub"] = Place{Mount: 2}
					fallthrough
				default:
					listing.Local = append(listing.Local, file(word, word))
				}
			}
			watch.Look(time.Unix(int64(20*i), 0), listing, strings.Contains(look, "!"))
		}
		name := "a"
		if strings.HasPrefix(test.looks, "sub/") {
			name = "sub/a"
		}
		if got := watch.Absence(Manifests + name); got.State != test.want {
			t.Errorf("%s: got %+v, want %s", test.name, got, test.want)
		}
	}
}

func TestAChartGoesOnlyWhenItsKeyIsSeenToGo(t *testing.T) {
	for dropped, want := range map[bool]State{true: Deleted, false: Lost} {
		watch := Watch{Kind: Charts}
		watch.Look(time.Unix(0, 0), Listing{Local: []Local{{Name: Charts + "app"}}}, false)
		for _, second := range []int64{1, 61} {
			watch.Look(time.Unix(second, 0), Listing{Dropped: func(string) bool { return dropped }}, false)
		}
		if got := watch.Absence(Charts + "app"); got.State != want {
			t.Errorf("dropped %t: got %+v", dropped, got)
		}
	}
}
