package spec

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"

	"keelson.dev/keelson/pkg/internal/model/config"
	"keelson.dev/keelson/pkg/internal/platform/yamltree"
)

// prune drops the values that Load would refuse, and returns the rest. It cannot check a value that holds a variable.
func (c *converter) prune(source string) ([]byte, error) {
	const rounds = 20
	for round := 0; ; round++ {
		content, err := c.file.yaml()
		if err != nil {
			return nil, err
		}
		l := newLoader(c.to, anyVariable)
		refused, _ := errors.AsType[*config.Error](l.Parse(source, content, l.read))
		if refused == nil {
			return content, nil
		}
		lines := strings.Split(string(content), "\n")
		faults := slices.DeleteFunc(refused.Faults(), func(f yamltree.Fault) bool { return f.At.Line > 0 && strings.Contains(lines[f.At.Line-1], "${") })
		if len(faults) == 0 {
			return content, nil
		}
		written, tooLarge := yamltree.ParseOne(source, content, config.Limits())
		faults = slices.CompactFunc(faults, func(a, b yamltree.Fault) bool { return a.At == b.At })
		// Go backwards, so that the items of a list keep their indexes.
		for _, f := range slices.Backward(faults) {
			// Drop the line numbers from the message: they refer to the result, not to the source.
			problem := regexp.MustCompile(` \(`+regexp.QuoteMeta(source)+`:\d+\)| at `+regexp.QuoteMeta(source)+`:\d+`).ReplaceAllString(f.Message, "")
			gone := removal{at: yamltree.Place{Source: source}}
			if tooLarge == nil {
				gone.drop(c.file, written, f.At.Line)
			}
			if tooLarge != nil || round == rounds || c.spec["hosts"] == nil || c.file["spec"] == nil {
				return nil, fmt.Errorf("%s cannot be converted, since in the result: %s", source, problem)
			}
			c.Decide(gone.at, "%s is left out: %s", gone.what, problem)
		}
	}
}

// removal says what was taken out of the result, and where in the source it came from.
type removal struct {
	what string
	at   yamltree.Place
}

// drop returns a value without the outermost entry or item that starts on a line. written is that value as it was read back.
func (r *removal) drop(value any, written *yamltree.Node, line int) (rest any, dropped bool) {
	switch value := value.(type) {
	case placed:
		r.at = value.at
		value.value, dropped = r.drop(value.value, written, line)
		return value, dropped
	case tree:
		for _, p := range slices.Backward(written.Pairs) {
			if p.At.Line > line {
				continue
			}
			if r.what = p.Name; p.At.Line < line {
				value[p.Name], dropped = r.drop(value[p.Name], p.Value, line)
			}
			if !dropped {
				r.at = cmp.Or(placeOf(value[p.Name]), r.at)
				delete(value, p.Name)
			}
			return value, true
		}
	case []any:
		for i, item := range slices.Backward(written.Items[:min(len(value), len(written.Items))]) {
			if item.At.Line > line {
				continue
			}
			if r.what = "an item of " + r.what; item.At.Line < line {
				value[i], dropped = r.drop(value[i], item, line)
			}
			if !dropped {
				r.at = cmp.Or(placeOf(value[i]), r.at)
				value = slices.Delete(value, i, i+1)
			}
			return value, true
		}
	}
	return value, false
}

// placeOf returns the position of a value, or of its first part that has a position.
func placeOf(value any) (at yamltree.Place) {
	switch value := value.(type) {
	case placed:
		return value.at
	case tree:
		for _, name := range slices.Sorted(maps.Keys(value)) {
			at = cmp.Or(at, placeOf(value[name]))
		}
	case []any:
		for _, item := range value {
			at = cmp.Or(at, placeOf(item))
		}
	}
	return at
}
