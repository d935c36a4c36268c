package layout

import (
	"path/filepath"
	"slices"
)

// The SELinux types that packaging/selinux/keelson.cil defines, and the types of the host's policy that it builds on.
const (
	// PolicyRevision is a marker type that was added at the module's last change. A host without this type has an older module.
	PolicyRevision = "keelson_revision_1"

	ExecType   = "keelson_exec_t"
	SecretType = "keelson_secret_t"
	ConfType   = "keelson_conf_t"
	StateType  = "keelson_state_t"
	LogType    = "keelson_log_t"
	AuditType  = "keelson_audit_t"

	// PodFileType is the type of a pod's own files. Those files also have the pod's categories.
	PodFileType  = "container_file_t"
	podStateType = "container_var_lib_t"
	podLogType   = "container_log_t"

	RuntimeType = "keelson_runtime_t"
	ControlType = "keelson_control_t"
)

// FileContext returns the full SELinux label of a file of this type.
func FileContext(kind string) string { return "system_u:object_r:" + kind + ":s0" }

// ProcessContext returns the full SELinux label of a process of this type.
func ProcessContext(kind string) string { return "system_u:system_r:" + kind + ":s0" }

// Label gives an SELinux type to a path, and to everything below the path that has no Label of its own.
type Label struct {
	Path, Type string
	// Shallow labels only the directory, and not its existing contents.
	Shallow bool
}

// Labels lists the node's labels, each directory before its contents. A file that is created later inherits its directory's label.
func (l Layout) Labels() []Label {
	labels := []Label{{Path: l.DataDir, Type: SecretType, Shallow: true}, {Path: l.VolumesDir, Type: StateType, Shallow: true}}
	add := func(kind string, paths ...string) {
		for _, path := range paths {
			labels = append(labels, Label{Path: path, Type: kind})
		}
	}
	add(podStateType, l.KubeletDir, l.CNICacheDir)
	add(podLogType, l.PodLogDir, l.PodLogLinkDir)
	add(ConfType, l.ConfDir) // where registries' certificates often are
	add(SecretType, filepath.Join(l.ConfDir, "token"), filepath.Join(l.ConfDir, "config.yaml"), filepath.Join(l.ConfDir, "config.yaml.d"))
	add(SecretType, l.KubeconfigDir, l.ImagesDir, l.ManifestsDir, l.RecoveryKey, l.PendingDir, l.WorkDir, filepath.Join(l.KubeletDir, "pki"))
	// Some of these are written before the data directory has its label.
	add(SecretType, slices.DeleteFunc(l.Owned(), func(path string) bool { return path == l.VersionsDir || path == l.BinDir || path == l.ContainerdRoot })...)
	add(ExecType, l.VersionsDir, l.BinDir)
	add(ConfType, l.ContainerdConfig, l.ResolvConf, l.CNIConfDir, l.RegistriesDir, l.PKI("ca.crt"), l.PKI("balancer.crt"), l.PKI("balancer.key"))
	add(StateType, l.ContainerdRoot, l.RunDir)
	add(LogType, l.LogDir)
	add(AuditType, l.AuditLogDir)
	return labels
}
