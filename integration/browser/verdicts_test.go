//go:build integration

package browser

import (
	"bufio"
	"io"
	"os/exec"
	"path/filepath"
	"regexp"
	"testing"
	"time"

	"github.com/chromedp/chromedp"
)

// play starts the example service's playground in a scene, and returns the address of its page.
func play(t *testing.T, program, scene string) string {
	cmd := exec.CommandContext(t.Context(), program, "-listen=127.0.0.1:0", "-scene="+scene)
	cmd.Env = []string{}
	log, err := cmd.StderrPipe()
	must(t, err)
	must(t, cmd.Start())
	t.Cleanup(func() { _ = cmd.Wait() }) // it is killed
	for lines := bufio.NewScanner(log); lines.Scan(); {
		if address := regexp.MustCompile(`http://127\.0\.0\.1:\d+$`).FindString(lines.Text()); address != "" {
			go func() { _, _ = io.Copy(io.Discard, log) }()
			return address + "/status"
		}
	}
	t.Fatalf("the scene %s did not start", scene)
	return ""
}

// The scenes play side by side, and the quickest to show come first.
var scenes = []struct{ name, verdict, says string }{
	{name: "well", verdict: "well", says: "All is well."},
	{name: "catching-up", verdict: "catching_up", says: "it will be done in about"},
	{name: "dead-letters", verdict: "dead_letters", says: "answered 422"},
	{name: "outage", verdict: "outage", says: "skip nothing"},
	{name: "overload", verdict: "overload", says: "would make it worse"},
	{name: "tenant-down", verdict: "stuck", says: "1 tenant is down"},
	{name: "falling-behind", verdict: "falling_behind", says: "Every worker is busy"},
	{name: "stuck", verdict: "stuck", says: "acme"},
	{name: "no-keys", verdict: "falling_behind", says: "without a key"},
	{name: "partition-stopped", verdict: "partition_stopped", says: "answered 403"},
}

func buildService(t *testing.T) string {
	program := filepath.Join(t.TempDir(), "service")
	if out, err := exec.CommandContext(t.Context(), "go", "build", "-o", program, "../../examples/service").CombinedOutput(); err != nil {
		t.Fatalf("%v\n%s", err, out)
	}
	return program
}

func TestThePlaygroundBringsAboutEachVerdict(t *testing.T) {
	t.Parallel()
	program, urls := buildService(t), map[string]string{}
	for _, scene := range scenes {
		urls[scene.name] = play(t, program, scene.name)
	}
	b := newTab(t)
	for _, scene := range scenes {
		t.Log(scene.name)
		b.watch(urls[scene.name], scene.name, scene.verdict, scene.says)
	}
}

// A hunt is soon over, so this scene does not wait its turn among the others.
func TestThePageFollowsACrashThroughEachDeath(t *testing.T) {
	program, b := buildService(t), newTab(t)
	b.watch(play(t, program, "crash"), "crash", "hunting_crash", "was its only call")
	b.await(`["well", "catching_up"].includes(summary.dataset.verdict)`)
}

// watch opens a page, waits for a verdict with that text, and checks that its cure shows whole on both screens.
func (b *tab) watch(url, name, verdict, text string) {
	b.t.Helper()
	const whole = `summary.scrollHeight <= summary.clientHeight || summary.querySelector(".cure").getBoundingClientRect().bottom <= summary.getBoundingClientRect().bottom`
	b.onDesktop()
	for deadline := time.Now().Add(time.Minute); ; time.Sleep(200 * time.Millisecond) { // the service may be between two lives
		if err := chromedp.Do(b.ctx, chromedp.Navigate(url)); err == nil || time.Now().After(deadline) {
			must(b.t, err)
			break
		}
	}
	b.await(`summary.dataset.verdict == "` + verdict + `" && document.querySelectorAll("polyline").length == 2 && ` + says("summary", text))
	b.want(whole)
	b.photograph(name)
	b.onPhone()
	b.want(whole)
	b.want(`document.documentElement.scrollWidth <= 360`)
	b.photograph(name + "-phone")
}
