package config

import (
	"encoding/json"
	"fmt"
	"go/ast"
	"go/parser"
	"go/token"
	"os"
	"reflect"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/google/jsonschema-go/jsonschema"
	"sigs.k8s.io/yaml"

	v1 "keelson.dev/keelson/pkg/apis/config/v1"
	"keelson.dev/keelson/pkg/internal/platform/doctest"
)

const manual = "../../../../docs/install/configure.md"

// comments returns those of the public types' fields, by "Type.Field", as sentences without the field's name.
func comments(t *testing.T) map[string]string {
	file, err := parser.ParseFile(token.NewFileSet(), "../../../apis/config/v1/types.go", nil, parser.ParseComments)
	must(t, err)
	found := map[string]string{}
	for n := range ast.Preorder(file) {
		if named, ok := n.(*ast.TypeSpec); ok {
			for _, field := range named.Type.(*ast.StructType).Fields.List {
				name := field.Names[0].Name
				opening := regexp.MustCompile(`^` + name + ` (is |are |says )?`)
				prose, _, _ := strings.Cut(field.Doc.Text(), "+kubebuilder:")
				text := strings.Join(strings.Fields(prose), " ")
				if !opening.MatchString(text) {
					t.Fatalf("the comment of %s.%s must start with its name", named.Name, name)
				}
				text = opening.ReplaceAllString(text, "")
				found[named.Name.Name+"."+name] = strings.ToUpper(text[:1]) + text[1:]
			}
		}
	}
	return found
}

// schemaOf is as lenient as the loader: any scalar is text, a null sets nothing, and one value is a list of one.
func schemaOf(of reflect.Type, comments map[string]string) *jsonschema.Schema {
	scalar := []string{"string", "number", "boolean", "null"}
	switch of.Kind() {
	case reflect.Interface:
		return nil
	case reflect.Slice:
		return &jsonschema.Schema{Types: append([]string{"array"}, scalar...), Items: schemaOf(of.Elem(), comments)}
	case reflect.Map:
		return &jsonschema.Schema{Types: []string{"object", "null"}, AdditionalProperties: schemaOf(of.Elem(), comments)}
	case reflect.Pointer:
		return &jsonschema.Schema{Types: []string{"boolean", "string", "integer", "null"}}
	case reflect.Struct:
	default:
		return &jsonschema.Schema{Types: scalar}
	}
	schema := &jsonschema.Schema{
		Types: []string{"object", "null"}, Properties: map[string]*jsonschema.Schema{}, AdditionalProperties: &jsonschema.Schema{Not: &jsonschema.Schema{}},
	}
	for field := range of.Fields() {
		name, _, _ := strings.Cut(field.Tag.Get("json"), ",")
		schema.Properties[name], schema.PropertyOrder = schemaOf(field.Type, comments), append(schema.PropertyOrder, name)
		schema.Properties[name].Description = comments[of.Name()+"."+field.Name]
	}
	return schema
}

func table(t *testing.T, spec *jsonschema.Schema, scopes ...scope) string {
	rows := "| key | flag | variable | default | value |\n| --- | --- | --- | --- | --- |\n"
	for _, k := range keyTable(Names{}) {
		if !slices.Contains(scopes, k.scope) {
			continue
		}
		schema := spec
		for name := range strings.SplitSeq(k.name, ".") {
			schema = schema.Properties[name]
		}
		text, fallback, _ := strings.Cut(strings.TrimSuffix(schema.Description, "."), ". Default: ")
		if k.fallback != "" && fallback != "`"+k.fallback+"`" || strings.Contains(text, "Fixed at first boot") != (k.scope == fixed || k.name == "nodeName") {
			t.Errorf("the comment of %s contradicts its default or its scope", k.name)
		}
		text = regexp.MustCompile(`docs/([\w/-]+\.md(#[\w-]+)?)`).ReplaceAllString(text, "[the manual](../$1)")
		rows += fmt.Sprintf("| `%s` | `--%s` | `%s` | %s | %s |\n", k.name, k.flag, k.variable(), fallback, text)
	}
	return rows
}

