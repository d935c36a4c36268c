package nodeapi

import (
	"context"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net/http"
	"slices"
	"strings"

	"keelson.dev/keelson/pkg/internal/cluster/store"
	"keelson.dev/keelson/pkg/internal/model/token"
	"keelson.dev/keelson/pkg/internal/platform/payload"
)

// This file has the routes by which a node takes part in an upgrade of its cluster.

func (c *Cluster) report(ctx context.Context, who caller, in store.Report) (store.UpgradeRequest, error) {
	return c.Store.Report(ctx, who.keyID, in)
}

func (s *Server) sendBuild(w http.ResponseWriter, r *http.Request) {
	if id := r.PathValue("id"); payload.IsID(id) {
		http.ServeFile(w, r, s.Build(id))
		return
	}
	http.NotFound(w, r)
}

// Report tells the cluster which build the node runs, and returns the node's upgrade order.
func (c *Client) Report(ctx context.Context, report store.Report) (order store.UpgradeRequest, err error) {
	err = c.call(ctx, reportRoute, token.Credential{}, report, &order)
	return order, err
}

// Download gets a build from any server that has it. The caller must close body.
func (c *Client) Download(ctx context.Context, id string) (body io.ReadCloser, size int64, err error) {
	patient, servers := *c.http, slices.Clone(c.Servers())
	patient.Timeout = downloadTimeout
	rand.Shuffle(len(servers), func(i, j int) { servers[i], servers[j] = servers[j], servers[i] })
	var failures []string
	for _, server := range servers {
		request, err := http.NewRequestWithContext(ctx, http.MethodGet, server+buildsRoute+id, nil)
		if err != nil {
			return nil, 0, err
		}
		response, err := patient.Do(request)
		if err == nil && response.StatusCode == http.StatusOK {
			return response.Body, response.ContentLength, nil
		} else if err == nil {
			response.Body.Close()
			err = errors.New(server + " answers " + response.Status)
		}
		failures = append(failures, err.Error())
	}
	slices.Sort(failures)
	return nil, 0, fmt.Errorf("%w: %s", ErrUnavailable, strings.Join(failures, "; "))
}
