package vm

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"strconv"
)

// transferSize is the size of the sparse, read-only second disk through which
// files enter the guest. It spares an emulated CPU the work of TCP and
// decryption.
const transferSize int64 = 4 << 30

// installScript reads the disk directly because the guest's cache may hold the
// previous file. Direct reads come in whole blocks, hence the truncation. The
// rename lets it replace a program that is running.
const installScript = `
path=$1 size=$2 mode=$3
dir=$(dirname -- "$path")
mkdir -p -- "$dir"
tmp=$(mktemp -- "$dir/.install.XXXXXX")
trap 'rm -f -- "$tmp"' EXIT
dd if=/dev/vdb of="$tmp" iflag=direct bs=1M count=$(((size + 1048575) / 1048576)) status=none
truncate -s "$size" -- "$tmp"
chmod "$mode" -- "$tmp"
sync -- "$tmp"
mv -fT -- "$tmp" "$path"
sync -- "$dir"
`

// Install copies a local file to the path remote in the running guest, with the
// permission bits of mode, and makes missing directories. When it returns, the
// file survives Kill.
func (g *Guest) Install(ctx context.Context, local, remote string, mode os.FileMode) error {
	if mode&^fs.ModePerm != 0 {
		return fmt.Errorf("install %s in the guest: mode %v has more than permission bits", local, mode)
	}
	g.transfer.Lock()
	defer g.transfer.Unlock()
	size, err := g.stage(local)
	if err != nil {
		return fmt.Errorf("install %s in the guest: %w", local, err)
	}
	cmd := g.Command(ctx, "sh", "-ec", installScript, "install", remote, strconv.FormatInt(size, 10), fmt.Sprintf("%o", mode))
	if out, err := cmd.CombinedOutput(); err != nil {
		return fmt.Errorf("install %s in the guest as %s: %w: %s", local, remote, errors.Join(ctx.Err(), err), out)
	}
	return nil
}

// stage writes a file to the start of the transfer disk and returns its size.
func (g *Guest) stage(local string) (int64, error) {
	src, err := os.Open(local)
	if err != nil {
		return 0, err
	}
	defer func() { _ = src.Close() }()
	info, err := src.Stat()
	if err != nil {
		return 0, err
	}
	if !info.Mode().IsRegular() || info.Size() > transferSize {
		return 0, fmt.Errorf("want a regular file of at most %d GiB", transferSize>>30)
	}
	disk, err := os.OpenFile(g.work(transferFile), os.O_WRONLY, 0)
	if err != nil {
		return 0, err
	}
	size, err := io.Copy(disk, src)
	return size, errors.Join(err, disk.Close())
}
