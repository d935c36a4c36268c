package store

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"math"
	"math/rand/v2"
	"os"
	"reflect"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"keelson.dev/keelson/pkg/internal/cluster/store/kv"
	"keelson.dev/keelson/pkg/internal/cluster/store/storetest"
	"keelson.dev/keelson/pkg/internal/model/clusterinfo"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// fixture is what clusters have stored. It must never be edited: a new format gets a new file.
func fixture(t *testing.T) string {
	content, err := os.ReadFile("testdata/entries-v1.txt")
	must(t, err)
	return string(content)
}

// storeOf reads lines of a key, a space and a value, and dump writes them.
func storeOf(t *testing.T, text string) *storetest.Database {
	store, values := new(storetest.Database), map[string][]byte{}
	for line := range strings.Lines(text) {
		key, value, _ := strings.Cut(strings.TrimSpace(line), " ")
		values[key] = []byte(value)
	}
	_, err := store.Swap(t.Context(), nil, values)
	must(t, err)
	return store
}

func dump(t *testing.T, store kv.Database) (text string) {
	entries, err := store.Load(t.Context(), nil)
	must(t, err)
	delete(entries, kv.GenerationKey)
	for _, key := range slices.Sorted(maps.Keys(entries)) {
		text += fmt.Sprintf("%s %s\n", key, entries[key].Value)
	}
	return text
}

// encode returns the stored values of all entries.
func encode(c *Contents) map[string][]byte { return encodeChanges(empty(), c, nil) }

func TestFormat1IsPinned(t *testing.T) {
	s1 := node("s1", 1)
	s1.Member, s1.Progress, s1.SANs, s1.Declared, s1.Tokens = math.MaxUint64, 3, []string{"api.example"}, clusterinfo.Settings{"disable": "coredns"}, []string{"chosen"}
	want := Contents{
		Secrets: map[string]Shared{},
		SignIns: map[string]SignIn{}, DeletedSecrets: map[string]time.Time{},
		NodeSettings: map[string][]byte{}, SettingHalts: map[string]SettingHalt{}, Assignments: map[string]Assignment{},
		Settings: s1.Declared, Nodes: map[string]Node{"s1": s1, "a1": node("a1", 2)},
		Tombstones: map[string]Tombstone{"key-a2": {node("a2", 3), noon(), true}},
		Tokens: map[string]Token{
			"chosen": {ID: "chosen", Digest: "d1", Created: noon(), Proof: "p"},
			"made":   {ID: "made", Role: clusterinfo.Agent, Digest: "d2", Description: "rack 4", Created: noon(), Expires: noon().Add(time.Hour), Revoked: true},
		},
	}
	if got, err := New(storeOf(t, fixture(t))).Read(t.Context()); err != nil || !reflect.DeepEqual(*got.clone(), want) {
		t.Errorf("read %+v, %v", got, err)
	}
	store := storeOf(t, "")
	_, err := New(store).Update(t.Context(), func(c *Contents) error { *c = want; return nil })
	if got := dump(t, store); err != nil || got != fixture(t) {
		t.Errorf("%v; wrote\n%s", err, got)
	}
}

func TestSharedEntriesArePinned(t *testing.T) {
	const stored = `keyrings/main {"version":1,"value":{"sealed":"Ag==","holders":["k"],"revision":2,"stage":"adding"}}
secrets/x {"version":1,"value":{"sealed":"AQ==","live":true}}
turns/main {"version":1,"value":"s1"}
`
	read, err := New(storeOf(t, stored)).Read(t.Context())
	must(t, err)
	store := storeOf(t, "")
	_, err = New(store).Update(t.Context(), func(c *Contents) error { *c = *read; return nil })
	if view := read.View(); err != nil || dump(t, store) != stored || fmt.Sprint(view.Secrets, view.Keyring, view.RestartLock) != "[x] 2s1" {
		t.Errorf("%v; saw %+v, and wrote\n%s", err, view, dump(t, store))
	}
}

func TestWhatCannotBeReadIsNotWritten(t *testing.T) {
	for line, want := range map[string]string{
		`nodes/x {"value":7,"version":2}`:  "the cluster's entry nodes/x has format 2, and this build reads format 1; upgrade this server",
		`tokens/x {"version":1,"val`:       "the cluster's entry tokens/x is damaged: unexpected end of JSON input",
		`settings/x {}`:                    "the cluster's entry settings/x is damaged: it has no version",
		`nodes/x {"version":1,"value":{}}`: "the cluster's entry for the node x has no address",
	} {
		store := storeOf(t, line)
		_, readErr := New(store).Read(t.Context())
		_, err := New(store).Update(t.Context(), func(c *Contents) error { c.Settings["a"] = "b"; return nil })
		if fmt.Sprint(readErr) != want || fmt.Sprint(err) != want || dump(t, store) != line+"\n" {
			t.Errorf("%s: got %v and %v", line, readErr, err)
		}
	}
}

