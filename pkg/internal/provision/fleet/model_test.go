package fleet

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"maps"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"keelson.dev/keelson/pkg/internal/model/clusterinfo"
	"keelson.dev/keelson/pkg/internal/model/health"
	"keelson.dev/keelson/pkg/internal/provision/fleet/remote"
)

// This file models hosts and their cluster in memory. It answers the functions of host.sh and files.sh, so the tests run the
// real phases with no shell and no network. The end-to-end suite tests the scripts themselves.

const (
	// settleTime is how long a node is unready after a start, a reload or an upgrade. The tests' clock is simulated.
	settleTime = 10 * time.Second

	// A node refuses a config with the first label, and is unhealthy with the second.
	refusedLabel = "refused-by-the-node"
	harmfulLabel = "breaks-the-node"

	notesPath   = "/etc/keelson/fleet.json"
	joinPath    = "/etc/keelson/config.yaml.d/21-fleet-join.yaml"
	tokenPath   = "/etc/keelson/fleet-token"
	endOfCert   = "-----END CERTIFICATE-----"
	sampleStamp = "600 root root 0 0|1 1 today"
)

// world holds all hosts, and the cluster's own lists.
type world struct {
	t *testing.T

	mu     sync.Mutex
	hosts  map[string]*fakeHost // by name
	nodes  map[string]*member
	tokens []*fakeToken
	// changes lists the calls of the latest run that were made under the lock.
	changes []change
	// intercept may fail a change in place of the host.
	intercept func(change) error
	// drainBlocked makes every drain fail that is not forced.
	drainBlocked bool
}

// change is a call that may alter a host or the cluster, such as "start server" or "keelson node remove a1 --yes".
type change struct {
	host, command string
	at            time.Time
}

type fakeToken struct {
	ID, State, Description string
	role                   string
}

type fakeHost struct {
	*world
	name, address string

	down bool
	// clockAhead, problems and closedPorts are what the checks find.
	clockAhead  time.Duration
	problems    health.Problems
	closedPorts map[string]string
	// ignoresUpgrades makes an upgrade succeed and leave the old build running.
	ignoresUpgrades bool

	lockID string
	files  map[string]string
	// backups holds the content that a change has replaced, by path.
	backups map[string]string
	// binary and delivered hold what `keelson version` prints. That text also stands for the binary's content.
	binary, delivered string

	record  *record
	ca      string
	running bool
	readyAt time.Time
	// loaded is the config that the node runs with, and refused is set if it has refused a later one.
	loaded  string
	refused bool
	// held is the former Kubernetes version, until a minor upgrade is committed.
	held string
}

func exit(code int, format string, args ...any) error {
	return &remote.Exit{Code: code, Output: fmt.Sprintf(format, args...), Began: true}
}

func asJSON(value any) string {
	text, err := json.Marshal(value)
	if err != nil {
		panic(err)
	}
	return string(text)
}

func buildOf(binary string) (b build) {
	_ = json.Unmarshal([]byte(binary), &b) // a host may have no binary
	return b
}

func printFacts(pairs ...string) string { return strings.Join(pairs, "\x00") + "\x00" }

// unquote undoes remote.Quote for each word of a command line.
func unquote(line string) (words []string) {
	for line != "" {
		word, rest, _ := strings.Cut(line[1:], "'")
		for strings.HasPrefix(rest, `\''`) {
			var more string
			more, rest, _ = strings.Cut(rest[3:], "'")
			word += "'" + more
		}
		words, line = append(words, word), strings.TrimPrefix(rest, " ")
	}
	return words
}

func (w *world) Dial(_ context.Context, target remote.Target) (connection, error) {
	for _, h := range w.hosts {
		if h.address == target.Address && !h.down {
			return h, nil
		}
	}
	return nil, remote.ErrUnreachable
}

func (w *world) Close() {}

func (h *fakeHost) Host() string { return h.address }

