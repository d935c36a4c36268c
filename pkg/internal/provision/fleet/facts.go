package fleet

import (
	"cmp"
	"context"
	"encoding/hex"
	"encoding/json"
	"net/netip"
	"strings"
	"time"

	"keelson.dev/keelson/pkg/internal/model/health"
)

const factsTimeout = 10 * time.Minute

func (f *Fleet) gather(ctx context.Context) error {
	return f.onEach(func(h *host) error {
		return f.task(h, "gather facts").run(func(t *task) error {
			err := h.gather(ctx)
			t.Message = h.state()
			return err
		})
	})
}

func (h *host) gather(ctx context.Context) (err error) {
	ctx, cancel := context.WithTimeout(ctx, factsTimeout)
	defer cancel()
	words := []string{"facts", h.dataDir()}
	for _, file := range h.uploads {
		words = append(words, file.Target, h.notes.Files[file.Target])
	}
	clear(h.installed)
	if h.facts, err = h.query(words...).facts(ctx); err != nil {
		return err
	}
	return h.readFacts()
}

func (h *host) readFacts() error {
	h.record, h.notes, h.status = nil, notes{}, health.Status{Phase: health.Stopped}
	h.stagedSizes = parseStagedSizes(h.facts["staged"])
	// A binary that does not run prints no version, and is then replaced.
	_ = json.Unmarshal([]byte(h.facts["version"]), &h.runs)
	_ = json.Unmarshal([]byte(h.facts["status"]), &h.status)
	if text := h.facts["notes"]; text != "" && json.Unmarshal([]byte(text), &h.notes) != nil {
		h.notes = notes{} // they only save work
	} else if h.notes.Version > notesVersion {
		return faultf("use a newer keelson here", "a newer fleet tool has left its notes on the host, in version %d", h.notes.Version)
	}
	if text := h.facts["record"]; text != "" {
		if err := json.Unmarshal([]byte(text), &h.record); err != nil {
			return faultf("run `keelson diagnose` there", "the node's record in %s is damaged: %v", h.dataDir(), err)
		}
	}
	h.name, h.address = cmp.Or(h.Name, strings.ToLower(h.facts["hostname"])), cmp.Or(h.InternalAddress, h.reachedAt)
	if isMember(h) {
		if h.name = h.record.NodeName; h.InternalAddress == "" && h.has(h.record.Address) {
			h.address = h.record.Address
		}
	}
	return nil
}

// has reports whether an address is one of the host's.
func (h *host) has(text string) bool {
	address, err := netip.ParseAddr(text)
	if err != nil {
		return false
	} else if address.Is6() {
		text = hex.EncodeToString(address.AsSlice())
	}
	return strings.Contains("\n"+h.facts["ipv4"]+"\n"+h.facts["ipv6"]+"\n", "\n"+text+"\n")
}

// state returns the host's state as `fleet status` prints it.
func (h *host) state() string {
	switch {
	case h.foreign:
		return "foreign"
	case h.conn == nil:
		return "unreachable"
	case h.record != nil && h.record.Removed:
		return "removed"
	case h.record == nil && !isRunning(h):
		return "blank"
	case h.status.Healthy:
		return "healthy"
	case h.status.Phase == health.Running:
		return "unhealthy"
	}
	return string(h.status.Phase)
}

// sharesCA reports whether two nodes may belong to the same cluster. During a CA rotation a node trusts two CAs.
func sharesCA(a, b *host) bool {
	for certificate := range strings.SplitSeq(a.facts["ca"], "-----END CERTIFICATE-----") {
		if certificate = strings.TrimSpace(certificate); certificate != "" && strings.Contains(b.facts["ca"], certificate) {
			return true
		}
	}
	return a.facts["ca"] == "" || b.facts["ca"] == ""
}
