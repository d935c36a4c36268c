package component

import (
	"context"
	"net/netip"
)

// Prober is what a component's health check can ask. None of its requests takes a proxy.
type Prober interface {
	// Get sends a request with the node's credentials.
	Get(ctx context.Context, url string) (status int, body []byte, err error)
	// Answers fails unless the URL answers 200. Its error names the checks that a Kubernetes endpoint lists as failing.
	Answers(ctx context.Context, url string) error
	// Dial fails unless the TCP port takes a connection.
	Dial(ctx context.Context, address netip.Addr, port uint16) error
	// Runtime asks the container runtime, and Etcd the server's own member.
	Runtime(context.Context) error
	Etcd(context.Context) error
	// Servers lists the addresses of the servers that the node knows now.
	Servers() []netip.Addr
}
