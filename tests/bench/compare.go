package main

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"time"

	"golang.org/x/sync/errgroup"

	"keelson.dev/keelson/tests/internal/rig"
)

// The figures that have a target or are in the chart.
const (
	toCarry      = "to carry, MB with zstd"
	firstAnswer  = "cold start to the first answer, s"
	afterCut     = "power cut to the first answer, s"
	serverMemory = "idle server, MiB"
	agentMemory  = "idle agent, MiB"
	writeRate    = "API writes a second"
)

const (
	idleWindow = 20 * time.Second
	manyPods   = 100
)

func compare(build *rig.Build, o options) error {
	systems, columns := []system{keelson{build, build.Keelson, likeKubeadm}}, []*figures{{title: "Keelson"}}
	if o.against != "" {
		systems, columns = append(systems, keelson{build, o.against, likeKubeadm}), append(columns, &figures{title: o.against})
	}
	var targets map[string]target
	if o.baseline {
		baseline, err := newKubeadm(build)
		if err != nil {
			return err
		}
		systems, columns = append(systems, baseline), append(columns, &figures{title: "kubeadm"})
		targets = map[string]target{firstAnswer: {ratio: 0.4}, serverMemory: {ratio: 0.7}, agentMemory: {ratio: 1}, writeRate: {ratio: 0.95, atLeast: true}}
	}
	for i, s := range systems {
		size, err := compressedSize(s.carried())
		if err != nil {
			return err
		}
		columns[i].add(toCarry, size)
	}
	for n := range o.rounds {
		for i, s := range systems {
			progress("round %d of %d: %s", n+1, o.rounds, columns[i].title)
			if err := (round{s, columns[i], o}).run(build); err != nil {
				return errors.Join(err, printTable(columns, nil))
			}
		}
	}
	fmt.Printf("%d rounds on %d cores\n", o.rounds, runtime.NumCPU())
	if err := printTable(columns, targets); err != nil || o.chart == "" {
		return err
	}
	return drawChart(o.chart, columns[0], columns[len(columns)-1])
}

// round is the life of one cluster of a server and an agent.
type round struct {
	system
	*figures
	options
}

func (r round) run(build *rig.Build) error {
	stages, known := map[string][]func(context.Context, *cluster) error{
		"":      {r.coldStart, r.join, r.idle, r.writes, r.powerCut, r.pods},
		"start": {r.coldStart}, "idle": {r.coldStart, r.join, r.idle}, "writes": {r.coldStart, r.rest, r.writes},
		"cut": {r.coldStart, r.rest, r.powerCut}, "pods": {r.coldStart, r.join, r.rest, r.pods},
	}[r.only]
	if !known {
		return fmt.Errorf("-only takes start, idle, writes, cut or pods; not %q", r.only)
	}
	return withHosts(context.Background(), build, r.system, 2, func(c *cluster) error {
		for _, stage := range stages {
			ctx, cancel := context.WithTimeout(context.Background(), 3*time.Minute+r.settle)
			err := stage(ctx, c)
			if cancel(); err != nil {
				return err
			}
		}
		return nil
	})
}

func (r round) coldStart(ctx context.Context, c *cluster) error {
	started := time.Now()
	group, ctx := errgroup.WithContext(ctx)
	group.Go(func() error { return r.serve(ctx, c) })
	group.Go(func() error {
		if err := c.connect(ctx); err != nil {
			return err
		}
		r.add("cold start to the API, s", time.Since(started).Seconds())
		if err := errors.Join(c.deployApp(ctx), c.awaitReady(ctx, c.server)); err != nil {
			return err
		}
		r.add("cold start to a Ready node, s", time.Since(started).Seconds())
		if err := c.awaitAnswer(ctx, 1); err != nil {
			return err
		}
		r.add(firstAnswer, time.Since(started).Seconds())
		return nil
	})
	return group.Wait()
}

func (r round) join(ctx context.Context, c *cluster) error {
	join, err := r.invite(ctx, c)
	if err != nil {
		return err
	}
	started := time.Now()
	if err := join(c.Hosts[1]); err != nil {
		return err
	} else if err := c.awaitReady(ctx, c.Hosts[1]); err != nil {
		return err
	}
	r.add("an agent's join to Ready, s", time.Since(started).Seconds())
	return nil
}

func (r round) rest(context.Context, *cluster) error {
	time.Sleep(r.settle / 3)
	return nil
}

func (r round) idle(_ context.Context, c *cluster) error {
	time.Sleep(r.settle)
	server, serverErr := readUsage(c.server)
	agent, agentErr := readUsage(c.Hosts[1])
	time.Sleep(idleWindow)
	serverLater, serverLaterErr := readUsage(c.server)
	agentLater, agentLaterErr := readUsage(c.Hosts[1])
	serverLater.addIdle(r.figures, "server", server, idleWindow.Seconds())
	agentLater.addIdle(r.figures, "agent", agent, idleWindow.Seconds())
	return errors.Join(serverErr, agentErr, serverLaterErr, agentLaterErr)
}

func (r round) powerCut(ctx context.Context, c *cluster) error {
	if err := errors.Join(c.server.Do("cut"), c.Up()); err != nil {
		return err
	}
	started := time.Now()
	if err := r.boot(ctx, c.server); err != nil {
		return err
	} else if err := c.awaitAnswer(ctx, 2); err != nil {
		return err
	}
	r.add(afterCut, time.Since(started).Seconds())
	// The controllers may still wait for their own leases to run out.
	c.connected = make(chan struct{})
	if err := c.connect(ctx); err != nil {
		return err
	} else if _, err := c.startPods(ctx, "after-the-cut", c.server, 1); err != nil {
		return err
	}
	r.add("power cut to a new pod, s", time.Since(started).Seconds())
	return nil
}

func (r round) writes(ctx context.Context, c *cluster) error {
	rate, p99, err := c.write(ctx, 10000)
	r.add(writeRate, rate)
	r.add("their 99th percentile, ms", p99.Seconds()*1000)
	return err
}

func (r round) pods(ctx context.Context, c *cluster) error {
	before, err := readUsage(c.Hosts[1])
	if err != nil {
		return err
	}
	took, err := c.startPods(ctx, "many", c.Hosts[1], manyPods)
	if err != nil {
		return err
	}
	r.add(fmt.Sprintf("start of %d pods, s", manyPods), took.Seconds())
	time.Sleep(r.settle / 3)
	after, err := readUsage(c.Hosts[1])
	r.add("a pod, MiB", (after.pss-before.pss)/manyPods)
	return err
}
