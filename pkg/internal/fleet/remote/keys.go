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

	"keelson.dev/keelson/pkg/internal/config"
)

const windowsPipes = `\\.\pipe\`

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

// signers returns the keys to offer, which work until done is called, and says what became of each place where one was looked for.
func (r route) signers() (signers []ssh.Signer, tried []string, done func()) {
	var held []ssh.Signer
	done = func() {}
	if r.agent != "" {
		if conn, err := openAgent(r.agent); err != nil {
			tried = append(tried, "the agent does not answer")
		} else {
			done = func() { conn.Close() }
			held, _ = agent.NewClient(conn).Signers() // then it has none to give
			tried = append(tried, fmt.Sprintf("the agent has %d keys", len(held)))
		}
	}
	for _, path := range r.keys {
		if _, err := os.Stat(path); err != nil && !r.onlyKeys {
			continue
		}
		signer, err := readKey(path, held)
		if err != nil {
			tried = append(tried, err.Error())
			continue
		}
		if certificate, ok := readPublic(path + "-cert.pub").(*ssh.Certificate); ok {
			if certified, err := ssh.NewCertSigner(certificate, signer); err == nil {
				signers = append(signers, certified)
			}
		}
		signers, tried = append(signers, signer), append(tried, path+" was offered")
	}
	if !r.onlyKeys {
		signers = append(signers, held...)
	}
	return signers, tried, done
}

// readKey takes the key from the agent if the file is encrypted, or only its public half.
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
		halves, err = append(halves, locked.PublicKey), errors.New("has a passphrase; give it to the agent with ssh-add")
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
