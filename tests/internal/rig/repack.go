package rig

import (
	"os/exec"
	"path/filepath"
	"slices"
)

// Repack writes a build to upgrade to: an executable of this tree with its programs, which all claim a later version.
// Builds with different file names differ.
func (b *Build) Repack(executable, to string, without ...string) error {
	programs, err := filepath.Glob(b.Path(".build/payload/*"))
	if err != nil {
		return err
	}
	args := []string{to, b.Path(executable)}
	for _, program := range programs {
		if name := filepath.Base(program); name == "balancer" {
			args = append(args, program+"=v9.9.9-"+filepath.Base(to))
		} else if !slices.Contains(without, name) {
			args = append(args, program+"=v9.9.9")
		}
	}
	_, err = Output(exec.Command(b.Path(".build/pack"), args...))
	return err
}
