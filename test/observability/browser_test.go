package observability_test

import (
	"context"
	"fmt"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/chromedp/chromedp"

	"github.com/ambit-mesh/ambit/internal/testkit/proctest"
	"github.com/ambit-mesh/ambit/internal/testkit/xdstest"
)

// A page is a tab of headless Chromium.
type page struct {
	t   *testing.T
	ctx context.Context
}

// launch starts a browser, and returns a function that opens a dashboard in it.
func launch(t *testing.T) func(t *testing.T, addr string) page {
	options := append(chromedp.DefaultExecAllocatorOptions[:],
		chromedp.ExecPath(program(t, "chromium", "chromium-browser", "google-chrome")),
		chromedp.Flag("no-sandbox", os.Geteuid() == 0),
		chromedp.Flag("disable-gpu", true), chromedp.Flag("disable-quic", true), chromedp.Flag("disable-component-update", true),
		chromedp.Flag("no-proxy-server", true), chromedp.Flag("host-resolver-rules", "MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"),
		chromedp.StartTimeout(2*xdstest.Timeout), chromedp.WindowSize(1400, 1400))
	allocator, stop := chromedp.NewExecAllocator(context.WithoutCancel(t.Context()), options...)
	t.Cleanup(stop)
	browser, closeBrowser := chromedp.NewContext(allocator)
	t.Cleanup(closeBrowser)
	check(t, chromedp.Do(browser))

	return func(t *testing.T, addr string) page {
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
		p := page{t, ctx}
		p.do(chromedp.Navigate("http://" + addr + "/"))
		return p
	}
}

func (p page) do(steps ...chromedp.Action[chromedp.Void]) {
	p.t.Helper()
	ctx, cancel := context.WithTimeout(p.ctx, xdstest.Timeout)
	defer cancel()
	check(p.t, chromedp.Do(ctx, steps...))
}

func evaluate[T any](p page, script string) T {
	p.t.Helper()
	ctx, cancel := context.WithTimeout(p.ctx, xdstest.Timeout)
	defer cancel()
	value, err := chromedp.Run(ctx, chromedp.Evaluate[T](script))
	check(p.t, err)
	return value
}

// sees waits until an element is visible and has all the texts.
func (p page) sees(selector string, texts ...string) {
	p.t.Helper()
	xdstest.Eventually(p.t, func() error {
		got := evaluate[string](p, fmt.Sprintf(`((e) => e?.checkVisibility() ? e.textContent : "")(document.querySelector(%q))`, selector))
		for _, text := range texts {
			if !strings.Contains(got, text) {
				time.Sleep(50 * time.Millisecond)
				return fmt.Errorf("%s shows %q, without %q", selector, got, text)
			}
		}
		return nil
	})
}

// clickAt clicks at an offset from the top left corner of an element.
func (p page) clickAt(selector string, x, y float64) {
	p.t.Helper()
	corner := evaluate[[2]float64](p, fmt.Sprintf(`((e) => {
		e.scrollIntoView({block: "nearest"});
		const box = e.getClientRects()[0];
		return [box.x, box.y];
	})(document.querySelector(%q))`, selector))
	p.do(chromedp.MouseClickXY(corner[0]+x, corner[1]+y))
}

func (p page) click(selector string) { p.t.Helper(); p.clickAt(selector, 4, 4) }

func (p page) search(text string) {
	p.t.Helper()
	p.do(chromedp.Evaluate[chromedp.Void](`document.getElementById("search").focus(); document.getElementById("search").select()`), chromedp.KeyEvent(text))
}
