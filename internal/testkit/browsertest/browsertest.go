// Package browsertest drives the dashboard in headless Chromium.
package browsertest

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"testing"
	"time"

	"github.com/chromedp/chromedp"

	"github.com/ambit-mesh/ambit/internal/testkit/proctest"
	"github.com/ambit-mesh/ambit/internal/testkit/xdstest"
)

// A Page is a tab of headless Chromium.
type Page struct {
	t   *testing.T
	ctx context.Context
}

// Launch starts a browser, and returns a function that opens a dashboard in it.
func Launch(t *testing.T) func(t *testing.T, addr string) Page {
	options := append(chromedp.DefaultExecAllocatorOptions[:],
		chromedp.ExecPath(chromium(t)),
		chromedp.Flag("no-sandbox", os.Geteuid() == 0),
		chromedp.Flag("disable-gpu", true), chromedp.Flag("disable-quic", true), chromedp.Flag("disable-component-update", true),
		chromedp.Flag("no-proxy-server", true), chromedp.Flag("host-resolver-rules", "MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"),
		chromedp.StartTimeout(2*xdstest.Timeout), chromedp.WindowSize(1400, 1400))
	allocator, stop := chromedp.NewExecAllocator(context.WithoutCancel(t.Context()), options...)
	t.Cleanup(stop)
	browser, closeBrowser := chromedp.NewContext(allocator)
	t.Cleanup(closeBrowser)
	check(t, chromedp.Do(browser))

	return func(t *testing.T, addr string) Page {
		ctx, closeTab := chromedp.NewContext(browser)
		check(t, chromedp.Do(ctx))
		// An exception shows here, and so does anything that the page's policy blocks, such as an outside request.
		var complaints proctest.Output
		messages := chromedp.Console(ctx)
		go func() {
			for m, err := range messages {
				if err != nil {
					return
				}
				if !strings.Contains(m.Text, "Failed to load resource") {
					fmt.Fprintln(&complaints, m.Text)
				}
			}
		}()
		t.Cleanup(func() {
			if closeTab(); complaints.String() != "" {
				t.Errorf("the console has:\n%s", &complaints)
			}
		})
		p := Page{t, ctx}
		p.Do(chromedp.Navigate("http://" + addr + "/"))
		return p
	}
}

// Do runs some steps.
func (p Page) Do(steps ...chromedp.Action[chromedp.Void]) {
	p.t.Helper()
	ctx, cancel := context.WithTimeout(p.ctx, xdstest.Timeout)
	defer cancel()
	check(p.t, chromedp.Do(ctx, steps...))
}

// Evaluate returns the value of a script.
func Evaluate[T any](p Page, script string) T {
	p.t.Helper()
	ctx, cancel := context.WithTimeout(p.ctx, xdstest.Timeout)
	defer cancel()
	value, err := chromedp.Run(ctx, chromedp.Evaluate[T](script))
	check(p.t, err)
	return value
}

// Sees waits until an element is visible and has all the texts. One that starts with ! must be absent.
func (p Page) Sees(selector string, texts ...string) {
	p.t.Helper()
	xdstest.Eventually(p.t, func() error {
		got := Evaluate[string](p, fmt.Sprintf(`((e) => e?.checkVisibility() ? e.textContent : "")(document.querySelector(%q))`, selector))
		for _, text := range texts {
			if absent, negated := strings.CutPrefix(text, "!"); strings.Contains(got, absent) == negated {
				time.Sleep(50 * time.Millisecond)
				return fmt.Errorf("%s shows %q, and want %q", selector, got, text)
			}
		}
		return nil
	})
}

// ClickAt clicks at an offset from the top left corner of an element.
func (p Page) ClickAt(selector string, x, y float64) {
	p.t.Helper()
	p.with(selector, fmt.Sprintf(`const box = e.getBoundingClientRect();
		e.dispatchEvent(new MouseEvent("click", {bubbles: true, clientX: box.x + %g, clientY: box.y + %g}))`, x, y))
}

// Click clicks an element.
func (p Page) Click(selector string) { p.t.Helper(); p.with(selector, `e.focus(); e.click()`) }

