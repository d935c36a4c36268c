package membership

import (
	"errors"
	"testing"

	"keelson.dev/keelson/pkg/internal/cluster/restartlock"
	"keelson.dev/keelson/pkg/internal/cluster/store"
	"keelson.dev/keelson/pkg/internal/cluster/store/storetest"
	"keelson.dev/keelson/pkg/internal/model/clusterinfo"
	"keelson.dev/keelson/pkg/internal/model/health"
	"keelson.dev/keelson/pkg/internal/platform/controller"
)

func TestANodePlansOnceForEachChange(t *testing.T) {
	var (
		follower = Follower{Restart: restartlock.Request{Board: new(health.Board)}}
		planned  = "a"
		plans    int
	)
	node := Node{
		Name: "own", Replan: func() { plans++ }, Restarts: func(clusterinfo.View) bool { return true },
		PlannedFor: func(view clusterinfo.View) bool { return view.Settings["key"] == planned },
	}
	for i, step := range []struct {
		planned, cluster string
		plans            int
		pending          bool
	}{{"a", "a", 0, false}, {"a", "b", 1, true}, {"a", "b", 1, true}, {"a", "c", 2, true}, {"c", "c", 2, false}, {"a", "c", 3, true}} {
		planned = step.planned
		err := follower.Sync(t.Context(), node, clusterinfo.View{Settings: clusterinfo.Settings{"key": step.cluster}})
		if plans != step.plans || errors.Is(err, controller.ErrPending) != step.pending {
			t.Errorf("step %d: %d plans, and %v", i, plans, err)
		}
	}
}

func TestTheLockIsKeptUntilTheServerHasSettled(t *testing.T) {
	db := store.New(new(storetest.Database))
	if _, err := db.Update(t.Context(), func(c *store.Contents) error { c.RestartLock = "own"; return nil }); err != nil {
		t.Fatal(err)
	}
	follower := Follower{Restart: restartlock.Request{Board: new(health.Board)}}
	for _, step := range []struct {
		settled bool
		holder  string
	}{{false, "own"}, {true, ""}} {
		_ = follower.Sync(t.Context(), Node{
			Name: "own", Lock: &restartlock.Server{Name: "own", Store: db},
			PlannedFor: func(clusterinfo.View) bool { return true }, Settled: func() bool { return step.settled },
		}, clusterinfo.View{RestartLock: "own"})
		if contents, err := db.Read(t.Context()); err != nil || contents.RestartLock != step.holder {
			t.Errorf("%+v: got %+v, %v", step, contents, err)
		}
	}
}
