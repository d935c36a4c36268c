// Package operation owns what an operation is: one function whose input struct gives it its flags and its JSON schema.
// Commands, the dashboard's forms and Model Context Protocol tools are all made from here, and run an operation the same way.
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
	// Name is a DNS-1123 label. It is the command under which the operations stand, and the first part of each tool's name.
	Name() string
	// Register is called when the program starts.
	Register(*Registrar)
}

// Tier is how much harm an operation can do.
type Tier int

// The tiers. The zero value is none of them, so that a forgotten one is not taken for harmless.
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
	// Out takes its output as it goes.
	Out io.Writer
	// Clientset acts as whoever asked for it.
	Clientset kubernetes.Interface
}

// Result is how an operation has ended.
type Result struct {
	// Next says what to do next, if anything.
	Next string `json:"next,omitempty"`
	// Warnings are what did not stop it.
	Warnings []string `json:"warnings,omitempty"`
}

// Operation is a registered Func.
type Operation struct {
	Set, Name, Description string
	Tier                   Tier
	Schema                 *jsonschema.Schema
	Fields                 []Field
	// OnHost is set if it acts on the host as root, and not through the API.
	OnHost bool

	bind func(input []byte) (Call, error)
}

// Call is an operation with its input.
type Call func(context.Context, Env) (Result, error)

// Guarded is for a caller that must outlive the operation's panic.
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

// Collect registers tool sets. Several may share a name, and an operation then replaces one of its name from an
// earlier set, so that a later release's new operation cannot break a distribution.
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
