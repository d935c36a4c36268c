package nodeapi

import (
	"context"
	"errors"
	"math/rand/v2"
	"net"
	"net/http"
	"slices"
	"strconv"
	"sync"

	"keelson.dev/keelson/pkg/internal/cluster/nodeapi/jsonroute"
	"keelson.dev/keelson/pkg/internal/platform/httpserver"
	"keelson.dev/keelson/pkg/internal/platform/tunnel"
)

// An agent keeps a channel open to one server. On it the roles are reversed: the server sends requests, and the agent answers. So
// an agent needs no open port.

// Channels holds the channels that agents have opened to this server. The zero value is ready for use.
type Channels struct {
	byKey sync.Map // its values are of type *http.ClientConn
}

// To returns the channel of the node with a key, or nil.
func (c *Channels) To(keyID string) http.RoundTripper {
	if channel, open := c.byKey.Load(keyID); open {
		return channel.(*http.ClientConn)
	}
	return nil
}

func (s *Server) holdChannel(w http.ResponseWriter, r *http.Request) {
	a, err := s.accept(r)
	if err == nil {
		ctx, cancel := context.WithTimeout(r.Context(), answerTimeout)
		_, _, err = a.cluster.identify(ctx, a.who)
		cancel()
	}
	if err != nil {
		jsonroute.Fail(w, err)
		return
	}
	conn := tunnel.Accept(w, r)
	if conn == nil {
		return
	}
	defer conn.Close()
	channel, closed, err := httpserver.Multiplex(r.Context(), conn)
	if err != nil {
		return
	}
	if earlier, had := s.Channels.byKey.Swap(a.who.keyID, channel); had {
		earlier.(*http.ClientConn).Close()
	}
	defer s.Channels.byKey.CompareAndDelete(a.who.keyID, channel)
	select {
	case <-closed:
	case <-r.Context().Done():
	}
}

// ServeChannel opens a channel to any server, and answers its requests until the channel breaks or ctx ends.
func (c *Client) ServeChannel(ctx context.Context, handler http.Handler) (err error) {
	servers := slices.Clone(c.Servers())
	rand.Shuffle(len(servers), func(i, j int) { servers[i], servers[j] = servers[j], servers[i] })
	for _, server := range servers {
		conn, failure := c.openChannel(ctx, server)
		if failure == nil {
			httpserver.ServeConn(ctx, conn, handler, httpserver.Options{Multiplexed: true})
			return nil
		}
		err = errors.Join(err, failure)
	}
	return errors.Join(ErrUnavailable, err)
}

func (c *Client) openChannel(ctx context.Context, server string) (net.Conn, error) {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, server+channelRoute, nil)
	if err != nil {
		return nil, err
	}
	c.setEpoch(request)
	return tunnel.Dial(c.http.Transport, request)
}

func (c *Client) setEpoch(request *http.Request) {
	if epoch := c.epoch.Load(); epoch != nil {
		request.Header.Set(epochHeader, strconv.FormatInt(*epoch, 10))
	}
}
