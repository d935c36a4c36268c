package rig

import (
	"errors"
	"fmt"
	"os"
	"testing"
)

// Main is a suite's TestMain. It returns the exit code.
func Main(m *testing.M, build **Build) int {
	var err error
	if *build, err = OpenBuild(); errors.Is(err, ErrNotAsked) {
		fmt.Fprintln(os.Stderr, "SKIPPED, no test ran:", err)
		return 0
	} else if err != nil {
		fmt.Fprintln(os.Stderr, err)
		return 1
	}
	code := m.Run()
	if err := (*build).Close(); err != nil {
		fmt.Fprintln(os.Stderr, err)
		return 1
	}
	return code
}
