// Command bench measures Keelson on isolated sandbox hosts: `bench [FLAGS] [compare|scale|churn|dashboard]`.
//
// compare alternates with kubeadm, and with -against also with another keelson binary. scale sets small loads beside
// large ones, and churn the end of a long run beside its beginning. dashboard sets a server beside one without it.
package main

import (
	"cmp"
	"errors"
	"flag"
	"fmt"
	"log"
	"os"
	"time"

	"keelson.dev/keelson/tests/internal/rig"
)

type options struct {
	rounds               int
	settle, churn        time.Duration
	against, chart, only string
	baseline             bool
}

func main() {
	var o options
	flag.IntVar(&o.rounds, "rounds", 3, "how often all but churn measure")
	flag.DurationVar(&o.settle, "settle", 45*time.Second, "how long a cluster idles before it is looked at")
	flag.DurationVar(&o.churn, "churn", time.Hour, "how long churn lasts")
	flag.StringVar(&o.against, "against", "", "another keelson `file` to compare")
	flag.StringVar(&o.chart, "chart", "", "where compare draws its chart, as an SVG `file`")
	flag.BoolVar(&o.baseline, "baseline", true, "compare with kubeadm")
	flag.StringVar(&o.only, "only", "", "have compare measure, beyond the cold start, only one `part`: start, idle, writes, cut or pods")
	flag.Parse()
	if err := run(cmp.Or(flag.Arg(0), "compare"), o); err != nil {
		log.Fatal(err)
	}
}

func run(name string, o options) (err error) {
	benchmark := map[string]func(*rig.Build, options) error{"compare": compare, "scale": scale, "churn": churn, "dashboard": dashboard}[name]
	switch {
	case benchmark == nil || flag.NArg() > 1:
		return fmt.Errorf("give the flags, and then one of compare, scale, churn and dashboard; not %q", flag.Args())
	case o.rounds < 1:
		return errors.New("-rounds must be at least 1")
	case o.chart != "" && (!o.baseline || o.only != ""):
		return errors.New("-chart needs whole rounds, and the baseline")
	}
	build, err := rig.OpenBuild()
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, build.Close()) }()
	return benchmark(build, o)
}

func progress(format string, args ...any) {
	fmt.Fprintln(os.Stderr, time.Now().Format(time.TimeOnly), fmt.Sprintf(format, args...))
}
