package remote

import (
	"bytes"
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"slices"

	"github.com/skeema/knownhosts"
	"golang.org/x/crypto/ssh"
)

// CheckHostKey accepts a public key as ssh-keyscan prints it, with or without the host before it.
func CheckHostKey(text string) (string, error) {
	if _, _, _, _, err := ssh.ParseAuthorizedKey([]byte(text)); err != nil {
		return "", errors.New("is not a public key; give the line of /etc/ssh/ssh_host_ed25519_key.pub on the host")
	}
	return text, nil
}

// verifier returns the check of a host's key, and the kinds of key to ask it for.
func (d *Dialer) verifier(r route) (ssh.HostKeyCallback, []string, error) {
	if r.hostKey != "" {
		return pinned(r)
	}
	d.learning.Lock()
	defer d.learning.Unlock()
	known, err := knownhosts.NewDB(slices.DeleteFunc(slices.Clone(r.knownHosts), func(path string) bool {
		_, err := os.Stat(path)
		return errors.Is(err, os.ErrNotExist)
	})...)
	if err != nil {
		return nil, nil, &Refusal{err, "correct that line of the known hosts"}
	}
	name := knownhosts.Normalize(r.keyName)
	return func(_ string, address net.Addr, key ssh.PublicKey) error {
		switch err := known.HostKeyCallback()(r.keyName, address, key); {
		case err == nil:
			return nil
		case knownhosts.IsHostKeyChanged(err):
			return &Refusal{
				fmt.Errorf("the host key of %s has changed, to %s", name, ssh.FingerprintSHA256(key)),
				fmt.Sprintf("somebody may be posing as the host. If you have reinstalled it, run `ssh-keygen -f %s -R %s`", Quote(r.knownHosts[0]), Quote(name)),
			}
		case !knownhosts.IsHostUnknown(err):
			return &Refusal{fmt.Errorf("the host key of %s is not accepted: %w", name, err), "see its entry among the known hosts"}
		case d.AcceptNew || r.acceptNew:
			return d.learn(r, key)
		}
		return &Refusal{
			fmt.Errorf("the host key of %s is not known: %s", name, ssh.FingerprintSHA256(key)),
			fmt.Sprintf("give it as ssh.hostKey, or add it to %s; or pass --accept-new-host-keys to trust what answers now", r.knownHosts[0]),
		}
	}, known.HostKeyAlgorithms(r.keyName), nil
}

func pinned(r route) (ssh.HostKeyCallback, []string, error) {
	want, _, _, _, err := ssh.ParseAuthorizedKey([]byte(r.hostKey))
	if err != nil {
		return nil, nil, err
	}
	algorithms := []string{want.Type()}
	if want.Type() == ssh.KeyAlgoRSA {
		algorithms = []string{ssh.KeyAlgoRSASHA512, ssh.KeyAlgoRSASHA256}
	}
	return func(_ string, _ net.Addr, key ssh.PublicKey) error {
		if bytes.Equal(key.Marshal(), want.Marshal()) {
			return nil
		}
		return &Refusal{
			fmt.Errorf("the host key of %s has changed, to %s", r.host, ssh.FingerprintSHA256(key)),
			"somebody may be posing as the host. If you have reinstalled it, give its new key as ssh.hostKey",
		}
	}, algorithms, nil
}

func (d *Dialer) learn(r route, key ssh.PublicKey) error {
	d.learning.Lock()
	defer d.learning.Unlock()
	path, line := r.knownHosts[0], knownhosts.Line([]string{r.keyName}, key)+"\n"
	// The callback runs again whenever a connection renews its keys.
	before, _ := os.ReadFile(path)
	if bytes.Contains(before, []byte(line)) {
		return nil
	} else if len(before) > 0 && !bytes.HasSuffix(before, []byte("\n")) {
		line = "\n" + line
	}
	_ = os.MkdirAll(filepath.Dir(path), 0o700) // the next step says what is wrong
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_APPEND|os.O_CREATE, 0o600)
	if err == nil {
		_, err = file.WriteString(line)
		err = errors.Join(err, file.Close())
	}
	if err != nil {
		return &Refusal{fmt.Errorf("cannot note the host key of %s: %w", r.host, err), "name a file that you may write as ssh.knownHosts"}
	}
	return nil
}
