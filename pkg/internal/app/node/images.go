package node

import (
	"context"
	"errors"
	"os"
	"path/filepath"

	"keelson.dev/keelson/pkg/internal/host/images"
	"keelson.dev/keelson/pkg/internal/model/component"
	"keelson.dev/keelson/pkg/internal/platform/atomicfile"
)

// keepImported undoes what a pull does to an imported image. It looks only when the kubelet has pulled, or an image was imported.
func keepImported() func(context.Context, *pass) error {
	var looked string
	return func(ctx context.Context, p *pass) error {
		ctx, cancel := context.WithTimeout(ctx, 2*requestTimeout)
		defer cancel()
		pulls, stamps := images.PullRecords(p.Layout.KubeletDir), ""
		// A pull that changes no record still passes through the directory of those under way.
		for _, path := range []string{pulls, filepath.Join(filepath.Dir(pulls), "pulling"), p.Layout.Imported} {
			if info, err := os.Stat(path); err == nil {
				stamps += info.ModTime().String()
			}
		}
		if stamps == looked || !p.ended() || p.runtime.Check(ctx) != nil {
			return nil
		}
		imported, err := p.archives.Store.Repin(ctx, p.Layout.Imported)
		if err != nil {
			return err
		}
		if len(images.Unrestricted(pulls, imported)) > 0 {
			// It has the records in memory. Its pods run on.
			p.logf("restarting the kubelet, which has pulled an imported image and would keep other pods from it")
			if err := p.children.RestartAround(ctx, component.Kubelet, func() (err error) {
				for path, content := range images.Unrestricted(pulls, imported) {
					err = errors.Join(err, atomicfile.WriteFile(path, content, 0o600))
				}
				return err
			}); err != nil {
				return err
			}
		}
		looked = stamps
		return nil
	}
}
