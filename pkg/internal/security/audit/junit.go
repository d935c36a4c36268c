package audit

import (
	"encoding/xml"
	"io"
)

// WriteJUnit writes the report as one test suite. A control that is manual or does not apply is skipped.
func (r Report) WriteJUnit(w io.Writer) error {
	type note struct {
		Message string `xml:"message,attr"`
		Text    string `xml:",chardata"`
	}
	type testCase struct {
		Name    string `xml:"name,attr"`
		Class   string `xml:"classname,attr"`
		Failure *note  `xml:"failure"`
		Skipped *note  `xml:"skipped"`
		Output  string `xml:"system-out,omitempty"`
	}
	type property struct {
		Name  string `xml:"name,attr"`
		Value string `xml:"value,attr"`
	}
	suite := struct {
		XMLName    xml.Name   `xml:"testsuite"`
		Name       string     `xml:"name,attr"`
		Tests      int        `xml:"tests,attr"`
		Failures   int        `xml:"failures,attr"`
		Skipped    int        `xml:"skipped,attr"`
		Properties []property `xml:"properties>property"`
		Cases      []testCase `xml:"testcase"`
	}{Name: "audit of " + r.Node, Tests: len(r.Controls)}
	for _, name := range r.Benchmarks {
		suite.Properties = append(suite.Properties, property{"benchmark", name})
	}
	for _, finding := range r.Controls {
		c := testCase{Name: finding.ID + " " + finding.Title, Class: r.Node}
		switch finding.Result {
		case "fail":
			c.Failure = &note{finding.Detail, finding.Fix}
			suite.Failures++
		case "manual", "not-applicable":
			c.Skipped = &note{finding.Result + ": " + finding.Detail, finding.Fix}
			suite.Skipped++
		default:
			c.Output = finding.Result + ": " + finding.Detail
		}
		suite.Cases = append(suite.Cases, c)
	}
	content, err := xml.MarshalIndent(suite, "", "  ")
	if err == nil {
		_, err = io.WriteString(w, xml.Header+string(content)+"\n")
	}
	return err
}
