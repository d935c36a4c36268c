package trial

import (
	"slices"
	"strings"
	"time"
)

// longestTurn is how long a server that works may keep the others waiting. Its supervisor may have died.
const longestTurn = 10 * time.Minute

// Restart is a server's wish to restart its control plane by itself, and how the other servers are.
type Restart struct {
	// Holder is the other server whose turn it is, if any, and HeldFor how long that has been so.
	Holder  string
	HeldFor time.Duration
	// Unwell names the other servers whose etcd or API server does not work.
	Unwell []string
	// Spare is set if the quorum holds without this server.
	Spare bool
	// Urgent is set if waiting would cost more: the server's etcd fails anyway, or its certificates are about to expire.
	Urgent bool
}

// WaitsFor says why the server must not restart yet, or "".
func (r Restart) WaitsFor() string {
	switch {
	case r.Urgent:
		return ""
	case slices.Contains(r.Unwell, r.Holder):
		return r.Holder + " has not come back from its restart"
	case r.Holder != "" && r.HeldFor < longestTurn:
		return "it is the turn of " + r.Holder
	case len(r.Unwell) > 0 && !r.Spare:
		return "the cluster would lose its quorum, since it is without " + strings.Join(r.Unwell, ", ")
	}
	return ""
}
