package render

import (
	"context"
	"path/filepath"

	"keelson.dev/keelson/pkg/internal/model/component"
	"keelson.dev/keelson/pkg/internal/model/health"
)

// Component describes a program that a node supervises. The plan, the start-up graph, `keelson status`, preflight, the logs
// and the packer all derive from it. Package components lists them.
type Component struct {
	// Name is what users see, and the name by which the binary is called to be this program. At most 15 characters for a
	// child process, since the kernel cuts longer ones short.
	Name string
	// ServerOnly keeps it off agents. Wanted, if it is set, is a further condition; it must need only the config and the node's record.
	ServerOnly bool
	Wanted     func(Input) bool

	// Process makes it a child of the supervisor, and StaticPod a pod of the kubelet. Exactly one is set.
	Process   func(Input) Process
	StaticPod func(Input) StaticPod
	Program   Program
	// Ports lists those that it listens on. Like Wanted, it must need only the config and the node's record.
	Ports func(Input) []Port

	Start Start
	// Needs names the components whose failure would explain a failure of this one. They stand earlier in the list.
	Needs []string
	// Check says whether it works. Start-up waits by it, and `keelson status` shows it.
	Check func(context.Context, Input, component.Prober) error
	// Warnings, if it is set, says what is wrong short of a failure.
	Warnings func(context.Context, component.Prober) health.Problems
}

// Start is the point in the start-up graph at which a component starts.
type Start int

// The points. The zero value is none of them.
const (
	// BeforeKubelet is as soon as the node's programs and files are in place. The kubelet waits for it.
	BeforeKubelet Start = iota + 1
	// AfterAPIServer is once the server's own API server is healthy.
	AfterAPIServer
	// AfterRegistration is once the node is registered with the cluster.
	AfterRegistration
	// OwnStep leaves it to a step of the component's name, which the graph must have.
	OwnStep
)

// Program is a component's code in the Keelson binary. It is zero for a program of the payload.
//
// A component's process initializes only the packages that Upstream, Main and Before import, so Main and Before must be
// named functions of the packages that they need.
type Program struct {
	// Upstream is the import path of upstream's main package, for a program that package upstream links.
	Upstream string
	// Main is the entry point of a program of Keelson's own. It reads os.Args, and returns the exit code.
	Main func() int
	// Before runs first, in the program's process, with its command line. An error keeps the program from starting.
	Before func(args []string) error
}

// Linked reports whether the Keelson binary holds the program.
func (p Program) Linked() bool { return p.Upstream != "" || p.Main != nil }

// Port is a port that a component listens on.
type Port struct {
	Number int
	UDP    bool
	// FromNodes is set if other nodes call it, so that a firewall must let them.
	FromNodes bool
	// Bindable is set if the key bindAddress confines it to the node's address.
	Bindable bool
	// User names the component. Input.Ports fills it in.
	User string
}

// FixedPorts is the Ports of a component whose ports no config changes.
func FixedPorts(ports ...Port) func(Input) []Port { return func(Input) []Port { return ports } }

// Wants reports whether the node is to run a component.
func (in Input) Wants(c Component) bool {
	return (!c.ServerOnly || in.isServer()) && (c.Wanted == nil || c.Wanted(in))
}

// Ports lists the ports of the components that the node is to run.
func (in Input) Ports() (all []Port) {
	for _, c := range in.Components {
		if c.Ports == nil || !in.Wants(c) {
			continue
		}
		for _, port := range c.Ports(in) {
			port.User = c.Name
			all = append(all, port)
		}
	}
	return all
}

// Child is the process of one of Keelson's own programs: its flags by name, and the files that it reads at its start.
func (in Input) Child(name string, args map[string]string, inputs ...string) Process {
	return Process{Name: name, Path: in.program(name), Env: in.env(), Args: flags(args).with(nil), Inputs: inputs}
}

// addComponents adds the wanted components to the plan, and the removal of the static pods that a server no longer wants.
func (in Input) addComponents(plan *Plan) {
	for _, c := range in.Components {
		switch wanted := in.Wants(c); {
		case wanted && c.Process != nil:
			plan.Processes = append(plan.Processes, c.Process(in))
		case wanted:
			plan.StaticPods = append(plan.StaticPods, c.StaticPod(in))
		case c.StaticPod != nil && (in.isServer() || !c.ServerOnly):
			plan.Absent = append(plan.Absent, MarkedFile{Path: filepath.Join(in.Layout.StaticPodDir, c.Name+".yaml"), Mark: RevisionAnnotation, Pod: c.Name})
		}
	}
}
