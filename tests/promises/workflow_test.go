package promises

import (
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
)

func TestTheWorkflowRunsEveryLongSuite(t *testing.T) {
	checkout := os.Getenv("KEELSON_TEST_BUILD")
	if checkout == "" {
		t.Skip("SKIPPED: `make test-api` runs this")
	}
	read := func(name string) string {
		text, err := os.ReadFile(filepath.Join(checkout, name))
		if err != nil {
			t.Fatal(err)
		}
		return string(text)
	}
	workflow := read(".github/workflows/ci.yml")
	suites := regexp.MustCompile(`(?m)^## (test-[\w-]+|soak|conformance):`).FindAllStringSubmatch(read("Makefile"), -1)
	if len(suites) == 0 {
		t.Fatal("the Makefile describes no suite")
	}
	for _, suite := range suites {
		if suite[1] != "test-api" && !strings.Contains(workflow, "- "+suite[1]+"\n") {
			t.Errorf("the workflow does not run %s", suite[1])
		}
	}
}
