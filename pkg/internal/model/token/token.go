// Package token makes and parses the tokens that let a node join. It does no I/O.
//
// A generated token is "keelson1.ROLE.ID.SECRET.PIN.CHECK" in lower-case base 32, which is safe unquoted in YAML and shell. PIN is a
// digest of the cluster CA's public key.
//
// A token that the user chose before the cluster existed cannot hold a pin. Instead, three values are derived from the token and the
// pin of whichever server answers: the id, the secret, and a proof that the cluster must send back. So the secret that an impostor
// receives is useless with the real cluster, and the impostor cannot give the proof.
package token

import (
	"crypto/pbkdf2"
	"crypto/rand"
	"crypto/sha256"
	"crypto/x509"
	"encoding/base32"
	"errors"
	"fmt"
	"regexp"
	"strings"

	"keelson.dev/keelson/pkg/internal/model/clusterinfo"
	"keelson.dev/keelson/pkg/internal/platform/textfile"
)

const (
	prefix = "keelson1."
	// Lengths in bytes.
	idSize, secretSize, checkSize = 5, 16, 3

	minChosen, maxChosen = 16, 256
	// Slows the guessing of a chosen token by an impostor that has received its secret.
	derivationRounds = 200_000
)

// Token is a parsed token. It never prints its secret by accident.
type Token struct {
	// Role and Pin are empty for a chosen token.
	Role clusterinfo.Role
	Pin  string

	credential Credential
	chosen     string
}

// Credential holds the values that a token stands for in one cluster.
type Credential struct {
	ID, Secret string
	// Proof is what the cluster must answer with. It is empty for a generated token.
	Proof string
}

func encode(raw []byte) string {
	return strings.ToLower(base32.StdEncoding.WithPadding(base32.NoPadding).EncodeToString(raw))
}

func digest(raw []byte) []byte {
	sum := sha256.Sum256(raw)
	return sum[:]
}

// Pin names a cluster by its CA.
func Pin(ca *x509.Certificate) string { return encode(digest(ca.RawSubjectPublicKeyInfo)) }

// Digest is what the cluster keeps in place of the secret.
func (c Credential) Digest() string { return encode(digest([]byte(c.Secret))) }

// New makes a token.
func New(role clusterinfo.Role, pin string) Token {
	random := make([]byte, idSize+secretSize)
	_, _ = rand.Read(random) // it never fails
	return Token{Role: role, Pin: pin, credential: Credential{ID: encode(random[:idSize]), Secret: encode(random[idSize:])}}
}

// IDFor derives a token id from a name, for a program that keeps no list of its tokens.
func IDFor(name string) string { return encode(digest([]byte(name))[:idSize]) }

// IsID reports whether a text has the form of an id.
func IsID(text string) bool {
	return len(text) == len(IDFor("")) && strings.Trim(text, "abcdefghijklmnopqrstuvwxyz234567") == ""
}

// WithID returns a generated token under another id.
func (t Token) WithID(id string) Token {
	t.credential.ID = id
	return t
}

// Text is the token as users pass it.
func (t Token) Text() string {
	if t.Chosen() {
		return t.chosen
	}
	body := prefix + strings.Join([]string{string(t.Role), t.credential.ID, t.credential.Secret, t.Pin}, ".")
	return body + "." + encode(digest([]byte(body))[:checkSize])
}

func (t Token) String() string { return "(a token)" }

// Chosen reports whether a user chose the token, as opposed to Keelson generating it.
func (t Token) Chosen() bool { return t.chosen != "" }

// Credential returns what to present to the cluster that has this pin.
func (t Token) Credential(pin string) (Credential, error) {
	if !t.Chosen() {
		return t.credential, nil
	}
	key, err := pbkdf2.Key(sha256.New, t.chosen, []byte(prefix+pin), derivationRounds, sha256.Size)
	part := func(name string) []byte { return digest(append([]byte(name), key...)) }
	return Credential{ID: encode(part("id")[:idSize]), Secret: encode(part("secret")), Proof: encode(part("proof"))}, err
}

// Trim removes what editors and terminals leave around a token.
func Trim(text string) string {
	return strings.TrimSpace(textfile.Decode([]byte(text)))
}

// generatedForm matches a generated token of any format version. It requires enough of the token that a host name cannot match.
var generatedForm = regexp.MustCompile(`keelson\d+\.(agent|server)\.[a-z2-7]{8}\.[a-z2-7]{20}[a-z2-7.]*`)

// Hide takes generated tokens out of a text that is to be shown.
func Hide(text string) string { return generatedForm.ReplaceAllLiteralString(text, Token{}.String()) }

// Parse reads a token. An error's text is written to follow a description of where the token came from, and never quotes the token.
func Parse(text string) (Token, error) {
	text = Trim(text)
	switch {
	case strings.HasPrefix(text, prefix):
		return parseGenerated(text)
	case strings.Contains(text, prefix):
		return Token{}, errors.New("has other text before the token, such as a quote or a name; keep only the token")
	case generatedForm.MatchString(text):
		return Token{}, errors.New("has a format that this Keelson cannot read; install the cluster's version")
	case len(text) < minChosen:
		return Token{}, fmt.Errorf("is too short; copy all of what `keelson token create` printed, or choose one of at least %d characters", minChosen)
	case len(text) > maxChosen || strings.ContainsFunc(text, func(c rune) bool { return c <= ' ' || c > '~' }):
		return Token{}, fmt.Errorf("is not a token; one of your own is a single word of %d to %d ASCII characters", minChosen, maxChosen)
	}
	return Token{chosen: text}, nil
}

func parseGenerated(text string) (Token, error) {
	parts := strings.Split(strings.TrimPrefix(text, prefix), ".")
	if len(parts) < 5 || len(parts) == 5 && len(parts[4]) < len(encode(make([]byte, checkSize))) {
		return Token{}, errors.New("is cut short; copy all of what `keelson token create` printed")
	}
	t := Token{Role: clusterinfo.Role(parts[0]), Pin: parts[3], credential: Credential{ID: parts[1], Secret: parts[2]}}
	if t.Text() != text {
		return Token{}, errors.New("has a wrong, missing or extra character; copy it again")
	}
	return t, nil
}
