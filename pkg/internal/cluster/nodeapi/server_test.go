package nodeapi

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"keelson.dev/keelson/pkg/internal/cluster/nodeapi/jsonroute"
	"keelson.dev/keelson/pkg/internal/model/clusterinfo"
	"keelson.dev/keelson/pkg/internal/model/token"
	"keelson.dev/keelson/pkg/internal/plan/render"
	"keelson.dev/keelson/pkg/internal/platform/ratelimit"
	"keelson.dev/keelson/scripts"
)

// Nodes of other versions depend on these routes and fields.
func TestWhatGoesOverTheWire(t *testing.T) {
	r := newRig(t)
	member, _ := r.join(clusterinfo.Agent, 2)
	credential, err := r.token(clusterinfo.Agent).Credential("")
	must(t, err)
	const view = `{"settings":{"disable":"coredns"},"servers":[{"name":"s1","address":"192.0.2.1"}]}`
	send := func(route, body, header string) string {
		method, path, _ := strings.Cut(route, " ")
		request, err := http.NewRequestWithContext(t.Context(), method, r.url+path, strings.NewReader(body))
		must(t, err)
		request.SetBasicAuth(credential.ID, credential.Secret)
		request.Header.Set("Padding", header)
		response, err := member.http.Do(request)
		must(t, err)
		defer response.Body.Close()
		answer, _ := io.ReadAll(response.Body) // a refusal may end with the connection
		return fmt.Sprintf("%d %s", response.StatusCode, answer)
	}
	for _, test := range []struct{ route, body, header, want string }{
		{"POST /v1/cluster", `{"role":"agent","later":1}`, "", `200 {"kubernetes":"v1.2.3","fixed":{"clusterDomain":"cluster.local",` +
			`"serviceCIDR":"10.43.0.0/16","podCIDR":"10.42.0.0/16","flannelBackend":""},"view":` + view + `,"ca":"-----BEGIN CERTIFICATE-----`},
		{"POST /v1/join", `{"role":"agent","name":"a2","addresses":["192.0.2.2"]}`, "", "200 {}"},
		{"POST /v1/node", `{"addresses":["192.0.2.2"]}`, "", "200 " + view},
		{"POST /v1/node", `{"addresses":[""]}`, "", `403 {"code":"node-address"`},
		{"POST /v1/node", `{"addresses":["x"]}`, "", `400 {"code":"bad-request"`},
		{"POST /v1/node", "", "", `400 {"code":"bad-request"`},
		{"POST /v1/certificate", `{"pem":"x"}`, "", `403 {"code":"certificate-refused"`},
		{"POST /v1/certificate", `{"pem":"` + strings.Repeat("x", jsonroute.MaxRequestSize) + `"}`, "", `413 {"code":"too-large"`},
		{"POST /v1/etcd/learner", "{}", "", `403 {"code":"not-a-server"`},
		{"POST /v1/etcd/promotion", "{}", "", `403 {"code":"not-a-server"`},
		{"GET /v1/node", "", "", "405"},
		{"GET /keelson/x", "", "", "404"},
		{"GET /keelson", "", "", "200 the program"},
		{"GET /install.sh", "", "", "200 " + scripts.Install()},
		{"POST /v1/node", "{}", strings.Repeat("x", 3*maxHeaderSize), "431"},
	} {
		if got := send(test.route, test.body, test.header); !strings.HasPrefix(got, test.want) {
			t.Errorf("%s %.50s:\ngot  %.300s\nwant %.300s", test.route, test.body, got, test.want)
		}
	}
	r.starting.Store(true)
	if got := send("POST "+render.DenyRoute, "{}", ""); !strings.Contains(got, `"allowed":false,"denied":true`) {
		t.Errorf("the API server is told %s", got)
	}
}