func (h *fakeHost) Run(_ context.Context, script remote.Script) error {
	words := unquote(script.Text[len(hostFunctions)+len(fileFunctions):])
	switch words[0] {
	case "lock":
		return h.lock(words[1], script)
	case "answer_ports":
		return holdOpen("listening", script)
	case "health":
		h.mu.Lock()
		unready := time.Until(h.readyAt)
		h.mu.Unlock()
		seconds, _ := strconv.Atoi(words[1])
		// A poll must take some time, or the simulated clock would never pass a deadline.
		time.Sleep(max(min(unready, time.Duration(seconds)*time.Second), time.Millisecond))
	}
	var input []byte
	if script.Input != nil {
		input, _ = io.ReadAll(script.Input)
	}
	output, err := h.answer(words, string(input))
	if slices.Contains(words, "commit") {
		time.Sleep(settleTime) // `keelson upgrade commit` waits for its node
	}
	if script.Output != nil {
		_, _ = io.WriteString(script.Output, output)
	}
	return err
}

// holdOpen prints a line, and returns when the caller closes standard input.
func holdOpen(line string, script remote.Script) error {
	fmt.Fprintln(script.Output, line)
	_, err := io.Copy(io.Discard, script.Input)
	return err
}

func (h *fakeHost) lock(id string, script remote.Script) error {
	if h.lockID != "" {
		return holdOpen("held somebody else", script)
	}
	h.lockID = id
	defer func() { h.lockID = "" }()
	return holdOpen("locked", script)
}

func (h *fakeHost) answer(words []string, input string) (string, error) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if words[0] != "locked" {
		return h.read(words)
	}
	c := change{h.name, strings.Join(words[2:], " "), time.Now()}
	if h.lockID == "" || words[1] != h.lockID {
		h.t.Errorf("%s: %q was called without the lock", h.name, c.command)
	}
	if h.changes = append(h.changes, c); h.intercept != nil {
		if err := h.intercept(c); err != nil {
			return "", err
		}
	}
	if words[2] == "keelson" {
		return h.keelson(words[3:])
	}
	return h.write(words[2], words[3:], input)
}

func (h *fakeHost) unknown(words ...string) (string, error) {
	h.t.Errorf("%s: the model has no answer to %q", h.name, words)
	return "", exit(127, "not found")
}

// read answers the calls that change nothing. Any other call fails the test, since it has come without the lock.
func (h *fakeHost) read(words []string) (string, error) {
	switch strings.Join(words[:min(len(words), 3)], " ") {
	case "coming version -o":
		if h.delivered != "" {
			return h.delivered, nil
		}
		return h.binary, nil
	case "coming __ports reach":
		return asJSON(h.closedPorts), nil
	case "keelson token list":
		return asJSON(h.tokens), nil
	case "keelson node list":
		return asJSON(h.nodeList()), nil
	case "keelson upgrade status":
		return h.upgradeStatus(), nil
	}
	switch words[0] {
	case "login":
		return printFacts("connection", "192.0.2.250 50000 "+h.address+" 22"), nil
	case "detect":
		now := fmt.Sprint(time.Now().Add(h.clockAhead).Unix())
		return printFacts("user", "0", "kernel", "Linux", "machine", "x86_64", "time", now, "notes", h.files[notesPath]), nil
	case "facts":
		return h.facts(), nil
	case "missing":
		return "", nil
	case "content":
		return h.files[words[1]], nil
	case "checksum":
		return digest([]byte(h.binary)), nil
	case "trial":
		return asJSON(map[string]any{"problems": h.problems}), nil
	case "health":
		return printFacts("status", asJSON(h.status())), nil
	}
	return h.unknown(words...)
}

func (h *fakeHost) facts() string {
	text := printFacts("hostname", h.name, "id", h.name, "ipv4", h.address, "ca", h.ca,
		"notes", h.files[notesPath], "config", h.files[configPath], "pointer", h.files[joinPath])
	if h.record != nil {
		text += printFacts("record", asJSON(h.record))
	}
	if h.delivered != "" {
		text += printFacts("delivered", digest([]byte(h.delivered)))
	}
	if h.binary != "" {
		text += printFacts("file", "/usr/local/bin/keelson", "version", h.binary, "status", asJSON(h.status()))
	}
	return text
}

