package toolsets

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/util/duration"

	"keelson.dev/keelson/pkg/internal/ops/checkup"
	"keelson.dev/keelson/pkg/internal/ops/operation"
)

const (
	lookTimeout = 30 * time.Second
	maxLines    = 10000
)

func health(ctx context.Context, env operation.Env, _ struct{}) (operation.Result, error) {
	verdict := checkup.Look(ctx, env.Clientset, checkup.Own{})
	if verdict.Print(env.Out, true); slices.ContainsFunc(verdict.Findings, checkup.Finding.IsOfAPI) {
		return operation.Result{Next: "run `keelson status` on a server"}, errors.New("the cluster could not be looked at")
	}
	return operation.Result{}, nil
}

type eventsInput struct {
	Namespace string `json:"namespace,omitempty" jsonschema:"only this namespace (default: all)"`
	Object    string `json:"object,omitempty" jsonschema:"only those about an object of this name"`
	Warnings  bool   `json:"warnings,omitempty" jsonschema:"only warnings"`
	Limit     int    `json:"limit,omitempty" jsonschema:"how many, up to 10000 (default: 50)"`
}

func count(name string, given, fallback int) (int, error) {
	if given < 0 || given > maxLines {
		return 0, fmt.Errorf("%s must be from 1 to %d", name, maxLines)
	}
	return cmp.Or(given, fallback), nil
}

func events(ctx context.Context, env operation.Env, in eventsInput) (result operation.Result, err error) {
	ctx, cancel := context.WithTimeout(ctx, lookTimeout)
	defer cancel()
	limit, err := count("limit", in.Limit, 50)
	if err != nil {
		return result, err
	}
	only := fields.Set{}
	if in.Object != "" {
		only["involvedObject.name"] = in.Object
	}
	if in.Warnings {
		only["type"] = corev1.EventTypeWarning
	}
	list, err := env.Clientset.CoreV1().Events(in.Namespace).List(ctx, metav1.ListOptions{FieldSelector: only.AsSelector().String()})
	if err != nil {
		return result, err
	} else if len(list.Items) == 0 {
		_, err := fmt.Fprintln(env.Out, "There are no such events.")
		return result, err
	}
	seen := func(e corev1.Event) time.Time { return checkup.LastSeen(&e) }
	slices.SortStableFunc(list.Items, func(a, b corev1.Event) int { return seen(a).Compare(seen(b)) })
	rows := [][]string{{"AGE", "TYPE", "NAMESPACE", "OBJECT", "REASON", "MESSAGE"}}
	for _, e := range list.Items[max(0, len(list.Items)-limit):] {
		rows = append(rows, []string{duration.HumanDuration(time.Since(seen(e))), e.Type, e.Namespace, e.InvolvedObject.Kind + "/" + e.InvolvedObject.Name, e.Reason, e.Message})
	}
	return result, table(env.Out, rows)
}

type logsInput struct {
	Pod       string `json:"pod" jsonschema:"the pod's name"`
	Namespace string `json:"namespace,omitempty" jsonschema:"the pod's namespace (default: default)"`
	Container string `json:"container,omitempty" jsonschema:"which container, if the pod has several"`
	Lines     int    `json:"lines,omitempty" jsonschema:"how many, up to 10000 (default: 100)"`
	Previous  bool   `json:"previous,omitempty" jsonschema:"the log of the run before the last restart"`
}

func logs(ctx context.Context, env operation.Env, in logsInput) (result operation.Result, err error) {
	ctx, cancel := context.WithTimeout(ctx, lookTimeout)
	defer cancel()
	lines, err := count("lines", in.Lines, 100)
	if err != nil {
		return result, err
	}
	stream, err := env.Clientset.CoreV1().Pods(cmp.Or(in.Namespace, metav1.NamespaceDefault)).
		GetLogs(in.Pod, &corev1.PodLogOptions{Container: in.Container, TailLines: new(int64(lines)), Previous: in.Previous}).Stream(ctx)
	if err != nil {
		return result, err
	}
	_, err = io.Copy(env.Out, stream)
	return result, errors.Join(err, stream.Close())
}
