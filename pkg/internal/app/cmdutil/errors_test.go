package cmdutil

import (
	"fmt"
	"strings"
	"testing"
)

func TestAnExitCodeWorksAsAValueAndAsAPointer(t *testing.T) {
	for _, err := range []error{ErrExitCode{Code: 3}, &ErrExitCode{Code: 3}, fmt.Errorf("wrapped: %w", &ErrExitCode{Code: 3})} {
		var printed strings.Builder
		if code := (Terminal{Err: &printed}).ExitCode(err); code != 3 || printed.Len() > 0 {
			t.Errorf("%#v: exit code %d, and it prints %q", err, code, &printed)
		}
	}
}
