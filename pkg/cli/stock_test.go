package cli_test

import (
	"flag"
	"fmt"
	"os"
	"reflect"
	"runtime"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"keelson.dev/keelson/pkg/cli"
	"keelson.dev/keelson/pkg/internal/app/upstream"
	"keelson.dev/keelson/pkg/internal/model/profile"
	"keelson.dev/keelson/pkg/internal/model/profile/flagcheck"
	"keelson.dev/keelson/pkg/internal/ops/toolsets"
	"keelson.dev/keelson/pkg/internal/security/cis"
	"keelson.dev/keelson/pkg/internal/security/selinux"
	"keelson.dev/keelson/pkg/internal/stacks/cilium"
	"keelson.dev/keelson/pkg/internal/stacks/coredns"
	"keelson.dev/keelson/pkg/internal/stacks/helmcharts"
	"keelson.dev/keelson/pkg/internal/stacks/ingress"
	"keelson.dev/keelson/pkg/internal/stacks/kubevip"
	"keelson.dev/keelson/pkg/internal/stacks/metricsserver"
	"keelson.dev/keelson/pkg/internal/stacks/metricstargets"
	"keelson.dev/keelson/pkg/internal/stacks/nodesettings"
	"keelson.dev/keelson/pkg/internal/stacks/storage"
)

var update = flag.Bool("update", false, "rewrite the list of the components' flags")

func funcNames[F any](functions ...F) (names []string) {
	for _, f := range functions {
		names = append(names, runtime.FuncForPC(reflect.ValueOf(f).Pointer()).Name())
	}
	return names
}

// describe has a line for each part that the options add.
func describe(options ...cli.Option) (lines []string) {
	d := cli.DistributionOf(options...)
	for _, s := range d.Stacks {
		lines = append(lines, fmt.Sprintln("stack", s.Name, funcNames(s.Render), s.OptIn, s.Replaceable, s.StaticPod, funcNames(s.Conditions...), funcNames(s.Controllers...)))
	}
	for _, p := range d.Profiles {
		lines = append(lines, "profile "+p.Name)
	}
	for _, c := range d.Checks {
		lines = append(lines, "check "+c.ID)
	}
	for _, set := range d.ToolSets {
		lines = append(lines, "tool set "+set.Name())
	}
	return append(lines, fmt.Sprint("the rest ", d.Name, d.Version, d.Commands, d.ConfigDefaults, d.Faults))
}

// This package is outside package cli, so the compiler holds it to the public options. TestStockStacksUseOnlyThePublicAPI, in
// the engine's package, does the same for the code of the stacks.
func TestStockCanBeBuiltFromPublicOptions(t *testing.T) {
	replaceable, optIn := cli.StackReplaceable(), cli.StackOptIn()
	rebuilt := describe(
		cli.WithStack("coredns", coredns.Render, cli.StackController(coredns.Spread), cli.StackController(coredns.Rescue)),
		cli.WithStack("kube-vip", kubevip.Render, cli.StackWhen(kubevip.Wanted), cli.StackStaticPod("pod.yaml")),
		cli.WithStack("cilium", cilium.Render, replaceable, cli.StackWhen(cilium.Wanted)),
		cli.WithStack("local-storage", storage.RenderLocal, replaceable, cli.StackController(storage.LocalController)),
		cli.WithStack("metrics-server", metricsserver.Render, replaceable, cli.StackController(metricsserver.Controller)),
		cli.WithStack("nfs", storage.RenderNFS, replaceable, optIn, cli.StackController(storage.NFSController)),
		cli.WithStack("ingress", ingress.Render, replaceable, optIn),
		cli.WithStack("control-plane-metrics", metricstargets.Render, replaceable, optIn),
		cli.WithStack("helm-charts", helmcharts.Render, replaceable),
		cli.WithStack("node-settings", nodesettings.Render),
		cli.WithProfile(cis.Profiles()...),
		cli.WithAuditCheck(slices.Concat(cis.Checks(), selinux.Checks())...),
		cli.WithToolSet(toolsets.All()...),
	)
	if diff := cmp.Diff(describe(cli.Stock()), rebuilt); diff != "" {
		t.Error(diff)
	}
}

