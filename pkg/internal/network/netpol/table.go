package netpol

import (
	"cmp"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"reflect"
	"slices"
	"time"

	"github.com/google/nftables"
	"github.com/google/nftables/userdata"
	"github.com/vishvananda/netlink/nl"
	"golang.org/x/sys/unix"
	"sigs.k8s.io/knftables"

	"keelson.dev/keelson/pkg/internal/model/layout"
)

// writeLimit ends an nft that hangs, so that the failure is reported and the write tried again.
const writeLimit = time.Minute

// table names an nftables table, in the forms that the two libraries need.
type table struct {
	family knftables.Family
	kernel nftables.Table
}

func policyTable() table {
	return table{knftables.InetFamily, nftables.Table{Family: nftables.TableFamilyINet, Name: Table}}
}

func tiesTable() table {
	return table{knftables.BridgeFamily, nftables.Table{Family: nftables.TableFamilyBridge, Name: layout.NetworkName}}
}

func (t table) String() string { return string(t.family) + " " + t.kernel.Name }

// content is what a table is to hold.
type content interface {
	table() table
	program(stamp string) *program
}

// writer keeps one table equal to a content.
type writer struct {
	log *slog.Logger

	nft knftables.Interface
	// written is the content that is in the kernel, and program is its translation. If program is nil, the kernel's state is unknown.
	written content
	program *program
	// checked is the generation in which the table was last found intact.
	checked uint32
}

// generation counts the transactions on all of the host's tables.
func generation() (uint32, error) {
	request := nl.NewNetlinkRequest(unix.NFNL_SUBSYS_NFTABLES<<8|unix.NFT_MSG_GETGEN, 0)
	request.AddData(&nl.Nfgenmsg{Version: nl.NFNETLINK_V0})
	answers, err := request.Execute(unix.NETLINK_NETFILTER, 0)
	for _, answer := range answers {
		if attributes, err := nl.ParseRouteAttrAsMap(answer[nl.SizeofNfgenmsg:]); err == nil && len(attributes[unix.NFTA_GEN_ID].Value) == 4 {
			return binary.BigEndian.Uint32(attributes[unix.NFTA_GEN_ID].Value), nil
		}
	}
	return 0, fmt.Errorf("read the generation of nftables: %w", cmp.Or(err, errors.New("the kernel's answer has none")))
}

// intact reports whether the table is as it was written. It reads the table only if some table has changed since the last check.
func (w *writer) intact(t table) (bool, error) {
	now, err := generation()
	if err != nil || now == w.checked {
		return err == nil, err
	}
	intact, err := t.holds(w.program)
	if intact {
		w.checked = now
	}
	return intact, err
}

// ensure makes the table hold want. It does not run nft if the table is already correct.
func (w *writer) ensure(ctx context.Context, want content) error {
	if w.program != nil {
		intact, err := w.intact(want.table())
		if err != nil {
			return err
		}
		if !intact {
			w.log.Info(fmt.Sprintf("the nftables table %s was removed or changed; putting it back", want.table()))
			w.program = nil
		} else if reflect.DeepEqual(want, w.written) {
			return nil
		}
	}
	old := w.program
	return w.write(ctx, want, func(tx *knftables.Transaction, next *program) {
		if old != nil && reflect.DeepEqual(old.fixed, next.fixed) {
			// Keep the hooked chains. If they were replaced, a packet could pass the new chain just before the commit and the old
			// chain just after, and find both empty.
			old.takeFrom(tx)
			return
		}
		tx.Add(&knftables.Table{})
		tx.Delete(&knftables.Table{})
		tx.Add(&knftables.Table{})
	})
}

// create writes the table, unless the table already exists.
func (w *writer) create(ctx context.Context, want content) error {
	if exists, err := want.table().exists(); exists || err != nil {
		return err
	}
	err := w.write(ctx, want, func(tx *knftables.Transaction, _ *program) { tx.Create(&knftables.Table{}) })
	if knftables.IsAlreadyExists(err) {
		return nil
	}
	return err
}

// write replaces the table's content in one transaction. makeRoom adds the transaction's first operations.
func (w *writer) write(ctx context.Context, want content, makeRoom func(*knftables.Transaction, *program)) error {
	w.program = nil
	t := want.table()
	if w.nft == nil {
		nft, err := knftables.New(t.family, t.kernel.Name)
		if err != nil {
			return fmt.Errorf("write the nftables table %s: %w", t, err)
		}
		w.nft = nft
	}
	next := want.program(fmt.Sprintf("%08x", rand.Uint32()))
	tx := w.nft.NewTransaction()
	makeRoom(tx, next)
	next.addTo(tx)
	ctx, cancel := context.WithTimeout(ctx, writeLimit)
	defer cancel()
	if err := w.nft.Run(ctx, tx); err != nil {
		return fmt.Errorf("write the nftables table %s: %w", t, err)
	}
	w.written, w.program = want, next
	return nil
}

// holds reports whether the table still holds the program. It detects a table that was deleted, flushed or restored from a saved copy,
// and rules added to or removed from a hooked chain. It uses netlink, which costs far less than running nft.
func (t table) holds(p *program) (bool, error) {
	conn, err := nftables.New(nftables.AsLasting())
	if err != nil {
		return false, err
	}
	defer func() { _ = conn.CloseLasting() }()
	counts := map[string]int{}
	for _, rule := range p.rules {
		counts[rule.Chain]++
	}
	for _, chain := range p.fixed {
		rules, err := conn.GetRules(&t.kernel, &nftables.Chain{Table: &t.kernel, Name: chain.Name})
		if err != nil && !errors.Is(err, unix.ENOENT) {
			return false, fmt.Errorf("read the nftables table %s: %w", t, err)
		}
		if len(rules) != counts[chain.Name] {
			return false, nil
		}
		if chain.Name == stampChain {
			if stamp, _ := userdata.GetString(rules[0].UserData, userdata.TypeComment); stamp != p.stamp {
				return false, nil
			}
		}
	}
	return true, nil
}

func (t table) exists() (bool, error) {
	conn, err := nftables.New()
	if err != nil {
		return false, err
	}
	tables, err := conn.ListTablesOfFamily(t.kernel.Family)
	if err != nil {
		return false, fmt.Errorf("list nftables tables: %w", err)
	}
	return slices.ContainsFunc(tables, func(other *nftables.Table) bool { return other.Name == t.kernel.Name }), nil
}

func (t table) remove() error {
	if exists, err := t.exists(); !exists {
		return err
	}
	conn, err := nftables.New()
	if err != nil {
		return err
	}
	conn.DelTable(&t.kernel)
	if err := conn.Flush(); err != nil && !errors.Is(err, unix.ENOENT) {
		return fmt.Errorf("delete the nftables table %s: %w", t, err)
	}
	return nil
}

// Remove deletes the tables that exist. It needs no nft program.
func Remove() error { return errors.Join(policyTable().remove(), tiesTable().remove()) }
