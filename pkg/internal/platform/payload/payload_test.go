package payload

import (
	"bytes"
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

const executable = "\x7fELF stands in for the executable"

func programs() []Program {
	noise := make([]byte, 200)
	_, _ = rand.NewChaCha8([32]byte{1}).Read(noise)
	return []Program{{"runc", "v1", bytes.Repeat([]byte("runc, again "), 500)}, {"pause", "v2", noise}, {"empty", "v3", nil}}
}

func pack(t *testing.T, executable string, programs []Program) []byte {
	t.Helper()
	var packed bytes.Buffer
	must(t, Pack(&packed, strings.NewReader(executable), programs))
	return packed.Bytes()
}

func open(t *testing.T, content []byte) (*File, error) {
	t.Helper()
	path := filepath.Join(t.TempDir(), "download")
	must(t, os.WriteFile(path, content, 0o600))
	file, err := Open(path)
	if err == nil {
		t.Cleanup(func() { file.Close() })
	}
	return file, err
}

// installed is what Install must make of a packed file.
func installed(packed []byte) map[string][]byte {
	files := map[string][]byte{Executable: packed}
	for _, program := range programs() {
		files[program.Name] = program.Content
	}
	return files
}

func TestRoundTrip(t *testing.T) {
	packed := pack(t, executable, programs())
	if !bytes.HasPrefix(packed, []byte(executable)) || !bytes.Equal(packed, pack(t, executable, programs())) {
		t.Error("the file must start with the executable, and be the same each time")
	}
	file, err := open(t, packed)
	must(t, err)
	for i, want := range programs() {
		var got bytes.Buffer
		must(t, file.Extract(want.Name, &got))
		if entry := file.Entries()[i]; entry.Name != want.Name || entry.Version != want.Version || !bytes.Equal(got.Bytes(), want.Content) {
			t.Errorf("%s: got %+v and %d bytes", want.Name, entry, got.Len())
		}
	}
	if got, want := file.InstalledSize(), int64(len(packed)+6200); got != want {
		t.Errorf("InstalledSize is %d, want %d", got, want)
	}
	if err := file.Extract("crun", io.Discard); fmt.Sprint(err) != `the payload holds no program "crun"` {
		t.Errorf("got %v", err)
	}
	if err := file.Extract("runc", file.file); !errors.As(err, new(*os.PathError)) {
		t.Errorf("a failure to write must not pass for damage: %v", err)
	}
}

func TestIDFollowsEveryInput(t *testing.T) {
	ids := map[string]bool{}
	for _, packed := range [][]byte{
		pack(t, "a", []Program{{"p", "1", []byte("x")}}), pack(t, "b", []Program{{"p", "1", []byte("x")}}),
		pack(t, "a", []Program{{"p", "2", []byte("x")}}), pack(t, "a", []Program{{"p", "1", []byte("y")}}),
	} {
		file, err := open(t, packed)
		must(t, err)
		ids[file.ID()] = true
	}
	if len(ids) != 4 {
		t.Errorf("four builds have the ids %v", ids)
	}
}

func TestPackRefusesNamesThatCannotBeInstalled(t *testing.T) {
	for name, want := range map[string]string{
		"": `"" is no name for a program`, ".": `"." is no name for a program`, "..": `".." is no name for a program`,
		"a/b": `"a/b" is no name for a program`, "runc": `the name "runc" is taken twice`, Executable: `the name "keelson" is taken twice`,
	} {
		if err := Pack(io.Discard, strings.NewReader(""), []Program{{Name: "runc"}, {Name: name}}); fmt.Sprint(err) != want {
			t.Errorf("%q: got %v, want %s", name, err, want)
		}
	}
}

func TestOpenChecksTheIndex(t *testing.T) {
	for index, want := range map[string]string{
		`{"version":2}`: "the payload has format 2, and this build reads format 1",
		`{"version":1,"entries":[{"name":"../x"}]}`: `the keelson binary is damaged: "../x" is no name for a program; copy it to this host again`,
	} {
		sum := sha256.Sum256([]byte(index))
		_, err := open(t, slices.Concat(binary.BigEndian.AppendUint64([]byte(index), uint64(len(index))), sum[:], []byte(magic)))
		if fmt.Sprint(err) != want {
			t.Errorf("%s: got %v, want %s", index, err, want)
		}
	}
}

func TestInstallReplacesOnlyWhatIsDamaged(t *testing.T) {
	packed := pack(t, executable, programs())
	file, err := open(t, packed)
	must(t, err)
	dir := filepath.Join(t.TempDir(), "versions", file.ID())
	install := func(t *testing.T) map[string]os.FileInfo {
		must(t, file.Install(dir))
		infos := map[string]os.FileInfo{}
		for name, want := range installed(packed) {
			got, err := os.ReadFile(filepath.Join(dir, name))
			must(t, err)
			infos[name], err = os.Stat(filepath.Join(dir, name))
			must(t, err)
			if !bytes.Equal(got, want) || infos[name].Mode() != 0o755 {
				t.Errorf("%s has %d wrong bytes or the wrong mode %v", name, len(got), infos[name].Mode())
			}
		}
		return infos
	}
	for _, victim := range []string{Executable, "runc"} {
		good := installed(packed)[victim]
		write := func(content []byte) func(string) error {
			return func(path string) error { return os.WriteFile(path, content, 0o755) }
		}
		for how, damage := range map[string]func(string) error{
			"deleted": os.Remove, "emptied": write(nil), "cut short": write(good[:len(good)-1]),
			"altered": write(slices.Concat([]byte{^good[0]}, good[1:])), "extended": write(slices.Concat(good, []byte{0})),
			"another build": write(pack(t, "other", programs())), "mode": func(path string) error { return os.Chmod(path, 0o600) },
		} {
			t.Run(victim+" "+how, func(t *testing.T) {
				before := install(t)
				must(t, damage(filepath.Join(dir, victim)))
				for name, after := range install(t) {
					if (name != victim || how == "mode") && !os.SameFile(before[name], after) {
						t.Errorf("%s was intact, and has been replaced", name)
					}
				}
			})
		}
	}
}

func TestDamageNeverGivesAWrongProgram(t *testing.T) {
	packed := pack(t, executable, programs())
	random := rand.New(rand.NewPCG(1, 1))
	scratch, err := os.Create(filepath.Join(t.TempDir(), "download"))
	must(t, err)
	defer scratch.Close()
	explained := func(err error) bool {
		return errors.Is(err, ErrMissing) || strings.Contains(fmt.Sprint(err), "the keelson binary is damaged: ")
	}
	for at := range packed {
		flipped := slices.Clone(packed)
		flipped[at] ^= byte(1 + random.IntN(255))
		for how, content := range map[string][]byte{"cut": packed[:at], "flipped": flipped} {
			_, err := scratch.WriteAt(content, 0)
			must(t, errors.Join(err, scratch.Truncate(int64(len(content)))))
			file, err := Open(scratch.Name())
			if err == nil {
				for _, want := range programs() {
					var got bytes.Buffer
					if err := file.Extract(want.Name, &got); err == nil && !bytes.Equal(got.Bytes(), want.Content) || err != nil && !explained(err) {
						t.Fatalf("%s at %d: %s gives %d bytes and %v", how, at, want.Name, got.Len(), err)
					}
				}
				// Install waits for the disk, so it gets a sample.
				if err = file.verify(); random.IntN(20) == 0 {
					dir := t.TempDir()
					err = file.Install(dir)
					for name, want := range installed(packed) {
						if got, err := os.ReadFile(filepath.Join(dir, name)); err == nil && !bytes.Equal(got, want) {
							t.Fatalf("%s at %d: a wrong %s was installed", how, at, name)
						}
					}
				}
				file.Close()
			}
			if !explained(err) {
				t.Fatalf("%s at %d: got %v", how, at, err)
			}
		}
	}
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
