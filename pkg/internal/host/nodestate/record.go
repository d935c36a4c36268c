// Package nodestate owns the state that a node cannot derive: the record of its first boot, its key and the cluster's secrets. It
// creates each of them once and never again. If a file is damaged, the node stops and says how to restore the file.
//
// A first boot writes the record, then the record's copy, then the secrets. It then lets etcd start, and only then marks the record as
// created. Until that mark the cluster has held no data, so the next boot can finish an interrupted first boot.
//
// A joining node writes its record and key before it asks to join, so that it has the same identity if it must ask again.
package nodestate

import (
	"crypto/x509"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"net/netip"
	"slices"

	"keelson.dev/keelson/pkg/internal/model/clusterinfo"
	"keelson.dev/keelson/pkg/internal/model/health"
	"keelson.dev/keelson/pkg/internal/model/layout"
	"keelson.dev/keelson/pkg/internal/model/pki"
	"keelson.dev/keelson/pkg/internal/platform/readlimit"
)

const (
	recordFormat = 1
	maxFileSize  = 1 << 20
)

// Record is what a node remembers about itself.
type Record struct {
	Version int `json:"version"`
	// Checksum is set only in the file.
	Checksum string `json:"checksum,omitempty"`
	DataDir  string `json:"dataDir"`

	// Fixed at first boot.
	Role         clusterinfo.Role `json:"role"`
	NodeName     string           `json:"nodeName"`
	CgroupDriver string           `json:"cgroupDriver"`
	clusterinfo.Fixed
	// KeyID identifies the node's key. It is empty until the key is stored.
	KeyID string `json:"keyID,omitempty"`
	// Join is empty on the server that started the cluster.
	Join Join `json:"join,omitzero"`

	// Created is set once an agent has its programs, or a server has its secrets and etcd data that must be kept.
	Created bool `json:"created"`
	// Removed is set once the node has learnt that it was removed from its cluster.
	Removed bool `json:"removed,omitempty"`
	// Epoch is the epoch of a server's etcd data. Each restore of the cluster raises it.
	Epoch int64 `json:"epoch,omitempty"`
	// Address is the node's latest address. SecondAddress is its address in the other family, in a dual-stack cluster.
	Address       netip.Addr `json:"address"`
	SecondAddress netip.Addr `json:"secondAddress,omitzero"`
	// Link is the network link that had those addresses.
	Link string `json:"link,omitempty"`
	// Bound is set if the node listens only on Address.
	Bound bool `json:"bound,omitempty"`
	// PodSubnet is the node's share of PodCIDR. It is empty until the cluster assigns it.
	PodSubnet clusterinfo.Ranges `json:"podSubnet,omitempty"`
}

// Join records a node's progress in joining a cluster.
type Join struct {
	// CA is the cluster's CA certificate, in PEM.
	CA string `json:"ca"`
	// Enrolled is set once the cluster knows the node's key and, if the node is a server, it has stored the cluster's secrets.
	Enrolled bool `json:"enrolled"`
	// EtcdPeers is the membership that etcd had when this server was added to it.
	EtcdPeers string `json:"etcdPeers,omitempty"`
}

// LocalAPI is the address at which a server reaches its own API server and node API.
func (r Record) LocalAPI() netip.Addr {
	if r.Bound {
		return r.Address
	}
	return netip.AddrFrom4([4]byte{127, 0, 0, 1})
}

// Joins reports whether another node started this node's cluster. A node that joins never starts a cluster.
func (r Record) Joins() bool { return r.Join.CA != "" }

// CA returns the CA of the cluster that the node joins, or nil on the server that started the cluster.
func (r Record) CA() *x509.Certificate {
	ca, _ := pki.ParseCertificate([]byte(r.Join.CA)) // readRecord has checked it
	return ca
}

// Tentative reports whether the node has tried to join and has not been admitted yet.
func (r Record) Tentative() bool { return r.Joins() && !r.Join.Enrolled }

// Addresses lists the node's addresses, the primary first.
func (r Record) Addresses() []netip.Addr {
	return slices.DeleteFunc([]netip.Addr{r.Address, r.SecondAddress}, func(a netip.Addr) bool { return !a.IsValid() })
}

type formatError struct{ version int }

func (e formatError) Error() string {
	return fmt.Sprintf("it has format %d, and this build reads format %d", e.version, recordFormat)
}

