// Package skipinit has a process of the one executable initialize only the packages of the program that it is. Go would
// initialize those of every program, at a cost in each process of a tenth of a second and up to 15 MiB.
//
// Go keeps a word for each package that says whether it has been initialized. The packer finds those words, and
// lists them in the executable (see the package table). An executable without that list initializes everything.
package skipinit

import "os" // and nothing else: Go initializes a package as soon as its imports are, and this one has to be early

// The layout of the list, which the packer fills in.
const (
	Mark        = "keelson inits v1"
	MaxPrograms = 32
	NameSize    = 32
	MaxPackages = 4096
)

// Supervisor is the name in the list of `keelson server` and `keelson agent`.
const Supervisor = "supervisor"

// initialized is the runtime's value for a package that needs no more.
const initialized = 2

var list = struct {
	mark     [len(Mark)]byte
	programs [MaxPrograms][NameSize]byte
	packages [MaxPackages]struct {
		state *uint32
		// unusedBy has a bit for each of programs.
		unusedBy uint64
	}
}{mark: [...]byte{'k', 'e', 'e', 'l', 's', 'o', 'n', ' ', 'i', 'n', 'i', 't', 's', ' ', 'v', '1'}}

func init() { //nolint:gochecknoinits // nothing else runs before the other packages' initializers
	var name [NameSize]byte
	if program := programOf(os.Args); program == "" || copy(name[:], program) < len(program) {
		return
	}
	for i := range list.programs {
		if list.programs[i] != name {
			continue
		}
		for _, p := range &list.packages {
			if p.unusedBy&(1<<i) != 0 {
				*p.state = initialized
			}
		}
	}
}

func programOf(args []string) string {
	if len(args) == 0 {
		return ""
	}
	name := args[0]
	for i, c := range args[0] {
		if c == '/' {
			name = args[0][i+1:]
		}
	}
	const product = "keelson"
	if name[:min(len(name), len(product))] == product && len(args) > 1 && (args[1] == "server" || args[1] == "agent") {
		return Supervisor
	} else if name == Supervisor {
		return ""
	}
	return name
}
