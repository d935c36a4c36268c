package render

import (
	"context"
	"path/filepath"

	"keelson.dev/keelson/pkg/internal/model/component"
	"keelson.dev/keelson/pkg/internal/model/health"
)

// Component describes a program that a node supervises. The plan, the start-up graph, `keelson status`, preflight, the logs and the
// packer are all derived from these descriptions. Package components lists them.
type Component struct {
	// Name is what users see, and the argv[0] that makes the binary run this program. A child process's name has at most 15
	// characters, because the kernel truncates longer names.
	Name string
	// ServerOnly keeps the component off agents. Wanted, if set, is a further condition; it must need only the config and the node's
	// record.
	ServerOnly bool
	Wanted     func(Input) bool

	// Process makes the component a child of the supervisor, and StaticPod makes it a pod of the kubelet. Exactly one is set.
	Process   func(Input) Process
	StaticPod func(Input) StaticPod
	Program   Program
	// Ports lists the ports that the component listens on. Like Wanted, it must need only the config and the node's record.
	Ports func(Input) []Port

	Start Start
	// Needs names the components whose failure would explain this component's failure. They come earlier in the list.
	Needs []string
	// Check reports whether the component works. Start-up waits for Check to pass, and `keelson status` shows its result.
	Check func(context.Context, Input, component.Prober) error
	// Warnings, if set, reports problems that are not failures.
	Warnings func(context.Context, component.Prober) health.Problems
}

// Start is the point in the start-up graph at which a component starts.
type Start int

// The start points. The zero value is not a valid point.
const (
	// BeforeKubelet starts the component as soon as the node's programs and files are in place. The kubelet waits for the component.
	BeforeKubelet Start = iota + 1
	// AfterAPIServer starts the component once the server's own API server is healthy.
	AfterAPIServer
	// AfterRegistration starts the component once the node is registered with the cluster.
	AfterRegistration
	// OwnStep leaves the start to a step with the component's name, which the graph must have.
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
	// FromNodes is set if other nodes connect to the port, so a firewall must allow them.
	FromNodes bool
	// Bindable is set if the config key bindAddress limits the port to the node's address.
	Bindable bool
	// User names the component. Input.Ports fills it in.
	User string
}

// FixedPorts returns the Ports function of a component whose ports do not depend on the config.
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

// Child returns the process for one of Keelson's own programs, given its flags by name and the files that it reads at its start.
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
