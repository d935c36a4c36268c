package membership

import (
	"context"
	"slices"
	"time"

	"keelson.dev/keelson/pkg/internal/cluster/restartlock"
	"keelson.dev/keelson/pkg/internal/host/nodestate"
	"keelson.dev/keelson/pkg/internal/model/layout"
)

// askAgainAfter gives a new plan time to replace the certificates.
const askAgainAfter = 15 * time.Second

// Renewal has a node plan again when its certificates are due. That restarts its components, so servers take the restart lock.
type Renewal struct {
	Restart restartlock.Request

	asked time.Time
}

// Sync calls replan if the certificates are due and the node may restart. lock is nil on a node that needs none.
func (r *Renewal) Sync(ctx context.Context, l layout.Layout, due bool, lock *restartlock.Server, replan func()) {
	if !due {
		r.asked = time.Time{}
		r.Restart.Withdraw()
		return
	} else if time.Since(r.asked) < askAgainAfter {
		return
	}
	// Certificates that expire would cost more than the restart, and may be why another server does not answer.
	overdue := slices.ContainsFunc(nodestate.Certificates(l), func(c nodestate.Certificate) bool { return !c.Authority && len(c.Problem(time.Now())) > 0 })
	if r.Restart.Take(ctx, lock, overdue) {
		r.asked = time.Now()
		replan()
	}
}

// CheckAuthorities returns the problem of a CA that is about to expire, as its error. No renewal replaces a CA.
func CheckAuthorities(l layout.Layout) error {
	for _, certificate := range nodestate.Certificates(l) {
		if problems := certificate.Problem(time.Now()); len(problems) > 0 && certificate.Authority {
			return problems
		}
	}
	return nil
}
