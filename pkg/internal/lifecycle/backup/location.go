package backup

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"time"

	"keelson.dev/keelson/pkg/internal/platform/atomicfile"
)

// Entry is a snapshot in a store. Its JSON is part of `keelson snapshot list`.
type Entry struct {
	Name string `json:"name"`
	// Location is a path, or an s3:// URL.
	Location string `json:"location"`
	Size     int64  `json:"size"`
	Header
}

// location is a place that holds snapshots: a directory or a bucket.
type location interface {
	// list skips files that are not snapshots.
	list(ctx context.Context) ([]Entry, error)
	// intact returns false if the snapshot is known to be damaged.
	intact(Entry) bool
	remove(ctx context.Context, name string) error
}

type directory string

func (d directory) list(context.Context) (entries []Entry, err error) {
	found, err := os.ReadDir(string(d))
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	for _, f := range found {
		entry := Entry{Name: f.Name(), Location: filepath.Join(string(d), f.Name())}
		if !f.Type().IsRegular() || strings.HasPrefix(entry.Name, ".") {
			continue
		}
		if file, err := os.Open(entry.Location); err == nil {
			if entry.Header, _, err = readHeader(file); err == nil {
				entry.Size = sizeOf(entry.Location)
				entries = append(entries, entry)
			}
			file.Close()
		}
	}
	return entries, err
}

func (d directory) intact(entry Entry) bool {
	file, err := Open(entry.Location)
	return err == nil && file.Close() == nil
}

func (d directory) remove(_ context.Context, name string) error {
	return atomicfile.Remove(filepath.Join(string(d), name))
}

// sweep deletes the partial snapshots that a power cut left behind. It deletes only this node's, because another server may share the
// directory.
func (d directory) sweep(node string) {
	partial := regexp.MustCompile(`^\..*-` + regexp.QuoteMeta(node) + `-\d{8}T[\d.]+Z` + regexp.QuoteMeta(extension) + `\d+$`)
	found, _ := os.ReadDir(string(d))
	for _, f := range found {
		if partial.MatchString(f.Name()) {
			_ = os.Remove(filepath.Join(string(d), f.Name()))
		}
	}
}

// Retention says which snapshots a server deletes. It uses the snapshots' headers, not their file names.
type Retention struct {
	// Cluster and Branch limit deletion to the snapshots of one cluster.
	Cluster string
	Branch  int64
	// Others names the cluster's other servers, which prune their own snapshots. The snapshots of removed servers count as this
	// server's.
	Others []string
	// Keep is the number of snapshots to keep for each of Reasons.
	Keep    int
	Reasons []Reason
	// Daily and Weekly keep extra scheduled snapshots: the last snapshot of each of this many days and weeks. Days and weeks without a
	// snapshot do not count.
	Daily, Weekly int
}

// surplus returns the snapshots to delete because enough newer, intact snapshots exist. A snapshot dated in the future is neither
// counted nor deleted.
func (r Retention) surplus(entries []Entry, intact func(Entry) bool, now time.Time) (doomed []Entry) {
	kept, days, weeks := map[Reason]int{}, map[string]bool{}, map[string]bool{}
	for _, entry := range newestFirst(entries) {
		day, week := entry.Created.UTC().Format(time.DateOnly), fmt.Sprint(entry.Created.UTC().ISOWeek())
		endsDay := entry.Reason == Scheduled && !days[day] && len(days) < r.Daily
		endsWeek := entry.Reason == Scheduled && !weeks[week] && len(weeks) < r.Weekly
		switch {
		case entry.Cluster != r.Cluster, entry.Branch != r.Branch, slices.Contains(r.Others, entry.Node):
		case !slices.Contains(r.Reasons, entry.Reason), entry.Created.After(now):
		case kept[entry.Reason] >= r.Keep && !endsDay && !endsWeek:
			doomed = append(doomed, entry)
		case intact(entry):
			kept[entry.Reason]++
			if endsDay {
				days[day] = true
			}
			if endsWeek {
				weeks[week] = true
			}
		}
	}
	return doomed
}

func newestFirst(entries []Entry) []Entry {
	return slices.SortedStableFunc(slices.Values(entries), func(a, b Entry) int { return b.Created.Compare(a.Created) })
}

func (r Retention) apply(ctx context.Context, s location) (deleted []Entry, err error) {
	entries, err := s.list(ctx)
	if err != nil {
		return nil, err
	}
	for _, entry := range r.surplus(entries, s.intact, time.Now()) {
		if err := s.remove(ctx, entry.Name); err != nil {
			return deleted, err
		}
		deleted = append(deleted, entry)
	}
	return deleted, nil
}
