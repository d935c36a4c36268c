// Package cri inspects and stops a node's pods through the container runtime. It needs neither the kubelet nor the API server.
package cri

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/status"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"keelson.dev/keelson/pkg/internal/platform/retry/reconnect"
)

const maxMessageSize = 16 << 20

// Runtime is a connection to containerd. It reconnects by itself.
type Runtime struct {
	conn *grpc.ClientConn
	api  runtimeapi.RuntimeServiceClient
}

// Connect prepares a connection to the socket, which need not exist yet.
func Connect(socket string) (*Runtime, error) {
	conn, err := grpc.NewClient("unix://"+socket,
		grpc.WithTransportCredentials(insecure.NewCredentials()), // a socket that only root can open
		grpc.WithDefaultCallOptions(grpc.MaxCallRecvMsgSize(maxMessageSize), grpc.MaxCallSendMsgSize(maxMessageSize)),
		reconnect.Promptly())
	if err != nil {
		return nil, err
	}
	return &Runtime{conn: conn, api: runtimeapi.NewRuntimeServiceClient(conn)}, nil
}

// Conn returns the gRPC connection, for containerd's other services.
func (r *Runtime) Conn() *grpc.ClientConn { return r.conn }

// Close ends the connection.
func (r *Runtime) Close() error { return r.conn.Close() }

// Check succeeds when the runtime can run containers.
func (r *Runtime) Check(ctx context.Context) error {
	answer, err := r.api.Status(ctx, &runtimeapi.StatusRequest{})
	if err != nil {
		return fmt.Errorf("containerd does not answer: %s", status.Convert(err).Message())
	}
	if !slices.ContainsFunc(answer.GetStatus().GetConditions(), func(c *runtimeapi.RuntimeCondition) bool {
		return c.GetType() == runtimeapi.RuntimeReady && c.GetStatus()
	}) {
		return errors.New("containerd is not ready")
	}
	return nil
}