func (h *fakeHost) isReady() bool {
	return h.running && !h.down && h.nodes[h.name] != nil && !time.Now().Before(h.readyAt) && !strings.Contains(h.loaded, harmfulLabel)
}

func (h *fakeHost) status() health.Status {
	if !h.running {
		return health.Status{Phase: health.Stopped}
	} else if time.Now().Before(h.readyAt) {
		return health.Status{Phase: health.Starting}
	}
	status := health.Status{Phase: health.Running, Healthy: h.isReady() && !h.refused, Build: buildOf(h.binary).Build}
	if h.refused {
		status.Problems = append(status.Problems, health.Problem{Code: "reload-failed", Severity: health.Error})
	}
	if h.held != "" {
		status.Problems = append(status.Problems, health.Problem{Code: "upgrade-uncommitted", Severity: health.Warning})
	}
	if h.record.Role == clusterinfo.Server {
		status.Etcd = h.quorum()
	}
	return status
}

// quorum counts the nodes whose names start with "s", which the tests give to servers.
func (w *world) quorum() *health.Quorum {
	var q health.Quorum
	for name := range w.nodes {
		if !strings.HasPrefix(name, "s") {
			continue
		}
		ready := w.hosts[name].isReady()
		q.Members = append(q.Members, health.Member{Name: name, Healthy: ready})
		if q.Voters++; ready {
			q.Healthy++
		}
	}
	majority := q.Voters/2 + 1
	q.Held, q.Tolerates = q.Healthy >= majority, max(q.Healthy-majority, 0)
	return &q
}

func (w *world) nodeList() (list []member) {
	for _, name := range slices.Sorted(maps.Keys(w.nodes)) {
		node := *w.nodes[name]
		// A node whose host has no SSH may still be ready. A test says so by setting Status.
		if h := w.hosts[name]; node.Status == "" && h != nil && h.isReady() {
			node.Status = "Ready"
		} else if node.Status == "" {
			node.Status = "NotReady"
		}
		list = append(list, node)
	}
	return list
}

func (w *world) upgradeStatus() string {
	var nodes []any
	for name := range w.nodes {
		h := w.hosts[name]
		runs := clusterinfo.Build{ID: buildOf(h.binary).Build, Kubernetes: buildOf(h.binary).Kubernetes, Held: h.held}
		nodes = append(nodes, map[string]any{"name": name, "role": h.record.Role, "runs": runs})
	}
	return asJSON(map[string]any{"nodes": nodes})
}

// write answers the shell functions that change the host.
func (h *fakeHost) write(function string, args []string, input string) (string, error) {
	switch function {
	case "hook", "unstage":
	case "put_notes":
		h.files[notesPath] = input
	case "put_token":
		h.files[tokenPath] = strings.TrimSpace(input)
	case "put_pointer":
		if h.files[joinPath] = input; !strings.Contains(input, "tokenFile") {
			delete(h.files, tokenPath)
		}
	case "stage":
		h.files[args[4]] = input
		return sampleStamp, nil
	case "deliver":
		h.delivered = h.files[args[0]]
		delete(h.files, args[0])
	case "discard":
		h.delivered = ""
	case "install_staged":
		for file := range slices.Chunk(args, 3) {
			staged, target, backup := file[0], file[1], file[2]
			if _, has := h.backups[target]; backup != "" && !has {
				h.backups[target] = h.files[target]
			}
			h.files[target] = h.files[staged]
			delete(h.files, staged)
		}
	case "take_back":
		defer clear(h.backups)
		maps.Copy(h.files, h.backups)
		return strings.Join(slices.Sorted(maps.Keys(h.backups)), "\n"), nil
	case "drop_backups":
		clear(h.backups)
	case "clear_for_start":
		if h.running = false; h.delivered != "" {
			h.binary, h.delivered = h.delivered, ""
		}
	case "forget_cluster":
		delete(h.files, joinPath)
		delete(h.files, tokenPath)
	case "start", "start_again":
		return "", h.start(clusterinfo.Role(args[0]))
	case "reload":
		h.load()
	case "upgrade":
		h.upgrade()
	case "uninstall":
		h.binary, h.delivered, h.files = "", "", map[string]string{notesPath: h.files[notesPath]}
		h.reset()
	case "forget":
		delete(h.files, notesPath)
	default:
		return h.unknown(function)
	}
	return "", nil
}