// with waits until an element is visible, and runs a script on it as e. That is one step, since a
// refresh could otherwise move or replace the element in between.
func (p Page) with(selector, script string) {
	p.t.Helper()
	p.Until(fmt.Sprintf(`((e) => { if (!e?.checkVisibility()) return false; %s; return true })(document.querySelector(%q))`, script, selector))
}

// Focus gives an element the focus, and names it window.held.
func (p Page) Focus(selector string) { p.t.Helper(); p.with(selector, `e.focus(); window.held = e`) }

// Press presses some keys.
func (p Page) Press(keys string) { p.t.Helper(); p.Do(chromedp.KeyEvent(keys)) }

// Type replaces the text of an input by key presses.
func (p Page) Type(selector, text string) {
	p.t.Helper()
	p.with(selector, `e.focus(); e.select()`)
	p.Press(text)
}

// Choose picks the option of a select.
func (p Page) Choose(selector, value string) {
	p.t.Helper()
	p.Run(fmt.Sprintf(`((e) => { e.value = %q; for (const type of ["input", "change"]) e.dispatchEvent(new Event(type, {bubbles: true})) })(document.querySelector(%q))`, value, selector))
}

// Run runs a script for its effect.
func (p Page) Run(script string) { p.t.Helper(); p.Do(chromedp.Evaluate[chromedp.Void](script)) }

// Holds fails the test unless a script is true.
func (p Page) Holds(what, script string) {
	p.t.Helper()
	if !Evaluate[bool](p, script) {
		p.t.Errorf("want %s: %s is false", what, script)
	}
}

// Refreshes waits until the page has drawn two more states.
func (p Page) Refreshes() {
	p.t.Helper()
	p.Run(`performance.clearResourceTimings()`)
	p.Until(`performance.getEntriesByType("resource").filter((e) => e.name.includes("/state")).length > 2`)
}

// Until waits for a script to be true.
func (p Page) Until(script string) {
	p.t.Helper()
	xdstest.Eventually(p.t, func() error {
		if Evaluate[bool](p, script) {
			return nil
		}
		time.Sleep(50 * time.Millisecond)
		return fmt.Errorf("%s is false", script)
	})
}

// Axe returns the source of axe-core: the file that AXE names, or else the one that "make test"
// fetches. Without it the test is skipped, or fails in CI.
func Axe(t *testing.T) string {
	_, here, _, _ := runtime.Caller(0)
	source, err := os.ReadFile(cmp.Or(os.Getenv("AXE"), filepath.Join(filepath.Dir(here), "../../../.tools/axe.min.js")))
	if err != nil && os.Getenv("AXE") == "" && os.Getenv("CI") != "true" {
		t.Skipf("%v; scripts/axe-core.sh fetches it", err)
	} else if err != nil {
		t.Fatalf("%v; scripts/axe-core.sh fetches it", err)
	}
	return string(source)
}

// CheckAccessibility fails the test for each of axe-core's rules that the page breaks as it is now.
func (p Page) CheckAccessibility(state string) {
	p.t.Helper()
	if !Evaluate[bool](p, `"axe" in window`) {
		p.Run(Axe(p.t))
	}
	p.Run(`window.broken = undefined; void axe.run({preload: false}).then(
		(r) => r.violations.flatMap((v) => v.nodes.slice(0, 3).map((n) => v.id + ": " + n.target + ": " + n.failureSummary)), (e) => [String(e)]).then((found) => (window.broken = found))`)
	p.Until(`window.broken !== undefined`)
	for _, broken := range Evaluate[[]string](p, `window.broken`) {
		p.t.Errorf("%s: %s", state, broken)
	}
}

// chromium finds the browser. Without it the test is skipped, or fails in CI.
func chromium(t *testing.T) string {
	for _, name := range []string{"chromium", "chromium-browser", "google-chrome"} {
		if path, err := exec.LookPath(name); err == nil {
			return path
		}
	}
	if os.Getenv("CI") == "true" {
		t.Fatal("chromium is not on PATH")
	}
	t.Skip("chromium is not on PATH")
	return ""
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
