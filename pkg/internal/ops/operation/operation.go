// Package operation defines an operation: one function whose input struct determines its flags and its JSON schema. Commands, the
// dashboard's forms and Model Context Protocol tools are all generated from operations, and all run an operation the same way.
package operation

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"reflect"
	"slices"
	"strings"

	"github.com/google/jsonschema-go/jsonschema"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/client-go/kubernetes"
)

// ToolSet is a named group of operations.
type ToolSet interface {
	// Name is a DNS-1123 label. It is the parent command of the set's operations, and the first part of each tool's name.
	Name() string
	// Register is called when the program starts.
	Register(*Registrar)
}

// Tier is how much harm an operation can do.
type Tier int

// The tiers. The zero value is not a valid tier, so that a forgotten tier is not mistaken for a harmless one.
const (
	Read Tier = iota + 1
	Operate
	Destructive
)

// TierNames lists the tiers as users write them, from Read.
func TierNames() []string { return []string{"read", "operate", "destructive"} }

// Func is the body of an operation.
type Func[In any] func(ctx context.Context, env Env, in In) (Result, error)

// Env is what an operation works with.
type Env struct {
	// Out receives the operation's output as it is produced.
	Out io.Writer
	// Clientset acts as the user who asked for the operation.
	Clientset kubernetes.Interface
}

// Result is how an operation has ended.
type Result struct {
	// Next says what to do next, if anything.
	Next string `json:"next,omitempty"`
	// Warnings are problems that did not stop the operation.
	Warnings []string `json:"warnings,omitempty"`
}

// Operation is a registered Func.
type Operation struct {
	Set, Name, Description string
	Tier                   Tier
	Schema                 *jsonschema.Schema
	Fields                 []Field
	// OnHost is set if the operation acts on the host as root, and not through the API.
	OnHost bool

	bind func(input []byte) (Call, error)
}

// Call is an operation with its input.
type Call func(context.Context, Env) (Result, error)

// Guarded runs the call and turns a panic into an error, for a caller that must survive a bug in the operation.
func (call Call) Guarded(ctx context.Context, env Env) (result Result, err error) {
	defer func() {
		if cause := recover(); cause != nil {
			err = fmt.Errorf("the operation has a bug: %v", cause)
		}
	}()
	return call(ctx, env)
}

// Registrar takes the operations of one tool set.
type Registrar struct {
	set        string
	names      []string
	operations []Operation
	errs       []error
}

// Add registers an operation.
func Add[In any](r *Registrar, name, description string, tier Tier, run Func[In]) {
	op := Operation{Set: r.set, Name: name, Description: description, Tier: tier}
	var err error
	switch {
	case len(validation.IsDNS1123Label(name)) > 0:
		err = errors.New("its name must be a DNS label")
	case slices.Contains(r.names, name):
		err = errors.New("the name is taken")
	case description == "":
		err = errors.New("it has no description")
	case tier < Read || tier > Destructive:
		err = fmt.Errorf("%d is no tier", tier)
	case run == nil:
		err = errors.New("its function is nil")
	default:
		op.Schema, op.Fields, err = describe(reflect.TypeFor[In]())
	}
	if err != nil {
		r.errs = append(r.errs, fmt.Errorf("tool set %q: operation %q: %w", r.set, name, err))
		return
	}
	op.bind = func(input []byte) (Call, error) {
		var in In
		err := json.Unmarshal(input, &in)
		return func(ctx context.Context, env Env) (Result, error) { return run(ctx, env, in) }, err
	}
	r.names = append(r.names, name)
	r.operations = append(slices.DeleteFunc(r.operations, func(earlier Operation) bool { return earlier.Tool() == op.Tool() }), op)
}

// Collect registers tool sets. Several sets may share a name. An operation then replaces the operation of the same name from an
// earlier set, so that a new operation in a later release cannot break a distribution.
func Collect(sets []ToolSet) ([]Operation, error) {
	r := new(Registrar)
	for _, set := range sets {
		if set == nil {
			r.errs = append(r.errs, errors.New("a tool set is nil"))
		} else if r.set, r.names = set.Name(), nil; len(validation.IsDNS1123Label(r.set)) > 0 {
			r.errs = append(r.errs, fmt.Errorf("tool set %q: its name must be a DNS label", r.set))
		} else {
			set.Register(r)
		}
	}
	return r.operations, errors.Join(r.errs...)
}

// Tool is the operation's name as a tool.
func (op Operation) Tool() string { return op.Set + "_" + op.Name }

// Bind checks a JSON object against the schema, and makes it the operation's input.
func (op Operation) Bind(input []byte) (Call, error) {
	if trimmed := bytes.TrimSpace(input); len(trimmed) == 0 || string(trimmed) == "null" {
		input = []byte("{}")
	}
	var value any
	schema, err := op.Schema.Resolve(nil)
	if err == nil {
		err = json.Unmarshal(input, &value)
	}
	if err == nil {
		err = schema.Validate(value)
	}
	if err != nil {
		return nil, fmt.Errorf("wrong input: %s", strings.TrimPrefix(err.Error(), "validating root: "))
	}
	return op.bind(input)
}
