package health

import (
	"errors"
	"maps"
	"slices"
	"strings"
	"sync"
	"unicode"
)

// Board holds the problems of background work. A problem stays until the same work next succeeds. It is safe for concurrent use.
type Board struct {
	// OnNew, if set, is called for each problem that is new or has changed.
	OnNew func(Problem)

	mu       sync.Mutex
	standing map[Code]Problem
}

// Note records the result of some work. A nil err clears the problem's code. Otherwise the message is what, followed by err. If what
// is empty and err is of type Problems, err supplies the severity, the message and the fix.
func (b *Board) Note(problem Problem, what string, err error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if err == nil {
		delete(b.standing, problem.Code)
		return
	}
	problem.Message = strings.TrimPrefix(what+": ", ": ") + err.Error()
	if whole := (Problems{}); what == "" && errors.As(err, &whole) {
		problem.Severity, problem.Message, problem.Fix = whole[0].Severity, whole[0].Message, whole[0].Fix
	}
	// Ignore digits when comparing: a changing figure or the name of a temporary file does not make a problem new.
	was, stood := b.standing[problem.Code]
	if b.OnNew != nil && (!stood || was.Severity != problem.Severity || withoutNumbers(was.Message) != withoutNumbers(problem.Message)) {
		b.OnNew(problem)
	}
	if b.standing == nil {
		b.standing = map[Code]Problem{}
	}
	b.standing[problem.Code] = problem
}

// Clear takes a problem off the board.
func (b *Board) Clear(code Code) { b.Note(Problem{Code: code}, "", nil) }

// Stands reports whether the board has a problem with this code.
func (b *Board) Stands(code Code) bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	_, stands := b.standing[code]
	return stands
}

// List returns the problems in the order of their codes.
func (b *Board) List() (problems Problems) {
	b.mu.Lock()
	defer b.mu.Unlock()
	for _, code := range slices.Sorted(maps.Keys(b.standing)) {
		problems = append(problems, b.standing[code])
	}
	return problems
}

func withoutNumbers(text string) string {
	return strings.Join(strings.FieldsFunc(text, unicode.IsDigit), "")
}
