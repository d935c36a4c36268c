package learner

import (
	"context"
	"strings"
	"testing"
	"testing/synctest"

	"keelson.dev/keelson/pkg/internal/cluster/nodeapi"
	"keelson.dev/keelson/pkg/internal/model/health"
	"keelson.dev/keelson/pkg/internal/platform/logtext"
	"keelson.dev/keelson/pkg/internal/platform/retry"
)

// story plays both the cluster and the member. Each request takes the next of answers; calls records what was done.
type story struct {
	answers []string
	calls   []string
}

func (s *story) next(call string) (answer string, err error) {
	s.calls = append(s.calls, call)
	switch answer, s.answers = s.answers[0], s.answers[1:]; answer {
	case "down":
		err = nodeapi.ErrUnavailable
	case "evicted":
		err = health.Problems{{Code: health.CodeLearnerEvicted}}
	case "removed":
		err = health.Problems{{Code: health.CodeRemoved}}
	}
	return answer, err
}

func (s *story) did(call string) error { s.calls = append(s.calls, call); return nil }

func (s *story) AddLearner(context.Context) (nodeapi.Membership, error) {
	answer, err := s.next("add")
	return nodeapi.Membership{Voter: answer == "voter", Peers: "peers"}, err
}
func (s *story) Promote(context.Context) error                    { _, err := s.next("promote"); return err }
func (s *story) Resume(context.Context) error                     { return s.did("resume") }
func (s *story) StartEmpty(_ context.Context, peers string) error { return s.did("empty:" + peers) }
func (s *story) Stop(context.Context) error                       { return s.did("stop") }
func (s *story) Explain(err error) error                          { return err }

func TestJoin(t *testing.T) {
	for _, test := range []struct {
		name           string
		begun          bool
		answers, calls string
		fails          bool
	}{
		{"at once", false, "ok ok", "add empty:peers promote", false},
		{"servers that are down are asked again", false, "down ok down down ok", "add add empty:peers promote promote promote", false},
		{"a voter never loses its data", true, "voter", "resume add resume", false},
		{"a learner starts over with none", true, "ok ok", "resume add empty:peers promote", false},
		{"an evicted learner stops, and asks again", false, "ok evicted ok ok", "add empty:peers promote stop add empty:peers promote", false},
		{"a refusal ends it before any data is touched", false, "removed", "add", true},
	} {
		synctest.Test(t, func(t *testing.T) {
			s := &story{answers: strings.Fields(test.answers)}
			err := Joiner{Cluster: s, Member: s, Begun: test.begun, Log: logtext.To(t.Output()),
				Await: func(ctx context.Context, _ string, try func(context.Context) error) error {
					return retry.Until(ctx, try)
				},
			}.Join(t.Context())
			if got := strings.Join(s.calls, " "); got != test.calls || (err != nil) != test.fails {
				t.Errorf("%s: got %q and %v, want %q", test.name, got, err, test.calls)
			}
		})
	}
}
