package remote

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"runtime"
	"slices"
	"strings"

	"golang.org/x/crypto/ssh"
	"golang.org/x/crypto/ssh/agent"

	"keelson.dev/keelson/pkg/internal/model/config"
)

const windowsPipes = `\\.\pipe\`

var errLocked = errors.New("has a passphrase; type it on a terminal, or give the key to the agent with ssh-add")

func defaultAgent() string {
	if socket := os.Getenv("SSH_AUTH_SOCK"); socket != "" || runtime.GOOS != "windows" {
		return socket
	}
	return windowsPipes + "openssh-ssh-agent"
}

func openAgent(socket string) (io.ReadWriteCloser, error) {
	if strings.HasPrefix(socket, windowsPipes) {
		return os.OpenFile(socket, os.O_RDWR, 0)
	}
	return net.Dial("unix", socket)
}

// keyring holds the keys to offer a host. They work until the keyring is closed.
type keyring struct {
	signers []ssh.Signer
	// locked lists the key files that need a passphrase.
	locked []string
	// refused is the error to return if the host accepts no key. It says what was found in each place that was searched.
	refused error
	close   func()
}

func (r route) keyring(unlocked *unlockedKeys) keyring {
	var (
		k     = keyring{close: func() {}}
		held  []ssh.Signer
		tried []string
	)
	if r.agent != "" {
		if conn, err := openAgent(r.agent); err != nil {
			tried = append(tried, "the agent does not answer")
		} else {
			k.close = func() { conn.Close() }
			held, _ = agent.NewClient(conn).Signers() // then it has none to give
			tried = append(tried, fmt.Sprintf("the agent has %d keys", len(held)))
		}
	}
	for _, path := range r.keys {
		if _, err := os.Stat(path); err != nil && !r.onlyKeys {
			continue
		}
		signer, err := readKey(path, held)
		if errors.Is(err, errLocked) {
			if signer = unlocked.get(path); signer == nil {
				k.locked = append(k.locked, path)
			}
		}
		if signer == nil {
			tried = append(tried, err.Error())
			continue
		}
		k.add(signer, append([]string{path + "-cert.pub"}, r.certificates...))
		tried = append(tried, path+" was offered")
	}
	for _, signer := range held {
		if !r.onlyKeys {
			k.add(signer, r.certificates)
		}
	}
	k.refused = fmt.Errorf("%s accepts none of the keys: %s", r, strings.Join(append(tried, "passwords are not supported"), "; "))
	return k
}

// add offers a key with each certificate that matches it, and then without a certificate.
func (k *keyring) add(signer ssh.Signer, certificates []string) {
	for _, path := range certificates {
		if certificate, ok := readPublic(path).(*ssh.Certificate); ok {
			if certified, err := ssh.NewCertSigner(certificate, signer); err == nil {
				k.signers = append(k.signers, certified)
			}
		}
	}
	k.signers = append(k.signers, signer)
}

// readKey reads a private key. If the file is encrypted or holds only the public key, it uses the agent's copy.
func readKey(path string, held []ssh.Signer) (ssh.Signer, error) {
	text, err := config.ReadText(path)
	if err != nil {
		return nil, err
	}
	signer, err := ssh.ParsePrivateKey([]byte(text))
	if err == nil {
		return signer, nil
	}
	halves, locked := []ssh.PublicKey{readPublic(path), readPublic(path + ".pub")}, new(ssh.PassphraseMissingError)
	if errors.As(err, &locked) {
		halves, err = append(halves, locked.PublicKey), errLocked
	} else {
		err = errors.New("is not a private key, nor the public half of one that the agent has")
	}
	for _, half := range halves {
		if i := slices.IndexFunc(held, func(s ssh.Signer) bool { return half != nil && bytes.Equal(s.PublicKey().Marshal(), half.Marshal()) }); i >= 0 {
			return held[i], nil
		}
	}
	return nil, fmt.Errorf("%s %w", path, err)
}

func readPublic(path string) ssh.PublicKey {
	text, _ := config.ReadText(path) // without it there is no key
	key, _, _, _, _ := ssh.ParseAuthorizedKey([]byte(text))
	return key
}
