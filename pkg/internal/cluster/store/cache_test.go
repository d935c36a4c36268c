package store

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"net/netip"
	"reflect"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"keelson.dev/keelson/pkg/internal/cluster/store/kv"
	"keelson.dev/keelson/pkg/internal/cluster/store/storetest"
)

// leaves calls set for every value below v that has no exported parts. It first gives each empty map and slice one element.
func leaves(v reflect.Value, path string, set func(path string, leaf reflect.Value)) {
	switch {
	case v.Type() == reflect.TypeFor[time.Time]() || v.Type() == reflect.TypeFor[netip.Addr]():
		set(path, v)
	case v.Kind() == reflect.Struct:
		for i := range v.NumField() {
			if field := v.Type().Field(i); field.IsExported() {
				leaves(v.Field(i), path+"."+field.Name, set)
			}
		}
	case v.Kind() == reflect.Slice:
		if v.Len() == 0 {
			v.Set(reflect.MakeSlice(v.Type(), 1, 1))
		}
		leaves(v.Index(0), path+"[0]", set)
	case v.Kind() == reflect.Map:
		key, element := reflect.ValueOf("k"), reflect.New(v.Type().Elem()).Elem()
		if v.Len() == 0 {
			v.Set(reflect.MakeMap(v.Type()))
		} else {
			element.Set(v.MapIndex(key))
		}
		leaves(element, path+"[k]", set)
		v.SetMapIndex(key, element)
	default:
		set(path, v)
	}
}

// alter gives a leaf another value.
func alter(leaf reflect.Value) {
	switch value := leaf.Addr().Interface().(type) {
	case *time.Time:
		*value = value.Add(time.Hour)
	case *netip.Addr:
		if *value = value.Next(); !value.IsValid() {
			*value = netip.MustParseAddr("192.0.2.1")
		}
	case *bool:
		*value = !*value
	default:
		switch {
		case leaf.CanInt():
			leaf.SetInt(leaf.Int() + 1)
		case leaf.CanUint():
			leaf.SetUint(leaf.Uint() + 1)
		default:
			leaf.SetString(leaf.String() + "x")
		}
	}
}

func TestAChangeToAnyFieldIsStored(t *testing.T) {
	var paths []string
	full := func() *Contents {
		c := empty()
		paths = nil
		leaves(reflect.ValueOf(c).Elem(), "", func(path string, leaf reflect.Value) { alter(leaf); paths = append(paths, path) })
		return c
	}
	full()
	for _, path := range paths {
		change := func(c *Contents) error {
			leaves(reflect.ValueOf(c).Elem(), "", func(at string, leaf reflect.Value) {
				if at == path {
					alter(leaf)
				}
			})
			return nil
		}
		db := new(storetest.Database)
		r := New(db)
		before, err := r.Update(t.Context(), func(c *Contents) error { *c = *full(); return nil })
		must(t, err)
		_, err = r.Update(t.Context(), change)
		must(t, err)
		if !reflect.DeepEqual(before.clone(), full()) {
			t.Errorf("%s: the change has reached the contents that readers share; see clone", path)
		}
		want := full()
		must(t, change(want))
		if got, err := New(db).Read(t.Context()); err != nil || !reflect.DeepEqual(got.clone(), want) {
			t.Errorf("%s: the change was not stored (%v); see kinds and equal", path, err)
		}
	}
}

func sampleStore(t *testing.T) *storetest.Database {
	db := new(storetest.Database)
	_, err := db.Swap(t.Context(), nil, encode(sample()))
	must(t, err)
	return db
}

func TestViewAndIdentifyFollowEveryChange(t *testing.T) {
	r := New(sampleStore(t))
	before, err := r.Read(t.Context())
	must(t, err)
	clear(before.View().Tombstones)
	if !reflect.DeepEqual(before.View(), sample().View()) {
		t.Errorf("a caller has changed the shared view: %+v", before.View())
	}
	check := func(c *Contents) error {
		if _, err := c.Identify("key-s9"); err != nil || len(c.View().Servers) != 2 {
			t.Errorf("%v; the servers are %v", err, c.View().Servers)
		}
		return nil
	}
	copied := *before
	copied.Nodes = maps.Clone(before.Nodes)
	copied.Nodes["s9"] = node("s9", 9)
	must(t, check(&copied))
	after, err := r.Update(t.Context(), func(c *Contents) error { c.View(); c.Nodes["s9"] = node("s9", 9); return check(c) })
	must(t, err)
	must(t, check(after))
	if _, err := before.Identify("key-s9"); code(err) != "unknown-node" {
		t.Errorf("the earlier contents give %v", err)
	}
}

