package layout

import (
	"path/filepath"
	"slices"
)

// The SELinux types of packaging/selinux/keelson.cil, and those of the host's policy that it builds on.
const (
	// PolicyRevision is a type that the module has had since it last changed.
	PolicyRevision = "keelson_revision_1"

	ExecType   = "keelson_exec_t"
	SecretType = "keelson_secret_t"
	ConfType   = "keelson_conf_t"
	StateType  = "keelson_state_t"
	LogType    = "keelson_log_t"
	AuditType  = "keelson_audit_t"

	// PodFileType is that of a pod's own files, which also have its categories.
	PodFileType  = "container_file_t"
	podStateType = "container_var_lib_t"
	podLogType   = "container_log_t"

	RuntimeType = "keelson_runtime_t"
	ControlType = "keelson_control_t"
)

// FileContext is the whole SELinux label of a file of this type.
func FileContext(kind string) string { return "system_u:object_r:" + kind + ":s0" }

// ProcessContext is the same for a process.
func ProcessContext(kind string) string { return "system_u:system_r:" + kind + ":s0" }

// Label gives a path an SELinux type, and so all in it that has no Label of its own.
type Label struct {
	Path, Type string
	// Shallow leaves what a directory already holds as it is.
	Shallow bool
}

// Labels lists the node's labels, a directory before what is in it. What is made later takes its directory's.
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
	add(SecretType, l.KubeconfigDir, l.ImagesDir, l.ManifestsDir, l.RecoveryKey, l.OrderDir, l.WorkDir, filepath.Join(l.KubeletDir, "pki"))
	// Some of these are written before the data directory has its label.
	add(SecretType, slices.DeleteFunc(l.Owned(), func(path string) bool { return path == l.VersionsDir || path == l.BinDir || path == l.ContainerdRoot })...)
	add(ExecType, l.VersionsDir, l.BinDir)
	add(ConfType, l.ContainerdConfig, l.ResolvConf, l.CNIConfDir, l.RegistriesDir, l.PKI("ca.crt"), l.PKI("balancer.crt"), l.PKI("balancer.key"))
	add(StateType, l.ContainerdRoot, l.RunDir)
	add(LogType, l.LogDir)
	add(AuditType, l.AuditLogDir)
	return labels
}
