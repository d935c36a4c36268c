package operation

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"reflect"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/google/jsonschema-go/jsonschema"
)

// Field is one field of an operation's input.
type Field struct {
	// Name is the field's name in JSON. Flag is the same name with dashes between words.
	Name, Flag, Description string
	// Alias is another name of the flag, from the struct tag flag. Help shows it first.
	Alias string
	// Type is "string", "boolean", "integer", "number", or "array" for a list of strings.
	Type     string
	Required bool
	// Pointer is set if leaving the field out may mean something other than its zero value.
	Pointer bool
}

func describe(input reflect.Type) (*jsonschema.Schema, []Field, error) {
	if input.Kind() != reflect.Struct {
		return nil, nil, fmt.Errorf("its input is %s, and must be a struct", input)
	}
	schema, err := jsonschema.ForType(input, nil)
	if err != nil {
		return nil, nil, err
	}
	// Every operation's command already has these flags.
	taken := []string{"help", "h", "yes", "y", "output", "o", "kubeconfig"}
	var fields []Field
	for _, name := range schema.PropertyOrder {
		property := schema.Properties[name]
		field := Field{Name: name, Flag: flagName(name), Description: property.Description, Type: typeOf(property), Required: slices.Contains(schema.Required, name)}
		for _, declared := range reflect.VisibleFields(input) {
			if tagged, _, _ := strings.Cut(declared.Tag.Get("json"), ","); tagged == name {
				field.Alias, field.Pointer = declared.Tag.Get("flag"), declared.Type.Kind() == reflect.Pointer
			}
		}
		switch {
		case !regexp.MustCompile(`^[a-z][a-z0-9-]*$`).MatchString(field.Flag):
			return nil, nil, fmt.Errorf("the input's field %q must be named with letters and digits", name)
		case slices.Contains(taken, field.Flag) || slices.Contains(taken, field.Alias):
			return nil, nil, fmt.Errorf("the input's field %q would be the flag --%s, which is taken", name, field.Flag)
		case !slices.Contains([]string{"string", "boolean", "integer", "number"}, field.Type) && (field.Type != "array" || typeOf(property.Items) != "string"):
			return nil, nil, fmt.Errorf("the input's field %q must be a string, a boolean, a number or a list of strings", name)
		}
		fields, taken = append(fields, field), append(taken, field.Flag, cmp.Or(field.Alias, field.Flag))
	}
	return schema, fields, nil
}

// typeOf returns a schema's JSON type. It ignores "null", which a pointer or a slice also allows.
func typeOf(s *jsonschema.Schema) string {
	return cmp.Or(s.Type, strings.Join(slices.DeleteFunc(slices.Clone(s.Types), func(t string) bool { return t == "null" }), " "))
}

func flagName(name string) string {
	return strings.ToLower(strings.ReplaceAll(regexp.MustCompile(`([a-z0-9])([A-Z])`).ReplaceAllString(name, "$1-$2"), "_", "-"))
}

// Number parses the text that a user has given for a numeric field. Its error continues a sentence that began with the field's name.
func (f Field) Number(text string) (any, error) {
	if whole, err := strconv.ParseInt(text, 10, 64); err == nil {
		return whole, nil
	} else if f.Type == "integer" {
		return nil, errors.New("must be a whole number")
	} else if number, err := strconv.ParseFloat(text, 64); err == nil && !math.IsNaN(number) && !math.IsInf(number, 0) {
		return number, nil
	}
	return nil, errors.New("must be a number")
}
