package images

import (
	"context"
	"errors"
	"log/slog"
	"os"
	"path/filepath"

	"keelson.dev/keelson/pkg/internal/model/layout"
	"keelson.dev/keelson/pkg/internal/platform/atomicfile"
)

// Keeper undoes the side effects of a pull on an imported image: it pins the image again, and lets every pod use it.
type Keeper struct {
	Store  *Store
	Layout layout.Layout
	// WithoutKubelet stops the kubelet, runs change, and starts the kubelet again.
	WithoutKubelet func(ctx context.Context, change func() error) error
	Log            *slog.Logger

	// looked holds the files' modification times at the last successful Sync.
	looked string
}

// Sync repairs the imported images. It acts only after the kubelet has pulled or an image was imported, and only when ready returns
// true.
func (k *Keeper) Sync(ctx context.Context, ready func() bool) error {
	pulls, stamps := PullRecords(k.Layout.KubeletDir), ""
	// Watch the directory of running pulls too: a pull that changes no record still touches that directory.
	for _, path := range []string{pulls, filepath.Join(filepath.Dir(pulls), "pulling"), k.Layout.Imported} {
		if info, err := os.Stat(path); err == nil {
			stamps += info.ModTime().String()
		}
	}
	if stamps == k.looked || !ready() {
		return nil
	}
	imported, err := k.Store.Repin(ctx, k.Layout.Imported)
	if err != nil {
		return err
	}
	if len(Unrestricted(pulls, imported)) > 0 {
		// The kubelet caches the records in memory, so it must restart. Its pods keep running.
		k.Log.Info("restarting the kubelet, which has pulled an imported image and would keep other pods from it")
		if err := k.WithoutKubelet(ctx, func() (err error) {
			for path, content := range Unrestricted(pulls, imported) {
				err = errors.Join(err, atomicfile.WriteFile(path, content, 0o600))
			}
			return err
		}); err != nil {
			return err
		}
	}
	k.looked = stamps
	return nil
}
