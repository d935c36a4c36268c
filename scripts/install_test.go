package scripts_test

import (
	"encoding/pem"
	"fmt"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"strings"
	"sync/atomic"
	"testing"

	"keelson.dev/keelson/scripts"
)

func dropIn(role, spec string) string {
	return "644 # Written by install.sh, which replaces it. Put your own settings into another file.\n# role: " + role +
		"\napiVersion: keelson.dev/v1\nkind: Config\nspec:\n" + spec
}

const tokenLine = "  tokenFile: /etc/keelson/token\n"

func TestThePrintedLineJoinsAHost(t *testing.T) {
	eachShell(t, func(t *testing.T, h *host) {
		var asked atomic.Int32
		c := newCluster(t, func(w http.ResponseWriter, r *http.Request) {
			if asked.Add(1) == 1 {
				w.Header().Set("Retry-After", "1")
				http.Error(w, "busy", http.StatusServiceUnavailable)
				return
			}
			text(binary)(w, r)
		})
		proxy := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) { t.Error("the proxy was used") }))
		defer proxy.Close()
		h.env = []string{"https_proxy=" + proxy.URL}

		contains(t, h.shell(0, c.printed()), "trying again in 1 s", "after a reboot", "node is healthy")
		h.hasOnly(map[string]string{
			binaryPath: "755 " + binary, tokenPath: "600 " + token + "\n", "/var/log/keelson-agent.log": "600 ",
			dropInPath: dropIn("agent", `  server: "`+c.URL+"\"\n"+tokenLine),
		})
		contains(t, h.read("/run/calls"), "keelson agent\n")
	})
}

func TestAServerWithAnIPv6Address(t *testing.T) {
	h := newHost(t, "dash")
	listener, err := net.Listen("tcp", "[::1]:0")
	if err != nil {
		t.Skipf("NOT TESTED: %v", err)
	}
	h.env = []string{"KEELSON_TOKEN=" + token}
	h.install(0, serveCluster(t, listener, text(binary)).args()...)
	contains(t, h.read(dropInPath), `server: "https://[::1]:`)
}

func TestADownloadFromAServerNeedsAToken(t *testing.T) {
	eachShell(t, func(t *testing.T, h *host) {
		c := newCluster(t, text(binary))
		contains(t, h.install(2, c.args()...), "needs a token")
		h.env = []string{"KEELSON_TOKEN=another"}
		contains(t, h.install(1, c.args()...), "refuses the download: the token was revoked")
		h.hasOnly(nil)

		h.env = []string{"KEELSON_TOKEN=" + token}
		h.install(0, c.args()...)
		// The node has joined, and deleted its token.
		must(t, os.Remove(h.path(tokenPath)))
		h.write(recordPath, `{"role": "agent"}`)
		before := h.files()
		h.env = nil
		h.install(0, c.args()...)
		h.hasOnly(before)
	})
}

func TestTheTokenReachesNoProgram(t *testing.T) {
	h := newHost(t, "dash")
	for name := range strings.FieldsSeq(programs) {
		path, err := exec.LookPath(name)
		must(t, err)
		h.write("/run/bin/"+name, fmt.Sprintf("#!/bin/sh\n{ echo %s \"$@\"; export -p; } >>/run/calls\nexec %s \"$@\"\n", name, path))
	}
	h.env = []string{"token=exported"}
	output := h.shell(0, newCluster(t, text(binary)).printed())
	output += h.installFile(2, "--token="+token) + h.installFile(2, token) + h.installFile(2, "--token-file", token)
	calls := h.read("/run/calls")
	contains(t, calls, "keelson agent\n", "\nmv -f /etc/keelson/", "export PATH=")
	if all := calls + output; strings.Contains(all, "s3cret") || strings.Contains(calls, "KEELSON_TOKEN") {
		t.Errorf("the token got out:\n%s", all)
	}
}

