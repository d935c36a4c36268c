// Package kubeevent records warnings as Kubernetes Events. It writes nothing else.
package kubeevent

import (
	"context"
	"crypto/sha256"
	"fmt"
	"maps"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
)

// RepeatAfter is how often a controller should repeat a warning that still holds. The API server deletes an Event after an hour.
const RepeatAfter = 5 * time.Minute

// Recorder sends one controller's warnings. It is not safe for concurrent use.
type Recorder struct {
	API       kubernetes.Interface
	Component string

	sent map[string]time.Time
}

// Warn records a warning about an object. The Event is named after its content, so there is only one, however often and from
// whichever server the warning is sent.
func (r *Recorder) Warn(ctx context.Context, apiVersion, kind string, about metav1.Object, reason, message string) error {
	sum, now := sha256.Sum256([]byte(string(about.GetUID())+message)), metav1.Now()
	name := fmt.Sprintf("%.200s.%x", about.GetName(), sum[:8])
	if maps.DeleteFunc(r.sent, func(_ string, at time.Time) bool { return now.Sub(at) >= RepeatAfter }); !r.sent[name].IsZero() {
		return nil
	}
	_, err := r.API.CoreV1().Events(about.GetNamespace()).Create(ctx, &corev1.Event{
		ObjectMeta:     metav1.ObjectMeta{Name: name},
		InvolvedObject: corev1.ObjectReference{APIVersion: apiVersion, Kind: kind, Namespace: about.GetNamespace(), Name: about.GetName(), UID: about.GetUID()},
		Type:           corev1.EventTypeWarning, Reason: reason, Message: message,
		Source: corev1.EventSource{Component: r.Component}, FirstTimestamp: now, LastTimestamp: now, Count: 1,
	}, metav1.CreateOptions{})
	if err != nil && !apierrors.IsAlreadyExists(err) && !apierrors.HasStatusCause(err, corev1.NamespaceTerminatingCause) {
		return fmt.Errorf("record an Event for the %s %s/%s: %w", kind, about.GetNamespace(), about.GetName(), err)
	}
	if r.sent == nil {
		r.sent = map[string]time.Time{}
	}
	r.sent[name] = now.Time
	return nil
}
