package facts

import (
	"os"
	"regexp"

	"github.com/opencontainers/selinux/go-selinux"

	"keelson.dev/keelson/pkg/internal/model/layout"
)

// SELinux describes the host's SELinux support. Each field implies the fields before it.
type SELinux struct {
	// Policy names the loaded policy, such as "targeted". It is empty without SELinux.
	Policy string
	// Module is set if the policy has Keelson's module, at this build's revision or later.
	Module bool
	// Containers is set if the policy also has the types for containers.
	Containers bool
}

// ReadSELinux asks the kernel about its SELinux policy. It needs root.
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
