package dashboard

import (
	"cmp"
	"context"
	"encoding/json"
	"io"
	"sync"
	"time"

	"github.com/gorilla/websocket"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/tools/remotecommand"
)

const (
	pingEvery = 10 * time.Second
	// A browser that is silent for this long has lost its network, so its shell is ended.
	silence = 3 * pingEvery
)

// terminal is the terminal in a browser. Binary messages carry its keystrokes and its output. Text messages carry its size to the
// server, and notices to the browser.
type terminal struct {
	conn    *websocket.Conn
	writing sync.Mutex
	keys    io.Reader
	sizes   chan remotecommand.TerminalSize
}

type notice struct {
	Text   string `json:"text"`
	Failed bool   `json:"failed,omitempty"`
	Last   bool   `json:"last,omitempty"`
}

// withTerminal upgrades the request to a WebSocket, and runs use until use returns or the browser has gone.
func (v *visit) withTerminal(use func(context.Context, *terminal) error) error {
	conn, err := (&websocket.Upgrader{Subprotocols: []string{socketProtocol}}).Upgrade(v.w, v.r, nil)
	if err != nil {
		return nil // Upgrade has already sent the error
	}
	var running sync.WaitGroup
	defer running.Wait()
	defer conn.Close()
	ctx, cancel := context.WithCancel(v.ctx)
	defer cancel()
	keys, typed := io.Pipe()
	defer keys.Close()
	t := &terminal{conn: conn, keys: keys, sizes: make(chan remotecommand.TerminalSize, 1)}
	running.Go(func() { defer cancel(); t.read(typed) })
	running.Go(func() {
		wait.UntilWithContext(ctx, func(context.Context) {
			if conn.WriteControl(websocket.PingMessage, nil, time.Now().Add(silence)) != nil {
				cancel()
			}
		}, pingEvery)
	})
	last := notice{Text: "The shell has ended.", Last: true}
	if err := use(ctx, t); v.life.Err() != nil {
		last.Text, last.Failed = "The server is reloading or stopping, so the shell has ended.", true
	} else if err != nil {
		last.Text, last.Failed = inWords(cmp.Or(context.Cause(v.ctx), err)), true
	}
	t.tell(last)
	return nil
}

func (t *terminal) read(typed *io.PipeWriter) {
	defer typed.Close()
	defer close(t.sizes)
	t.conn.SetReadLimit(maxRequestSize)
	heard := func(string) error { return t.conn.SetReadDeadline(time.Now().Add(silence)) }
	t.conn.SetPongHandler(heard)
	for heard("") == nil {
		kind, content, err := t.conn.ReadMessage()
		var size remotecommand.TerminalSize
		if err == nil && kind == websocket.BinaryMessage {
			_, err = typed.Write(content)
		} else if err == nil && json.Unmarshal(content, &size) == nil {
			select {
			case <-t.sizes: // only the latest size counts
			default:
			}
			t.sizes <- size
		}
		if err != nil {
			return
		}
	}
}

// Next implements remotecommand.TerminalSizeQueue.
func (t *terminal) Next() *remotecommand.TerminalSize {
	if size, open := <-t.sizes; open {
		return &size
	}
	return nil
}

func (t *terminal) send(kind int, content []byte) error {
	t.writing.Lock()
	defer t.writing.Unlock()
	_ = t.conn.SetWriteDeadline(time.Now().Add(silence))
	return t.conn.WriteMessage(kind, content)
}

func (t *terminal) Write(output []byte) (int, error) {
	return len(output), t.send(websocket.BinaryMessage, output)
}

func (t *terminal) tell(n notice) {
	content, _ := json.Marshal(n)              // strings and bools always marshal
	_ = t.send(websocket.TextMessage, content) // fails only if the browser has left
}
