// Package state owns what a node cannot derive: the record of its first boot and the cluster's secrets.
// It makes each once, and never makes one again: damage stops the node with the way to restore it.
//
// A first boot writes the record, then its copy, then the secrets, then lets etcd start, and only then
// marks the record as created. Until that mark the cluster has held no data, so a first boot that was
// cut short can be finished by the next.
package state

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"net/netip"
	"os"

	"keelson.dev/keelson/pkg/internal/durable"
	"keelson.dev/keelson/pkg/internal/health"
	"keelson.dev/keelson/pkg/internal/layout"
)

const (
	recordFormat = 1
	maxFileSize  = 1 << 20
)

// Record is what a node remembers about itself.
type Record struct {
	Version int    `json:"version"`
	DataDir string `json:"dataDir"`

	// Fixed at first boot.
	NodeName      string       `json:"nodeName"`
	CgroupDriver  string       `json:"cgroupDriver"`
	ClusterDomain string       `json:"clusterDomain"`
	ServiceCIDR   netip.Prefix `json:"serviceCIDR"`
	PodCIDR       netip.Prefix `json:"podCIDR"`

	// Created is set once the secrets and etcd's data exist.
	Created bool `json:"created"`
	// Address is the node's latest address.
	Address netip.Addr `json:"address"`
	// PodSubnet is the node's share of PodCIDR, once the cluster has given it one.
	PodSubnet netip.Prefix `json:"podSubnet,omitzero"`
}

type formatError struct{ version int }

func (e formatError) Error() string {
	return fmt.Sprintf("it has format %d, and this build reads format %d", e.version, recordFormat)
}

func readRecord(path string) (*Record, error) {
	content, err := durable.ReadLimited(path, maxFileSize)
	if err != nil {
		return nil, err
	}
	// Created starts as true: a record that has lost the field must not pass for a first boot's.
	record := Record{Created: true}
	err = json.Unmarshal(content, &record)
	switch {
	case record.Version > recordFormat:
		return nil, formatError{record.Version}
	case err != nil:
		return nil, err
	case record.Version < 1 || record.NodeName == "" || record.CgroupDriver == "" || record.ClusterDomain == "" ||
		!record.ServiceCIDR.IsValid() || !record.PodCIDR.IsValid():
		return nil, errors.New("a field is missing")
	}
	return &record, nil
}

// LoadRecord returns the node's record, or nil on a host that has never been a node.
func LoadRecord(l layout.Layout) (*Record, error) {
	record, err := readRecord(l.Record)
	duplicate, _ := readRecord(l.RecordCopy)
	switch {
	case err == nil:
		return record, nil
	case errors.Is(err, fs.ErrPermission):
		return nil, fmt.Errorf("%w; run this as root", err)
	case errors.As(err, new(formatError)):
		return nil, fatal("state-too-new", fmt.Sprintf("%s was written by a later Keelson: %v", l.Record, err), "start that version again")
	case !errors.Is(err, fs.ErrNotExist):
		return nil, damaged(l.Record, err, l.RecordCopy, duplicate != nil)
	case duplicate != nil && duplicate.DataDir != l.DataDir:
		return nil, fatal("data-dir-changed",
			fmt.Sprintf("this host is a node with its data in %s, and %s holds no node", duplicate.DataDir, l.DataDir),
			fmt.Sprintf("set dataDir to %s; or run `keelson stop` and move that directory; or start afresh with `keelson reset`", duplicate.DataDir))
	case !isEmpty(l.SecretsDir) && duplicate != nil:
		return nil, damaged(l.Record, errors.New("it is missing"), l.RecordCopy, true)
	case exists(l.RecordCopy):
		return nil, fatal("data-dir-missing", fmt.Sprintf("this host is a node, but %s is missing", l.Record),
			fmt.Sprintf("mount or restore %s; or start a new, empty cluster after `keelson reset`", l.DataDir))
	}
	return nil, nil
}

// Save writes the record and its copy, if they differ from it.
func (r Record) Save(l layout.Layout) error {
	r.Version, r.DataDir = recordFormat, l.DataDir
	content, err := json.MarshalIndent(r, "", "  ")
	if err != nil {
		return err
	}
	content = append(content, '\n')
	for _, path := range []string{l.Record, l.RecordCopy} {
		if old, err := os.ReadFile(path); err == nil && bytes.Equal(old, content) {
			continue
		}
		if err := durable.WriteFile(path, content, 0o644); err != nil {
			return err
		}
	}
	return nil
}

// InstalledDataDir returns the data directory of the node on this host, or "" if it cannot tell.
func InstalledDataDir(l layout.Layout) string {
	if record, err := readRecord(l.RecordCopy); err == nil {
		return record.DataDir
	}
	return ""
}

func fatal(code, message, fix string) error {
	return health.Problems{{Code: code, Severity: health.Error, Message: message, Fix: fix}}
}

func damaged(path string, cause error, duplicate string, duplicateIsIntact bool) error {
	fix := "restore it from a backup of the data directory; or give up the cluster and its data with `keelson reset`"
	if duplicateIsIntact {
		fix = fmt.Sprintf("restore it from its intact copy: install -D -m 0600 %s %s", shellQuote(duplicate), shellQuote(path))
	}
	return fatal("state-damaged", fmt.Sprintf("%s is damaged: %v. It cannot be made again, and nothing was changed", path, cause), fix)
}
