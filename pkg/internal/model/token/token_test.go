package token

import (
	"fmt"
	"math/rand/v2"
	"os/exec"
	"strings"
	"testing"

	"sigs.k8s.io/yaml"

	"keelson.dev/keelson/pkg/internal/model/clusterinfo"
)

func seeded(seed uint64) Token {
	random := rand.New(rand.NewPCG(seed, 1))
	part := func(size int) string {
		raw := make([]byte, size)
		for i := range raw {
			raw[i] = byte(random.Uint32())
		}
		return encode(raw)
	}
	role := []clusterinfo.Role{clusterinfo.Agent, clusterinfo.Server}[seed%2]
	return Token{Role: role, Pin: part(32), credential: Credential{ID: part(idSize), Secret: part(secretSize)}}
}

func credentialOf(t *testing.T, text, pin string) Credential {
	t.Helper()
	parsed, err := Parse(text)
	if err != nil {
		t.Fatal(err)
	}
	credential, err := parsed.Credential(pin)
	if err != nil {
		t.Fatal(err)
	}
	return credential
}

// Users keep tokens and clusters keep digests, so neither may change. The values were worked out with Python's hashlib.
func TestFormat1IsPinned(t *testing.T) {
	for text, want := range map[string][3]string{
		"keelson1.agent.abcdefgh.abcdefghijklmnopqrstuvwxyz.nfmqs4ab2ecqdld5ktal3og3mfba6zmpfermyjxenvjwcgndceta.6eglk": {
			"abcdefgh", "ohcibx4t22xc6hx22fchyzwjkjpdcyqyz5i7zdm63azpfwxrrnzq", "",
		},
		"correct-horse-battery": {
			"3sl4stxt", "gzi3yfh6kzlbdb3dut3zofy2sd2656umxhdbdrqzpeqqscsktxya", "7fa7brhghkhenrifurtgwyewleb54geoprcrjsgyf2hcr666smla",
		},
	} {
		c := credentialOf(t, text, "pin")
		if got := [3]string{c.ID, c.Digest(), c.Proof}; got != want {
			t.Errorf("%s: got %q, want %q", text, got, want)
		}
	}
}

func TestRoundTrip(t *testing.T) {
	tokens := []Token{New(clusterinfo.Agent, seeded(0).Pin), New(clusterinfo.Agent, seeded(0).Pin), {chosen: "0123456789012345"}}
	if a, b := tokens[0].credential, tokens[1].credential; a.ID == b.ID || a.Secret == b.Secret {
		t.Error("two new tokens are alike")
	}
	for seed := range uint64(100) {
		tokens = append(tokens, seeded(seed))
	}
	for _, want := range tokens {
		for _, form := range []string{"%s", "%s\n", "%s\r\n", "\ufeff%s\r\n\r\n", " \t%s\u00a0"} {
			if got, err := Parse(fmt.Sprintf(form, want.Text())); err != nil || got != want {
				t.Fatalf("%s as %q: got %s, %v", want.Text(), form, got.Text(), err)
			}
		}
	}
}

func TestEveryPrefixIsRefusedAsShort(t *testing.T) {
	for seed := range uint64(20) {
		text := seeded(seed).Text()
		for end := range len(text) {
			want := "is cut short;"
			if end < len(prefix) {
				want = "is too short;"
			}
			if _, err := Parse(text[:end]); !strings.HasPrefix(fmt.Sprint(err), want) {
				t.Fatalf("%q: got %v", text[:end], err)
			}
		}
	}
}

func TestEverySlipOfOneCharacterShows(t *testing.T) {
	for seed := range uint64(2) {
		whole := seeded(seed)
		text := whole.Text()
		for i := range len(text) {
			slips := []string{text[:i] + text[i+1:]}
			for c := '!'; c <= '~'; c++ {
				slips = append(slips, text[:i]+string(c)+text[i+1:], text[:i]+string(c)+text[i:])
			}
			for _, slip := range slips {
				// Without its prefix it can only be taken for a chosen one, which no cluster knows.
				switch got, err := Parse(slip); {
				case slip == text:
				case err == nil && (i >= len(prefix) || !got.Chosen()):
					t.Fatalf("%s is accepted for %s", slip, text)
				case err != nil && strings.Contains(err.Error(), whole.credential.Secret[:6]):
					t.Fatalf("the secret is in %q", err)
				}
			}
		}
	}
}

func TestWhatIsNoToken(t *testing.T) {
	good := seeded(0).Text()
	for text, want := range map[string]string{
		`"` + good + `"`:                   "has other text before the token",
		"KEELSON_TOKEN=" + good:            "has other text before the token",
		good + "\n" + good:                 "has a wrong, missing or extra character",
		good[:80] + "\n" + good[80:]:       "has a wrong, missing or extra character",
		"keelson2" + good[len(prefix)-1:]:  "has a format that this Keelson cannot read",
		strings.Repeat("a", minChosen-1):   "is too short",
		strings.Repeat("a", maxChosen+1):   "is not a token",
		"several words of a pass phrase":   "is not a token",
		"mot-de-passe-très-long-et-secret": "is not a token",
	} {
		if _, err := Parse(text); !strings.HasPrefix(fmt.Sprint(err), want) || strings.Contains(err.Error(), text) {
			t.Errorf("%q: got %v, want %s", text, err, want)
		}
	}
}

func TestSafeUnquotedInYAMLAndShell(t *testing.T) {
	var texts []string
	for seed := range uint64(100) {
		text := seeded(seed).Text()
		texts = append(texts, text)
		var got map[string]any
		if err := yaml.Unmarshal([]byte("token: "+text), &got); err != nil || got["token"] != text {
			t.Errorf("YAML reads %s as %v, %v", text, got, err)
		}
	}
	line := strings.Join(texts, " ")
	if out, err := exec.CommandContext(t.Context(), "sh", "-c", "echo "+line).Output(); err != nil || string(out) != line+"\n" {
		t.Errorf("the shell reads them as %s, %v", out, err)
	}
}

func TestAChosenTokenIsAnotherInEachCluster(t *testing.T) {
	seen := map[string]bool{}
	for _, c := range []Credential{
		credentialOf(t, "correct-horse-battery", "one"), credentialOf(t, "correct-horse-battery", "two"), credentialOf(t, "correct-horse-batterY", "one"),
	} {
		for _, part := range []string{c.ID, c.Secret, c.Proof, c.Digest()} {
			if seen[part[:8]] {
				t.Errorf("%s occurs twice", part)
			}
			seen[part[:8]] = true
		}
	}
}

func TestNotShownByAccident(t *testing.T) {
	generated, chosen := seeded(0), Token{chosen: "correct-horse-battery"}
	if got := fmt.Sprintf("%v %+v %s", generated, &generated, chosen); got != "(a token) (a token) (a token)" {
		t.Errorf("got %s", got)
	}
	for text, want := range map[string]string{
		"--x=" + generated.Text() + " y": "--x=(a token) y",
		generated.Text()[:50]:            "(a token)",
		"keelson1.server.intranet.corp":  "keelson1.server.intranet.corp",
	} {
		if got := Hide(text); got != want {
			t.Errorf("got %s, want %s", got, want)
		}
	}
}
