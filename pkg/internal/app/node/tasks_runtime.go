package node

import (
	"context"
	"errors"

	"keelson.dev/keelson/pkg/internal/host/facts"
	"keelson.dev/keelson/pkg/internal/host/wellknown"
	"keelson.dev/keelson/pkg/internal/model/config"
)

// shareRuntime lets add-ons work with the node's containerd.
func (t *tasks) shareRuntime(ctx context.Context, r *run) error {
	if r.in.Spec.RuntimeEndpoint != "" {
		return nil
	}
	t.followDropIns(r)
	return errors.Join(wellknown.LinkSockets(ctx, r.in.Layout), wellknown.CopyPlugins(r.in.Layout))
}

// followDropIns plans again when a tool has changed containerd's usual drop-ins. Such a tool does not know `keelson reload`.
func (t *tasks) followDropIns(r *run) {
	before := t.dropInsSeen
	// Act only on what two looks in a row agree on, so that no half-written file is read.
	if t.dropInsSeen = config.UsualDropInsStamp(); t.dropInsSeen != before || t.dropInsSeen == t.dropInsHandled || facts.HasOtherContainerd() {
		return
	}
	t.dropInsHandled = t.dropInsSeen
	if now, err := r.in.Own.WithUsualDropIns(); err != nil || len(now.Changes(r.in.Own)) > 0 {
		r.shared.requests.replan(dropInsChanged())
	}
}
