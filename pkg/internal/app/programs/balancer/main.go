// Command balancer is the child of every node through which its components reach the API servers.
package main

import (
	"context"
	"fmt"
	"log"
	"os"
	"os/signal"
	"syscall"

	"keelson.dev/keelson/pkg/internal/network/apiproxy"
)

func main() {
	options, err := apiproxy.ParseArgs(os.Args[1:])
	if err != nil {
		fmt.Fprintln(os.Stderr, "balancer:", err)
		os.Exit(2)
	}
	options.Log = log.New(os.Stderr, "", log.LstdFlags|log.Lmicroseconds)
	ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGTERM, syscall.SIGINT)
	err = apiproxy.Run(ctx, options)
	stop()
	if err != nil {
		options.Log.Fatal(err)
	}
}