func (h *fakeHost) reset() { h.record, h.ca, h.running = nil, "", false }

func (h *fakeHost) load() {
	if h.refused = strings.Contains(h.files[configPath], refusedLabel); !h.refused {
		h.loaded = h.files[configPath]
	}
	h.readyAt = time.Now().Add(settleTime)
}

// start starts a cluster if the host names no server, as a real node does.
func (h *fakeHost) start(role clusterinfo.Role) error {
	if h.record == nil {
		if h.files[joinPath] != "" {
			if err := h.enrol(role); err != nil {
				return err
			}
		} else if len(h.nodes) > 0 || role != clusterinfo.Server {
			h.t.Errorf("%s has started a second cluster", h.name)
		}
		h.record, h.ca = &record{Role: role, NodeName: h.name, Address: h.address}, "ours"+endOfCert
		h.nodes[h.name] = &member{Name: h.name, Addresses: []string{h.address}}
	}
	h.running = true
	h.load()
	return nil
}

func (h *fakeHost) enrol(role clusterinfo.Role) error {
	i := slices.IndexFunc(h.tokens, func(t *fakeToken) bool {
		return t.ID == h.files[tokenPath] && t.State == "valid" && t.role == string(role)
	})
	switch {
	case i < 0:
		return exit(1, "the token is not valid")
	case h.nodes[h.name] != nil:
		return exit(1, "the cluster has a node of this name")
	case role == clusterinfo.Server:
		h.tokens[i].State = "used"
	}
	return nil
}

func (h *fakeHost) upgrade() {
	if h.delivered == "" || h.ignoresUpgrades {
		return
	}
	from, to := buildOf(h.binary).Kubernetes, buildOf(h.delivered).Kubernetes
	if h.record.Role == clusterinfo.Server && clusterinfo.Minor(to) > clusterinfo.Minor(from) {
		h.held = from
	}
	h.binary, h.delivered, h.readyAt = h.delivered, "", time.Now().Add(settleTime)
}

// keelson answers the node's own commands that change something.
func (h *fakeHost) keelson(args []string) (string, error) {
	switch command := args[0] + " " + args[1]; command {
	case "__smoke-test --timeout":
	case "reset --yes":
		h.reset()
	case "upgrade commit":
		h.held, h.readyAt = "", time.Now().Add(settleTime)
	case "token create":
		token := &fakeToken{ID: fmt.Sprint("token", len(h.tokens)), State: "valid", Description: args[len(args)-1], role: args[3]}
		h.tokens = append(h.tokens, token)
		return token.ID, nil
	case "token revoke":
		h.tokens[slices.IndexFunc(h.tokens, func(t *fakeToken) bool { return t.ID == args[2] })].State = "revoked"
	case "node uncordon", "node drain", "node remove":
		node := h.nodes[args[2]]
		if node == nil {
			return "", exit(1, "error: the cluster has no node named %q", args[2])
		} else if node.Cordoned = command != "node uncordon"; node.Cordoned && h.drainBlocked && !slices.Contains(args, "--force") {
			return "", exit(1, "error: drain %s: a disruption budget allows no eviction", node.Name)
		} else if command == "node remove" {
			delete(h.nodes, node.Name)
		}
	default:
		return h.unknown(args...)
	}
	return "", nil
}
