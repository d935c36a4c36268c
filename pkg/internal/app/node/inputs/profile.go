package inputs

import (
	"fmt"
	"os"
	"strings"

	"keelson.dev/keelson/pkg/internal/model/health"
	"keelson.dev/keelson/pkg/internal/model/profile"
)

func checkProfile(in *Inputs) {
	refuse := func(fix, format string, args ...any) {
		in.Problems = append(in.Problems, health.Problem{Code: health.CodeProfile, Severity: health.Error, Message: fmt.Sprintf(format, args...), Fix: fix})
	}
	chosen, known := profile.Find(in.Build.Profiles, in.Spec.Profile)
	if !known {
		refuse("install the cluster's own file, with the line that `keelson token create --print-install` prints on a server",
			"the cluster has the profile %s, which is not in this build", in.Spec.Profile)
	}
	if chosen.RequiresSELinux && in.Spec.SELinux != nil && !*in.Spec.SELinux {
		refuse("take that out, or choose another profile", "the profile %s requires SELinux, and selinux is false (%s)", chosen.Name, in.Config.Origin("selinux"))
	}
	if chosen.RequiresOperator && !in.Choices().Operator() {
		refuse("take that out, or choose another profile", "the profile %s requires the operator, and operator is false (%s)", chosen.Name, in.Config.Origin("operator"))
	}
	if chosen.RequiresSELinux && in.Spec.RuntimeEndpoint != "" {
		in.warn(health.CodeOwnRuntime, "see that its config has enable_selinux = true", "the profile "+chosen.Name+" requires SELinux, and containerd is your own")
	}
	if chosen.ContainerdConfig != nil && in.Spec.RuntimeEndpoint != "" {
		in.warn(health.CodeOwnRuntime, "put the same settings into its config", "the profile "+chosen.Name+" configures containerd, and containerd is your own")
	}
	for _, mount := range chosen.APIServerMounts {
		if _, err := os.Stat(mount.Path); err != nil && in.IsServer() {
			refuse("create it, or choose another profile", "the profile %s mounts %s into the API server: %v", chosen.Name, mount.Path, err)
		}
	}
	if weakened := profile.Weakened(chosen, in.Spec); len(weakened) > 0 {
		in.warn(health.CodeProfileWeakened, "take them out, unless that is meant; `keelson audit` shows the effect",
			fmt.Sprintf("these arguments override what the profile %s relies on: %s", chosen.Name, strings.Join(weakened, ", ")))
	}
}
