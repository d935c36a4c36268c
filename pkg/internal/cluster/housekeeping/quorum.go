package housekeeping

import (
	"fmt"
	"strings"

	"keelson.dev/keelson/pkg/internal/cluster/etcd"
	"keelson.dev/keelson/pkg/internal/model/health"
)

// QuorumProblems says which members etcd is without, and what that means. A lone member's failure is left to etcd's health check.
func QuorumProblems(quorum *health.Quorum) health.Problems {
	if quorum == nil || quorum.Voters < 2 || quorum.Healthy == quorum.Voters {
		return nil
	}
	var down []string
	for _, member := range quorum.Members {
		if !member.Healthy && member.Role != health.Learner {
			down = append(down, member.Name)
		}
	}
	if quorum.Held {
		return health.Problems{{
			Code: health.CodeEtcdMemberDown, Severity: health.Warning, Message: "etcd is without " + strings.Join(down, ", "),
			Fix: "bring that server back; or, if it is gone for good, run `keelson node remove` for it",
		}}
	}
	return health.Problems{{
		Code: health.CodeNoQuorum, Severity: health.Error, Fix: "bring the other servers back, in any order; pods keep running meanwhile. If they are gone for good, run `keelson repair quorum`",
		Message: fmt.Sprintf("etcd has no quorum, which takes %d of its %d servers, so the API does not work", etcd.Majority(quorum.Voters), quorum.Voters),
	}}
}