func readRecord(path string) (*Record, error) {
	content, err := readlimit.File(path, maxFileSize)
	if err != nil {
		return nil, err
	} else if err := verify(content); err != nil {
		return nil, err
	}
	// Created defaults to true, so that a record that has lost the field is not mistaken for an unfinished first boot.
	record := Record{Created: true, Role: clusterinfo.Server, Fixed: clusterinfo.Fixed{FlannelBackend: clusterinfo.VXLAN}}
	err = json.Unmarshal(content, &record)
	record.Checksum = ""
	switch {
	case record.Version > recordFormat:
		return nil, formatError{record.Version}
	case err != nil:
		return nil, err
	case record.Version < 1 || record.NodeName == "" || record.CgroupDriver == "" || record.ClusterDomain == "" ||
		len(record.ServiceCIDR) == 0 || len(record.PodCIDR) == 0 || record.Role != clusterinfo.Server && (record.Role != clusterinfo.Agent || !record.Joins()):
		return nil, errors.New("a field is missing")
	case len(record.PodCIDR) > 2 || !slices.Equal(record.PodCIDR.Families(), record.ServiceCIDR.Families()):
		return nil, errors.New("its podCIDR and serviceCIDR are not one range of each family")
	case record.Joins():
		if _, err := pki.ParseCertificate([]byte(record.Join.CA)); err != nil {
			return nil, fmt.Errorf("its CA: %w", err)
		}
	}
	return &record, nil
}

// LoadRecord returns the node's record, or nil on a host that has never been a node.
func LoadRecord(l layout.Layout) (*Record, error) {
	record, err := readRecord(l.Record)
	duplicate, _ := readRecord(l.RecordCopy)
	switch {
	case err == nil && duplicate != nil && differByOneBit(l.Record, l.RecordCopy):
		return nil, fatal(health.CodeStateDamaged, fmt.Sprintf("%s and its copy %s differ by one bit, so one of them is damaged. Nothing was changed", l.Record, l.RecordCopy),
			fmt.Sprintf("compare them with `diff %s %s`, and copy the right one over the other", shellQuote(l.Record), shellQuote(l.RecordCopy)))
	case err == nil:
		return record, nil
	case errors.Is(err, fs.ErrPermission):
		return nil, fmt.Errorf("%w; run this as root", err)
	case errors.As(err, new(formatError)):
		return nil, fatal(health.CodeStateTooNew, fmt.Sprintf("%s was written by a later Keelson: %v", l.Record, err), "start that version again")
	case !errors.Is(err, fs.ErrNotExist):
		return nil, damaged(l.Record, err, l.RecordCopy, duplicate != nil)
	case duplicate != nil && duplicate.DataDir != l.DataDir:
		return nil, fatal(health.CodeDataDirChanged,
			fmt.Sprintf("this host is a node with its data in %s, and %s holds no node", duplicate.DataDir, l.DataDir),
			fmt.Sprintf("set dataDir to %s; or run `keelson stop` and move that directory; or start afresh with `keelson reset`", duplicate.DataDir))
	case !isEmpty(l.SecretsDir) && duplicate != nil:
		return nil, damaged(l.Record, errors.New("it is missing"), l.RecordCopy, true)
	case exists(l.RecordCopy):
		return nil, fatal(health.CodeDataDirMissing, fmt.Sprintf("this host is a node, but %s is missing", l.Record),
			fmt.Sprintf("mount or restore %s; or start a new, empty cluster after `keelson reset`", l.DataDir))
	}
	return nil, nil
}

// Save writes the record and its copy. It skips a file that is already up to date.
func (r Record) Save(l layout.Layout) error {
	r.Version, r.Checksum, r.DataDir = recordFormat, blankChecksum(), l.DataDir
	content, err := encode(r)
	if err != nil {
		return err
	}
	return saveFiles(withChecksum(content), 0o644, l.Record, l.RecordCopy)
}

// Installed returns the record of the node on this host, wherever its data is. It returns an empty record if the record's copy cannot
// be read.
func Installed(l layout.Layout) Record {
	if record, err := readRecord(l.RecordCopy); err == nil {
		return *record
	}
	return Record{}
}

// InstalledDataDir returns the data directory of the node on this host, or "" if it cannot tell.
func InstalledDataDir(l layout.Layout) string { return Installed(l).DataDir }

// Removal is the problem of a node that was removed from its cluster.
func Removal(name string) health.Problem {
	return health.Problem{
		Code: health.CodeRemoved, Severity: health.Error, Message: "this node, " + name + ", was removed from its cluster",
		Fix: "delete it with `keelson reset`; the host can then join again, with a token",
	}
}

// MarkRemoved records that the node has learnt of its removal.
func MarkRemoved(l layout.Layout) error {
	record, err := readRecord(l.Record)
	if err != nil {
		return err
	}
	record.Removed = true
	return record.Save(l)
}

func fatal(code health.Code, message, fix string) error {
	return health.Problems{{Code: code, Severity: health.Error, Message: message, Fix: fix}}
}

func damaged(path string, cause error, duplicate string, duplicateIsIntact bool) error {
	fix := "restore it from a backup of the data directory; or give up the cluster and its data with `keelson reset`"
	if duplicateIsIntact {
		fix = fmt.Sprintf("restore it from its intact copy: install -D -m 0600 %s %s", shellQuote(duplicate), shellQuote(path))
	}
	return fatal(health.CodeStateDamaged, fmt.Sprintf("%s is damaged: %v. It cannot be made again, and nothing was changed", path, cause), fix)
}
