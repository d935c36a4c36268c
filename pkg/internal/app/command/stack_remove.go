package command

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/urfave/cli/v2"

	"keelson.dev/keelson/pkg/internal/app/cmdutil"
	"keelson.dev/keelson/pkg/internal/cluster/store"
	"keelson.dev/keelson/pkg/internal/host/nodestate"
	"keelson.dev/keelson/pkg/internal/model/clusterinfo"
	"keelson.dev/keelson/pkg/internal/stacks/engine"
	"keelson.dev/keelson/pkg/internal/stacks/source"
)

// orphanedKeys is the prefix under which `keelson stack` lists the cluster-wide keys that no config sets.
const orphanedKeys = "keys/"

// listed returns the records that a user sees, and one for each orphaned key.
func listed(ctx context.Context, live *engine.Cluster, view clusterinfo.View) ([]engine.Record, error) {
	records, err := live.Records(ctx)
	records = engine.Listed(records)
	for _, key := range view.Orphans() {
		records = append(records, engine.Record{
			Name: orphanedKeys + key, State: engine.Orphaned, Details: []string{"it is " + cmp.Or(view.Settings[key], "empty") + ", and no server's config sets it"},
		})
	}
	return records, err
}

func (a *app) removeStacks(c *cli.Context, on admin) error {
	if !c.Args().Present() {
		return cmdutil.Usagef(c, "name what to remove, as `keelson stack list` shows it")
	}
	ctx, cancel := context.WithTimeout(c.Context, c.Duration("timeout"))
	defer cancel()
	live, err := engine.Connect(on.Config)
	if err != nil {
		return err
	}
	contents, err := on.Read(ctx)
	if err != nil {
		return err
	}
	records, err := listed(ctx, live, contents.View())
	if err != nil {
		return err
	}
	doomed, err := chooseRemovals(ctx, c, live, records)
	if err != nil {
		return err
	}
	var consequences []string
	for _, record := range doomed {
		consequence, err := describeRemoval(ctx, live, record)
		if consequences = append(consequences, consequence); err != nil {
			return err
		}
	}
	if err := a.confirm(c, strings.Join(consequences, "; and ")); err != nil {
		return err
	}
	for _, record := range doomed {
		if key, isKey := strings.CutPrefix(record.Name, orphanedKeys); isKey {
			err = on.Update(ctx, func(c *store.Contents) error { return c.RemoveOrphan(key) })
		} else if err = live.OrderRemoval(ctx, record.Name); ctx.Err() != nil {
			err = fmt.Errorf("the removal of %s is not done yet, and goes on by itself; see `keelson stack list`", record.Name)
		}
		if err != nil {
			return err
		}
		fmt.Fprintln(a.stdout, "removed", record.Name)
	}
	return nil
}

// chooseRemovals returns the named records that have anything to remove, each with only those objects.
func chooseRemovals(ctx context.Context, c *cli.Context, live *engine.Cluster, records []engine.Record) (doomed []engine.Record, err error) {
	var names []string
	for _, record := range records {
		names = append(names, record.Name)
	}
	chosen, err := choose(c, names)
	if err != nil {
		return nil, err
	}
	sources, err := live.Sources(ctx)
	if err != nil {
		return nil, err
	}
	for _, record := range records {
		i := slices.IndexFunc(sources, func(s source.Source) bool { return s.Name == record.Name && s.Digest != "" })
		if i >= 0 && sources[i].Presence().State == "" || i < 0 && len(record.Orphans) > 0 && !strings.Contains(record.Name, "/") {
			record.Objects = nil // the objects are still wanted
		} else if chosen(record.Name) && (i >= 0 || record.State == engine.Orphaned) {
			doomed = append(doomed, record)
			continue
		}
		if chosen(record.Name) && len(record.Orphans) > 0 {
			doomed = append(doomed, record)
		}
	}
	if len(doomed) == 0 {
		return nil, fmt.Errorf("nothing of %s is orphaned. To remove a manifest or a chart, take it away from every server that has it; for a stack, use the key disable",
			strings.Join(c.Args().Slice(), ", "))
	}
	return doomed, nil
}

func describeRemoval(ctx context.Context, live *engine.Cluster, record engine.Record) (string, error) {
	if key, isKey := strings.CutPrefix(record.Name, orphanedKeys); isKey {
		return "returns " + key + " to its default on every node", nil
	} else if name, isValues := strings.CutPrefix(record.Name, source.Stacks); isValues {
		return "drops the values and patches of " + name, nil
	}
	const shown = 5
	var objects []string
	for _, ref := range record.All() {
		objects = append(objects, ref.String())
	}
	if len(objects) > shown {
		objects = append(objects[:shown], fmt.Sprintf("%d more", len(objects)-shown))
	}
	text := fmt.Sprintf("deletes the objects of %s (%s)", record.Name, strings.Join(objects, ", "))
	owning, err := live.OwningClaims(ctx, record.All())
	for _, owner := range owning {
		text += fmt.Sprintf(", and with %s the data of a claim: %s", owner.Ref, owner.Why)
	}
	return text, err
}

func (a *app) applyOwn(c *cli.Context, on admin) error {
	if !c.Args().Present() {
		return cmdutil.Usagef(c, "name what to apply, as `keelson status` shows it")
	}
	live, err := engine.Connect(on.Config)
	if err != nil {
		return err
	}
	sources, err := live.Sources(c.Context)
	if err != nil {
		return err
	}
	brought, _ := nodestate.LoadNote[map[string]string](on.Layout.Brought)
	unused := slices.Collect(maps.Keys(brought))
	for _, s := range sources {
		if had, held := s.Holders[on.Record.KeyID]; held && had != s.Digest {
			unused = append(unused, s.Name)
		}
	}
	if len(unused) == 0 {
		return errors.New("all of this server's manifests, charts and values are in use already")
	}
	unused = slices.Compact(slices.Sorted(slices.Values(unused)))
	chosen, err := choose(c, unused)
	if err != nil {
		return err
	}
	for _, name := range slices.DeleteFunc(unused, func(name string) bool { return !chosen(name) }) {
		if err := live.Disown(c.Context, name, on.Record.KeyID); err != nil {
			return err
		}
		delete(brought, name)
		a.progressf("This server's %s is applied within seconds.", name)
	}
	// Touch the file: the supervisor reconciles again when the file's time changes.
	if err := nodestate.SaveNote(on.Layout.Brought, brought); err != nil {
		return err
	}
	return os.Chtimes(on.Layout.Brought, time.Now(), time.Now())
}
