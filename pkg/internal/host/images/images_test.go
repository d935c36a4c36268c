package images

import (
	"math/rand/v2"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/distribution/reference"
)

func TestAssemblyIsReproducible(t *testing.T) {
	id := func(content string, mode os.FileMode, modified time.Time) string {
		program := filepath.Join(t.TempDir(), "pause")
		if os.WriteFile(program, []byte(content), mode) != nil || os.Chtimes(program, modified, modified) != nil {
			t.Fatal("cannot write", program)
		}
		image, err := Spec{Name: "localhost/keelson/pause:1", Entrypoint: "/pause", Program: program}.assemble()
		if err != nil {
			t.Fatal(err)
		}
		digest, err := image.Digest()
		if err != nil {
			t.Fatal(err)
		}
		return digest.String()
	}
	first := id("one", 0o755, time.Now())
	if again := id("one", 0o600, time.Unix(5, 0)); again != first {
		t.Errorf("the same program gave %s and %s", first, again)
	}
	if id("two", 0o755, time.Now()) == first {
		t.Error("another program gave the same image")
	}
}

func TestFullName(t *testing.T) {
	for ref, want := range map[string]string{
		"v1":                     "localhost/app:v1",
		"nginx:1.27":             "docker.io/library/nginx:1.27",
		"example.test:5000/a/b":  "example.test:5000/a/b:latest",
		"example.test/a:1":       "example.test/a:1",
		"not a name, not a tag!": "",
	} {
		if got := fullName("localhost/app", ref); got != want {
			t.Errorf("%q: got %q, want %q", ref, got, want)
		}
	}
}

func TestAnyFileNameGivesAnImageName(t *testing.T) {
	random, alphabet := rand.New(rand.NewPCG(1, 2)), []rune("aZ09-_. /é\n")
	for range 2000 {
		file := make([]rune, random.IntN(12))
		for i := range file {
			file[i] = alphabet[random.IntN(len(alphabet))]
		}
		if _, err := reference.ParseNamed(repositoryFor(string(file))); err != nil {
			t.Fatalf("%q gives %q: %v", string(file), repositoryFor(string(file)), err)
		}
	}
}
