package fleet

import (
	"context"
	"crypto/rand"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"maps"
	"net"
	"net/http"
	"os"
	"path"
	"runtime"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"
)

// awkward would leave /pwned behind if a shell ever read it.
const awkward = `a b 'c' "d" $(cd /; touch pwned) ` + "`cd /; touch pwned`" + ` ; $HOME \n * é`

// watchProcesses collects the command lines of all hosts' processes, until the result is asked for.
func (s site) watchProcesses() (result func() string) {
	// The mark tells this site's processes from those of other suites on the machine.
	t, mark := s.T, "/run/watched-"+rand.Text()
	for _, h := range append(s.hosts, s.host) {
		h.write(mark, "")
	}
	ctx, stop := context.WithCancel(t.Context())
	var watching sync.WaitGroup
	seen, looks := map[string]bool{}, map[string]int{}
	watching.Go(func() {
		for ; ctx.Err() == nil; time.Sleep(2 * time.Millisecond) {
			entries, _ := os.ReadDir("/proc")
			for _, entry := range entries {
				if looks[entry.Name()]++; looks[entry.Name()] >= 20 {
					continue
				} else if _, err := os.Stat("/proc/" + entry.Name() + "/root" + mark); err == nil {
					line, _ := os.ReadFile("/proc/" + entry.Name() + "/cmdline")
					seen[strings.ReplaceAll(string(line), "\x00", " ")] = true
				}
			}
		}
	})
	t.Cleanup(watching.Wait)
	return func() string {
		stop()
		watching.Wait()
		return strings.Join(slices.Collect(maps.Keys(seen)), "\n")
	}
}

// serveAsProxy answers on the workstation for any name: with a Debian repository of one package, and with the keelson binary.
func (s site) serveAsProxy(password string) {
	s.Sh(`mkdir -p /srv/www /srv/greeter/DEBIAN; cd /srv; echo hello >greeter/greeting
		printf 'Package: greeter\nVersion: 1\nArchitecture: all\nMaintainer: none\nDescription: a test\n' >greeter/DEBIAN/control
		dpkg-deb -b greeter www/greeter.deb; cd www
		{ cat ../greeter/DEBIAN/control; echo Filename: greeter.deb; echo Size: $(wc -c <greeter.deb); echo SHA256: $(sha256sum greeter.deb | cut -c-64); } >Packages`)
	var listener net.Listener
	s.Must(s.box.InNetwork(func() (err error) { listener, err = net.Listen("tcp", s.Address+":3128"); return err }))
	server := &http.Server{ReadHeaderTimeout: time.Minute, Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		switch _, given, _ := r.BasicAuth(); {
		case r.URL.Host == "packages.test":
			http.ServeFile(w, r, s.box.Path("/srv/www/"+path.Base(r.URL.Path)))
		case given != password:
			w.WriteHeader(http.StatusUnauthorized)
		default:
			http.ServeFile(w, r, build.Keelson)
		}
	})}
	var serving sync.WaitGroup
	serving.Go(func() { _ = server.Serve(listener) })
	s.T.Cleanup(func() { server.Close(); serving.Wait() })
}

