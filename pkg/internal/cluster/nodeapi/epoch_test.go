package nodeapi

import (
	"errors"
	"strings"
	"testing"
	"time"

	"keelson.dev/keelson/pkg/internal/model/clusterinfo"
	"keelson.dev/keelson/pkg/internal/model/pki"
	"keelson.dev/keelson/pkg/internal/model/token"
)

func TestOnlyTheClustersKeyOpensAStanding(t *testing.T) {
	r := newRig(t)
	r.starting.Store(true) // it needs no quorum
	var answer notice
	must(t, r.client(newKey(t)).post(t.Context(), r.url+epochRoute, token.Credential{}, notice{}, &answer))
	if content, err := r.Secrets.Unseal(sealedNotice, answer.Sealed); err != nil || !strings.Contains(string(content), `"epoch":7`) {
		t.Errorf("got %s, %v", content, err)
	}
	theirs, err := pki.NewSecrets(time.Now())
	must(t, err)
	if _, err := theirs.Unseal(sealedNotice, answer.Sealed); err == nil {
		t.Error("another cluster can read it")
	}
}

func TestAServerOfAnotherEpochAnswersNoNode(t *testing.T) {
	r := newRig(t)
	client, _ := r.join(clusterinfo.Agent, 2)
	client.InEpoch(5)
	if _, err := client.Follow(t.Context(), host(2)); !errors.Is(err, errOtherEpoch) || !errors.Is(err, ErrUnavailable) {
		t.Errorf("got %v", err)
	}
	if view, err := client.FollowAnywhere(t.Context(), host(2), clusterinfo.View{Epoch: 5}); err == nil {
		t.Errorf("an agent goes back to the epoch of a server that is not its own: %+v", view)
	}
	client.InEpoch(0)
	_, err := client.Follow(t.Context(), host(2))
	must(t, err)
}
