package netpol

import (
	"encoding/xml"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
)

// selectedSpecs asks the suite what a filter selects. A dry run needs no cluster.
func selectedSpecs(t *testing.T, filter []string) []string {
	report := filepath.Join(t.TempDir(), "junit.xml")
	args := []string{"--ginkgo.dry-run", "--ginkgo.junit-report=" + report}
	for _, flag := range filter {
		args = append(args, "--ginkgo."+strings.TrimPrefix(flag, "--"))
	}
	if out, err := exec.Command(build.Path(built+"suite.test"), args...).CombinedOutput(); err != nil {
		t.Fatalf("list the specs: %v\n%s", err, out)
	}
	junit, err := os.ReadFile(report)
	must(t, err)
	return passedSpecs(t, junit)
}

func passedSpecs(t *testing.T, junit []byte) (names []string) {
	var report struct {
		Cases []struct {
			Name   string `xml:"name,attr"`
			Status string `xml:"status,attr"`
		} `xml:"testsuite>testcase"`
	}
	must(t, xml.Unmarshal(junit, &report))
	for _, c := range report.Cases {
		// The suite's own set-up and reporting are listed as cases too.
		if name, isSpec := strings.CutPrefix(c.Name, "[It] "); isSpec && c.Status == "passed" {
			names = append(names, name)
		}
	}
	return names
}
