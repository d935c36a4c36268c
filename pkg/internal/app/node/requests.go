package node

import (
	"errors"
	"sync"

	"keelson.dev/keelson/pkg/internal/cluster/nodeapi"
	"keelson.dev/keelson/pkg/internal/cluster/store"
	"keelson.dev/keelson/pkg/internal/lifecycle/control"
	"keelson.dev/keelson/pkg/internal/model/config"
	"keelson.dev/keelson/pkg/internal/model/health"
)

// cause is a reason to plan again.
type cause struct {
	// code and doing are those of the problem if that fails.
	code  health.Code
	doing string
	// reread is set if the config is to be read again.
	reread bool
	// dropIns is set if only containerd's usual drop-ins are to be read again.
	dropIns bool
}

func reloadAsked() cause {
	return cause{code: health.CodeReloadFailed, doing: "reloading the config", reread: true}
}
func dropInsChanged() cause {
	return cause{code: health.CodeDropInsFailed, doing: "following a change in " + config.UsualContainerdDropIns, dropIns: true}
}
func hostChanged() cause {
	return cause{code: health.CodeHostChangeFailed, doing: "following a change of the host's address or DNS servers"}
}
func settingsChanged() cause {
	return cause{code: health.CodeSettingsChangeFailed, doing: "following a change of the cluster's settings"}
}
func nodeSettingsChanged() cause {
	return cause{code: health.CodeSettingsChangeFailed, doing: "following a change of the node's NodeSettings"}
}

func renewalDue() cause {
	return cause{code: health.CodeRenewalFailed, doing: "renewing the node's certificates"}
}
func commitGoesOn() cause {
	return cause{code: health.CodeCommitFailed, doing: "going on with the upgrade's commit"}
}
func takenBack() cause {
	return cause{code: health.CodeTakeBackFailed, doing: "going back to what last worked"}
}

// failure is a change that has broken the node.
type failure struct {
	run *run
	why string
}

// requests is how steps, tasks and commands reach the supervisor's main loop.
type requests struct {
	// plans has room for every cause, and queued holds those that are in it.
	plans  chan cause
	queued *sync.Map
	// reloads carries the requests of `keelson reload`, each with the way to answer it.
	reloads          chan chan<- control.Reloaded
	broken           chan failure
	restart, removed chan struct{}
}

func newRequests() requests {
	return requests{
		plans: make(chan cause, 16), queued: new(sync.Map), reloads: make(chan chan<- control.Reloaded), broken: make(chan failure),
		restart: make(chan struct{}, 1), removed: make(chan struct{}, 1),
	}
}

// replan asks for a new plan. It never blocks, and a cause that is waiting already is not added again.
func (r *requests) replan(why cause) {
	if _, waiting := r.queued.LoadOrStore(why, nil); !waiting {
		r.plans <- why
	}
}

func (r *requests) taken(why cause) { r.queued.Delete(why) }

func (r *requests) restartSupervisor() { signal(r.restart) }

// stopIfRemoved stops the node if an error says that it was removed from its cluster. It returns any other error.
func (r *requests) stopIfRemoved(err error) error {
	if refusal, is := errors.AsType[*store.Refusal](err); is && refusal.Code == health.CodeRemoved || nodeapi.Refused(err) == health.CodeRemoved {
		signal(r.removed)
		return nil
	}
	return err
}

func signal(to chan<- struct{}) {
	select {
	case to <- struct{}{}:
	default:
	}
}
