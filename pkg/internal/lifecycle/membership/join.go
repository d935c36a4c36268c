// Package membership is a node's side of belonging to a cluster: joining it, entering its store, and following its changes.
package membership

import (
	"context"
	"crypto/x509"
	"fmt"
	"os"
	"slices"
	"sync"
	"time"

	"keelson.dev/keelson/pkg/internal/cluster/nodeapi"
	"keelson.dev/keelson/pkg/internal/host/facts"
	"keelson.dev/keelson/pkg/internal/host/nodestate"
	"keelson.dev/keelson/pkg/internal/model/clusterinfo"
	"keelson.dev/keelson/pkg/internal/model/health"
	"keelson.dev/keelson/pkg/internal/model/layout"
	"keelson.dev/keelson/pkg/internal/model/pki"
)

// Enroll makes a host that has passed preflight a node of the cluster that it has visited, and stores what the cluster gives it.
// The join counts only once the record is stored, which is the last step. beforeDone runs just before that.
func Enroll(ctx context.Context, l layout.Layout, visit *nodeapi.Visit, record nodestate.Record, key *pki.NodeKey, beforeDone func() error) error {
	if err := nodestate.SaveIdentity(l, &record, key); err != nil {
		return err
	}
	bundle, err := visit.Enroll(ctx, key, record.NodeName, record.Addresses())
	if err != nil {
		return err
	}
	if bundle != nil {
		// Any secrets that are here come from a join that was cut short, perhaps of another cluster.
		if err := os.RemoveAll(l.SecretsDir); err != nil {
			return err
		} else if err := nodestate.SaveSecrets(l, bundle.Secrets); err != nil {
			return err
		}
		for name, content := range bundle.Shared {
			if _, err := nodestate.SaveShared(l, name, content); err != nil {
				return err
			}
		}
	}
	if err := nodestate.SaveView(l, visit.View); err != nil {
		return err
	} else if err := beforeDone(); err != nil {
		return err
	}
	record.Join.Enrolled, record.Epoch = true, visit.View.Epoch
	return record.Save(l)
}

// Caller is a node as a client of the servers' node API.
type Caller struct {
	Layout layout.Layout
	Record nodestate.Record
	Key    *pki.NodeKey
	// Server is the config key.
	Server string
}

// Connect returns a client that calls the other servers, as the node remembers them at each request. It sends nothing yet.
func (c Caller) Connect(ca *x509.Certificate) (*nodeapi.Client, error) {
	view := nodestate.LoadView(c.Layout)
	client, err := nodeapi.NewClient(ca, c.Key, func() []string {
		var urls []string
		for _, server := range nodestate.LoadView(c.Layout).Servers {
			if server.Name != c.Record.NodeName {
				urls = append(urls, layout.URL(server.Address, layout.NodeAPIPort))
			}
		}
		// On a restored server that has data, the config may still name a server of the former cluster.
		if c.Server != "" && !slices.Contains(urls, c.Server) && (view.Branch == 0 || !c.Record.Created) {
			urls = append(urls, c.Server)
		}
		return urls
	})
	if err == nil && c.Record.Role == clusterinfo.Server {
		client.InEpoch(c.Record.Epoch)
	} else if err == nil {
		client.InEpoch(view.Epoch)
	}
	return client, err
}

// Signer returns the function by which an agent gets a certificate.
func (c Caller) Signer(ctx context.Context) func(request []byte) ([]byte, error) {
	// The cluster signs only for addresses that it knows of, so it is told of them first. If no server answers, one wait is enough.
	connect := sync.OnceValues(func() (*nodeapi.Client, error) {
		client, err := c.Connect(c.Record.CA())
		if err == nil {
			_, err = client.FollowAnywhere(ctx, c.Record.Addresses(), nodestate.LoadView(c.Layout))
		}
		return client, err
	})
	return func(request []byte) ([]byte, error) {
		client, err := connect()
		if err != nil {
			return nil, err
		}
		defer client.Close()
		return client.Sign(ctx, request)
	}
}

// CheckNotCloned keeps a copy of a server's disk from taking the place of that server, which still runs at its old address.
func (c Caller) CheckNotCloned(ctx context.Context, network facts.Network, secrets *pki.Secrets) error {
	view := nodestate.LoadView(c.Layout)
	known, found := view.Find(c.Record.NodeName)
	if _, here := network.Lookup(known.Address); !found || here {
		return nil
	}
	client, err := c.Connect(secrets.CA())
	if err != nil {
		return err
	}
	defer client.Close()
	if theirs, err := client.Standing(ctx, known.Address, secrets); err != nil || theirs.Server.Name != known.Name || theirs.Branch != view.Branch {
		return nil
	}
	return health.Problems{{
		Code: health.CodeClonedServer, Severity: health.Error, Message: fmt.Sprintf("this host has a copy of the disk of %s, which still runs at %s", known.Name, known.Address),
		Fix: "delete the copy with `keelson reset`; or make it a cluster of its own with `keelson repair quorum`",
	}}
}

// WasRemoved asks the servers that a node remembers whether it has been removed from their cluster. It is false if none answers in good time.
func WasRemoved(ctx context.Context, l layout.Layout, record nodestate.Record, ca *x509.Certificate) bool {
	key, err := nodestate.LoadNodeKey(l, &record)
	if err != nil {
		return false
	}
	client, err := Caller{Layout: l, Record: record, Key: key}.Connect(ca)
	if err != nil {
		return false
	}
	defer client.Close()
	ctx, cancel := context.WithTimeout(ctx, 3*time.Second)
	defer cancel()
	_, err = client.Follow(ctx, nil)
	return nodeapi.Refused(err) == health.CodeRemoved
}
