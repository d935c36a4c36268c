package cli

import "keelson.dev/keelson/pkg/internal/security/audit"

// AuditCheck is one control: an ID without spaces, a Title that says what should hold, the Fix, maybe its Benchmark, and Run. Run looks
// at the running node and changes nothing. Checks run side by side. A check that takes longer than 30 seconds fails.
type AuditCheck = audit.Check

// AuditEnv is the node under audit: its Layout, whether it is a Server, a Clientset (an administrator's on a server,
// the kubelet's on an agent), and Process, which finds a running component by its name in `keelson status`.
type AuditEnv = audit.Env

// AuditProcess is a component as it runs: its PID, and its Args as the kernel has them.
type AuditProcess = audit.Process

// AuditVerdict is a Result with its evidence in Detail, which must hold no secret.
type AuditVerdict = audit.Verdict

// AuditResult is the outcome of a check. Its zero value counts as a failure.
type AuditResult = audit.Result

// The results. Only AuditFail makes the audit exit with 1.
const (
	AuditPass          = audit.Pass
	AuditFail          = audit.Fail
	AuditWarn          = audit.Warn
	AuditManual        = audit.Manual
	AuditNotApplicable = audit.NotApplicable
)
