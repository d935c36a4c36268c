package dashboard

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strings"

	"keelson.dev/keelson/pkg/internal/lifecycle/upgrade"
	"keelson.dev/keelson/pkg/internal/ops/operation"
)

// confirmField names the form's confirmation field. No input field can have this name.
const confirmField = ".confirm"

// rightsTo returns the rights that a user needs to run an operation. The rights for the operation's API requests are not enough, because
// the operation runs on the server and can do more than make those requests.
func rightsTo(op operation.Operation) []right { return operation.Rights(op.Tool(), op.Tier, op.OnHost) }

// rightTo returns the first of those, which decides whether a page links to the operation.
func rightTo(op operation.Operation) right { return rightsTo(op)[0] }

// operation finds an operation by name. The last match wins, so that a distribution's operation replaces the engine's.
func (s *Server) operation(set, name string) (operation.Operation, error) {
	for _, op := range slices.Backward(s.Operations) {
		if op.Set == set && op.Name == name {
			return op, nil
		}
	}
	return operation.Operation{}, refusal{http.StatusNotFound, "There is no such operation.", ""}
}

// offer is an operation on a page.
type offer struct {
	operation.Operation
	Level   string
	Tone    tone
	Allowed bool
}

func (v *visit) offer(op operation.Operation) (offer, error) {
	var (
		allowed bool
		err     error
	)
	for _, needed := range rightsTo(op) {
		if allowed, err = v.may(v.ctx, needed); !allowed {
			break
		}
	}
	return offer{op, operation.Verb(op.Tier), map[operation.Tier]tone{operation.Operate: warn, operation.Destructive: bad}[op.Tier], allowed}, err
}

func (v *visit) operationsPage() error {
	bySet := map[string][]offer{}
	for i, op := range v.Operations {
		if slices.ContainsFunc(v.Operations[i+1:], func(later operation.Operation) bool { return later.Tool() == op.Tool() }) {
			continue
		}
		o, err := v.offer(op)
		if err != nil {
			return err
		}
		bySet[op.Set] = append(bySet[op.Set], o)
	}
	return v.render("operations", page{Title: "Operations", Section: "operations", Data: bySet})
}

// targetOf names the field that says what an operation acts on, or returns "".
func targetOf(op operation.Operation) string {
	for _, field := range op.Fields {
		if field.Required && field.Type == "string" {
			return field.Name
		}
	}
	return ""
}

func labelOf(field operation.Field) string { return capital(strings.ReplaceAll(field.Flag, "-", " ")) }

func (v *visit) operationPage() error {
	op, err := v.operation(v.r.PathValue("set"), v.r.PathValue("name"))
	if err != nil {
		return err
	}
	o, err := v.offer(op)
	if err != nil {
		return err
	}
	type input struct {
		operation.Field
		Label, Value string
	}
	data := struct {
		offer
		Inputs []input
		// Confirm is what the user must type to confirm a destructive operation.
		Confirm, ConfirmField string
	}{offer: o, ConfirmField: confirmField}
	for _, field := range op.Fields {
		in := input{Field: field, Label: labelOf(field)}
		if field.Name == targetOf(op) { // a link may prefill only the target
			in.Value = v.query(field.Name)
		}
		data.Inputs = append(data.Inputs, in)
	}
	if target := targetOf(op); op.Tier == operation.Destructive && target != "" {
		data.Confirm = "the " + target + " again"
	} else if op.Tier == operation.Destructive {
		data.Confirm = "`" + op.Name + "`"
	}
	return v.render("operation", page{Title: capital(op.Set + " " + op.Name), Section: "operations", Script: "operation", Data: data})
}

// inputOf turns a form into an operation's JSON input, as an MCP client would send it. A list has one item per line.
func inputOf(op operation.Operation, form url.Values) ([]byte, error) {
	input := map[string]any{}
	for _, field := range op.Fields {
		var err error
		switch text := strings.TrimSpace(form.Get(field.Name)); {
		case field.Type == "boolean" && (text != "" || field.Required):
			input[field.Name] = text == "true"
		case text == "" && field.Required:
			return nil, fmt.Errorf("%s is missing", labelOf(field))
		case text == "":
		case field.Type == "string":
			input[field.Name] = text
		case field.Type == "array":
			var items []string
			for line := range strings.Lines(text) {
				if item := strings.TrimSpace(line); item != "" {
					items = append(items, item)
				}
			}
			input[field.Name] = items
		default:
			if input[field.Name], err = field.Number(text); err != nil {
				return nil, fmt.Errorf("%s %w", labelOf(field), err)
			}
		}
	}
	return json.Marshal(input)
}

func (v *visit) runOperation() error {
	op, err := v.operation(v.r.PathValue("set"), v.r.PathValue("name"))
	if err != nil {
		return err
	}
	for _, needed := range rightsTo(op) {
		if err := v.need(needed, "run "+op.Set+" "+op.Name); err != nil {
			return err
		}
	}
	form, err := v.form()
	if err != nil {
		return err
	}
	var call operation.Call
	input, err := inputOf(op, form)
	if err == nil {
		call, err = op.Bind(input)
	}
	if err != nil {
		return refusal{http.StatusBadRequest, sentence(err.Error()), ""}
	}
	target := ""
	if field := targetOf(op); field != "" {
		target = strings.TrimSpace(form.Get(field))
	}
	if want := cmp.Or(target, op.Name); op.Tier == operation.Destructive && strings.TrimSpace(form.Get(confirmField)) != want {
		return refusal{http.StatusBadRequest, "Nothing was done.", "To go on, type “" + want + "” in the last field."}
	}
	// Record only the target, because the rest of the input may be secret.
	if err := v.record("operation", strings.TrimSpace(op.Tool()+" "+upgrade.WithoutSecrets(target))); err != nil && op.Tier != operation.Read {
		return err
	}
	answer := v.stream("application/jsonl")
	defer answer.end() // the operation may have left a goroutine behind
	operation.Stream(v.ctx, func(ctx context.Context, env operation.Env) (operation.Result, error) {
		result, err := call(ctx, env)
		if err != nil {
			err = errors.New(inWords(err))
		}
		return result, err
	}, v.api, answer)
	return nil
}
