package restartlock

import (
	"slices"
	"strings"
	"time"
)

// longestHold is how long a healthy server may keep the others waiting. Its supervisor may have died.
const longestHold = 10 * time.Minute

// situation is what a server that wants to restart knows of the other servers.
type situation struct {
	// holder is the other server that has the lock, if any, and heldFor how long it has had it.
	holder  string
	heldFor time.Duration
	// unwell names the other servers whose etcd or API server does not work.
	unwell []string
	// spare is set if the quorum holds without this server.
	spare bool
	// urgent is set if waiting would cost more: the server's etcd fails anyway, or its certificates are about to expire.
	urgent bool
}

// waitsFor says why the server must not restart yet, or "".
func (s situation) waitsFor() string {
	switch {
	case s.urgent:
		return ""
	case slices.Contains(s.unwell, s.holder):
		return s.holder + " has not come back from its restart"
	case s.holder != "" && s.heldFor < longestHold:
		return "it is the turn of " + s.holder
	case len(s.unwell) > 0 && !s.spare:
		return "the cluster would lose its quorum, since it is without " + strings.Join(s.unwell, ", ")
	}
	return ""
}
