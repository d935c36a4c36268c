package dashboard

import (
	"context"
	"crypto/sha256"
	"crypto/x509"
	"encoding/base64"
	"encoding/pem"
	"fmt"
	"os"
	"strings"
	"sync"

	"github.com/chromedp/cdproto/emulation"
	"github.com/chromedp/cdproto/input"
	"github.com/chromedp/cdproto/log"
	"github.com/chromedp/cdproto/runtime"
	"github.com/chromedp/chromedp"
)

// tab is one of a browser of its own, whose scripts must neither fail nor break the page's policy.
type tab struct {
	server
	ctx   context.Context
	close func()
}

// browse opens an address, trusting the servers' certificates and these.
func (c cluster) browse(address string, trusted ...*x509.Certificate) tab {
	c.T.Helper()
	var keys []string
	for _, s := range c.all {
		content, _ := os.ReadFile(s.Path("/etc/kubernetes/pki/dashboard.crt"))
		block, _ := pem.Decode(content)
		if block == nil { // its host is off
			continue
		}
		certificate, err := x509.ParseCertificate(block.Bytes)
		c.Must(err)
		trusted = append(trusted, certificate)
	}
	for _, certificate := range trusted {
		sum := sha256.Sum256(certificate.RawSubjectPublicKeyInfo)
		keys = append(keys, base64.StdEncoding.EncodeToString(sum[:]))
	}
	options := append(chromedp.DefaultExecAllocatorOptions[:], chromedp.DisableGPU, chromedp.StartTimeout(c.Patience),
		chromedp.Flag("ignore-certificate-errors-spki-list", strings.Join(keys, ",")), chromedp.Flag("no-sandbox", os.Geteuid() == 0),
		chromedp.Flag("no-proxy-server", true), chromedp.Flag("host-resolver-rules", "MAP * ~NOTFOUND, EXCLUDE localhost"),
		chromedp.Flag("disable-component-update", true), chromedp.Flag("disable-quic", true))
	browser, quit := chromedp.NewExecAllocator(context.Background(), options...)
	var (
		mu     sync.Mutex
		faults []string
	)
	ctx, closeTab := chromedp.NewContext(browser, chromedp.WithListener(func(event any) {
		mu.Lock()
		defer mu.Unlock()
		switch e := event.(type) {
		case *runtime.EventExceptionThrown:
			faults = append(faults, fmt.Sprint(e.ExceptionDetails.URL, ": ", e.ExceptionDetails.Text, " ", e.ExceptionDetails.Exception.Description))
		case *log.EventEntryAdded:
			if e.Entry.Source == "security" {
				faults = append(faults, e.Entry.Text)
			}
		}
	}))
	b := tab{c.server, ctx, sync.OnceFunc(func() { closeTab(); quit() })}
	c.T.Cleanup(func() {
		b.close()
		for _, fault := range faults {
			c.T.Error("in the browser:", fault)
		}
	})
	c.Must(chromedp.Do(ctx))
	b.resize(1280, 800)
	b.do(chromedp.Navigate(address))
	return b
}

func (c cluster) signIn(flags ...string) tab {
	c.T.Helper()
	b := c.browse(c.link(flags...))
	b.shows("h1", "Overview")
	return b
}

func run[T any](b tab, action chromedp.Action[T]) (T, error) {
	ctx, cancel := context.WithTimeout(b.ctx, b.Patience)
	defer cancel()
	return chromedp.Run(ctx, action)
}

func (b tab) do(actions ...chromedp.Action[chromedp.Void]) {
	b.T.Helper()
	_, err := run(b, chromedp.Steps(actions...))
	b.Must(err)
}

func (b tab) resize(width, height int64) { b.do(chromedp.EmulateViewport(width, height)) }

// prefer sets the system's theme.
func (b tab) prefer(theme string) {
	_, err := chromedp.Call(b.ctx, emulation.SetEmulatedMedia, emulation.SetEmulatedMediaParams{Features: []*emulation.MediaFeature{{Name: "prefers-color-scheme", Value: theme}}})
	b.Must(err)
}

func (b tab) open(path string) {
	b.T.Helper()
	b.do(chromedp.Navigate(b.origin + path))
	b.text("main")
}

// eval gives the value of an expression as text.
func (b tab) eval(format string, args ...any) string {
	b.T.Helper()
	value, err := run(b, chromedp.Evaluate[string]("(async () => String(await ("+fmt.Sprintf(format, args...)+")))()", chromedp.EvalAwaitPromise))
	b.Must(err)
	return value
}

// unlessLoading begins a script that needs the page, with its scripts running.
const unlessLoading = `if (document.readyState != "complete" || document.documentElement.ariaBusy) throw "the page is loading";`

func (b tab) tryText(selector string) (string, error) {
	return run(b, chromedp.Evaluate[string](fmt.Sprintf(unlessLoading+`[...document.querySelectorAll(%q)].filter(e => e.checkVisibility()).map(e => e.innerText).join("\n").replaceAll("\u00a0", " ")`, selector)))
}

// text is what can be seen in the elements of a selector.
func (b tab) text(selector string) (text string) {
	b.T.Helper()
	b.Eventually("the page to load", func() (err error) {
		text, err = b.tryText(selector)
		return err
	})
	return text
}

// shows waits for texts.
func (b tab) shows(selector string, parts ...string) {
	b.T.Helper()
	b.Eventually(fmt.Sprintf("%q in %s", parts, selector), func() error {
		text, err := b.tryText(selector)
		for _, part := range parts {
			if err == nil && !strings.Contains(text, part) {
				page, _ := b.tryText("main")
				err = fmt.Errorf("it has %.500q, and the page:\n%.2000s", text, page)
			}
		}
		return err
	})
}

// click waits for an element with a text, and presses the mouse on it.
func (b tab) click(selector, text string) {
	b.T.Helper()
	var at []float64
	b.Eventually(fmt.Sprintf("%q in %s", text, selector), func() (err error) {
		at, err = run(b, chromedp.Evaluate[[]float64](fmt.Sprintf(`(() => {
			`+unlessLoading+`
			const e = [...document.querySelectorAll(%q)].find(e => e.innerText.includes(%q) && !e.disabled);
			e.scrollIntoView({block: "nearest"});
			const box = e.getBoundingClientRect();
			return [box.x + box.width / 2, box.y + box.height / 2];
		})()`, selector, text)))
		return err
	})
	b.do(chromedp.MouseClickXY(at[0], at[1]))
}

func (b tab) press(keys string) {
	b.T.Helper()
	b.do(chromedp.KeyEvent(keys))
}

const screen = ".xterm-rows"

// openShell leaves the keys in the terminal of this page.
func (b tab) openShell() {
	b.T.Helper()
	b.click("#open", "Open a")
	b.shows(screen, "#")
}

// hit is for a key that the page takes for itself. With press, its character would be typed all the same.
func (b tab) hit(key string, code int64) {
	b.T.Helper()
	for _, kind := range []input.DispatchKeyEventType{"rawKeyDown", "keyUp"} {
		_, err := chromedp.Call(b.ctx, input.DispatchKeyEvent, input.DispatchKeyEventParams{Type: kind, Key: key, WindowsVirtualKeyCode: code})
		b.Must(err)
	}
}

// enter types a line into the terminal.
func (b tab) enter(line string) {
	b.T.Helper()
	_, err := chromedp.Call(b.ctx, input.InsertText, input.InsertTextParams{Text: line})
	b.Must(err)
	b.hit("Enter", 13)
}