func TestDamagedEntriesAreRefusedOrUsable(t *testing.T) {
	random, whole, read := rand.New(rand.NewPCG(1, 1)), fixture(t), 0
	for range 2000 {
		at := random.IntN(len(whole) - 20)
		text := whole[:at] + []string{"", "null", `"`, "0", "[]", "}"}[random.IntN(6)] + whole[at+random.IntN(20):]
		contents, err := New(storeOf(t, text)).Read(t.Context())
		if err != nil {
			continue
		}
		read++
		if again, err := Decode(encode(contents)); err != nil || !reflect.DeepEqual(encode(again), encode(contents)) || len(again.View().Servers) > 1 {
			t.Fatalf("%v:\n%s", err, text)
		}
	}
	if read == 0 {
		t.Error("every input was refused")
	}
}

func TestALaterBuildsKindsAndFieldsAreKept(t *testing.T) {
	const kind = "plans/x {\"version\":7}\n"
	store := storeOf(t, kind+strings.ReplaceAll(fixture(t), `"value":{"name"`, `"value":{"zone":[1],"name"`))
	_, err := New(store).Update(t.Context(), func(c *Contents) error {
		s1 := c.Nodes["s1"]
		s1.Progress, s1.SANs = 4, nil
		c.Nodes["s1"], c.Settings["disable"] = s1, ""
		delete(c.Tokens, "made")
		return nil
	})
	must(t, err)
	got := dump(t, store)
	for part, want := range map[string]int{
		kind: 1, `"zone":[1]`: 2, `"progress":4`: 1, `"member":"18446744073709551615"`: 1, `disable {"version":1,"value":""}`: 1, "sans": 0, "tokens/made": 0,
	} {
		if strings.Count(got, part) != want {
			t.Errorf("want %s %d times in\n%s", part, want, got)
		}
	}
}

func TestAnUpdateThatFailsOrChangesNothingWritesNothing(t *testing.T) {
	store, refused := storeOf(t, fixture(t)), errors.New("no")
	r := New(store)
	before, err := r.Read(t.Context())
	must(t, err)
	_, err = r.Update(t.Context(), func(*Contents) error { return nil })
	must(t, err)
	if _, err := r.Update(t.Context(), func(c *Contents) error { clear(c.Nodes); return refused }); !errors.Is(err, refused) {
		t.Errorf("got %v", err)
	}
	if after, err := r.Read(t.Context()); err != nil || after != before || len(after.Nodes) != 2 {
		t.Errorf("the contents were loaded again, or changed: %+v, %v", after, err)
	}
	// What is cached is no answer without the store.
	away, cancel := context.WithCancel(t.Context())
	cancel()
	if _, err := r.Read(away); !errors.Is(err, context.Canceled) {
		t.Errorf("got %v", err)
	}
}

func TestConcurrentUpdates(t *testing.T) {
	const writers = 16
	store := storeOf(t, "")
	reader := New(store)
	_, err := reader.Read(t.Context())
	must(t, err)
	var all, loaded sync.WaitGroup
	loaded.Add(writers)
	codes := make([]string, writers)
	for i := range writers {
		// Each has read the same generation before any writes, and two ask for each name.
		meet := sync.OnceFunc(func() { loaded.Done(); loaded.Wait() })
		all.Go(func() {
			_, err := New(store).Update(t.Context(), func(c *Contents) error {
				meet()
				n := node(fmt.Sprint("a", i/2), 1+i)
				n.KeyID = fmt.Sprint(i)
				return c.Enroll(n, dualStack())
			})
			codes[i] = code(err)
		})
	}
	all.Wait()
	contents, err := reader.Read(t.Context())
	must(t, err)
	for i, got := range codes {
		if stored := contents.Nodes[fmt.Sprint("a", i/2)].KeyID == fmt.Sprint(i); stored != (got == "") || got+codes[i^1] != "name-taken" {
			t.Errorf("writer %d got %q and its rival %q; stored: %t", i, got, codes[i^1], stored)
		}
	}
}
