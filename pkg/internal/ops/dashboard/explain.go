package dashboard

import (
	"context"
	"errors"
	"net"
	"net/http"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"keelson.dev/keelson/pkg/internal/cluster/store"
)

// This file turns errors into sentences for the user.

// refusal is a failure as it is shown to the user.
type refusal struct {
	Code         int
	Message, Fix string
}

func (r refusal) Error() string { return strings.TrimSpace(r.Message + " " + r.Fix) }

const (
	askForRights = "The dashboard has only the rights that RBAC gives you. An administrator can add to them."
	seeStatus    = "If this lasts, run `keelson status` on the server."
)

// ofContainers knows the errors of shells and logs by a part of their text, because the kubelet and the runtime send nothing else.
func ofContainers(err error) (refusal, bool) {
	for _, known := range []struct {
		signs []string
		refusal
	}{
		{[]string{"executable file not found"}, refusal{http.StatusBadRequest, "This container's image has no shell.", "`kubectl debug` can add a container that has one."}},
		{[]string{"previous terminated container"}, refusal{http.StatusBadRequest, "The node has no log of an earlier run of this container.", ""}},
		{[]string{"does not have a host assigned"}, refusal{http.StatusBadRequest, "The pod has no node yet.", "Its events say why."}},
		{
			[]string{"container not found", "is waiting to start", "in a completed pod", "container is not running", "CONTAINER_EXITED", "in a stopped state", "pod does not exist"},
			refusal{http.StatusBadRequest, "The container is not running.", "The pod's summary says why."},
		},
		{[]string{"error dialing backend", ":10250"}, refusal{http.StatusBadGateway, "The pod's node does not answer.", "The overview says what is known of it."}},
	} {
		for _, sign := range known.signs {
			if strings.Contains(err.Error(), sign) {
				return known.refusal, true
			}
		}
	}
	return refusal{}, false
}

func explain(err error) refusal {
	var (
		own    refusal
		signIn *store.Refusal
		status apierrors.APIStatus
	)
	ofContainer, isOfContainer := ofContainers(err)
	switch {
	case errors.As(err, &own):
		return own
	case errors.As(err, &signIn):
		return refusal{http.StatusUnauthorized, sentence(signIn.Message), sentence(signIn.Fix)}
	case apierrors.IsForbidden(err):
		return refusal{http.StatusForbidden, err.Error(), askForRights}
	case isOfContainer:
		return ofContainer
	case errors.As(err, &status) && apierrors.IsNotFound(err):
		message := sentence(err.Error())
		if details := status.Status().Details; details != nil && details.Name != "" {
			message = "There is no “" + details.Name + "” among the " + details.Kind + "."
		}
		return refusal{http.StatusNotFound, message, "It may have been deleted, or replaced by one with another name."}
	case apierrors.IsBadRequest(err):
		return refusal{http.StatusBadRequest, sentence(err.Error()), ""}
	case errors.Is(err, context.DeadlineExceeded), errors.As(err, new(*net.OpError)), apierrors.IsTimeout(err):
		return refusal{http.StatusBadGateway, "The API server does not answer.", seeStatus}
	}
	return refusal{http.StatusBadGateway, sentence(err.Error()), seeStatus}
}

// explained is like explain, for a failure of only one part of a page. It returns nil for a nil error.
func explained(err error) *refusal {
	if err == nil {
		return nil
	}
	return new(explain(err))
}

// inWords is explain for the end of a shell or an operation, whose own errors need no advice added.
func inWords(err error) string {
	r := explain(err)
	if r.Fix == seeStatus && r.Message == sentence(err.Error()) {
		return r.Message
	}
	return r.Error()
}
