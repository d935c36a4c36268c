package netpol

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"reflect"
	"time"

	"github.com/google/nftables"
	"github.com/google/nftables/userdata"
	"golang.org/x/sys/unix"
	"sigs.k8s.io/knftables"
)

// writeLimit ends an nft that hangs, so that the failure is reported and the write tried again.
const writeLimit = time.Minute

// writer keeps the kernel's table equal to a ruleset.
type writer struct {
	logf func(format string, args ...any)

	nft knftables.Interface
	// written is in the kernel as program, unless that is nil.
	written ruleset
	program *program
}

// ensure starts no program when the table is as it should be.
func (w *writer) ensure(ctx context.Context, want ruleset) error {
	if w.program != nil {
		intact, err := w.program.inKernel()
		if err != nil {
			return err
		}
		if !intact {
			w.logf("the nftables table %s was removed or changed; putting it back", Table)
			w.program = nil
		} else if reflect.DeepEqual(want, w.written) {
			return nil
		}
	}
	old := w.program
	return w.write(ctx, want, func(tx *knftables.Transaction) {
		if old != nil && w.written.mode == want.mode {
			// The hooked chains stay. Were they replaced, a packet could pass the new one just before the
			// commit and the old one just after, and find both empty.
			old.takeFrom(tx)
			return
		}
		tx.Add(&knftables.Table{})
		tx.Delete(&knftables.Table{})
		tx.Add(&knftables.Table{})
	})
}

// create writes the table unless there is one.
func (w *writer) create(ctx context.Context, want ruleset) error {
	err := w.write(ctx, want, func(tx *knftables.Transaction) { tx.Create(&knftables.Table{}) })
	if knftables.IsAlreadyExists(err) {
		return nil
	}
	return err
}

// write runs one transaction, in which makeRoom comes first.
func (w *writer) write(ctx context.Context, want ruleset, makeRoom func(*knftables.Transaction)) error {
	w.program = nil
	if w.nft == nil {
		nft, err := knftables.New(knftables.InetFamily, Table)
		if err != nil {
			return fmt.Errorf("write the nftables table %s: %w", Table, err)
		}
		w.nft = nft
	}
	next := newProgram(want, fmt.Sprintf("%08x", rand.Uint32()))
	tx := w.nft.NewTransaction()
	makeRoom(tx)
	next.addTo(tx)
	ctx, cancel := context.WithTimeout(ctx, writeLimit)
	defer cancel()
	if err := w.nft.Run(ctx, tx); err != nil {
		return fmt.Errorf("write the nftables table %s: %w", Table, err)
	}
	w.written, w.program = want, next
	return nil
}

func kernelTable() *nftables.Table {
	return &nftables.Table{Family: nftables.TableFamilyINet, Name: Table}
}

// inKernel notices a table that was deleted, flushed or restored from a saved copy, and rules added to or
// taken from a hook. It asks by netlink, which costs far less than running nft.
func (p *program) inKernel() (bool, error) {
	conn, err := nftables.New()
	if err != nil {
		return false, err
	}
	counts := map[string]int{}
	for _, rule := range p.rules {
		counts[rule.Chain]++
	}
	table := kernelTable()
	for _, chain := range p.fixed {
		rules, err := conn.GetRules(table, &nftables.Chain{Table: table, Name: chain.Name})
		if err != nil && !errors.Is(err, unix.ENOENT) {
			return false, fmt.Errorf("read the nftables table %s: %w", Table, err)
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

func tableExists() (bool, error) {
	conn, err := nftables.New()
	if err != nil {
		return false, err
	}
	tables, err := conn.ListTablesOfFamily(nftables.TableFamilyINet)
	if err != nil {
		return false, fmt.Errorf("list nftables tables: %w", err)
	}
	for _, table := range tables {
		if table.Name == Table {
			return true, nil
		}
	}
	return false, nil
}

// Remove deletes the table if it exists. It needs no nft program.
func Remove() error {
	if exists, err := tableExists(); !exists {
		return err
	}
	conn, err := nftables.New()
	if err != nil {
		return err
	}
	conn.DelTable(kernelTable())
	if err := conn.Flush(); err != nil && !errors.Is(err, unix.ENOENT) {
		return fmt.Errorf("delete the nftables table %s: %w", Table, err)
	}
	return nil
}
