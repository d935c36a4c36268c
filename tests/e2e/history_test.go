package e2e

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"math"
	"slices"
	"sync"
	"time"

	"github.com/anishathalye/porcupine"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
)

// traffic is clients that keep replacing a value by compare-and-swap, and what they saw. Each value is
// unique and names a write, so a lost one shows as a second swap from the same value, or as an old read.
type traffic struct {
	began   time.Time
	stop    func()
	mu      sync.Mutex
	history []porcupine.Operation
	// acknowledged holds the times of each client's successful writes.
	acknowledged map[int][]time.Time
}

// swap is a write of to over from, or a read of from if to is empty.
type swap struct{ key, from, to string }

const (
	firstValue = "first"
	unknownEnd = math.MaxInt64
)

func registers() []string { return []string{"register-a", "register-b", "register-c"} }

func startTraffic(h host, clients ...kubernetes.Interface) *traffic {
	for _, key := range registers() {
		h.Kubectl("create", "configmap", key, "--from-literal", "value="+firstValue)
	}
	ctx, cancel := context.WithCancel(context.Background())
	var running sync.WaitGroup
	tr := &traffic{began: time.Now(), acknowledged: map[int][]time.Time{}, stop: func() { cancel(); running.Wait() }}
	h.T.Cleanup(tr.stop)
	for id, api := range clients {
		running.Go(func() {
			for n := 0; ctx.Err() == nil; n++ {
				tr.advance(api, id, registers()[(id+n)%len(registers())], fmt.Sprintf("%d.%d", id, n))
				time.Sleep(200 * time.Millisecond)
			}
		})
	}
	return tr
}

func (tr *traffic) now() int64 { return int64(time.Since(tr.began)) }

func (tr *traffic) record(op porcupine.Operation) {
	tr.mu.Lock()
	defer tr.mu.Unlock()
	tr.history = append(tr.history, op)
	if op.Input.(swap).to != "" && op.Return != unknownEnd {
		tr.acknowledged[op.ClientId] = append(tr.acknowledged[op.ClientId], time.Now())
	}
}

// advance reads a register and, unless value is empty, writes it.
func (tr *traffic) advance(api kubernetes.Interface, client int, key, value string) (read bool) {
	ctx, cancel := context.WithTimeout(context.Background(), 2*time.Second)
	defer cancel()
	objects, call := api.CoreV1().ConfigMaps("default"), tr.now()
	object, err := objects.Get(ctx, key, metav1.GetOptions{})
	if err != nil {
		return false
	}
	seen := object.Data["value"]
	tr.record(porcupine.Operation{ClientId: client, Input: swap{key, seen, ""}, Call: call, Return: tr.now()})
	if value == "" {
		return true
	}
	object.Data["value"], call = value, tr.now()
	_, err = objects.Update(ctx, object, metav1.UpdateOptions{})
	write := porcupine.Operation{ClientId: client, Input: swap{key, seen, value}, Call: call, Return: tr.now()}
	if err != nil {
		write.Return = unknownEnd // it may yet take effect; even a conflict may be that of a retry
	}
	tr.record(write)
	return true
}

// longestGap is the longest that a client has gone without an acknowledged write, from a moment until now.
func (tr *traffic) longestGap(client int, since time.Time) (gap time.Duration) {
	tr.mu.Lock()
	defer tr.mu.Unlock()
	for _, at := range append(slices.Clone(tr.acknowledged[client]), time.Now()) {
		if at.After(since) {
			gap, since = max(gap, at.Sub(since)), at
		}
	}
	return gap.Round(100 * time.Millisecond)
}

// awaitWrites waits until each of these clients has written again.
func (tr *traffic) awaitWrites(h host, clients ...int) {
	h.T.Helper()
	since := time.Now()
	h.Eventually("writes to resume", func() error {
		tr.mu.Lock()
		defer tr.mu.Unlock()
		return expect(!slices.ContainsFunc(clients, func(id int) bool { return !slices.ContainsFunc(tr.acknowledged[id], since.Before) }), "a client has had none")
	})
}

// check ends the traffic, reads each register through each of the servers, and judges the history.
func (tr *traffic) check(h host, servers ...kubernetes.Interface) {
	h.T.Helper()
	tr.stop()
	for _, api := range servers {
		for _, key := range registers() {
			h.Eventually("the last read", func() error { return expect(tr.advance(api, 0, key, ""), "it failed") })
		}
	}
	// A write of unknown outcome that nobody has seen can be taken as never made, which keeps the search small.
	seen, writes := map[string]bool{}, 0
	for _, op := range tr.history {
		seen[op.Input.(swap).from] = true
	}
	history := slices.DeleteFunc(tr.history, func(op porcupine.Operation) bool { return op.Return == unknownEnd && !seen[op.Input.(swap).to] })
	for _, times := range tr.acknowledged {
		writes += len(times)
	}
	h.T.Logf("%d operations, %d of them acknowledged writes", len(history), writes)
	h.Equal("the history", linearizable(history), porcupine.Ok)

	// The control: had the last acknowledged write been lost, a later read would have shown it.
	for _, op := range slices.Backward(history) {
		if write := op.Input.(swap); write.to != "" && op.Return != unknownEnd {
			stale := porcupine.Operation{Input: swap{write.key, write.from, ""}, Call: tr.now(), Return: tr.now()}
			h.Equal("the history with a lost write", linearizable(append(history, stale)), porcupine.Illegal)
			return
		}
	}
	h.T.Error("no write was acknowledged")
}

func linearizable(history []porcupine.Operation) porcupine.CheckResult {
	return porcupine.CheckOperationsTimeout(porcupine.Model{
		Partition: func(all []porcupine.Operation) [][]porcupine.Operation {
			byKey := map[string][]porcupine.Operation{}
			for _, op := range all {
				byKey[op.Input.(swap).key] = append(byKey[op.Input.(swap).key], op)
			}
			return slices.Collect(maps.Values(byKey))
		},
		Init: func() any { return firstValue },
		Step: func(value, input, _ any) (bool, any) {
			op := input.(swap)
			return value == op.from, cmp.Or(op.to, op.from)
		},
	}, history, time.Minute)
}
