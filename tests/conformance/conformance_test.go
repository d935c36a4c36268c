// Package conformance runs specs of upstream's end-to-end suite against a cluster that has no route out.
//
// FOCUS is a regular expression that picks among a test's specs, and PROCS is how many run at once.
package conformance

import (
	"cmp"
	"encoding/json"
	"os"
	"os/exec"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"keelson.dev/keelson/tests/internal/rig"
)

const (
	// built is where `make specs` has put its programs, and where the reports go.
	built = ".build/specs/"
	suite = "e2e.test"

	conformance = `--ginkgo.focus=\[Conformance\]`
)

var build *rig.Build

func TestMain(m *testing.M) { os.Exit(rig.Main(m, &build)) }

func TestConformance(t *testing.T) {
	specs := selected(t, conformance)
	listed, err := rig.Output(exec.Command(build.Path(built+suite), "--list-conformance-tests"))
	must(t, err)
	if want := strings.Count(listed, "- testname:"); len(specs) != want {
		t.Fatalf("upstream lists %d conformance tests, and the filter selects %d", want, len(specs))
	}
	check(t, "conformance", 2, specs)
}

// TestQuick is for CI: specs that each take seconds, and that lean on what a distribution sets up.
func TestQuick(t *testing.T) {
	all := selected(t, conformance)
	var specs []string
	for _, part := range []string{
		"AdmissionWebhook [Privileged:ClusterAdmin] should mutate configmap",
		"Certificates API [Privileged:ClusterAdmin] should support CSR API operations",
		"ServiceAccounts should mount an API token into pods",
		"Deployment RollingUpdateDeployment should delete old pods and create new ones",
		"Job should run a job to completion when tasks sometimes fail and are locally restarted",
		"DNS should provide DNS for the cluster",
		"Services should be able to create a functioning NodePort service",
		"Pods should support remote command execution over websockets",
		"Security Context When creating a pod with privileged should run the container as unprivileged when false",
		"Sysctls [LinuxOnly] should support sysctls [",
		"EmptyDir volumes should support (non-root,0644,tmpfs)",
		"Projected combined should project all components",
		"ImageVolume",
		"Kubectl cluster-info should check",
	} {
		at := slices.IndexFunc(all, func(spec string) bool { return strings.Contains(spec, part) })
		if at < 0 {
			t.Fatalf("upstream no longer has %q", part)
		}
		specs = append(specs, all[at])
	}
	must(t, os.RemoveAll(build.Path(built+"quick.xml")))
	check(t, "quick", 1, specs)
}

func TestNetworkPolicy(t *testing.T) {
	filter := []string{"--ginkgo.focus=Netpol"}
	if socket, err := unix.Socket(unix.AF_INET, unix.SOCK_STREAM, unix.IPPROTO_SCTP); err == nil {
		must(t, unix.Close(socket))
	} else {
		t.Logf("SKIPPED: the specs marked [Feature:SCTPConnectivity], since this kernel opens no SCTP socket: %v", err)
		filter = append(filter, "--ginkgo.skip=Feature:SCTPConnectivity")
	}
	const withoutSCTP = 48
	specs := selected(t, filter...)
	if len(specs) < withoutSCTP {
		t.Fatalf("%q selects only %d specs", filter, len(specs))
	}
	check(t, "network-policy", 1, specs)
}

// check has every one of the specs pass, in this run or in an earlier one on the same build.
func check(t *testing.T, name string, agents int, specs []string) {
	procs, err := strconv.Atoi(cmp.Or(os.Getenv("PROCS"), "4"))
	if err != nil || procs < 1 {
		t.Fatalf("PROCS must be a number from 1 up, not %q", os.Getenv("PROCS"))
	}
	if pattern := os.Getenv("FOCUS"); pattern != "" {
		focus, err := regexp.Compile(pattern)
		must(t, err)
		if specs = slices.DeleteFunc(specs, func(spec string) bool { return !focus.MatchString(spec) }); len(specs) == 0 {
			t.Fatalf("FOCUS=%s selects no spec", pattern)
		}
		name += "-focus"
	}
	out, err := rig.Output(exec.Command(build.Keelson, "version", "-o", "json"))
	must(t, err)
	var version struct{ Build string }
	must(t, json.Unmarshal([]byte(out), &version))

	r := openResults(t, build.Path(built+name+".xml"), name, version.Build, specs)
	if left := len(r.open()); left < len(specs) {
		t.Logf("%d specs have passed on this build before; delete %s to run them again", len(specs)-left, r.path)
	}
	if len(r.open()) > 0 {
		run(t, newCluster(t, agents), r, procs)
	}
	for _, spec := range specs {
		if have := r.have[spec]; have.Status != passed {
			t.Errorf("%s: %s: %.500s", have.Status, spec, have.why())
		} else if have.EarlierFailures > 0 {
			t.Logf("PASSED ONLY AT TRY %d: %s", have.EarlierFailures+1, spec)
		}
	}
	progress, err := r.add()
	must(t, err)
	t.Logf("%s; the report is %s", progress, r.path)
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