func TestACutScriptDoesNothing(t *testing.T) {
	eachShell(t, func(t *testing.T, h *host) {
		// Without its final newline the script is still whole.
		script := strings.TrimSuffix(scripts.Install(), "\n")
		var bytes strings.Builder
		for _, b := range []byte(script) {
			fmt.Fprintf(&bytes, "\\%03o\n", b)
		}
		h.write("/run/bytes", bytes.String())
		// A new shell for each byte would take a minute, so one reads them all: "command" lets it survive a syntax
		// error. The trace shows whatever runs, and if nothing does, the printed line can only fail.
		h.shell(0, `: >/run/cut; while read -r byte; do
			{ set -x; command . /run/cut; set +x; } 2>>/run/trace
			printf "$byte" >>/run/cut
		done </run/bytes`, "--file", "/run/keelson")
		tried := 0
		for line := range strings.Lines(h.read("/run/trace")) {
			if strings.Replace(line, "command ", "", 1) == "+ . /run/cut\n" { // busybox leaves the word out
				tried++
			} else if line != "+ set +x\n" && !strings.Contains(strings.ToLower(line), "syntax error") {
				t.Fatalf("the first %d bytes ran something: %s", tried-1, line)
			}
		}
		if tried != len(script) || h.read("/run/cut") != script {
			t.Errorf("tried %d of %d prefixes", tried, len(script))
		}

		for _, size := range []int{0, 20, len(script) / 2, len(script) - 1} {
			h.write("/run/cut", script[:size])
			h.shell(0, `cat /run/cut | sh -s -- "$@"; ! cat /run/cut | sh -c '. /dev/stdin; exit 1' install "$@"`, "--file", "/run/keelson")
		}
		h.hasOnly(nil)
	})
}

func TestABadDownloadIsNeitherRunNorInstalled(t *testing.T) {
	h := newHost(t, "dash")
	h.write(binaryPath, "the old one")
	h.env = []string{"KEELSON_TOKEN=" + token}
	before := h.files()
	stranger := newCluster(t, func(http.ResponseWriter, *http.Request) { t.Error("a server with another key was asked") })
	stranger.pin = "sha256//" + strings.Repeat("A", 43) + "="
	for want, c := range map[string]cluster{
		"not the one in --pin": stranger,
		"has the checksum":     newCluster(t, text(binary+"# changed\n")),
		"error: 503":           newCluster(t, func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusServiceUnavailable) }),
		"cannot download": newCluster(t, func(w http.ResponseWriter, _ *http.Request) {
			w.Header().Set("Content-Length", "9999")
			fmt.Fprint(w, binary)
		}),
	} {
		contains(t, h.install(1, c.args("--timeout", "1")...), want)
		h.hasOnly(before)
	}
	if calls := h.read("/run/calls"); calls != "" {
		t.Errorf("it was run: %s", calls)
	}
}

func TestALocalFile(t *testing.T) {
	eachShell(t, func(t *testing.T, h *host) {
		for _, foreign := range []string{"\x7fELF\x02\x01\x01\x00(\x00", ""} {
			h.offer(foreign)
			contains(t, h.installFile(1), "does not run on this host", "architecture")
		}
		h.offer(binary)
		h.write("/run/stripped", "")
		contains(t, h.installFile(1), "has no payload", "cannot run a node")
		must(t, os.Remove(h.path("/run/stripped")))
		h.write("/run/keelson.sha256", checksum(""))
		contains(t, h.installFile(1), "has the checksum")
		h.write("/run/keelson.sha256", "<html>")
		contains(t, h.installFile(1), "does not begin with a checksum")
		must(t, os.Remove(h.path("/run/keelson.sha256")))
		contains(t, h.installFile(1), "give --sha256")
		h.hasOnly(nil)

		// The stand-in's "version" prints its standard input, which must not be what follows the script.
		output := h.shell(0, `{ cat /run/install.sh; sleep 0.1; echo rest; } | sh -s -- "$@"`,
			"--file=run/keelson", "--sha256="+strings.ToUpper(checksum(binary)))
		contains(t, output, ": keelson v1\n", "Start the node with: keelson server")
		h.hasOnly(map[string]string{binaryPath: "755 " + binary})

		h.offer(binary)
		h.write("/run/token", token+"\n")
		h.installFile(0, "--token-file", "/run/token")
		h.hasOnly(map[string]string{binaryPath: "755 " + binary, tokenPath: "600 " + token + "\n", dropInPath: dropIn("server", tokenLine)})
	})
}

func TestAReleaseURL(t *testing.T) {
	h := newHost(t, "dash")
	mux := http.NewServeMux()
	mux.Handle("/latest", http.RedirectHandler("/v1", http.StatusFound))
	mux.Handle("/latest.sha256", text(checksum(binary)+" *keelson"))
	mux.Handle("/v1", text(binary))
	site := httptest.NewTLSServer(mux)
	defer site.Close()
	contains(t, h.install(1, "--url", site.URL+"/latest"), "certificate")

	h.write("/run/ca.crt", string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: site.Certificate().Raw})))
	h.env = []string{"CURL_CA_BUNDLE=/run/ca.crt"}
	contains(t, h.install(1, "--url", site.URL+"/v1"), "give --sha256")
	h.hasOnly(nil)
	h.install(0, "--url", site.URL+"/latest")
	h.hasOnly(map[string]string{binaryPath: "755 " + binary})

	// Only the proxy has the file.
	proxy, empty := httptest.NewServer(mux), httptest.NewServer(http.NotFoundHandler())
	defer proxy.Close()
	defer empty.Close()
	h.env = []string{"http_proxy=" + proxy.URL}
	h.install(0, "--url", empty.URL+"/v1", "--sha256", checksum(binary))
}

