package upgrade

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"time"

	"aead.dev/minisign"

	"keelson.dev/keelson/pkg/internal/cluster/store"
	"keelson.dev/keelson/pkg/internal/host/facts"
	"keelson.dev/keelson/pkg/internal/host/nodestate"
	"keelson.dev/keelson/pkg/internal/lifecycle/launcher"
	"keelson.dev/keelson/pkg/internal/model/config"
	"keelson.dev/keelson/pkg/internal/model/layout"
	"keelson.dev/keelson/pkg/internal/platform/payload"
	"keelson.dev/keelson/pkg/internal/platform/version"
)

const (
	maxFileSize  = 32 << 30
	maxProofSize = 8 << 10
)

// Delivery is a file on its way to the node, and what vouches for it.
type Delivery struct {
	Body io.ReadCloser
	// Size is -1 if it is not known.
	Size int64
	// Checksums is text that holds its SHA-256, and Signature minisign's. Either may be empty.
	Checksums, Signature string
	// Forgeable is set if the checksum came over plain HTTP, as the file does. Then only a signature vouches for it.
	Forgeable bool
}

// Taken is a build that is installed, and may be tried.
type Taken struct {
	version.Info
	Offer store.Offer
	// fresh is set if the node did not have it.
	fresh bool
}

// Discard removes it again, unless the node had it before.
func (t Taken) Discard(l layout.Layout) error {
	if !t.fresh {
		return nil
	}
	return os.RemoveAll(l.VersionDir(t.Offer.Build.ID))
}

// Take checks a file, installs it, and judges the move. Nothing of it is run before it has passed its checksums and signature.
func Take(ctx context.Context, l layout.Layout, d Delivery) (taken Taken, err error) {
	defer d.Body.Close()
	maintenance, err := nodestate.LoadMaintenance(l)
	if err != nil {
		return taken, err
	}
	taken.Offer.Signature = d.Signature
	if err := nodestate.Work(ctx, l, func(work string) (err error) {
		path := filepath.Join(work, payload.Executable)
		if taken.Offer.SHA256, err = d.receive(path, maintenance.Upgrades.PublicKey); err != nil {
			return err
		}
		file, err := payload.Open(path)
		if err != nil {
			return err
		}
		defer file.Close()
		_, absent := os.Stat(l.VersionDir(file.ID()))
		taken.Offer.Build.ID, taken.fresh = file.ID(), absent != nil
		var forSnapshot int64
		if database, err := os.Stat(nodestate.EtcdDatabase(l)); err == nil {
			forSnapshot = 2 * database.Size()
		}
		return launcher.Install(l, file, forSnapshot)
	}); err != nil {
		return Taken{}, err
	}
	if taken.Info, err = Probe(ctx, l, taken.Offer.Build.ID); err == nil {
		err = checkWithPatience(ctx, func() Node { return Here(l) }, taken.Info)
	}
	if err != nil {
		return Taken{}, errors.Join(err, taken.Discard(l))
	}
	taken.Offer.Build = BuildOf(taken.Info, version.Info{})
	return taken, nil
}

func (d Delivery) receive(path, publicKey string) (checksum string, err error) {
	var key minisign.PublicKey
	if d.Forgeable && publicKey == "" {
		return "", errors.New("over plain HTTP, whoever can change the binary can change its .sha256 too; pass --sha256 with a checksum from elsewhere, or use https")
	} else if publicKey != "" && d.Signature == "" {
		return "", errors.New("it has no signature, and upgrades.publicKey asks for one; put its .minisig beside it")
	} else if err := key.UnmarshalText([]byte(publicKey)); publicKey != "" && err != nil {
		return "", err
	} else if err := facts.NeedRoom(filepath.Dir(path), 2*max(d.Size, 0), "the new build"); err != nil {
		return "", err
	}
	out, err := os.Create(path)
	if err != nil {
		return "", err
	}
	defer out.Close()
	sum, signed := sha256.New(), minisign.NewReader(io.LimitReader(d.Body, maxFileSize))
	if _, err := io.Copy(io.MultiWriter(facts.Sparing(out), sum), signed); err != nil {
		return "", err
	}
	checksum = hex.EncodeToString(sum.Sum(nil))
	if d.Checksums != "" && !strings.Contains(strings.ToLower(d.Checksums), checksum) {
		return "", fmt.Errorf("its SHA-256 is %s, which is not the one given for it; get the binary and its checksum again", checksum)
	} else if publicKey != "" && !signed.Verify(key, []byte(strings.TrimSpace(d.Signature))) {
		return "", errors.New("it is not signed by upgrades.publicKey; get the binary and its .minisig again")
	}
	return checksum, out.Close()
}