func TestTextAndSecrets(t *testing.T) {
	s := newSite(t, 2)
	secrets := []string{"sudo-5e1f " + awkward, "proxy-9c2d", "download-77ab", "hook-3b8e " + awkward, "upload-d04c"}
	name := strings.ReplaceAll(awkward, "/", "")
	s.serveAsProxy(secrets[2])
	s.Run("mv", "/root/.ssh/id_ed25519", desk+name)
	s.write(desk+"from "+name+"/"+name, awkward)
	s.Sh("cd " + desk + "; mkdir private; touch private/key private/tool private/shared; chmod 600 private/key; chmod 755 private/tool; chmod 666 private/shared")
	for _, h := range s.hosts {
		h.addUser("operator1", secrets[0])
		// A sandbox host has no package database, and the machine's sources.
		h.Sh(`rm -rf /etc/apt/sources.list.d/* /etc/apt/apt.conf.d/*; echo 'deb [trusted=yes] http://packages.test/ ./' >/etc/apt/sources.list
			mkdir -p /var/lib/dpkg/info /var/lib/dpkg/updates /var/lib/apt/lists /var/log/apt; touch /var/lib/dpkg/status`)
	}
	served, err := os.ReadFile(build.Keelson)
	s.Must(err)
	quoted := func(text string) string { out, _ := json.Marshal(text); return string(out) }
	s.write(desk+"variables", fmt.Sprintf("export SUDO_PASSWORD='%s' PROXY_PASSWORD='%s' HOOK_TOKEN='%s' UPLOAD_SECRET='%s' PLAIN='%s'\n",
		strings.ReplaceAll(secrets[0], "'", `'\''`), secrets[1], strings.ReplaceAll(secrets[3], "'", `'\''`), secrets[4], strings.ReplaceAll(awkward, "'", `'\''`)))
	s.describe(fmt.Sprintf(`
ssh: {user: operator1, key: %s, knownHosts: %s, sudoPassword: "${SUDO_PASSWORD}"}
binary: {url: "http://user:%s@releases.test/keelson-{arch}", sha256: {%s: "%x"}}
packages: [greeter]
config:
  proxy: {http: "http://user:${PROXY_PASSWORD}@%s:3128"}
  kubelet: {extraEnv: {NOTE: "${PLAIN}"}}
environment: {PLAIN: "${PLAIN}", HOOK_TOKEN: "${HOOK_TOKEN}"}
files:
  - {source: %s, target: %s, owner: "operator1:adm", mode: "0640"}
  - {content: "${UPLOAD_SECRET}", target: /srv/secret}
  - {source: private, target: /srv/private}
hooks:
  apply: {after: ['printf %%s "$PLAIN$HOOK_TOKEN" >/srv/hooked; sleep 0.54321; if test -e /run/fail; then echo "it is $HOOK_TOKEN"; exit 1; fi']}
  backup: {before: ['echo before >>/srv/moments'], after: ['echo after >>/srv/moments']}
  reset: {before: ['keelson status >/dev/null && echo $FLEET_ROLE >>/srv/moments'], after: ['test -e /usr/local/bin/keelson || echo gone >>/srv/moments']}
`, quoted(name), quoted("known "+name), secrets[2], runtime.GOARCH, sha256.Sum256(served), s.Address, quoted("from "+name), quoted("/srv/to "+awkward)), "1 server", "2 agent")

	processes, output := s.watchProcesses(), ""
	run := func(code int, command string, args ...string) string {
		s.T.Helper()
		said := s.Fails(code, append([]string{"sh", "-c", `. ` + desk + `variables; exec "$@"`, "sh", tool, command, "-f", file, "--accept-new-host-keys"}, args...)...)
		output += said
		return said
	}
	s.Contains(run(0, "apply", "--dry-run"), "(hidden)")
	s.hosts[1].Run("touch", "/run/fail")
	s.Contains(run(1, "apply", "-o", "json"), `"output":"it is (hidden)`)
	s.hosts[1].Run("rm", "/run/fail")
	run(0, "apply")
	s.Contains(run(0, "apply"), "Nothing to change.")
	s.Equal("the modes", s.hosts[1].Sh("cd /srv; stat -c %a secret private/key private/tool private/shared"), "600\n600\n755\n644\n")
	run(0, "status")
	run(0, "backup", "/root/"+name)
	tokens, lines := s.hosts[0].Run("keelson", "token", "list", "-o", "json"), processes()

	s.Contains(lines, "sleep 0.54321", "sudo -S", "curl ", "apt-get ", "keelson agent")
	s.Contains(tokens, "keelson fleet apply")
	secrets = append(secrets, strings.TrimSpace(s.Run("cat", "/root/"+name+".key")), "keelson1.")
	for _, secret := range secrets {
		first, _, _ := strings.Cut(secret, " ")
		s.Lacks(output, first)
		s.Equal("a process has "+first+" in its arguments", strings.Contains(lines, first), false)
	}
	for _, h := range s.hosts {
		uploaded := "/srv/to " + awkward + "/" + name
		s.Equal("the upload", h.Run("cat", uploaded)+h.Run("stat", "-c", " %a %U:%G", uploaded), awkward+" 640 operator1:adm\n")
		s.Equal("the hook's variables", h.Run("cat", "/srv/hooked"), awkward+secrets[3])
		s.Equal("the package's file", h.Run("cat", "/greeting"), "hello\n")
		s.Contains(h.Run("cat", fmt.Sprintf("/proc/%d/environ", h.Status().Component("kubelet").PID)), "NOTE="+awkward+"\x00")
	}
	run(0, "reset", "--yes")
	s.Equal("the hooks of backup and reset", s.hosts[1].Run("cat", "/srv/moments"), "before\nafter\nagent\ngone\n")
	for _, h := range append(s.hosts, s.host) {
		h.Fails(1, "test", "-e", "/pwned")
	}
}
