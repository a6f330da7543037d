//go:build integration

package browser

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/chromedp/cdproto/cdp"
	"github.com/chromedp/cdproto/input"
	"github.com/chromedp/cdproto/log"
	"github.com/chromedp/cdproto/network"
	"github.com/chromedp/cdproto/runtime"
	"github.com/chromedp/chromedp"
	"github.com/chromedp/chromedp/kb"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// tab is a page in the browser. It fails the test on any error of a script, any
// breach of the page's content policy, and any request that is not for the page.
type tab struct {
	t   *testing.T
	ctx context.Context
}

func newTab(t *testing.T) *tab {
	program, err := exec.LookPath(cmp.Or(os.Getenv("CHROMIUM"), "chromium"))
	must(t, err)
	ctx, cancel := context.WithTimeout(context.WithoutCancel(t.Context()), 3*time.Minute)
	t.Cleanup(cancel)
	// chromedp adds --no-sandbox for root alone. The last flags keep the browser off the network.
	ctx, cancel = chromedp.NewExecAllocator(ctx, append(chromedp.DefaultExecAllocatorOptions[:],
		chromedp.ExecPath(program), chromedp.WSURLReadTimeout(time.Minute), chromedp.DisableGPU,
		chromedp.Flag("disable-quic", true), chromedp.Flag("disable-component-update", true), chromedp.Flag("no-proxy-server", true),
		chromedp.Flag("host-resolver-rules", "MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"))...)
	t.Cleanup(cancel)
	ctx, cancel = chromedp.NewContext(ctx)
	t.Cleanup(cancel)
	must(t, chromedp.Listen(ctx, func(event any) {
		switch e := event.(type) {
		case *runtime.EventExceptionThrown:
			t.Errorf("the script failed: %v", e.ExceptionDetails)
		case *log.EventEntryAdded:
			if e.Entry.Source == log.EntrySourceSecurity {
				t.Errorf("the browser says: %s", e.Entry.Text)
			}
		case *network.EventRequestWillBeSent:
			if page, _, _ := strings.Cut(e.DocumentURL, "?"); !strings.HasPrefix(e.Request.URL, page) && e.Request.URL != "data:," {
				t.Errorf("the page asks for %s", e.Request.URL)
			}
		}
	}))
	return &tab{t, ctx}
}

func (b *tab) onDesktop() { b.do(chromedp.EmulateViewport(1280, 800)) }
func (b *tab) onPhone()   { b.do(chromedp.EmulateViewport(360, 780, chromedp.EmulateMobile)) }

func (b *tab) do(actions ...chromedp.Action[chromedp.Void]) {
	b.t.Helper()
	must(b.t, chromedp.Do(b.ctx, actions...))
}

func (b *tab) eval(script string) {
	b.t.Helper()
	_, err := chromedp.Run(b.ctx, chromedp.Evaluate[bool](script+"; true"))
	must(b.t, err)
}

func (b *tab) holds(condition string) bool {
	b.t.Helper()
	is, err := chromedp.Run(b.ctx, chromedp.Evaluate[bool]("Boolean("+condition+")"))
	if err != nil {
		b.t.Fatalf("%s: %v", condition, err)
	}
	return is
}

func (b *tab) want(condition string) {
	b.t.Helper()
	if !b.holds(condition) {
		b.t.Fatalf("want %s", condition)
	}
}

func (b *tab) await(condition string) {
	b.t.Helper()
	for deadline := time.Now().Add(time.Minute); !b.holds(condition); time.Sleep(100 * time.Millisecond) {
		if time.Now().After(deadline) {
			shown, _ := chromedp.Run(b.ctx, chromedp.Evaluate[string]("document.body.innerText"))
			b.t.Fatalf("gave up waiting for %s, on the page\n%s", condition, shown)
		}
	}
}

// refresh does what the page does by itself every two seconds.
func (b *tab) refresh() {
	b.t.Helper()
	b.eval(`var refreshed = false; refresh(false).then(() => (refreshed = true))`)
	b.await(`refreshed`)
}

func element(id string) string { return fmt.Sprintf("document.getElementById(%q)", id) }

func (b *tab) click(selector string) {
	b.t.Helper()
	b.do(chromedp.Click(chromedp.CSS(selector)))
}

func says(id, text string) string {
	return fmt.Sprintf("%s?.textContent.includes(%q)", element(id), text)
}

// enter presses that key as a keyboard does. KeyEvent sends its character apart, which
// then presses whatever the key has moved the focus to.
func (b *tab) enter() {
	b.t.Helper()
	b.do(chromedp.Func(func(ctx context.Context, page *chromedp.Target) error {
		events := kb.Encode('\r')
		down, char, up := *events[0], events[1], *events[2]
		down.Text = char.Text
		if _, err := cdp.Call(ctx, page, input.DispatchKeyEvent, down); err != nil {
			return err
		}
		_, err := cdp.Call(ctx, page, input.DispatchKeyEvent, up)
		return err
	}))
}

// tabTo presses the tab key until the focus is on a control with that text or id.
func (b *tab) tabTo(name string) {
	b.t.Helper()
	for range 20 {
		if b.holds(fmt.Sprintf("[document.activeElement.id, document.activeElement.textContent].includes(%q)", name)) {
			return
		}
		b.do(chromedp.KeyEvent(kb.Tab))
	}
	b.t.Fatalf("the tab key does not reach %q", name)
}

func (b *tab) photograph(name string) {
	picture, err := chromedp.Run(b.ctx, chromedp.CaptureScreenshot())
	must(b.t, err)
	must(b.t, os.WriteFile(filepath.Join(b.t.ArtifactDir(), name+".png"), picture, 0o600))
}
