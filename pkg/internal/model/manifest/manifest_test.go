package manifest

import (
	"fmt"
	"math/rand/v2"
	"reflect"
	"regexp"
	"strings"
	"testing"

	"golang.org/x/text/encoding/unicode"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
)

const two = `# two objects
apiVersion: v1
kind: ConfigMap
metadata:
  name: a
data:
  text: |
    one
    ---
    two
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: b}
spec:
  replicas: 2
  template:
    spec:
      containers: [{name: app, image: app:1}, {name: side, image: side:1}]
`

func mustParse(t *testing.T, text string) []Object {
	t.Helper()
	objects, err := Parse("f.yaml", []byte(text))
	if err != nil {
		t.Fatalf("%v, in:\n%s", err, text)
	}
	return objects
}

func fields(objects []Object) (all []map[string]any) {
	for _, object := range objects {
		all = append(all, object.Object)
	}
	return all
}

func TestFilesAsPeopleSaveThem(t *testing.T) {
	want := mustParse(t, two)
	if text := want[0].Object["data"].(map[string]any)["text"]; len(want) != 2 || text != "one\n---\ntwo\n" || want[1].String() != "f.yaml:12: Deployment b" {
		t.Fatalf("got %q and %v", text, want)
	}
	wide, _ := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(two)
	for name, text := range map[string]string{
		"BOM and CRLF": "\ufeff" + strings.ReplaceAll(two, "\n", "\r\n"), "CR": strings.ReplaceAll(two, "\n", "\r"), "UTF-16": wide,
		"empty documents": "%YAML 1.1\n---\n\n--- # nothing\n" + two + "...\n---\n\t\n",
	} {
		if got := mustParse(t, text); !reflect.DeepEqual(fields(got), fields(want)) {
			t.Errorf("%s: got %v", name, fields(got))
		}
	}
}

func TestFaultsNameTheirLine(t *testing.T) {
	const head = "apiVersion: v1\nkind: Secret\n"
	bomb := "a0: &a0 [" + strings.Repeat("hunter2,", 9) + "]\n"
	for i := 1; i < 9; i++ {
		bomb += fmt.Sprintf("a%d: &a%[1]d [%s]\n", i, strings.Repeat(fmt.Sprintf("*a%d,", i-1), 9))
	}
	for text, want := range map[string]string{
		two + "---\n" + head: "f.yaml:21: metadata.name is missing",
		head + "metadata:\n  name: a\n  labels:\n    v: 1.0\n": `f.yaml:6: the value of "v"`,
		head + "metadata: {name: a}\n" + head:                  `f.yaml:4: key "apiVersion" is repeated`,
		head + "data:\n\tpassword: hunter2\n":                  "f.yaml:4: the line is indented with a tab",
		head + "data: {a: {{ hunter2 }}}\n":                    "f.yaml:3: a key is a mapping",
		head + "data: !!int hunter2\n":                         "f.yaml:3: the value does not fit its tag",
		"```yaml\n" + two:                                      "f.yaml:1: a Markdown fence",
		head + "x: caf\xe9\n":                                  "f.yaml:3: a key or value is not text in UTF-8",
		"apiVersion:\u00a0v1\nkind: Secret\n":                  "f.yaml:1: the line has a no-break space",
		head + "data:\u00a0hunter2\ntype: x\n":                 "f.yaml:3: the line has a no-break space",
		"{\n  // hunter2\n  \"kind\": \"Secret\"\n}\n":         "f.yaml:2: JSON has no comments",
		"- a\n":                     "f.yaml:1: this is not a mapping",
		"kind: List\nitems:\n- 5\n": "f.yaml:3: apiVersion is missing",
		"a: " + strings.Repeat("[", 200) + strings.Repeat("]", 200): "nested more than 100",
		bomb: "with aliases written out",
	} {
		if _, err := Parse("f.yaml", []byte(text)); err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("%.60q: got %v, want %s", text, err, want)
		}
	}
}

func TestAnyTextSurvivesWritingAndReading(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 1))
	pieces := []string{"---", "...", "\n", "\r\n", " ", "\t", "#", ": ", "```", "%YAML ", "\ufeff", "é", "yes", "007", "'", `"`, "\x01", "{", "*a", "\u2028"}
	for range 2000 {
		var text string
		for range random.IntN(8) {
			text += pieces[random.IntN(len(pieces))]
		}
		want := []Object{{Unstructured: &unstructured.Unstructured{Object: map[string]any{
			"apiVersion": "v1", "kind": "ConfigMap", "metadata": map[string]any{"name": "a"}, "data": map[string]any{"text": text},
		}}}}
		written, err := YAML(append(want, want...))
		if got := mustParse(t, string(written)); err != nil || !reflect.DeepEqual(fields(got), fields(append(want, want...))) {
			t.Fatalf("%q became %q (%v)", text, fields(got), err)
		}
	}
}

func TestDamageGivesObjectsOrALine(t *testing.T) {
	random, located := rand.New(rand.NewPCG(2, 2)), regexp.MustCompile(`^f\.yaml:[1-9]\d*: .+; .+`)
	const marks = "\n\t :-#[]{}&*!|>'\"?%,a1\x00\xff"
	for range 3000 {
		text := []byte(two)
		for range 1 + random.IntN(3) {
			text[random.IntN(len(text))] = marks[random.IntN(len(marks))]
		}
		objects, err := Parse("f.yaml", text)
		if err != nil && !located.MatchString(err.Error()) {
			t.Fatalf("%v, for:\n%s", err, text)
		}
		for _, object := range objects {
			if object.Copy().GetName() == "" || object.Line < 1 {
				t.Fatalf("%v, for:\n%s", object, text)
			}
		}
	}
}

func TestPatch(t *testing.T) {
	patch := func(text string) map[string]any {
		values, err := Values("patch", []byte(text))
		if err != nil {
			t.Fatal(err)
		}
		return values
	}
	objects := mustParse(t, two)
	got, unused, err := Patch(objects, []map[string]any{
		patch("{kind: Deployment, metadata: {name: b}, spec: {template: {spec: {containers: [{name: side, image: side:2}]}}}}"),
		patch("{kind: ConfigMap, metadata: {name: a}, $patch: delete}"), patch("{kind: Service, metadata: {name: b}}"),
	})
	if summary := fmt.Sprint(got, Images(got), unused, err, Images(objects)); summary != "[f.yaml:12: Deployment b] [app:1 side:2] [Service b] <nil> [app:1 side:1]" {
		t.Error(summary)
	}
}
