package event

import (
	"fmt"
	"io"
	"slices"
	"strings"
	"sync"
	"time"
)

// Live is a view for a terminal. It redraws one status line for each host. Finished and failed tasks scroll by above those lines.
type Live struct {
	out  io.Writer
	size func() (width, height int)

	stop    chan struct{}
	ticking sync.WaitGroup

	mu     sync.Mutex
	phase  string
	hosts  []string
	latest map[string]Event
	// drawn counts the lines to erase.
	drawn int
}

// NewLive starts a view. The caller calls Close.
func NewLive(out io.Writer, hosts []string, size func() (width, height int)) *Live {
	l := &Live{out: out, size: size, hosts: hosts, latest: map[string]Event{}, stop: make(chan struct{})}
	l.ticking.Go(func() {
		for {
			select {
			case <-l.stop:
				return
			case <-time.After(time.Second):
				l.Show(Event{})
			}
		}
	})
	return l
}

// Close erases the status lines.
func (l *Live) Close() {
	close(l.stop)
	l.ticking.Wait()
	l.Show(Event{Type: Phase, State: Start})
}

// Aside clears the hosts' lines, and shows nothing while do uses the terminal.
func (l *Live) Aside(do func()) {
	l.mu.Lock()
	defer l.mu.Unlock()
	fmt.Fprint(l.out, l.erase())
	do()
}

func (l *Live) erase() (escapes string) {
	if l.drawn > 0 {
		escapes = fmt.Sprintf("\x1b[%dF\x1b[J", l.drawn)
	}
	l.drawn = 0
	return escapes
}

// Show displays an event. It serves as a Stream's Show.
func (l *Live) Show(e Event) {
	l.mu.Lock()
	defer l.mu.Unlock()
	var screen strings.Builder
	screen.WriteString(l.erase())
	switch {
	case e.Type == Result:
		l.phase = ""
		fmt.Fprintln(&screen, e.Message)
	case e.Type == Phase && e.State == Start:
		l.phase = e.Phase
	case e.Type == Phase && e.State != Skipped:
		fmt.Fprintf(&screen, "%s %-16s %5.1fs\n", e.State.mark(), e.Phase, e.Seconds)
	case e.Type == Task:
		if l.latest[e.Host] = e; e.isTrouble() || e.State == Planned || e.State == OK && e.Output != "" {
			screen.WriteString(e.describe())
		}
	}
	lines := l.board()
	for _, line := range lines {
		fmt.Fprintln(&screen, line)
	}
	l.drawn = len(lines)
	fmt.Fprint(l.out, screen.String())
}

// board returns the status lines. They must fit the terminal, or they could not be erased.
func (l *Live) board() []string {
	if l.phase == "" {
		return nil
	}
	width, height := l.size()
	hosts, room := l.hosts, max(height-3, 1)
	if len(hosts) > room {
		hosts = slices.DeleteFunc(slices.Clone(hosts), func(host string) bool { return !l.latest[host].State.underWay() })
		hosts = hosts[:min(len(hosts), room)]
	}
	longest := 0
	for _, host := range hosts {
		longest = max(longest, len(host))
	}
	lines := []string{Start.mark() + " " + l.phase}
	for _, host := range hosts {
		e := l.latest[host]
		line := fmt.Sprintf("  %s %-*s  %s", e.State.mark(), longest, host, e.Task)
		if e.State.underWay() {
			line += fmt.Sprintf(" (%.0fs)", e.Seconds+time.Since(e.Time).Seconds())
		}
		if first, _, _ := strings.Cut(e.Message, "\n"); first != "" {
			line += ": " + first
		}
		letters := []rune(strings.ReplaceAll(line, "\t", " "))
		lines = append(lines, string(letters[:min(len(letters), max(width-1, 1))]))
	}
	return lines
}

func (s State) underWay() bool { return s == Start || s == Retry || s == Progress }

func (s State) mark() string {
	switch s {
	case Start, Retry, Progress:
		return "›"
	case OK, Planned:
		return "✓"
	case Failed, Unreachable:
		return "✗"
	case Warning:
		return "!"
	}
	return "·"
}
