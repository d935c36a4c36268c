package main

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"keelson.dev/keelson/tests/internal/rig"
)

// write creates ConfigMaps of 1 KiB and deletes each again, 16 at a time. It returns how many writes that makes a second,
// and the 99th percentile of their times.
func (c *cluster) write(ctx context.Context, count int) (rate float64, p99 time.Duration, err error) {
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(16)
	objects, times, started := c.api.CoreV1().ConfigMaps(metav1.NamespaceDefault), make([]time.Duration, count), time.Now()
	for i := 0; i+1 < count; i += 2 {
		group.Go(func() error {
			object := &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: fmt.Sprint("written-", i)}, Data: map[string]string{"text": strings.Repeat("x", 1024)}}
			began := time.Now()
			if _, err := objects.Create(ctx, object, metav1.CreateOptions{}); err != nil {
				return err
			}
			times[i] = time.Since(began)
			err := objects.Delete(ctx, object.Name, metav1.DeleteOptions{})
			times[i+1] = time.Since(began) - times[i]
			return err
		})
	}
	err = group.Wait()
	rate = float64(count) / time.Since(started).Seconds()
	slices.Sort(times)
	return rate, times[count*99/100], err
}

// startPods returns when they are all ready.
func (c *cluster) startPods(ctx context.Context, name string, host *rig.SandboxHost, count int32) (time.Duration, error) {
	started := time.Now()
	watch, err := c.api.AppsV1().Deployments(metav1.NamespaceDefault).Watch(ctx, metav1.SingleObject(metav1.ObjectMeta{Name: name}))
	if err != nil {
		return 0, err
	}
	defer watch.Stop()
	if err := c.deployment(ctx, name, host, count); err != nil {
		return 0, err
	}
	for event := range watch.ResultChan() {
		if deployment, ok := event.Object.(*appsv1.Deployment); ok && deployment.Status.ReadyReplicas == count {
			return time.Since(started), nil
		}
	}
	return 0, fmt.Errorf("the watch for %d pods has ended: %w", count, context.Cause(ctx))
}
