package dashboard

import (
	"cmp"
	"slices"
	"sync"
	"time"

	"keelson.dev/keelson/pkg/internal/plan/render"
	"keelson.dev/keelson/pkg/internal/security/audit"
)

const auditLifetime = 10 * time.Minute

// audits runs an audit in the background when a user asks for the result and the last audit is old.
type audits struct {
	mu      sync.Mutex
	running bool
	last    audited
}

// audited is the result of the last audit. Report is nil until the first audit has ended.
type audited struct {
	Report *audit.Report
	At     time.Time
}

func (s *Server) latestAudit() audited {
	a := &s.audits
	a.mu.Lock()
	defer a.mu.Unlock()
	if !a.running && time.Since(a.last.At) > auditLifetime && s.working.TryRLock() {
		a.running = true
		go func() {
			defer s.working.RUnlock()
			report := s.Audit(s.life)
			a.mu.Lock()
			defer a.mu.Unlock()
			a.running, a.last = false, audited{&report, time.Now()}
		}()
	}
	return a.last
}

func auditRight() right {
	return right{Group: render.RightsGroup, Resource: render.AuditRight, Verb: "get"}
}

func (v *visit) auditPage() error {
	if err := v.need(auditRight(), "read the audit's evidence"); err != nil {
		return err
	}
	type control struct {
		audit.Finding
		Tone tone
	}
	data := struct {
		audited
		Controls []control
	}{audited: v.latestAudit()}
	if data.Report != nil {
		for _, finding := range data.Report.Controls {
			if finding.Result != "not-applicable" {
				data.Controls = append(data.Controls, control{finding, map[string]tone{"pass": good, "warn": warn, "fail": bad}[finding.Result]})
			}
		}
	}
	slices.SortStableFunc(data.Controls, func(a, b control) int { return cmp.Compare(a.Tone.urgency(), b.Tone.urgency()) })
	return v.render("audit", page{Title: "Security audit", Section: "audit", Data: data})
}
