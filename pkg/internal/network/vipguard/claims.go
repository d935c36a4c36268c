package vipguard

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"os"
	"slices"

	"keelson.dev/keelson/pkg/internal/model/clusterinfo"
	"keelson.dev/keelson/pkg/internal/plan/render"
	"keelson.dev/keelson/pkg/internal/platform/atomicfile"
)

// claim says that kube-vip may put some addresses on a link while it holds a Lease. Claims are stored in a file, because the config
// may change while an address is still on the host. Like the addresses, the file lasts until the host's next boot.
type claim struct {
	Link  string           `json:"link"`
	Span  clusterinfo.Span `json:"span"`
	Lease string           `json:"lease"`
}

type claims []claim

const claimsFormat = 1

type claimsFile struct {
	Version int    `json:"version"`
	Claims  claims `json:"claims"`
}

func claimsOf(plan render.VIP) (all claims) {
	add := func(text, lease string) {
		if span, err := clusterinfo.ParseSpan(text); err == nil {
			all = append(all, claim{plan.Link, span, lease})
		}
	}
	add(plan.Address, render.VIPAPILease) // first, because the pool may contain this address too
	for _, text := range plan.Pool {
		add(text, render.VIPServicesLease)
	}
	return all
}

// lease names the Lease under which kube-vip may hold an address. It is empty if the address is not kube-vip's.
func (cs claims) lease(a address) string {
	for _, c := range cs {
		if a.marked && c.Link == a.link && c.Span.Contains(a.addr) {
			return c.Lease
		}
	}
	return ""
}

func (cs claims) with(more claims) claims {
	all := slices.Clone(cs)
	for _, c := range more {
		if !slices.Contains(all, c) {
			all = append(all, c)
		}
	}
	return all
}

func readClaims(path string) (claims, error) {
	content, err := os.ReadFile(path)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	var file claimsFile
	if err == nil && bytes.HasPrefix(content, []byte("[")) {
		err = json.Unmarshal(content, &file.Claims) // a bare list, from a build that wrote no version
	} else if err == nil {
		if err = json.Unmarshal(content, &file); file.Version > claimsFormat {
			err = fmt.Errorf("it has format %d, and this build reads format %d", file.Version, claimsFormat)
		}
	}
	if err != nil {
		return nil, fmt.Errorf("read %s: %w; delete it, and check with `ip address` that no floating address is left", path, err)
	}
	return file.Claims, nil
}

func (cs claims) write(path string) error {
	if len(cs) == 0 {
		return atomicfile.Remove(path)
	}
	content, err := json.Marshal(claimsFile{claimsFormat, cs})
	if err != nil {
		return err
	}
	return atomicfile.WriteFile(path, content, 0o600)
}

// Release removes every floating address from a host whose kube-vip has stopped.
func Release(claimsPath string, log *slog.Logger) error {
	recorded, err := readClaims(claimsPath)
	if err != nil || len(recorded) == 0 {
		return err
	}
	all, err := hostAddresses()
	if err != nil {
		return err
	}
	for _, a := range all {
		if recorded.lease(a) == "" {
			continue
		}
		log.Info(fmt.Sprintf("releasing %s", a.addr))
		if err := a.remove(); err != nil {
			return err
		}
	}
	return claims(nil).write(claimsPath)
}
