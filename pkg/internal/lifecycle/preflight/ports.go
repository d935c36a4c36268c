package preflight

import (
	"context"
	"fmt"
	"net"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/prometheus/procfs"

	"keelson.dev/keelson/pkg/internal/host/facts"
	"keelson.dev/keelson/pkg/internal/host/supervise"
	"keelson.dev/keelson/pkg/internal/model/health"
	"keelson.dev/keelson/pkg/internal/model/layout"
)

func checkPorts(ctx context.Context, s Subject) (problems health.Problems) {
	holders := sync.OnceValue(listeners)
	for _, need := range s.Ports {
		if need.UDP {
			continue
		}
		host := ""
		if s.Record.Bound && need.Bindable {
			host = s.Record.Address.String()
		}
		probe, err := new(net.ListenConfig).Listen(ctx, "tcp", net.JoinHostPort(host, strconv.Itoa(need.Number)))
		if err == nil {
			if need.Number == layout.EtcdPeerPort && !s.Record.Created && !s.Record.Joins() && !s.JustChecked {
				problems = append(problems, checkOldPeers(probe)...)
			}
			probe.Close()
			continue
		}
		// Match by prefix, because the kernel truncates process names. A component that was just exiting has no name at all.
		holder, known := holders()[need.Number]
		if s.Started && strings.HasPrefix(need.User, holder.name) || slices.Contains(holder.files, supervise.LogPath(s.Layout.LogDir, layout.OwnLog)) {
			continue
		}
		who := "another program"
		if known {
			who = fmt.Sprintf("%s (process %d)", holder.name, holder.pid)
		}
		problems = append(problems, failure(health.CodePortTaken, "stop that program, or move it to another port",
			"port %d, which %s needs, is taken by %s", need.Number, need.User, who)...)
	}
	return problems
}

// checkOldPeers keeps a wiped server from starting a second cluster. The disk holds no trace of the first cluster, but that cluster's
// etcd members still call this host's peer port ten times a second.
func checkOldPeers(port net.Listener) health.Problems {
	const (
		window       = 300 * time.Millisecond
		tlsHandshake = 0x16
	)
	deadline := time.Now().Add(window)
	defer time.AfterFunc(window, func() { port.Close() }).Stop()
	for calls := map[string]int{}; ; {
		conn, err := port.Accept()
		if err != nil {
			return nil
		}
		first := make([]byte, 1)
		_ = conn.SetDeadline(deadline)
		_, _ = conn.Read(first)
		conn.Close()
		from, _, _ := net.SplitHostPort(conn.RemoteAddr().String())
		if first[0] == tlsHandshake {
			calls[from]++
		}
		if calls[from] > 1 {
			return failure(health.CodeOldCluster,
				fmt.Sprintf("run `keelson node remove` for this host on that server; then join with --server https://%s and a token, or start a new cluster",
					net.JoinHostPort(from, strconv.Itoa(layout.NodeAPIPort))),
				"this host was a server of a cluster that still runs: %s keeps calling it as a member of etcd. It will not start a second one", from)
		}
	}
}

type listener struct {
	name  string
	pid   int
	files []string
}

// listeners finds the process behind each TCP port that is listened on, as far as /proc shows it.
func listeners() map[int]listener {
	proc, err := procfs.NewDefaultFS()
	if err != nil {
		return nil
	}
	open, _ := facts.Listeners()
	ports := map[string]int{}
	for _, socket := range open {
		if !socket.UDP {
			ports[fmt.Sprintf("socket:[%d]", socket.Inode)] = int(socket.Port())
		}
	}
	found := map[int]listener{}
	processes, _ := proc.AllProcs()
	for _, process := range processes {
		files, _ := process.FileDescriptorTargets()
		for _, file := range files {
			if port, ok := ports[file]; ok {
				name, _ := process.Comm()
				found[port] = listener{name, process.PID, files}
			}
		}
	}
	return found
}
