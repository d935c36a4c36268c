package node

import (
	"context"
	"crypto/x509"
	"time"

	"keelson.dev/keelson/pkg/internal/cluster/nodeapi"
	"keelson.dev/keelson/pkg/internal/cluster/store"
	"keelson.dev/keelson/pkg/internal/host/nodestate"
	"keelson.dev/keelson/pkg/internal/model/layout"
)

// WasRemoved asks the servers that a node remembers whether it has been removed from their cluster. It is false if none answers in good time.
func WasRemoved(ctx context.Context, l layout.Layout, record nodestate.Record, ca *x509.Certificate) bool {
	key, err := nodestate.LoadNodeKey(l, &record)
	if err != nil {
		return false
	}
	client, err := (&Survey{Layout: l, record: record, key: key}).nodeAPI(ca)
	if err != nil {
		return false
	}
	defer client.Close()
	ctx, cancel := context.WithTimeout(ctx, 3*time.Second)
	defer cancel()
	_, err = client.Follow(ctx, nil)
	return nodeapi.Refused(err) == store.CodeRemoved
}