// Open finds a file by its path or URL, and its .sha256 and .minisig beside it. A checksum that is given takes the first one's place.
func Open(ctx context.Context, where, checksum string) (d Delivery, err error) {
	open, beside := openFile, func(suffix string) (string, error) {
		if _, err := os.Lstat(where + suffix); err != nil {
			return "", nil
		}
		text, err := config.ReadText(where + suffix)
		if err == nil && strings.TrimSpace(text) == "" {
			err = fmt.Errorf("its %s is empty; get that again, or delete it", suffix)
		}
		return text, err
	}
	address, err := url.Parse(where)
	remote := err == nil && (address.Scheme == "http" || address.Scheme == "https")
	if remote {
		open, beside = openURL, func(suffix string) (string, error) { return textAt(ctx, *address, suffix) }
	}
	if d.Checksums = checksum; checksum == "" {
		d.Forgeable = remote && address.Scheme == "http"
		if d.Checksums, err = beside(".sha256"); err != nil {
			return d, err
		}
	}
	if d.Signature, err = beside(".minisig"); err != nil {
		return d, err
	} else if len(d.Signature) > maxProofSize {
		return d, errors.New("its .minisig is too large to be a signature; get that again")
	}
	if d.Body, d.Size, err = open(ctx, where); err == nil && remote && d.Checksums == "" {
		d.Body.Close()
		return d, errors.New("there is no .sha256 beside it; pass --sha256")
	}
	return d, err
}

func openFile(_ context.Context, path string) (io.ReadCloser, int64, error) {
	info, err := os.Stat(path)
	if err != nil || !info.Mode().IsRegular() {
		return nil, 0, errors.New("there is no such regular file; give a Keelson file, or its URL")
	}
	file, err := os.Open(path)
	return file, info.Size(), err
}

var errNotServed = errors.New("the server answers")

func openURL(ctx context.Context, address string) (io.ReadCloser, int64, error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, address, nil)
	if err != nil {
		return nil, 0, err
	}
	response, err := (&http.Client{Timeout: 2 * time.Hour, CheckRedirect: keepTLS}).Do(request)
	if err != nil {
		return nil, 0, cmp.Or(errors.Unwrap(err), err) // without the URL, which may hold a secret
	} else if response.StatusCode != http.StatusOK {
		response.Body.Close()
		return nil, 0, fmt.Errorf("%w %s", errNotServed, response.Status)
	}
	return response.Body, response.ContentLength, nil
}

func keepTLS(next *http.Request, before []*http.Request) error {
	const maxRedirects = 10
	if before[0].URL.Scheme == "https" && next.URL.Scheme != "https" {
		return errors.New("the server redirects to plain HTTP; give that address itself, with --sha256")
	} else if len(before) >= maxRedirects {
		return errors.New("the server redirects too often")
	}
	return nil
}

// textAt is empty if the server does not have it.
func textAt(ctx context.Context, address url.URL, suffix string) (string, error) {
	address.Path, address.RawPath = address.Path+suffix, ""
	body, _, err := openURL(ctx, address.String())
	if errors.Is(err, errNotServed) {
		return "", nil
	} else if err != nil {
		return "", err
	}
	defer body.Close()
	text, err := io.ReadAll(io.LimitReader(body, maxProofSize+1))
	return strings.ReplaceAll(string(text), "\r", ""), err
}