func TestUpdateNode(t *testing.T) {
	for _, test := range []struct {
		name      string
		meanwhile func(*Contents)
		change    func(*Node)
		runs      int
		want      string
	}{
		{name: "another entry changes", meanwhile: func(c *Contents) { c.RevokeNode(c.Nodes["a3"], noon()) }, runs: 1, want: "progress 1"},
		{name: "its own entry changes", meanwhile: func(c *Contents) { n := c.Nodes["a2"]; n.Progress = 5; c.Nodes["a2"] = n }, runs: 2, want: "progress 6"},
		{name: "it is removed", meanwhile: func(c *Contents) { c.RevokeNode(c.Nodes["a2"], noon()) }, runs: 1, want: "removed"},
		{name: "its name goes to another key", meanwhile: func(c *Contents) { n := c.Nodes["a2"]; n.KeyID = "new"; c.Nodes["a2"] = n }, runs: 1, want: "unknown-node"},
		{name: "it takes an address", change: func(n *Node) { n.Addresses[0] = node("a3", 3).Addresses[0] }, runs: 1, want: "UpdateNode may change only"},
	} {
		db, runs := sampleStore(t), 0
		r := New(db)
		got := code(r.UpdateNode(t.Context(), "key-a2", func(n *Node) {
			if runs++; runs == 1 && test.meanwhile != nil {
				_, err := New(db).Update(t.Context(), func(c *Contents) error { test.meanwhile(c); return nil })
				must(t, err)
			} else if test.change != nil {
				test.change(n)
			}
			n.Progress++
		}))
		cached, err := r.Read(t.Context())
		must(t, err)
		if got == "" {
			got = fmt.Sprint("progress ", cached.Nodes["a2"].Progress)
		}
		if stored, err := New(db).Read(t.Context()); !strings.HasPrefix(got, test.want) || runs != test.runs || err != nil || !reflect.DeepEqual(stored.clone(), cached.clone()) {
			t.Errorf("%s: got %q after %d runs, %v; the cache has %+v", test.name, got, runs, err, cached.Nodes)
		}
	}
}

func TestAnEntryThatCouldNotBeReadBackIsNotWritten(t *testing.T) {
	db := storeOf(t, "")
	_, err := New(db).Update(t.Context(), func(c *Contents) error { c.Nodes["x"] = Node{}; return nil })
	if err == nil || dump(t, db) != "" {
		t.Errorf("%v; wrote %s", err, dump(t, db))
	}
}

// faulty is a database whose watches can fail to start, or start and never deliver.
type faulty struct {
	*storetest.Database
	down, silent atomic.Bool
	requests     atomic.Int64
}

func (f *faulty) Load(ctx context.Context, known kv.Entries) (kv.Entries, error) {
	f.requests.Add(1)
	return f.Database.Load(ctx, known)
}

func (f *faulty) Watch(ctx context.Context) (func() (kv.Entries, error), error) {
	f.requests.Add(1)
	if f.down.Load() {
		return nil, errors.New("down")
	}
	next, err := f.Database.Watch(ctx)
	return func() (kv.Entries, error) {
		entries, err := next()
		if f.silent.Load() {
			<-ctx.Done()
			return nil, ctx.Err()
		} else if f.down.Load() {
			return nil, errors.New("broken")
		}
		return entries, err
	}, err
}

func TestWatch(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		db := &faulty{Database: sampleStore(t)}
		r := New(db)
		var calls atomic.Int64
		go r.Watch(t.Context(), func() { calls.Add(1) })
		write := func(version int, turn string) {
			_, err := db.Swap(t.Context(), nil, map[string][]byte{"turns/main": fmt.Appendf(nil, `{"version":%d,"value":%q}`, version, turn)})
			must(t, err)
		}
		expect := func(when, turn string, wantCalls int64) {
			t.Helper()
			time.Sleep(2 * maxReconnectDelay)
			if got := calls.Swap(0); got != wantCalls || r.Last().RestartLock != turn {
				t.Errorf("%s: %d calls, and the cache has %q", when, got, r.Last().RestartLock)
			}
		}
		expectIdle := func(when string) {
			t.Helper()
			before := db.requests.Load()
			if time.Sleep(time.Hour); db.requests.Load() != before || calls.Load() != 0 {
				t.Errorf("%s: the watch polls", when)
			}
		}
		expect("once connected", "", 1)
		write(1, "a")
		expect("after a change", "a", 1)
		expectIdle("when nothing changes")

		db.down.Store(true)
		write(1, "missed")
		expect("when the watch breaks", "a", 1)
		db.down.Store(false)
		expect("once reconnected", "missed", 1)

		write(2, "from a later build")
		expect("after an unreadable change", "missed", 1)
		if _, err := r.Read(t.Context()); !strings.Contains(fmt.Sprint(err), "upgrade this server") {
			t.Errorf("an unreadable entry gives %v", err)
		}
		expectIdle("while an entry is unreadable")
		write(1, "mended")
		expect("once the entry is mended", "mended", 1)

		db.silent.Store(true)
		write(1, "never delivered")
		if contents, err := r.Read(t.Context()); err != nil || contents.RestartLock != "never delivered" {
			t.Errorf("with a silent watch, Read gives %+v, %v", contents, err)
		}
	})
}
