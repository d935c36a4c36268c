// Package skipinit makes each process of the Keelson binary initialize only the packages of the program that it runs. Go
// would initialize every program's packages, which costs each process a tenth of a second and up to 15 MiB.
//
// Go keeps a word for each package that says whether the package has been initialized. The packer finds those words and lists
// them in the binary (see package table). A binary without that list, as `make SKIP_INIT=no` builds it, initializes everything.
package skipinit

import "os" // and nothing else: Go initializes a package as soon as its imports are ready, and this package must be early

// The layout of the list, which the packer fills in.
const (
	Mark        = "keelson inits v1"
	MaxPrograms = 32
	NameSize    = 32
	MaxPackages = 4096
)

// Supervisor is the name that `keelson server` and `keelson agent` have in the list.
const Supervisor = "supervisor"

// initialized is the runtime's value for a package whose initializers have run.
const initialized = 2

var list = struct {
	mark [len(Mark)]byte
	// product is the name that a distribution gives its binary.
	product  [NameSize]byte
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
	if isProduct(name) && len(args) > 1 && (args[1] == "server" || args[1] == "agent") {
		return Supervisor
	} else if name == Supervisor {
		return ""
	}
	return name
}

// isProduct reports whether a name is that of the binary itself, and not of a tool such as kubectl. A node runs its installed
// copy as "keelson", whatever the distribution is called.
func isProduct(name string) bool {
	const stock = "keelson"
	var padded [NameSize]byte
	return name[:min(len(name), len(stock))] == stock || name != "" && copy(padded[:], name) == len(name) && padded == list.product
}
