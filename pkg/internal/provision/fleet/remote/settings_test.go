package remote

import (
	"context"
	"crypto/ed25519"
	"encoding/pem"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"golang.org/x/crypto/ssh"
)

func writeFile(t *testing.T, text string) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), "config")
	if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
	return path
}

func wantRoutes(t *testing.T, config string, targets map[string]Target) {
	t.Helper()
	for want, target := range targets {
		target.Config = config
		r, err := target.resolve(t.Context(), 0)
		got := fmt.Sprint(err, " ", r, " ", r.command, r.keys)
		for via := r.via; via != nil; via = via.via {
			got += " " + via.String()
		}
		if !strings.Contains(got, want) {
			t.Errorf("got %s, want %s", got, want)
		}
	}
}

func needOpenSSH(t *testing.T) {
	t.Helper()
	if _, err := exec.LookPath("ssh"); err != nil {
		t.Fatal("this test needs OpenSSH's client: ", err)
	}
}

func TestTheFileWinsOverTheSSHConfig(t *testing.T) {
	needOpenSSH(t)
	path := writeFile(t, "\ufeffHost node*\r\n  HostName %h.test\r\n  Port 2222\r\n  IdentityFile /keys/%r\r\n  ProxyJump one,me@two:2\r\n\r\n"+
		"Host ping\n  ProxyJump pong\nHost pong\n  ProxyJump ping\nHost piped\n  HostName far.test\n  ProxyCommand nc %h %p %n %r\nHost *\n  User ops\n")
	for name, programs := range map[string]string{"with OpenSSH": os.Getenv("PATH"), "without": ""} {
		t.Run(name, func(t *testing.T) {
			t.Setenv("PATH", programs)
			wantRoutes(t, path, map[string]Target{
				"ops@node1.test:2222 [/keys/ops] me@two:2 ops@one:22": {Address: "node1"},
				"root@node1.test:22 [/own] ops@gate:22":               {Address: "node1", User: "root", Port: 22, Key: "/own", Bastion: &Target{Address: "gate", Config: path}},
				"more than 4 bastions":                                {Address: "ping"},
				"ops@far.test:22 nc far.test 22 piped ops":            {Address: "piped"},
				"cannot be put into a ProxyCommand":                   {Address: "piped", User: "a*b"},
			})
		})
	}
}

func TestMatchMeansWhatItDoesInOpenSSH(t *testing.T) {
	needOpenSSH(t)
	path := writeFile(t, "Match host 192.0.2.1,192.0.2.2\n  User ops\nMatch originalhost laptop\n  Port 2222\nMatch user me exec true\n  Port 3\nMatch all\n  User other\n")
	wantRoutes(t, path, map[string]Target{
		"<nil> ops@192.0.2.2:22 ": {Address: "192.0.2.2"}, "<nil> other@192.0.2.3:22 ": {Address: "192.0.2.3"},
		"<nil> other@laptop:2222 ": {Address: "laptop"}, "<nil> me@a:3 ": {Address: "a", User: "me"},
	})
	wrong := writeFile(t, "Host a\n  Prot 22\n")
	wantRoutes(t, wrong, map[string]Target{wrong + ": line 2: Bad configuration option: prot": {Address: "a"}})
	t.Setenv("PATH", "")
	wantRoutes(t, path, map[string]Target{"line 1 has Match, which needs OpenSSH's ssh on the PATH": {Address: "192.0.2.1"}})
}

func TestAProxyCommandCarriesTheDataAndEndsWithTheConnection(t *testing.T) {
	conn, err := startProxy(t.Context(), "cat")
	if err != nil {
		t.Fatal(err)
	}
	fmt.Fprint(conn, "there and back")
	if got, err := io.ReadAll(io.LimitReader(conn, 14)); string(got) != "there and back" {
		t.Errorf("got %q, %v", got, err)
	}
	conn.Close()

	_, err = new(Dialer).Dial(t.Context(), Target{Address: "a", NoAgent: true, Config: writeFile(t, "ProxyCommand sh -c 'echo no way to %h >&2'\n")})
	if err == nil || !strings.Contains(err.Error(), "its ProxyCommand said: no way to a") {
		t.Errorf("got %v", err)
	}
}

func TestAPassphraseIsAskedForOnceForAllHosts(t *testing.T) {
	_, private, _ := ed25519.GenerateKey(nil)
	block, err := ssh.MarshalPrivateKeyWithPassphrase(private, "", []byte("right"))
	if err != nil {
		t.Fatal(err)
	}
	r := route{keys: []string{writeFile(t, string(pem.EncodeToMemory(block)))}}
	for typed, signers := range map[string]int{"wrong,right": 1, "": 0, "a,b,c": 0} {
		answers := strings.Split(typed, ",")
		d := &Dialer{Passphrase: func(context.Context, string) (answer string, _ error) {
			answer, answers = answers[0], answers[1:]
			return answer, nil
		}}
		var hosts sync.WaitGroup
		for range 3 {
			hosts.Go(func() { d.unlock(t.Context(), r.keyring(&d.unlocked).locked) })
		}
		if hosts.Wait(); len(answers) > 0 || len(r.keyring(&d.unlocked).signers) != signers {
			t.Errorf("%q: left are %q, and it has %+v", typed, answers, r.keyring(&d.unlocked))
		}
	}
}
