package registryproxy

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"flag"
	"log/slog"
	"os"

	"keelson.dev/keelson/pkg/internal/model/component"
	"keelson.dev/keelson/pkg/internal/model/registries"
	"keelson.dev/keelson/pkg/internal/platform/httpserver"
	"keelson.dev/keelson/pkg/internal/platform/logtext"
)

// Main runs the child until a signal kills it; there is nothing to clean up. Main returns an exit code only if the child cannot run.
func Main() int {
	flags := flag.NewFlagSet(component.RegistryRelay, flag.ContinueOnError)
	config := flags.String("config", "", "the registries, as the node has rendered them")
	identity := flags.String("identity", "", "the certificate and key of both the relay and its one client")
	listen := flags.String("listen", "", "address to serve on")
	if flags.Parse(os.Args[1:]) != nil {
		return 2
	}
	logger := logtext.WithTime(os.Stderr)
	logger.Error("cannot serve", "error", run(*config, *identity, *listen, logger))
	return 1
}

func run(configPath, identityPath, address string, logger *slog.Logger) error {
	content, err := os.ReadFile(configPath)
	if err != nil {
		return err
	}
	var config registries.Config
	if err := json.Unmarshal(content, &config); err != nil {
		return err
	}
	mutual, err := MutualTLS(identityPath)
	if err != nil {
		return err
	}
	return httpserver.ListenAndServe(context.Background(), address, Handler(config, logger), httpserver.Options{TLS: mutual, Log: logger})
}

// MutualTLS returns the TLS config for either end of a connection to the relay.
func MutualTLS(identityPath string) (*tls.Config, error) {
	pair, err := tls.LoadX509KeyPair(identityPath, identityPath)
	if err != nil {
		return nil, err
	}
	own := x509.NewCertPool()
	own.AddCert(pair.Leaf)
	return &tls.Config{Certificates: []tls.Certificate{pair}, RootCAs: own, ClientCAs: own, ClientAuth: tls.RequireAndVerifyClientCert}, nil
}
