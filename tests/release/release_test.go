// Package release tests what `make test-release` has made: a signed release, and the same again in another directory.
package release

import (
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"keelson.dev/keelson/tests/internal/rig"
)

var build *rig.Build

func TestMain(m *testing.M) { os.Exit(rig.Main(m, &build)) }

// newHost returns a sandbox host, which has this machine's programs, with those files of the release in /srv.
func newHost(t *testing.T, patterns ...string) rig.Node {
	t.Helper()
	box, err := build.NewSandbox(build.Keelson, "--hosts", "1")
	t.Cleanup(func() {
		if err := box.Remove(); err != nil {
			t.Error(err)
		}
	})
	if err != nil {
		t.Fatal(err)
	}
	h := rig.Node{T: t, Build: build, Machine: box.Hosts[0], Address: box.Hosts[0].Address, Patience: 5 * time.Minute}
	for _, pattern := range patterns {
		found, _ := filepath.Glob(build.Path(".build/release/" + pattern))
		for _, path := range found {
			h.Must(h.Machine.Put("/srv/"+filepath.Base(path), h.Read(".build/release/"+filepath.Base(path)), 0o755))
		}
	}
	return h
}

// inRelease runs a script that only reads, on this machine.
func inRelease(t *testing.T, script string) string {
	t.Helper()
	command := exec.Command("sh", "-ec", script)
	command.Dir = build.Path(".build/release")
	out, err := rig.Output(command)
	if err != nil {
		t.Fatal(err)
	}
	return out
}

func TestItIsReproducible(t *testing.T) {
	const sums = "sha256sum -- *"
	if here, there := inRelease(t, sums), inRelease(t, "cd ../elsewhere/dist; "+sums); here != there || strings.Count(here, "\n") != 18 {
		t.Errorf("one has\n%s\nand the other\n%s", here, there)
	}
}

func TestChecksumsAndSignatures(t *testing.T) {
	inRelease(t, `sha256sum --strict -c SHA256SUMS keelson-amd64.sha256 keelson-arm64.sha256
		for file in *; do case $file in SHA256SUMS | *.minisig) ;; *) grep -qF "  $file" SHA256SUMS ;; esac; done
		for file in SHA256SUMS keelson-amd64 keelson-arm64; do minisign -V -p ../test-key.pub -m $file; done
		if minisign -V -p ../test-key.pub -m keelson-amd64 -x keelson-arm64.minisig; then exit 1; fi`)
}

func TestThePapersNameEveryPart(t *testing.T) {
	n := rig.Node{T: t, Build: build}
	for _, arch := range []string{"amd64", "arm64"} {
		name := ".build/release/keelson-" + arch
		var bom struct {
			Metadata struct {
				Component struct{ Hashes []struct{ Content string } }
			}
			Components []struct{ Name, Version string }
		}
		n.Must(json.Unmarshal(n.Read(name+".cdx.json"), &bom))
		n.Equal("the checksum in the SBOM", bom.Metadata.Component.Hashes[0].Content, fmt.Sprintf("%x", sha256.Sum256(n.Read(name))))
		licences, parts := string(n.Read(name+".licenses.txt")), "\n"
		for _, component := range bom.Components {
			parts += component.Name + " " + component.Version + "\n"
			n.Equal("a licence of "+component.Name, strings.Contains(licences, "\n"+component.Name+" "+component.Version+"\n"), true)
		}
		n.Contains(parts, "\nk8s.io/kubernetes v1.", "\nk8s.io/client-go v0.", "/runc v1.", "/coredns v1.", "/cri-tools v1.", "\nstdlib go1.", "\nlibseccomp 2.", "\nglibc 2.", "\n@xterm/xterm ", "\nuplot 1.")
	}
}

func TestPackagesHoldTheFileUnchanged(t *testing.T) {
	for arch, rpmArch := range map[string]string{"amd64": "x86_64", "arm64": "aarch64"} {
		want := strings.Fields(inRelease(t, "cat keelson-"+arch+".sha256"))[0]
		for _, script := range []string{
			"dpkg-deb --fsys-tarfile *_" + arch + ".deb | tar -xO ./usr/bin/keelson | sha256sum",
			"rpm2archive - <$(ls *." + rpmArch + ".rpm) | tar -xzO ./usr/bin/keelson | sha256sum",
		} {
			if got := inRelease(t, script); !strings.HasPrefix(got, want) {
				t.Errorf("%s: got %s, want %s", script, got, want)
			}
		}
	}
}

// A sandbox has no package database, so dependencies are not checked. The deb's are in tests/guest.
func TestPackagesWithoutSystemd(t *testing.T) {
	for format, c := range map[string]struct{ install, verify, remove string }{
		"deb": {"dpkg -i --force-depends --path-include '/*' /srv/*", "dpkg --verify keelson", "dpkg -r keelson"},
		"rpm": {"rpm --force-debian --nodeps -U /srv/*", "rpm --nodeps -V keelson", "rpm --force-debian -e keelson"},
	} {
		t.Run(format, func(t *testing.T) {
			h := newHost(t, map[string]string{"deb": "*_amd64.deb", "rpm": "*.x86_64.rpm"}[format])
			h.Sh("umount /usr/local/bin/keelson 2>/dev/null || :; rm /usr/local/bin/keelson; " + c.install)
			h.Equal("differences", h.Sh(c.verify), "")
			h.Contains(h.Sh("MANWIDTH=200 man -l /usr/share/man/man1/keelson.1.gz /usr/share/man/man1/keelson-service.1.gz /usr/share/man/man1/keelson-server.1.gz 2>&1"),
				"keelson-uninstall(1)", "--no-start", "--node-name")
			h.Contains(h.Run("fish", "-c", "complete -C 'keelson serv'"), "server", "service")
			h.Contains(h.Run("zsh", "-fc", `fpath+=(/usr/share/zsh/site-functions); autoload -U compinit; compinit -uD
				compadd() { print -l -- ${(P)2} }; words=(keelson unin); CURRENT=2; $_comps[keelson]`), "uninstall")
			h.StartServer()
			h.AwaitHealthy()
			h.Sh(c.remove)
			h.Lacks(h.Sh("ps -eo comm; ls /usr/bin /usr/share/doc"), "\nkeelson\n", "\nkubelet\n", "\netcd\n", "\nkube-apiserver\n")
			h.Run("test", "-s", "/var/lib/keelson/secrets/ca.key")
		})
	}
}

func TestAStrippedFileSaysSo(t *testing.T) {
	h := newHost(t, "keelson-amd64", "install.sh")
	h.Sh("cd /srv; strip keelson-amd64; sha256sum keelson-amd64 >keelson-amd64.sha256")
	const said = "this binary has no payload: it was cut short, stripped"
	h.Contains(h.Fails(1, "/srv/keelson-amd64", "server"), said)
	h.Contains(h.Fails(1, "sh", "/srv/install.sh", "--file", "/srv/keelson-amd64"), said)
}
