package userdata

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"

	jsonpatch "github.com/evanphx/json-patch/v5"
	"k8s.io/apimachinery/pkg/util/strategicpatch"

	bootstrapv1 "keelson.dev/keelson/pkg/apis/capi/bootstrap/v1"
	"keelson.dev/keelson/pkg/internal/platform/yamltree"
)

func (r Request) patch(config []byte, field string, p bootstrapv1.Patch) ([]byte, error) {
	text, err := r.value(field, p.Patch, p.PatchFrom)
	if err != nil {
		return nil, err
	}
	// The libraries' errors may quote the patch.
	refuse := func(what string, cause error) ([]byte, error) {
		if cause != nil && p.PatchFrom == nil {
			what += fmt.Sprintf(" (%.300v)", cause)
		} else if located, is := errors.AsType[*yamltree.Fault](cause); is {
			what += fmt.Sprintf(" (line %d)", located.At.Line)
		}
		return nil, fault(InvalidPatch, "%s %s; correct it", field, what)
	}
	documents, wrong := yamltree.Parse("patch", text, yamltree.Options{MaxSize: maxSize, MaxValues: 20_000, AnyTag: true})
	var value any
	if len(documents) > 0 {
		value, wrong = documents[0].Typed(true)
	}
	content, _ := json.Marshal(value) // Typed gives only what JSON has
	switch {
	case wrong != nil:
		return refuse("is not YAML", wrong)
	case len(documents) == 0:
		return refuse("is empty", nil)
	case len(documents) > 1:
		return refuse("has several YAML documents, and a patch is one", nil)
	case p.Type != "JSON6902" && !bytes.HasPrefix(content, []byte("{")):
		return refuse("is no mapping, and a list of operations needs `type: JSON6902`", nil)
	case p.Type != "JSON6902":
		if config, err = strategicpatch.StrategicMergePatchUsingLookupPatchMeta(config, content, anyShape{}); err != nil {
			return refuse("cannot be merged", err)
		}
		return config, nil
	}
	var operations []json.RawMessage
	if json.Unmarshal(content, &operations) != nil || len(operations) == 0 {
		return refuse("is no list of operations", nil)
	}
	options := jsonpatch.NewApplyOptions()
	// A config leaves out the sections that are empty.
	options.EnsurePathExistsOnAdd = true
	for i, operation := range operations {
		one, err := jsonpatch.DecodePatch(fmt.Appendf(nil, "[%s]", operation))
		if err != nil {
			return refuse(fmt.Sprintf("has a faulty operation %d, which needs an op (add, remove, replace, move, copy or test), a path, and its value or from", i), err)
		}
		path, _ := one[0].Path() // DecodePatch has checked it
		if config, err = one.ApplyWithOptions(config, options); len(config) > maxSize {
			err = errors.New("the config grows beyond 1 MiB")
		}
		if err != nil {
			return refuse(fmt.Sprintf("fails at its operation %d, %s %.100q", i, one[0].Kind(), path), err)
		}
	}
	return config, nil
}

// anyShape is the config's patch strategy: mappings merge, and lists are replaced.
type anyShape struct{}

func (anyShape) Name() string { return "config" }

func (s anyShape) LookupPatchMetadataForStruct(string) (strategicpatch.LookupPatchMeta, strategicpatch.PatchMeta, error) {
	return s, strategicpatch.PatchMeta{}, nil
}

func (s anyShape) LookupPatchMetadataForSlice(key string) (strategicpatch.LookupPatchMeta, strategicpatch.PatchMeta, error) {
	return s.LookupPatchMetadataForStruct(key)
}
