package node

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"

	"keelson.dev/keelson/pkg/internal/host/nodestate"
	"keelson.dev/keelson/pkg/internal/model/config"
	"keelson.dev/keelson/pkg/internal/model/health"
	"keelson.dev/keelson/pkg/internal/model/layout"
)

// Reloaded is the supervisor's answer to a reload, which it gives as soon as it has a new plan or cannot make one.
type Reloaded struct {
	// Changed names the keys whose values are new.
	Changed []string `json:"changed,omitempty"`
	// Failure says why the node runs on as it was. WrongConfig is set if the config alone is the reason.
	Failure     string `json:"failure,omitempty"`
	WrongConfig bool   `json:"wrongConfig,omitempty"`
}

func answerOf(changed []string, err error) Reloaded {
	if err == nil {
		return Reloaded{Changed: changed}
	}
	problems, _ := errors.AsType[health.Problems](err)
	return Reloaded{Failure: err.Error(), WrongConfig: errors.As(err, new(*config.Error)) || slices.ContainsFunc(problems, nodestate.IsOfConfig)}
}

// Reload has the supervisor read its config again.
func Reload(ctx context.Context, l layout.Layout) (Reloaded, error) {
	answer, err := awaitSupervisor[Reloaded](ctx, l, http.MethodPost, reloadRoute)
	if err != nil {
		return answer, fmt.Errorf("the supervisor does not answer; see `keelson status`: %w", err)
	}
	return answer, nil
}

// AtRest reports whether the supervisor has come to the end of a start or reload, or to a failure.
func AtRest(ctx context.Context, l layout.Layout) bool {
	brief, err := askSupervisor(ctx, l, http.MethodGet, phaseRoute)
	failed := slices.ContainsFunc(brief.Problems, func(p health.Problem) bool { return p.Code == CodeApplyFailed })
	return err == nil && (brief.Phase == health.Running || brief.Phase == health.Starting && failed)
}
