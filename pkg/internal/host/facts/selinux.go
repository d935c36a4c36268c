package facts

import (
	"os"
	"regexp"

	"github.com/opencontainers/selinux/go-selinux"

	"keelson.dev/keelson/pkg/internal/model/layout"
)

// SELinux is what a host has of it. Each field implies those before it.
type SELinux struct {
	// Policy names the one that is loaded, such as "targeted". It is empty without SELinux.
	Policy string
	// Module is set if that has Keelson's module, at this build's revision or a later one.
	Module bool
	// Containers is set if it also has the types for containers.
	Containers bool
}

// ReadSELinux asks the kernel. It needs root.
func ReadSELinux() (s SELinux) {
	if !selinux.GetEnabled() {
		return s
	}
	s.Policy = "targeted" // libselinux's default
	config, _ := os.ReadFile("/etc/selinux/config")
	if named := regexp.MustCompile(`(?m)^\s*SELINUXTYPE="?([\w.-]+)`).FindSubmatch(config); named != nil {
		s.Policy = string(named[1])
	}
	s.Module = selinux.SecurityCheckContext(layout.FileContext(layout.PolicyRevision)) == nil
	s.Containers = s.Module && selinux.SecurityCheckContext(layout.ProcessContext(layout.ControlType)) == nil
	return s
}
