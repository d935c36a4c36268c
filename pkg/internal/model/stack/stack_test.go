package stack

import (
	"fmt"
	"testing"
)

func renders(file string) Func {
	return func(Context) (map[string][]byte, error) { return map[string][]byte{file: nil}, nil }
}

func TestAReplacementKeepsTheConditionsAndDropsTheController(t *testing.T) {
	stock := Definition{
		Name: "net", Render: renders("stock"), Replaceable: true, OptIn: true, StaticPod: "pod.yaml",
		Conditions:  []Condition{func(s Settings) bool { return s.PodNetwork == "cilium" }},
		Controllers: []ControllerFunc{func(ControllerEnv) Controller { return Controller{} }},
	}
	own := Definition{Name: "net", Render: renders("own"), Conditions: []Condition{func(s Settings) bool { return s.Profile != "cis" }}}
	ownReplaceable := own
	ownReplaceable.Replaceable = true
	for name, given := range map[string][]Definition{"after": {stock, own}, "before": {own, stock}, "itself replaceable": {stock, ownReplaceable}} {
		all := Replace(given)
		if len(all) != 1 {
			t.Fatalf("%s: got %d stacks", name, len(all))
		}
		got := all[0]
		if files, _ := got.Render(Context{}); fmt.Sprint(files) != "map[own:[]]" || got.StaticPod != "" || got.Controllers != nil {
			t.Errorf("%s: part of the stock stack is left: %v, %+v", name, files, got)
		}
		for _, c := range []struct {
			settings Settings
			enabled  []string
			want     bool
		}{
			{Settings{PodNetwork: "cilium"}, []string{"net"}, true},
			{Settings{PodNetwork: "cilium"}, nil, false},
			{Settings{PodNetwork: "flannel"}, []string{"net"}, false},
			{Settings{PodNetwork: "cilium", Profile: "cis"}, []string{"net"}, false},
			{Settings{PodNetwork: "cilium", Disabled: []string{"net"}}, []string{"net"}, false},
		} {
			if got.Wanted(c.settings, c.enabled) != c.want {
				t.Errorf("%s: %+v: got %t", name, c, !c.want)
			}
		}
	}
}

func TestWrongStacksAreRefused(t *testing.T) {
	render := renders("a")
	good := Definition{Name: "mine", Render: render}
	replaceable := Definition{Name: "mine", Render: render, Replaceable: true}
	for _, c := range []struct {
		stacks []Definition
		want   string
	}{
		{[]Definition{replaceable, good, {Name: "etcd", Render: render}}, "<nil>"},
		{[]Definition{good, good}, `stack "mine": the name is taken`},
		{[]Definition{replaceable, good, good}, `stack "mine": the name is taken`},
		{[]Definition{{Name: "access", Render: render}}, `stack "access": the name is taken`},
		{[]Definition{{Name: "Mine", Render: render}}, `stack "Mine": its name must be a DNS label`},
		{[]Definition{{Name: "mine"}}, `stack "mine": its function is nil`},
		{[]Definition{{Name: "mine", Render: render, Conditions: []Condition{nil}}}, `stack "mine": its condition is nil`},
		{[]Definition{{Name: "mine", Render: render, Controllers: []ControllerFunc{nil}}}, `stack "mine": its controller is nil`},
		{[]Definition{{Name: "etcd", Render: render, StaticPod: "a"}}, `stack "etcd": its static pod would have the name of one of the node's components`},
	} {
		if got := fmt.Sprint(Validate(Replace(c.stacks), []string{"access"}, []string{"etcd"})); got != c.want {
			t.Errorf("got %s, want %s", got, c.want)
		}
	}
}

func TestCallTurnsFaultsIntoErrors(t *testing.T) {
	given := map[string]any{"size": 1}
	for want, render := range map[string]Func{
		"the stack has a bug: oops":                           func(Context) (map[string][]byte, error) { panic("oops") },
		"it takes no values; change its objects with patches": renders("a"),
		`unknown field "size"; its values are: count`: func(c Context) (map[string][]byte, error) {
			return nil, c.DecodeValues(&struct {
				Count int `json:"count"`
			}{})
		},
	} {
		if _, err := Call(render, Context{}, given); fmt.Sprint(err) != want {
			t.Errorf("got %v, want %s", err, want)
		}
	}
}
