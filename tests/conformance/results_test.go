package conformance

import (
	"encoding/xml"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"strings"
	"sync"
	"testing"

	"github.com/google/renameio/v2"
)

const passed, failed, notRun = "passed", "failed", "skipped"

// result is a JUnit test case.
type result struct {
	Name    string  `xml:"name,attr"`
	Status  string  `xml:"status,attr"`
	Seconds float64 `xml:"time,attr"`
	// EarlierFailures counts the runs on this build in which it failed.
	EarlierFailures int     `xml:"earlier-failures,attr,omitempty"`
	Failure         *reason `xml:"failure"`
	Error           *reason `xml:"error"`
	Skipped         *reason `xml:"skipped"`
	Log             string  `xml:"system-err,omitempty"`
}

type reason struct {
	Message string `xml:"message,attr"`
	Detail  string `xml:",chardata"`
}

func (r result) why() string {
	for _, given := range []*reason{r.Failure, r.Error, r.Skipped} {
		if given != nil {
			return given.Message
		}
	}
	return ""
}

type junit struct {
	XMLName xml.Name `xml:"testsuites"`
	Suite   struct {
		Name string `xml:"name,attr"`
		// Build is the one that was tested.
		Build    string   `xml:"id,attr"`
		Tests    int      `xml:"tests,attr"`
		Failures int      `xml:"failures,attr"`
		Skipped  int      `xml:"skipped,attr"`
		Cases    []result `xml:"testcase"`
	} `xml:"testsuite"`
}

func readJUnit(path string) (report junit, err error) {
	content, err := os.ReadFile(path)
	if err == nil {
		err = xml.Unmarshal(content, &report)
	}
	return report, err
}

// specsIn reads a report of the suite, by name. Its own set-up and reporting are cases too, and are left out.
func specsIn(path string) (map[string]result, error) {
	report, err := readJUnit(path)
	specs := map[string]result{}
	for _, c := range report.Suite.Cases {
		if name, isSpec := strings.CutPrefix(c.Name, "[It] "); isSpec {
			c.Name = name[:max(0, strings.LastIndex(name, " ["))] // without its labels, which stand in it already
			specs[c.Name] = c
		}
	}
	return specs, err
}

// results are kept in a JUnit file that is whole at every moment, and from which another run goes on.
type results struct {
	path, name, build string
	specs             []string

	mu   sync.Mutex
	have map[string]result
}

// openResults takes over what an earlier run has found out about the same build.
func openResults(t *testing.T, path, name, build string, specs []string) *results {
	r := &results{path: path, name: name, build: build, specs: specs, have: map[string]result{}}
	for _, spec := range specs {
		r.have[spec] = result{Name: spec, Status: notRun, Skipped: &reason{Message: "it has not been tried yet"}}
	}
	earlier, err := readJUnit(path)
	if !errors.Is(err, fs.ErrNotExist) {
		must(t, err)
	}
	for _, c := range earlier.Suite.Cases {
		if _, wanted := r.have[c.Name]; wanted && earlier.Suite.Build == build {
			r.have[c.Name] = c
		}
	}
	return r
}

func (r *results) open() (specs []string) {
	for _, spec := range r.specs {
		if r.have[spec].Status != passed {
			specs = append(specs, spec)
		}
	}
	return specs
}

// add saves results, and returns a line of progress.
func (r *results) add(found ...result) (string, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, c := range found {
		before := r.have[c.Name]
		if c.EarlierFailures = before.EarlierFailures; before.Status == failed {
			c.EarlierFailures++
		}
		switch c.Status {
		case passed:
			c.Log = ""
		case notRun:
		default: // timed out, panicked, interrupted
			c.Status = failed
		}
		r.have[c.Name] = c
	}
	var report junit
	report.Suite.Name, report.Suite.Build, report.Suite.Tests = r.name, r.build, len(r.specs)
	count := map[string]int{}
	for _, spec := range r.specs {
		report.Suite.Cases = append(report.Suite.Cases, r.have[spec])
		count[r.have[spec].Status]++
	}
	report.Suite.Failures, report.Suite.Skipped = count[failed], count[notRun]
	content, err := xml.MarshalIndent(report, "", " ")
	if err == nil {
		err = renameio.WriteFile(r.path, append([]byte(xml.Header), content...), 0o644)
	}
	return fmt.Sprintf("of %d specs, %d passed, %d failed and %d have not run", len(r.specs), count[passed], count[failed], count[notRun]), err
}

func TestResultsAreResumedForTheSameBuildOnly(t *testing.T) {
	path, specs := t.TempDir()+"/junit.xml", []string{"a", "b", "c"}
	_, err := openResults(t, path, "set", "one", specs).add(result{Name: "a", Status: passed}, result{Name: "b", Status: "timedout"})
	must(t, err)
	if left := openResults(t, path, "set", "two", specs).open(); len(left) != 3 {
		t.Errorf("another build has only %q left", left)
	}
	resumed := openResults(t, path, "set", "one", specs)
	if left := fmt.Sprint(resumed.open()); left != "[b c]" {
		t.Errorf("the same build has %s left", left)
	}
	progress, err := resumed.add(result{Name: "b", Status: passed})
	must(t, err)
	if resumed.have["b"].EarlierFailures != 1 || progress != "of 3 specs, 2 passed, 0 failed and 1 have not run" {
		t.Errorf("%s, and b is %+v", progress, resumed.have["b"])
	}
}
