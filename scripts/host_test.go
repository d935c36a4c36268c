package scripts_test

import (
	"bytes"
	"context"
	"crypto/sha256"
	"encoding/base64"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"log"
	"maps"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"keelson.dev/keelson/scripts"
)

const (
	binaryPath = "/usr/local/bin/keelson"
	tokenPath  = "/etc/keelson/token"
	dropInPath = "/etc/keelson/config.yaml.d/10-install.yaml"
	recordPath = "/etc/kubernetes/keelson.json"
	token      = `s3cret"$(false)\n%s`

	// programs is all that the script finds on its PATH.
	programs = "cat chmod curl id mkdir mktemp mv rm sed setsid sha256sum sleep sync tail uname"

	// enter runs in a new mount namespace, and puts the host's directories over those that the script writes.
	enter = `for dir in usr/local etc run var; do mount -n -c --bind "$dir" "/$dir" || exit 99; done
PATH=/run/bin; exec sh -c "$@"`

	// binary stands in for Keelson. Files in /run say how it behaves, and record what it was given.
	binary = `#!/bin/sh
{ echo "keelson $*"; export -p; } >>/run/calls
case $* in
version) cat; echo keelson v1; if [ -e /run/stripped ]; then echo this binary has no payload >&2; else echo build 0123; fi ;;
"__service install"*) [ ! -e /run/crash ] ;;
server | agent)
	if [ -e /run/crash ]; then echo "the token has expired" >&2; exit 1; fi
	echo $$ >>/run/started
	if [ -e /run/trial ]; then
		rm /run/trial
		_KEELSON_TRIAL=1 "$0" "$1" &
		trap 'kill $!; wait; echo launcher >>/run/ended; exit' TERM
		wait; exit
	fi
	trap 'rm /run/pid; echo $$ >>/run/ended; exit' TERM
	echo $$ >/run/new; mv /run/new /run/pid
	while [ -e /run/pid ]; do sleep 0.1; done ;;
"status -o json")
	echo '{'
	[ ! -e /run/pid ] || echo "  \"pid\": $(cat /run/pid),"
	printf '  "components": [\n    {\n      "pid": 99999999,\n      "restarts": 0\n    }\n  ]\n}\n' ;;
status*)
	if [ -e /run/healthy ] || { [ -e /run/pid ] && [ ! -e /run/stuck ]; }; then echo node is healthy; exit; fi
	echo waiting for etcd; exit 1 ;;
esac
`
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func contains(t *testing.T, text string, wanted ...string) {
	t.Helper()
	for _, want := range wanted {
		if !strings.Contains(text, want) {
			t.Errorf("no %q in:\n%s", want, text)
		}
	}
}

func checksum(content string) string { return fmt.Sprintf("%x", sha256.Sum256([]byte(content))) }

// host is the /etc, /run, /usr/local and /var that the script sees. The test's own files are in its /run.
type host struct {
	t    *testing.T
	root string
	env  []string
}

func eachShell(t *testing.T, test func(*testing.T, *host)) {
	t.Parallel()
	for _, shell := range []string{"dash", "busybox"} {
		t.Run(shell, func(t *testing.T) { test(t, newHost(t, shell)) })
	}
}

func newHost(t *testing.T, shell string) *host {
	t.Parallel()
	if os.Geteuid() != 0 {
		t.Skip("NOT TESTED: the install script needs root, and a mount namespace to keep it off this machine")
	}
	h := &host{t: t, root: t.TempDir()}
	for _, dir := range []string{"etc", "run/bin", "usr/local/bin", "var"} {
		must(t, os.MkdirAll(h.path(dir), 0o755))
	}
	h.link("sh", shell)
	for name := range strings.FieldsSeq(programs) {
		if shell == "busybox" && name != "curl" {
			h.link(name, shell)
		} else {
			h.link(name, name)
		}
	}
	h.write("/run/install.sh", scripts.Install())
	h.offer(binary)
	t.Cleanup(h.endNodes)
	return h
}

func (h *host) path(name string) string { return filepath.Join(h.root, name) }

func (h *host) link(name, program string) {
	path, err := exec.LookPath(program)
	if err != nil {
		h.t.Skipf("NOT TESTED: %v", err)
	}
	must(h.t, os.Symlink(path, h.path("/run/bin/"+name)))
}

func (h *host) write(name, content string) {
	// A child that another test forks now would hold the file open for writing, and it could not be executed.
	syscall.ForkLock.RLock()
	defer syscall.ForkLock.RUnlock()
	must(h.t, os.MkdirAll(filepath.Dir(h.path(name)), 0o755))
	must(h.t, os.RemoveAll(h.path(name))) // never through a link to a real program
	must(h.t, os.WriteFile(h.path(name), []byte(content), 0o755))
}

// read returns "" for a file that is absent.
func (h *host) read(name string) string {
	content, err := os.ReadFile(h.path(name))
	if !errors.Is(err, fs.ErrNotExist) {
		must(h.t, err)
	}
	return string(content)
}

// offer puts a binary and its checksum where --file /run/keelson finds them.
func (h *host) offer(content string) {
	h.write("/run/keelson", content)
	h.write("/run/keelson.sha256", checksum(content)+"  keelson\n")
}

// files returns the mode and content of every file outside /run.
func (h *host) files() map[string]string {
	files := map[string]string{}
	must(h.t, filepath.WalkDir(h.root, func(path string, entry fs.DirEntry, err error) error {
		name := strings.TrimPrefix(path, h.root)
		switch {
		case err != nil:
			return err
		case name == "/run":
			return fs.SkipDir
		case strings.HasPrefix(entry.Name(), "."):
			h.t.Errorf("%s was left behind", name)
		case !entry.IsDir():
			info, err := entry.Info()
			must(h.t, err)
			files[name] = fmt.Sprintf("%o %s", info.Mode(), h.read(name))
		}
		return nil
	}))
	return files
}

func (h *host) hasOnly(want map[string]string) {
	h.t.Helper()
	if got := h.files(); !maps.Equal(got, want) {
		h.t.Errorf("the host has\n%q\nwant\n%q", got, want)
	}
}

// endNodes lets the stand-in nodes run out, which they do once their pid file is gone.
func (h *host) endNodes() {
	for pid := range strings.FieldsSeq(h.read("/run/started")) {
		for end := time.Now().Add(time.Minute); time.Now().Before(end); time.Sleep(10 * time.Millisecond) {
			must(h.t, os.RemoveAll(h.path("/run/pid")))
			if line, _ := os.ReadFile("/proc/" + pid + "/cmdline"); !bytes.Contains(line, []byte(binaryPath)) {
				break
			}
		}
	}
}

// shell runs a command line on the host, checks its exit code, and returns all that it printed.
func (h *host) shell(wantCode int, line string, args ...string) string {
	h.t.Helper()
	ctx, cancel := context.WithTimeout(h.t.Context(), 3*time.Minute)
	defer cancel()
	cmd := exec.CommandContext(ctx, "/bin/sh", append([]string{"-c", enter, "enter", line, "sh"}, args...)...)
	cmd.Dir, cmd.Env, cmd.WaitDelay = h.root, append([]string{"PATH=" + os.Getenv("PATH")}, h.env...), 10*time.Second
	// With this flag, Go also makes every mount private.
	cmd.SysProcAttr = &syscall.SysProcAttr{Unshareflags: syscall.CLONE_NEWNS}
	output, err := cmd.CombinedOutput()
	if errors.Is(err, syscall.EPERM) {
		h.t.Skipf("NOT TESTED: cannot make a mount namespace: %v", err)
	}
	if cmd.ProcessState.ExitCode() != wantCode || errors.Is(err, exec.ErrWaitDelay) {
		h.t.Fatalf("%s %q: got %v, want exit code %d:\n%s", line, args, err, wantCode, output)
	}
	return string(output)
}

func (h *host) install(wantCode int, args ...string) string {
	h.t.Helper()
	return h.shell(wantCode, `sh /run/install.sh "$@"`, args...)
}

func (h *host) installFile(wantCode int, args ...string) string {
	h.t.Helper()
	return h.install(wantCode, append([]string{"--file", "/run/keelson"}, args...)...)
}

// cluster is a server's node API.
type cluster struct {
	*httptest.Server
	pin string
}

func newCluster(t *testing.T, serveBinary http.HandlerFunc) cluster {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	return serveCluster(t, listener, serveBinary)
}

func serveCluster(t *testing.T, listener net.Listener, serveBinary http.HandlerFunc) cluster {
	mux := http.NewServeMux()
	mux.Handle("/install.sh", text(scripts.Install()))
	mux.HandleFunc("/keelson", func(w http.ResponseWriter, r *http.Request) {
		if r.Header.Get("Authorization") != "Bearer "+token {
			w.Header().Set("Keelson-Refusal", "the token was revoked")
			w.WriteHeader(http.StatusForbidden)
			return
		}
		serveBinary(w, r)
	})
	server := &httptest.Server{Listener: listener, Config: &http.Server{Handler: mux, ErrorLog: log.New(io.Discard, "", 0)}}
	server.StartTLS()
	t.Cleanup(server.Close)
	key := sha256.Sum256(server.Certificate().RawSubjectPublicKeyInfo)
	return cluster{server, "sha256//" + base64.StdEncoding.EncodeToString(key[:])}
}

func text(content string) http.HandlerFunc {
	return func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Length", strconv.Itoa(len(content)))
		fmt.Fprint(w, content)
	}
}

func (c cluster) args(more ...string) []string {
	return append([]string{"--role", "agent", "--server", c.URL, "--pin", c.pin, "--sha256", checksum(binary)}, more...)
}

// printed is the line that `keelson token create --print-install` prints.
func (c cluster) printed() string {
	return fmt.Sprintf(`curl -fsSk --noproxy '*' --pinnedpubkey '%[1]s' %[2]s/install.sh | KEELSON_TOKEN='%[3]s' `+
		`sh -c '. /dev/stdin; exit 1' install --role agent --server %[2]s --pin '%[1]s' --sha256 %[4]s --start`,
		c.pin, c.URL, token, checksum(binary))
}
