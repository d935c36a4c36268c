package components

import (
	"slices"
	"testing"

	"keelson.dev/keelson/pkg/internal/plan/render"
)

func TestEveryDescriptorIsWhole(t *testing.T) {
	var earlier []string
	for _, c := range All() {
		switch {
		case slices.Contains(earlier, c.Name) || c.Name == "":
			t.Errorf("%q: the name is taken or missing", c.Name)
		case (c.Process == nil) == (c.StaticPod == nil):
			t.Errorf("%s: set one of Process and StaticPod", c.Name)
		case c.Process != nil && len(c.Name) > 15:
			t.Errorf("%s: the kernel would cut the name short, and `keelson stop` would not find the process", c.Name)
		case c.Check == nil || c.Start < render.BeforeKubelet || c.Start > render.OwnStep:
			t.Errorf("%s: Check or Start is missing", c.Name)
		case c.Start == render.AfterAPIServer && !c.ServerOnly:
			t.Errorf("%s: an agent has no API server to wait for", c.Name)
		case c.Program.Upstream != "" && c.Program.Main != nil:
			t.Errorf("%s: set only one of Upstream and Main", c.Name)
		}
		for _, need := range c.Needs {
			if !slices.Contains(earlier, need) {
				t.Errorf("%s needs %q, which does not stand before it", c.Name, need)
			}
		}
		earlier = append(earlier, c.Name)
	}
}
