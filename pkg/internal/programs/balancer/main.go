// Command balancer runs a node's local balancer. It is a program of its own, in the payload, so that it
// outlives the supervisor and stays small.
package main

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"flag"
	"fmt"
	"log"
	"net"
	"os"
	"os/signal"
	"syscall"

	"keelson.dev/keelson/pkg/internal/balancer"
)

func main() {
	listen := flag.String("listen", "", "address to accept connections on")
	backend := flag.String("backend", "", "address of the API server")
	ca := flag.String("ca", "", "file with the cluster's CA certificate")
	flag.Parse()
	if err := run(*listen, *backend, *ca); err != nil {
		log.Fatal(err)
	}
}

func run(listen, backend, caFile string) error {
	ca, err := os.ReadFile(caFile)
	if err != nil {
		return err
	}
	roots := x509.NewCertPool()
	if !roots.AppendCertsFromPEM(ca) {
		return fmt.Errorf("%s holds no certificate", caFile)
	}
	listener, err := net.Listen("tcp", listen)
	if err != nil {
		return err
	}
	ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGINT, syscall.SIGTERM)
	defer stop()
	log.Printf("forwarding %s to %s", listen, backend)
	b := balancer.Balancer{Backend: backend, TLS: &tls.Config{RootCAs: roots}, Hold: balancer.DefaultHold}
	return b.Serve(ctx, listener)
}