func TestARerunKeepsWhatItIsNotGiven(t *testing.T) {
	eachShell(t, func(t *testing.T, h *host) {
		h.env = []string{"KEELSON_TOKEN=" + token}
		h.installFile(0, "--role", "agent", "--server", "https://[::1]:9345/")
		contains(t, h.read(dropInPath), `  server: "https://[::1]:9345"`+"\n")
		h.write(dropInPath, h.read(dropInPath)+"# a note\n")
		want := h.files()

		h.env = nil
		h.offer(binary + "# v2\n")
		contains(t, h.installFile(0), "keelson agent")
		want[binaryPath] += "# v2\n"
		h.hasOnly(want)

		h.env = []string{"KEELSON_TOKEN=fresh"}
		h.installFile(0)
		want[tokenPath], want[dropInPath] = "600 fresh\n", dropIn("agent", "  server: \"https://[::1]:9345\"\n"+tokenLine)
		h.hasOnly(want)

		h.env = nil
		h.installFile(0, "--role", "server", "--server", "https://localhost:9345")
		want[dropInPath] = dropIn("server", "  server: \"https://localhost:9345\"\n"+tokenLine)
		h.hasOnly(want)
	})
}

func TestANodeKeepsItsRole(t *testing.T) {
	h := newHost(t, "dash")
	for _, c := range []struct{ record, role, other string }{
		{"{\n  \"nodeName\": \"agent\"\n}\n", "server", "agent"},
		{`{"role":"server"}`, "server", "agent"},
		{"{\n  \"role\": \"agent\",\n  \"version\": 1\n}\n", "agent", "server"},
	} {
		h.write(recordPath, c.record)
		before := h.files()
		contains(t, h.installFile(1, "--role", c.other, "--server", "https://localhost:9345"), "already a node with the role "+c.role)
		h.hasOnly(before)
		contains(t, h.installFile(0), "keelson "+c.role)
	}
}

func TestWrongOptions(t *testing.T) {
	eachShell(t, func(t *testing.T, h *host) {
		const server = " --server https://localhost:9345"
		for args, want := range map[string]string{
			"":                                  "where the binary comes from",
			server:                              "needs --pin and --sha256",
			server + " --pin /etc/key":          "--pin must be",
			"--file /run/keelson --role agent":  "needs --server",
			"--file /run/keelson --role worker": "server or agent",
			"--file a --url https://localhost":  "either --file or --url",
			"--file a --sha256 abc":             "64 hexadecimal",
			"--file a --timeout 5m":             "number of seconds",
			"--file --start":                    "--file needs a value",
			"--url file:///run/keelson":         "must begin with https://",
			"--url http://localhost/keelson":    "plain HTTP needs --sha256",
			"--fiel a":                          "unknown option --fiel",
			"--file a --token-file /dev/stdin":  "is empty",
			"--file a --pin sha256//" + strings.Repeat("A", 44): "leave it out",
		} {
			contains(t, h.install(2, strings.Fields(args)...), want)
		}
		for _, hostile := range []string{
			"localhost:9345", "http://localhost", "https://", "/", "https://a\"\n  dataDir: \"/x", "https://a\n", `https://a\x`,
			"https://$(false)", "https://a #b", "https://user@localhost", "https://localhost/path", "https://{a,b}",
		} {
			contains(t, h.installFile(2, "--server", hostile), "--server must have the form")
		}
		contains(t, h.install(0, "--help"), "--token-file PATH")
		h.hasOnly(nil)
	})
}

func TestAnUnfitHost(t *testing.T) {
	h := newHost(t, "dash")
	must(t, os.Remove(h.path("/run/bin/sha256sum")))
	contains(t, h.installFile(1), "lacks the program sha256sum")
	h.write("/run/bin/id", "#!/bin/sh\necho 1000\n")
	contains(t, h.installFile(1), "as root")
	h.hasOnly(nil)
}

func TestASignalLeavesNoTemporaryFile(t *testing.T) {
	h := newHost(t, "dash")
	h.write("/run/bin/sync", "#!/bin/sh\nkill -TERM $PPID\n")
	h.installFile(1)
	h.hasOnly(nil)
}