func TestGeneratedFilesFollowTheTypes(t *testing.T) {
	schema := schemaOf(reflect.TypeFor[v1.Config](), comments(t))
	keys := keyTable(Names{})
	for name, section := range schema.Properties["spec"].Properties {
		section.PropertyOrder = slices.DeleteFunc(section.PropertyOrder, func(field string) bool {
			i := slices.IndexFunc(keys, func(k key) bool { return strings.HasPrefix(k.name+".", name+"."+field+".") })
			if i < 0 {
				delete(section.Properties, field)
			} else if keys[i].nests {
				section.Properties[field].AdditionalProperties = nil
			}
			return i < 0
		})
	}
	schema.Schema, schema.Title = "http://json-schema.org/draft-07/schema#", "Keelson configuration"
	schema.Properties["apiVersion"], schema.Properties["kind"] = &jsonschema.Schema{Enum: []any{v1.APIVersion}}, &jsonschema.Schema{Enum: []any{v1.Kind}}
	asJSON, err := json.MarshalIndent(schema, "", "  ")
	must(t, err)
	// A list of types takes one line.
	asJSON = regexp.MustCompile(`\[\n[^\]{]*\]`).ReplaceAllFunc(asJSON, func(list []byte) []byte { return []byte(strings.Join(strings.Fields(string(list)), " ")) })

	doctest.File(t, "pkg/internal/model/config/schema.json", string(asJSON)+"\n")
	spec := schema.Properties["spec"]
	doctest.Page(t, "config-keys", "Config keys", "pkg/apis/config/v1/types.go",
		"Keys stand under `spec:`, and a dot means one more level. [Configure a node](../install/configure.md) shows how to set them.\n\n"+
			"## Keys of every node\n\n"+table(t, spec, ofNode)+
			"\n## Keys of a server\n\nAn agent refuses these keys.\n\n"+table(t, spec, ofServer)+
			"\n## Cluster-wide keys\n\nSet these on one server. The other nodes [inherit them](../install/configure.md#change-a-cluster-wide-key).\n\n"+table(t, spec, ofCluster, fixed))
}

func TestTheSchemaAgreesWithTheLoader(t *testing.T) {
	var schema jsonschema.Schema
	must(t, json.Unmarshal([]byte(Schema), &schema))
	resolved, err := schema.Resolve(nil)
	must(t, err)
	page, err := os.ReadFile(manual)
	must(t, err)
	example := regexp.MustCompile("(?s)```yaml\n(.*?)```").FindSubmatch(regexp.MustCompile(`(?m)^   `).ReplaceAll(page, nil))[1] // it is in a numbered step
	for text, valid := range map[string]bool{
		fullSample(t): true, string(example): true, string((&Loaded{Spec: defaults()}).YAML()): true,
		header + "  tlsSANs: one.example\n  nodeName: 7\n  vip:\n  operator: no\n": true,
		header + "  clusterDomian: x\n":                                            false,
		header + "  vip: {adrs: 192.0.2.1}\n":                                      false,
		header + "  kubelet: {image: a}\n":                                         false,
		header + "  kubelet: {config: {logging: {verbosity: 2}}}\n":                true,
		header + "  nodeName: [a]\n":                                               false,
		header + "  nodeLabels: [a=b]\n":                                           false,
		"apiVersion: keelson.dev/v2\nkind: Config\n":                               false,
	} {
		var document any
		must(t, yaml.Unmarshal([]byte(text), &document))
		_, loadErr := loadText(t, text)
		if schemaErr := resolved.Validate(document); (schemaErr == nil) != valid || (loadErr == nil) != valid {
			t.Errorf("want valid: %t; the schema says %v, and the loader %v, to:\n%s", valid, schemaErr, loadErr, text)
		}
	}
}