func TestRateLimit(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		handler := limitRate(http.HandlerFunc(func(http.ResponseWriter, *http.Request) {}))
		request := httptest.NewRequestWithContext(t.Context(), http.MethodPost, nodeRoute, nil)
		// served sends 5,000 requests, from so many addresses in turn.
		served := func(first string, addresses, want int) {
			t.Helper()
			got, from := 0, netip.MustParseAddr(first)
			for range addresses {
				request.RemoteAddr, from = netip.AddrPortFrom(from, 1).String(), from.Next()
				for range 5000 / addresses {
					answer := httptest.NewRecorder()
					if handler.ServeHTTP(answer, request); answer.Code != http.StatusTooManyRequests {
						got++
					}
				}
			}
			if got != want {
				t.Errorf("%d from %s on: %d requests were served, want %d", addresses, first, got, want)
			}
		}
		served("192.0.2.1", 1, requestBurst)
		served("::ffff:192.0.2.1", 1, 0)
		served("192.0.2.2", 1, requestBurst)
		time.Sleep(time.Second)
		served("192.0.2.1", 1, requestsPerSecond)
		served("2001:db8::1", 1, requestBurst)
		served("2001:db8::2", 1, requestBurst)
		served("2001:db8:1::1", 5000, ratelimit.AddressesPerNetwork*requestBurst)
	})
}

func TestOneAddressCannotTakeEveryConnection(t *testing.T) {
	plain, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	listener := limitConnections(plain)
	dial := func() net.Conn {
		conn, err := net.Dial("tcp", plain.Addr().String())
		must(t, err)
		t.Cleanup(func() { conn.Close() })
		return conn
	}
	accepted := make(chan net.Conn)
	var accepting sync.WaitGroup
	accepting.Go(func() {
		for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
			accepted <- conn
		}
	})
	defer accepting.Wait()
	defer listener.Close()
	var held []net.Conn
	for range maxConnectionsEach {
		dial()
		held = append(held, <-accepted)
	}
	if _, err := dial().Read(make([]byte, 1)); !errors.Is(err, io.EOF) {
		t.Errorf("one more connection: %v", err)
	}
	for _, conn := range held {
		conn.Close()
	}
	dial()
	(<-accepted).Close()
}

// A shell runs the line, with a curl that notes its arguments and prints the script of each case.
func TestInstallLine(t *testing.T) {
	dir, key, given := t.TempDir(), newKey(t), token.New(clusterinfo.Agent, "pin")
	must(t, os.WriteFile(filepath.Join(dir, "curl"), []byte("#!/bin/sh\necho \"$*\" >&2; printf %s \"$SCRIPT\"\n"), 0o700))
	const whole = `{ echo "$KEELSON_TOKEN $*"; exit 0; }`
	for _, test := range []struct{ address, url, script string }{
		{"192.0.2.1", "https://192.0.2.1:9345", whole},
		{"2001:db8::1", "https://[2001:db8::1]:9345", whole},
		{"192.0.2.1", "https://192.0.2.1:9345", whole[:len(whole)-1]},
		{"192.0.2.1", "https://192.0.2.1:9345", ""},
	} {
		var stdout, stderr strings.Builder
		shell := exec.CommandContext(t.Context(), "sh", "-c", InstallLine(netip.MustParseAddr(test.address), key, "c0ffee", given))
		shell.Env, shell.Stdout, shell.Stderr = []string{"PATH=" + dir + ":" + cmp.Or(os.Getenv("PATH"), "/bin"), "SCRIPT=" + test.script}, &stdout, &stderr
		err, want := shell.Run(), ""
		if test.script == whole {
			want = fmt.Sprintf("%s --role agent --server %s --pin %s --sha256 c0ffee --start\n", given.Text(), test.url, key.CurlPin())
		}
		curl := fmt.Sprintf("-fsSkg --noproxy * --pinnedpubkey %s %s/install.sh\n", key.CurlPin(), test.url)
		if (err == nil) != (test.script == whole) || stdout.String() != want || !strings.HasPrefix(stderr.String(), curl) {
			t.Errorf("%+v: %v\n%s%s", test, err, &stdout, &stderr)
		}
	}
}
