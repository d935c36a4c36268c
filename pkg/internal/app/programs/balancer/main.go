// Command balancer is the child of every node through which its components reach the API servers.
package main

import (
	"context"
	"fmt"
	"os"
	"os/signal"
	"syscall"

	"keelson.dev/keelson/pkg/internal/network/apiproxy"
	"keelson.dev/keelson/pkg/internal/platform/logtext"
)

func main() {
	options, err := apiproxy.ParseArgs(os.Args[1:])
	if err != nil {
		fmt.Fprintln(os.Stderr, "balancer:", err)
		os.Exit(2)
	}
	options.Log = logtext.WithTime(os.Stderr)
	ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGTERM, syscall.SIGINT)
	err = apiproxy.Run(ctx, options)
	stop()
	if err != nil {
		options.Log.Error(err.Error())
		os.Exit(1)
	}
}
