// Package jsonroute turns a function into a route of the node API. The request and the answer are JSON, and a failure
// is a health.Problem: with status 403 if repeating the request will not help, and with 503 if it may.
package jsonroute

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"time"

	"keelson.dev/keelson/pkg/internal/cluster/store"
	"keelson.dev/keelson/pkg/internal/model/health"
)

// MaxRequestSize limits the body of a request.
const MaxRequestSize = 16 << 10

// Handle returns the handler of one route. accept looks at a request before its body is read, and returns what answer
// needs to know about the server and the caller. answer has timeout to finish.
func Handle[State, In, Out any](timeout time.Duration, accept func(*http.Request) (State, error), answer func(State, context.Context, In) (Out, error)) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		state, err := accept(r)
		if err != nil {
			Fail(w, err)
			return
		}
		var in In
		if err := json.NewDecoder(http.MaxBytesReader(w, r.Body, MaxRequestSize)).Decode(&in); errors.As(err, new(*http.MaxBytesError)) {
			Refuse(w, http.StatusRequestEntityTooLarge, health.CodeTooLarge, fmt.Sprintf("a request has at most %d bytes", MaxRequestSize))
			return
		} else if err != nil {
			Refuse(w, http.StatusBadRequest, health.CodeBadRequest, "the request cannot be read: "+err.Error())
			return
		}
		// The server's own deadline is too short for a slow route.
		_ = http.NewResponseController(w).SetWriteDeadline(time.Now().Add(2 * timeout)) // fails only for a writer without deadlines
		ctx, cancel := context.WithTimeout(r.Context(), timeout)
		defer cancel()
		if out, err := answer(state, ctx, in); err != nil {
			Fail(w, err)
		} else {
			Reply(w, http.StatusOK, out)
		}
	}
}

// Starting returns the refusal of a server that has not joined its cluster's etcd yet.
func Starting() error {
	return Unavailable(health.CodeStarting, "the server is starting, or waits for etcd's quorum")
}

// Unavailable returns a refusal after which the caller should try again, or try another server.
func Unavailable(code health.Code, message string) error {
	return &store.Refusal{Problem: health.Problem{Code: code, Severity: health.Error, Message: message}, Temporary: true}
}

// Fail answers with an error. Any error other than a store.Refusal counts as temporary.
func Fail(w http.ResponseWriter, err error) {
	switch refusal, is := errors.AsType[*store.Refusal](err); {
	case !is:
		Refuse(w, http.StatusServiceUnavailable, health.CodeUnavailable, err.Error())
	case refusal.Temporary:
		Reply(w, http.StatusServiceUnavailable, refusal.Problem)
	default:
		Reply(w, http.StatusForbidden, refusal.Problem)
	}
}

// Refuse answers with a problem.
func Refuse(w http.ResponseWriter, status int, code health.Code, message string) {
	Reply(w, status, health.Problem{Code: code, Severity: health.Error, Message: message})
}

// Reply answers with a value.
func Reply(w http.ResponseWriter, status int, value any) {
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(status)
	_ = json.NewEncoder(w).Encode(value) // fails only if the caller has left
}
