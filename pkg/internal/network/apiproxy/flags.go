package apiproxy

import (
	"flag"
	"fmt"
	"io"
	"net/netip"
)

const usage = "usage: balancer --listen IP:PORT --backends FILE --ca FILE --cert FILE --key FILE"

// ParseArgs reads the program's command line. The caller sets Log.
func ParseArgs(args []string) (Options, error) {
	var o Options
	flags := flag.NewFlagSet("balancer", flag.ContinueOnError)
	flags.SetOutput(io.Discard)
	flags.StringVar(&o.Listen, "listen", "", "")
	flags.StringVar(&o.Backends, "backends", "", "")
	flags.StringVar(&o.CA, "ca", "", "")
	flags.StringVar(&o.Cert, "cert", "", "")
	flags.StringVar(&o.Key, "key", "", "")
	err := flags.Parse(args)
	if err == nil && flags.NArg() > 0 {
		err = fmt.Errorf("unexpected argument %q", flags.Arg(0))
	}
	flags.VisitAll(func(f *flag.Flag) {
		if err == nil && f.Value.String() == "" {
			err = fmt.Errorf("--%s is missing", f.Name)
		}
	})
	// Check the address now, because the balancer may not try to listen for a long while.
	if address, _ := netip.ParseAddrPort(o.Listen); err == nil && address.Port() == 0 {
		err = fmt.Errorf("--listen %q is not IP:PORT", o.Listen)
	}
	if err != nil {
		return Options{}, fmt.Errorf("%w\n%s", err, usage)
	}
	return o, nil
}
