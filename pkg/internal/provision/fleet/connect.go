package fleet

import (
	"cmp"
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/user"
	"slices"
	"strconv"
	"strings"
	"time"

	"keelson.dev/keelson/pkg/internal/platform/retry"
	"keelson.dev/keelson/pkg/internal/provision/fleet/event"
	"keelson.dev/keelson/pkg/internal/provision/fleet/remote"
)

// connect returns the phase that logs in to all hosts. The phase fails if a needed host cannot be reached. If changes is set, it
// also fails if any selected host refuses the login.
func (f *Fleet) connect(needed func(*host) bool, changes bool) phase {
	return phase{"connect", func(ctx context.Context) error {
		f.worked.Store(true)
		return f.each(f.hosts, func(h *host) error {
			t, tries := f.task(h, "log in"), 1
			if needed(h) {
				tries = 3
			}
			t.emit(event.Start)
			h.lost = t.withRetries(ctx, tries, isUnreachable, func() (err error) { h.conn, err = f.dialer.Dial(ctx, h.SSH); return err })
			switch {
			case h.lost == nil:
				t.emit(event.OK)
			case needed(h) || changes && h.selected && !isUnreachable(h.lost):
				return t.fail(h.lost)
			default:
				t.emit(t.describe(h.lost))
			}
			return nil
		})
	}}
}

func isUnreachable(err error) bool { return errors.Is(err, remote.ErrUnreachable) }

func never(*host) bool { return false }

func (f *Fleet) disconnect(context.Context) error {
	f.worked.Store(true)
	f.dialer.Close()
	return nil
}

// onEach works on each connected host. A read-only command drops a host on which the work fails, and goes on.
func (f *Fleet) onEach(work func(*host) error) error {
	return f.each(f.where(), func(h *host) error {
		err := work(h)
		if err != nil && f.readOnly {
			h.conn, h.lost, err = nil, err, nil
		}
		return err
	})
}

func (f *Fleet) detect(ctx context.Context) error {
	return f.onEach(func(h *host) error {
		return f.task(h, "detect the system").run(func(t *task) error {
			login := h.query("login")
			login.asUser = true // sudo forgets the connection
			session, err := login.facts(ctx)
			if err != nil {
				return err
			} else if ends := strings.Fields(session["connection"]); len(ends) == 4 {
				h.reachedAt = ends[2]
			}
			asked := time.Now()
			found, err := h.query("detect").facts(ctx)
			seconds, _ := strconv.ParseInt(found["time"], 10, 64)
			_ = json.Unmarshal([]byte(found["notes"]), &h.notes) // for the stamps of large files; the facts have the rest
			h.ahead = time.Unix(seconds, 0).Sub(asked.Add(time.Since(asked) / 2))
			h.arch = map[string]string{"x86_64": "amd64", "aarch64": "arm64", "arm64": "arm64"}[found["machine"]]
			switch {
			case err != nil:
				return err
			case found["kernel"] != "Linux" || h.arch == "":
				return faultf("take it out of the fleet file", "it is %s on %s, and a node needs Linux on amd64 or arm64", found["kernel"], found["machine"])
			case found["user"] != "0":
				return faultf("log in as root, or remove `sudo: false`", "the user is not root")
			case found["missing"] != "":
				return faultf("install coreutils and util-linux, or busybox", "it lacks these programs: %s", strings.Join(strings.Fields(found["missing"]), ", "))
			}
			t.Message = cmp.Or(strings.Trim(found["system"], `"'`), "Linux") + ", " + h.arch
			return nil
		})
	})
}

// lock locks the selected hosts and every server, since the servers hold the cluster.
func (f *Fleet) lock(ctx context.Context) error {
	hosts := f.where(func(h *host) bool { return h.selected || isServer(h) })
	if f.DryRun || len(hosts) == 0 {
		return nil
	}
	f.lockID = rand.Text()
	owner := "somebody"
	if current, err := user.Current(); err == nil {
		owner = current.Username
	}
	here, _ := os.Hostname() // it is only for a message
	owner = fmt.Sprintf("%s on %s, process %d, since %s", owner, here, os.Getpid(), time.Now().UTC().Format(time.RFC3339))
	take := func(h *host) error {
		return f.task(h, "take the lock").run(func(t *task) error { return f.lockHost(ctx, t, h, owner) })
	}
	// If two runs start together, both try the same server first. The run that locks it goes on.
	slices.SortStableFunc(hosts, func(a, b *host) int {
		return cmp.Or(cmp.Compare(b.Role, a.Role), cmp.Compare(a.reachedAt, b.reachedAt))
	})
	if err := take(hosts[0]); err != nil {
		return err
	}
	return f.each(hosts[1:], take)
}

func (f *Fleet) lockHost(ctx context.Context, t *task, h *host, owner string) error {
	for {
		line, release, err := h.query("lock", f.lockID, owner).hold(ctx)
		if err == nil && line == "locked" {
			h.unlock = release
			return nil
		}
		release()
		switch outcome, who, _ := strings.Cut(line, " "); {
		case err != nil:
			return err
		case outcome == "held" && who == owner:
			return faultf("list each host once", "it is the same machine as another host of the fleet file")
		// The lock of a run that was just killed takes a moment to be released.
		case outcome == "held" && time.Since(t.began) > time.Second:
			return faultf("wait until that has ended. The lock of a run that has died expires within 30 s", "another run has it: %s", who)
		case outcome != "held" && time.Since(t.began) > f.Timeout:
			return faultf("wait, or end that process on the host", "a step of an earlier run is still under way: %s", who)
		case outcome != "held":
			t.retry("a step of an earlier run is still under way: " + who)
		}
		if err := retry.Sleep(ctx, 300*time.Millisecond); err != nil {
			return err
		}
	}
}

func (f *Fleet) unlock(context.Context) error {
	return f.each(f.where(func(h *host) bool { return h.unlock != nil }), func(h *host) error {
		return f.task(h, "release the lock").run(func(*task) error { h.unlock(); return nil })
	})
}
