package remote

import (
	"context"
	"sync"

	"golang.org/x/crypto/ssh"

	"keelson.dev/keelson/pkg/internal/model/config"
)

const passphraseTries = 3

// unlockedKeys remembers the key files whose passphrase was asked for. A file that stayed locked has no signer.
type unlockedKeys struct {
	mu     sync.Mutex
	byPath map[string]ssh.Signer
}

func (u *unlockedKeys) get(path string) ssh.Signer {
	u.mu.Lock()
	defer u.mu.Unlock()
	return u.byPath[path]
}

// unlock reports whether one of these keys can now be used. It asks about each file once, for all hosts.
func (d *Dialer) unlock(ctx context.Context, paths []string) bool {
	u := &d.unlocked
	u.mu.Lock()
	defer u.mu.Unlock()
	if u.byPath == nil {
		u.byPath = map[string]ssh.Signer{}
	}
	for _, path := range paths {
		if _, asked := u.byPath[path]; !asked && d.Passphrase != nil && ctx.Err() == nil {
			u.byPath[path] = d.askFor(ctx, path)
		}
		if u.byPath[path] != nil {
			return true
		}
	}
	return false
}

// askFor gives up at an empty answer, as OpenSSH does.
func (d *Dialer) askFor(ctx context.Context, path string) ssh.Signer {
	text, _ := config.ReadText(path) // it was read a moment ago
	prompt := "Passphrase for " + path + ": "
	for range passphraseTries {
		answer, err := d.Passphrase(ctx, prompt)
		if err != nil || answer == "" {
			break
		} else if signer, err := ssh.ParsePrivateKeyWithPassphrase([]byte(text), []byte(answer)); err == nil {
			return signer
		}
		prompt = "That did not open it. Passphrase for " + path + ": "
	}
	return nil
}
