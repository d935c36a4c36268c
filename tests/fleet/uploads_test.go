package fleet

import "testing"

// slowLink is a ProxyCommand that takes all it is given at once, and passes on 40 KiB a second.
const slowLink = `#!/bin/sh
spool=$(mktemp)
exec 3<&0
cat <&3 >>"$spool" &
while kill -0 $! 2>/dev/null && dd bs=4k count=1 status=none; do sleep 0.1; done <"$spool" | ssh -F none -W 127.0.0.1:22 "$1"
`

// An upload fills SSH's window of 2 MiB, so keep-alives and the lock's heartbeats are 50 s late.
func TestAnUploadOverASlowLink(t *testing.T) {
	s := newSite(t, 1)
	const spec = "binary: {file: keelson-now}\nsmokeTest: false\n"
	s.describe(spec, "1 server")
	s.apply("--accept-new-host-keys")

	s.Must(s.box.Put("/usr/local/bin/slow-link", []byte(slowLink), 0o755))
	s.write("/root/.ssh/config", "ProxyCommand slow-link %h\n")
	s.Sh("head -c 3M /dev/urandom >" + desk + "large")
	s.describe(spec+"files: [{source: large, target: /srv/large}]", "1 server")
	s.apply()
	s.Equal("the file", s.hosts[0].Sh("sha256sum </srv/large"), s.Sh("sha256sum <"+desk+"large"))
}

func TestAnApplyAfterOneThatLeftItsConfigStaged(t *testing.T) {
	s := newSite(t, 1)
	const spec = "binary: {file: keelson-now}\nsmokeTest: false\n"
	s.describe(spec, "1 server")
	s.apply("--accept-new-host-keys")

	s.describe(spec+"config: {nodeLabels: {rack: a}}", "1 server")
	s.Must(s.hosts[0].box.Put("/usr/local/sbin/mv", []byte("#!/bin/sh\ncase $* in *staged*) exit 1 ;; esac\nexec /bin/mv \"$@\"\n"), 0o755))
	s.fleet(1, "apply")
	s.hosts[0].Sh("rm /usr/local/sbin/mv && ls /etc/keelson/config.yaml.d/.keelson-staged-*")
	s.apply()
	s.hosts[0].Prints("host1", "keelson", "kubectl", "get", "nodes", "-l", "rack=a")
}