func TestWithoutTakesOutOnePart(t *testing.T) {
	left := describe(cli.Stock(), cli.WithoutProfile("hardened"), cli.WithoutAuditCheck("1.2.1"), cli.WithoutStack("nfs"))
	gone := slices.DeleteFunc(describe(cli.Stock()), func(line string) bool { return slices.Contains(left, line) })
	if len(gone) != 3 || !strings.HasPrefix(gone[0], "stack nfs ") || gone[1] != "profile hardened" || gone[2] != "check 1.2.1" {
		t.Errorf("these are gone: %q", gone)
	}
}

func TestOptionsDecideWhetherTheProgramStarts(t *testing.T) {
	empty := func(cli.StackContext) (map[string][]byte, error) { return nil, nil }
	withFlag := func(name, value string) cli.Option {
		p := cli.CISProfile()
		p.Name, p.APIServerFlags = "mine", append(p.APIServerFlags, cli.ProfileFlag{Name: name, Value: value})
		return cli.WithProfile(p)
	}
	for name, c := range map[string]struct {
		option cli.Option
		flags  string
		want   int
	}{
		"a replaced opt-in stack can still be enabled": {cli.WithStack("ingress", empty), "--enable ingress", 0},
		"after WithoutStack it is not opt-in":          {cli.Combine(cli.WithoutStack("ingress"), cli.WithStack("ingress", empty)), "--enable ingress", 2},
		"coredns is not replaceable":                   {cli.WithStack("coredns", empty), "", 1},
		"a static pod with a component's name":         {cli.WithStack("kube-apiserver", empty, cli.StackStaticPod("pod.yaml")), "", 1},
		"a default profile":                            {cli.WithDefaultProfile("cis"), "", 0},
		"a default profile that was taken out":         {cli.Combine(cli.WithDefaultProfile("cis"), cli.WithoutProfile("cis")), "", 1},
		"a profile that was taken out":                 {cli.WithoutProfile("hardened"), "--profile hardened", 2},
		"taking out what is not there":                 {cli.WithoutAuditCheck("0.0"), "", 1},
		"a flag on top of cis":                         {withFlag("--request-timeout", "2m"), "", 0},
		"a misspelt flag":                              {withFlag("--request-timeuot", "2m"), "", 1},
		"a boolean flag without a value":               {withFlag("--profiling", ""), "", 1},
		"anonymous-auth on top of cis":                 {withFlag("--anonymous-auth", "false"), "", 1},
	} {
		if got := cli.Run(strings.Fields("acme config validate "+c.flags), cli.Stock(), c.option); got != c.want {
			t.Errorf("%s: exit code %d, want %d", name, got, c.want)
		}
	}
}

func TestTheListOfComponentFlagsIsCurrent(t *testing.T) {
	var lines []string
	flagsOf := upstream.Flags()
	for _, list := range profile.FlagLists(cli.Profile{}) {
		for name, isSwitch := range flagsOf(list.Program) {
			// kube-proxy adopts the process's global flags, and here those include the test's own.
			if strings.HasPrefix(name, "test.") || name == "update" {
				continue
			}
			line := list.Program + " --" + name
			if isSwitch {
				line += " switch"
			}
			lines = append(lines, line+"\n")
		}
	}
	slices.Sort(lines)
	current := strings.Join(lines, "")
	if *update {
		if err := os.WriteFile("../internal/model/profile/flagcheck/flags.txt", []byte(current), 0o644); err != nil {
			t.Fatal(err)
		}
	} else if diff := cmp.Diff(flagcheck.List, current); diff != "" {
		t.Errorf("the components' flags have changed; run this test with -update:\n%s", diff)
	}
}
