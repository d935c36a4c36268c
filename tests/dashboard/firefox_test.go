package dashboard

import (
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"time"

	"github.com/gorilla/websocket"
)

type object = map[string]any

// firefox is a tab of headless Firefox, driven by WebDriver BiDi.
type firefox struct {
	server
	conn *websocket.Conn
	tab  string
}

// firefoxPreferences send everything but localhost to a proxy that does not exist.
const firefoxPreferences = `user_pref("network.proxy.type", 1);
user_pref("network.proxy.socks", "file:///nonexistent");
user_pref("network.proxy.failover_direct", false);
user_pref("network.proxy.allow_bypass", false);
user_pref("network.dns.forceResolve", "127.0.0.1");
`

func (s server) startFirefox() *firefox {
	profile := s.T.TempDir()
	s.Must(os.WriteFile(filepath.Join(profile, "user.js"), []byte(firefoxPreferences), 0o600))
	program := exec.Command("firefox", "--headless", "--no-remote", "--profile", profile, "--remote-debugging-port", "0")
	program.Env, program.SysProcAttr = append(os.Environ(), "HOME="+profile), &syscall.SysProcAttr{Setpgid: true}
	s.Must(program.Start())
	s.T.Cleanup(func() { _ = syscall.Kill(-program.Process.Pid, syscall.SIGKILL); _ = program.Wait() })
	f := &firefox{server: s}
	s.Eventually("Firefox to listen", func() error {
		var at struct {
			Port int `json:"ws_port"`
		}
		content, err := os.ReadFile(filepath.Join(profile, "WebDriverBiDiServer.json"))
		if err == nil && json.Unmarshal(content, &at) == nil {
			f.conn, _, err = websocket.DefaultDialer.Dial(fmt.Sprintf("ws://127.0.0.1:%d/session", at.Port), nil) //nolint:bodyclose // the library closes it
		}
		return expect(f.conn != nil, "%v", err)
	})
	s.T.Cleanup(func() { f.conn.Close() })
	f.must("session.new", object{"capabilities": object{"alwaysMatch": object{"acceptInsecureCerts": true}}})
	f.must("session.subscribe", object{"events": []string{"log.entryAdded"}})
	f.tab = f.must("browsingContext.create", object{"type": "tab"}).Context
	return f
}

type firefoxResult struct {
	Context          string
	Result           struct{ Value string }
	ExceptionDetails *struct{ Text string }
}

// call sends one command and waits for its answer. An error of a page's script that comes meanwhile fails the test.
func (f *firefox) call(method string, params object) (firefoxResult, error) {
	f.Must(f.conn.SetReadDeadline(time.Now().Add(f.Patience)))
	f.Must(f.conn.WriteJSON(object{"id": 1, "method": method, "params": params}))
	for {
		var message struct {
			Type, Message string
			Params        struct{ Type, Text string }
			Result        firefoxResult
		}
		switch f.Must(f.conn.ReadJSON(&message)); {
		case message.Type != "event":
			return message.Result, expect(message.Type == "success" && message.Result.ExceptionDetails == nil, "%s: %s%v", method, message.Message, message.Result.ExceptionDetails)
		case message.Params.Type == "javascript":
			f.T.Error("in Firefox:", message.Params.Text)
		}
	}
}

func (f *firefox) must(method string, params object) firefoxResult {
	f.T.Helper()
	result, err := f.call(method, params)
	f.Must(err)
	return result
}

func (f *firefox) open(address string) {
	f.must("browsingContext.navigate", object{"context": f.tab, "url": address, "wait": "none"})
}

// on waits for an element with a text, and then runs a statement with it as e.
func (f *firefox) on(selector, text, statement string) {
	f.T.Helper()
	f.Eventually(fmt.Sprintf("%q in %s", text, selector), func() error {
		_, err := f.call("script.evaluate", object{"target": object{"context": f.tab}, "awaitPromise": false, "expression": fmt.Sprintf(`{`+unlessLoading+`
			const e = [...document.querySelectorAll(%q)].find(e => e.innerText.replaceAll("\u00a0", " ").includes(%q) && !e.disabled);
			if (!e) throw document.body.innerText;
			%s; ""}`, selector, text, statement)})
		return err
	})
}

func (f *firefox) shows(selector, text string) { f.T.Helper(); f.on(selector, text, "") }
func (f *firefox) click(selector, text string) { f.T.Helper(); f.on(selector, text, "e.click()") }

func (f *firefox) enter(line string) {
	var actions []object
	for _, key := range strings.Split(line+"\ue007", "") {
		actions = append(actions, object{"type": "keyDown", "value": key}, object{"type": "keyUp", "value": key})
	}
	f.must("input.performActions", object{"context": f.tab, "actions": []object{{"type": "key", "id": "keys", "actions": actions}}})
}

func inFirefox(c cluster) {
	f := c.startFirefox()
	f.open(c.link())
	f.shows("#verdict", "The pod shop/checkout keeps crashing")
	f.shows(".chart canvas, .chart svg", "")
	f.click("#verdict a", "See the pod")
	f.click("a", "Read the log")
	f.shows("#log", "fatal: the database refuses the password")

	f.open(c.origin + "/objects/configmaps?namespace=shop")
	f.shows("#live", "kube-root-ca.crt")
	c.Kubectl("-n", "shop", "create", "configmap", "for-firefox")
	f.shows("#live", "for-firefox")

	f.open(c.origin + "/objects/secrets/shop/database")
	f.click(".secret button", "Show")
	f.shows(".secret pre", "correct-horse")

	f.open(c.origin + "/operations/cluster/health")
	f.click("#run", "Run")
	f.shows("#outcome", "Nodes: 3 of 3")

	f.open(c.origin + "/pods/shop/toolbox/shell")
	f.click("#open", "Open a shell")
	f.shows(screen, "#")
	f.enter("echo $((6*7)) in $HOSTNAME")
	f.shows(screen, "42 in toolbox")
	f.click("button", "Sign out")
	f.shows("h1", "Sign in")
}
