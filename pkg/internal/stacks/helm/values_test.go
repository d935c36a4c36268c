package helm

import (
	"fmt"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"reflect"
	"strings"
	"testing"

	"keelson.dev/keelson/pkg/internal/model/config"
	"keelson.dev/keelson/pkg/internal/model/manifest"
)

// describe is a template that shows the Go type and the text of every value.
const describe = `{{- define "walk" -}}
{{- if kindIs "map" . }}{ {{- range $k, $v := . }}{{ quote $k }}:{{ include "walk" $v }},{{ end -}} }
{{- else if kindIs "slice" . }}[{{ range . }}{{ include "walk" . }},{{ end }}]
{{- else }}{{ printf "%T %q" . (toString .) }}{{ end -}}
{{- end -}}
apiVersion: v1
kind: ConfigMap
metadata: {name: types}
data:
{{- range $k, $v := .Values }}
  {{ quote $k }}: {{ include "walk" $v | toJson }}
{{- end }}
`

func must[T any](value T, err error) func(*testing.T) T {
	return func(t *testing.T) T {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
		return value
	}
}

func randomValues(seed uint64) (text string) {
	r := rand.New(rand.NewPCG(seed, 1))
	pieces := strings.Fields("0 0 1 7 9 12345678901 . - + _ e x o b F y n on No true null 2024-03-04")
	forms := []string{"%s", "'%s'", "[%s, 2]", "{a: %s, b: null}", "|\n  %s  \n  \tb\n", ">-\n  %s\n\n  b", "!!str %s"}
	for i := range 400 {
		word := "1"[:r.IntN(2)]
		for range 1 + r.IntN(3) {
			word += pieces[r.IntN(len(pieces))]
		}
		if word != "-" {
			text += fmt.Sprintf("k%d: "+forms[r.IntN(len(forms))]+"\n", i, word)
		}
	}
	return text
}

func TestValuesReachATemplateAsInHelm(t *testing.T) {
	helm, err := exec.LookPath("helm")
	if err != nil {
		t.Skip("SKIPPED: it compares with the program helm, which is not on the PATH")
	}
	dir := t.TempDir()
	t.Setenv("HOME", dir)
	in := func(name string) string { return filepath.Join(dir, name) }
	write := func(name, text string) { must(0, os.WriteFile(in(name), []byte(text), 0o600))(t) }
	must(0, os.CopyFS(in("numbers"), os.DirFS("testdata/numbers")))(t)
	write("numbers/templates/types.yaml", describe)
	must(exec.Command(helm, "package", in("numbers"), "-d", dir).Output())(t)
	archive := in("numbers-0.1.0.tgz")

	data := func(objects []manifest.Object) map[string]any {
		all := map[string]any{}
		for _, object := range objects {
			for name, value := range object.Object["data"].(map[string]any) {
				all[object.GetName()+" "+name] = value
			}
		}
		return all
	}
	for name, values := range map[string]string{
		"a whole number": "replicas: 3\ncompare: true\n", "a removed default": "replicas: null\nother: 1\n",
		"every spelling": string(must(os.ReadFile("testdata/types.yaml"))(t)), "random 1": randomValues(1), "random 2": randomValues(2),
	} {
		t.Run(name, func(t *testing.T) {
			write("values.yaml", values)
			want := data(must(manifest.Parse("helm", must(exec.Command(helm, "template", "app", archive, "-f", in("values.yaml")).Output())(t)))(t))
			write("config.yaml", "apiVersion: keelson.dev/v1\nkind: Config\nspec:\n  charts:\n    app:\n      chart: "+archive+"\n      values:"+
				strings.ReplaceAll("\n"+values, "\n", "\n        "))
			for source, given := range map[string]map[string]any{
				"valuesFile": must(manifest.Values("values.yaml", []byte(values)))(t),
				"values":     must(config.Load(config.Sources{Path: in("config.yaml")}))(t).Spec.Charts["app"].Values,
			} {
				release := Release{Name: "app", Namespace: "default", Archive: must(os.ReadFile(archive))(t), Values: given}
				got := data(must(Template(t.Context(), release, "v1.37.0"))(t).Objects)
				for key := range want {
					if !reflect.DeepEqual(got[key], want[key]) {
						t.Errorf("by %s, %s is %q; helm has %q", source, key, got[key], want[key])
					}
				}
				if len(got) != len(want) || name == "a whole number" && (got["floaty isNumber"] != "true" || got["floaty many"] != "true") {
					t.Errorf("by %s: got %v, helm has %v", source, got, want)
				}
			}
		})
	}

	// Keelson refuses these spellings in a user's file, but nobody can mend another's chart.
	write("numbers/templates/types.yaml", "apiVersion: v1\nkind: ConfigMap\nmetadata: {name: loose}\ndata: {a: -, b: \"it\\'s\"}#c\n")
	must(exec.Command(helm, "package", in("numbers"), "-d", dir).Output())(t)
	release := Release{Name: "app", Namespace: "default", Archive: must(os.ReadFile(archive))(t)}
	if got := data(must(Template(t.Context(), release, "v1.37.0"))(t).Objects); got["loose a"] != "-" || got["loose b"] != "it's" {
		t.Errorf("got %v", got)
	}
}
