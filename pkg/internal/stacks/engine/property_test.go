package engine

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"keelson.dev/keelson/pkg/internal/plan/render/rendertest"
	"keelson.dev/keelson/pkg/internal/stacks/source"
)

func document(name string) string {
	return "---\napiVersion: v1\nkind: ConfigMap\nmetadata:\n  name: " + name + "\ndata: {some: data}\n"
}

func namesIn(text string) (names []string) {
	for _, match := range regexp.MustCompile(`name: (o\d+)\n`).FindAllStringSubmatch(text, -1) {
		names = append(names, match[1])
	}
	return names
}

// story is one random life of a cluster.
type story struct {
	*world
	random *rand.Rand
	// wished holds the objects that a person has deleted, and past every state that any server's directory has had.
	wished map[string]bool
	past   []map[string]string
	// cutOff has what a damaged file should have, by its path.
	cutOff map[string][]string
	made   int
	told   []string
}

func (s *story) fresh() int { s.made++; return s.made }

// step does one thing on a server, where a file has a text, and says what.
func (s *story) step(on *server, file, text string) string {
	path, files := filepath.Join(on.dir, file), s.files(on)
	other, object := fmt.Sprintf("f%d.yaml", s.fresh()), document(fmt.Sprint("o", s.fresh()))
	names, stale := namesIn(text), s.past[s.random.IntN(len(s.past))]
	// lasting lets a fault last for a while, and mostly mends it.
	lasting := func(mend func()) {
		if s.pass(time.Duration(s.random.IntN(180)) * time.Second); s.random.IntN(4) > 0 {
			mend()
		}
	}
	replaceDir := func(files map[string]string) {
		must(s.t, os.Rename(on.dir, filepath.Join(s.t.TempDir(), "old")))
		must(s.t, os.Mkdir(on.dir, 0o700))
		for name, text := range files {
			s.write(on, name, text)
		}
	}
	switch choice := s.random.IntN(18); {
	case choice == 0, len(names) == 0 && choice < 11:
		s.write(on, other, object)
		return "a new file " + other
	case choice == 1:
		s.write(on, file, text+"\n"+object)
		return "an object is added"
	case choice == 2:
		for _, name := range slices.Concat(names, s.cutOff[path]) {
			s.wished[name] = true
		}
		must(s.t, os.Remove(path))
		return "a person deletes the file"
	case choice == 3:
		s.wished[names[0]] = true
		s.write(on, file, "# edited\n"+strings.Replace(text, document(names[0]), "", 1))
		return "a person deletes its first object"
	case choice == 4:
		must(s.t, os.Remove(path))
		s.write(on, other, text+"\n\ttypo: [")
		s.pass(3 * time.Minute)
		s.write(on, other, text)
		return "it is renamed to " + other + ", with a typo in it"
	case choice == 5:
		must(s.t, os.Rename(path, path+"l"))
		s.pass(3 * time.Minute)
		must(s.t, os.Rename(path+"l", path))
		return "it has a mistyped ending for a while"
	case choice == 6:
		s.write(on, file, "# split\n"+strings.Replace(text, document(names[0]), "", 1))
		s.pass(40 * time.Second)
		s.write(on, other, document(names[0]))
		return "its first object moves to " + other
	case choice == 7:
		must(s.t, os.Remove(path))
		s.pass(40 * time.Second)
		s.write(on, file, text)
		return "it is away for a moment"
	case choice == 8:
		s.write(on, file, []string{"", "\x00\x00\x00", text[:strings.Index(text, "some")+2]}[s.random.IntN(3)])
		s.cutOff[path] = append(s.cutOff[path], names...)
		lasting(func() { s.write(on, file, text); delete(s.cutOff, path) })
		return "it is emptied, zeroed or cut short"
	case choice == 9:
		must(s.t, os.Remove(path))
		on.publishers = source.NewPublishers()
		return "it is missing at a start"
	case choice == 10:
		s.write(on, file, document(names[0]))
		on.publishers = source.NewPublishers()
		return "it is shorter at a start"
	case choice == 11:
		replaceDir([]map[string]string{nil, stale}[s.random.IntN(2)])
		lasting(func() { replaceDir(files) })
		return "the directory is an empty or an old one"
	case choice == 12 && len(files) >= 3:
		for name := range files {
			must(s.t, os.Remove(filepath.Join(on.dir, name)))
		}
		lasting(func() { replaceDir(files) })
		return "all files go"
	case choice == 13:
		secrets, err := s.api.CoreV1().Secrets(metav1.NamespaceSystem).List(s.t.Context(), metav1.ListOptions{})
		must(s.t, err)
		for _, secret := range secrets.Items {
			must(s.t, s.api.CoreV1().Secrets(secret.Namespace).Delete(s.t.Context(), secret.Name, metav1.DeleteOptions{}))
		}
		return "the sources' Secrets are deleted"
	case choice == 14 && len(s.servers) < 3:
		return s.join(stale).name + " joins with old files"
	case choice == 15 && len(s.servers) > 1:
		s.servers = slices.DeleteFunc(s.servers, func(member *server) bool { return member == on })
		return "the server is removed"
	case choice == 16:
		on.publishers = source.NewPublishers()
		return "the server restarts"
	}
	s.elect()
	return "another server leads"
}

func TestNothingIsDeletedThatNobodyDeleted(t *testing.T) {
	input, pruned, stories := rendertest.Server(t, "/"), 0, uint64(40)
	input.Stacks = nil
	if more, err := strconv.ParseUint(os.Getenv("STORIES"), 10, 64); err == nil {
		stories = more
	}
	for seed := range stories {
		synctest.Test(t, func(t *testing.T) {
			s := &story{random: rand.New(rand.NewPCG(seed, 0)), wished: map[string]bool{}, cutOff: map[string][]string{}}
			s.world = newWorld(t, input, func(name string) {
				if pruned++; !s.wished[name] {
					t.Errorf("seed %d: %s is deleted", seed, name)
				}
			})
			s.join(nil)
			s.pass(time.Second)
			for range 30 {
				on := s.servers[s.random.IntN(len(s.servers))]
				files, file := s.files(on), ""
				if s.past = append(s.past, files); len(files) > 0 {
					file = slices.Sorted(maps.Keys(files))[s.random.IntN(len(files))]
				}
				s.told = append(s.told, fmt.Sprintf("%s, %s %v: %s", on.name, file, namesIn(files[file]), s.step(on, file, files[file])))
				if s.pass([]time.Duration{time.Second, 20 * time.Second, 140 * time.Second}[s.random.IntN(3)]); t.Failed() {
					t.Fatalf("after\n%s", strings.Join(s.told, "\n"))
				}
			}
		})
	}
	if pruned < int(stories)/2 {
		t.Errorf("only %d objects were pruned, so this shows little", pruned)
	}
}

func TestWhatAPersonDeletesIsPrunedAfterAMinute(t *testing.T) {
	input := rendertest.Server(t, "/")
	synctest.Test(t, func(t *testing.T) {
		w := newWorld(t, input, func(string) {})
		s := w.join(nil)
		w.write(s, "a.yaml", document("o1"))
		w.write(s, "b.yaml", document("o2")+document("o3"))
		w.pass(2 * time.Minute)
		must(t, os.Remove(filepath.Join(s.dir, "a.yaml")))
		w.write(s, "b.yaml", document("o3"))
		for _, want := range []string{"o1 o2 o3", "o3"} {
			if w.pass(time.Minute); w.objects() != want {
				t.Fatalf("got %s, want %s", w.objects(), want)
			}
		}
	})
}
