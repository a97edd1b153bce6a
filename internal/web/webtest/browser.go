// Package webtest drives a headless Chromium for tests.
package webtest

import (
	"context"
	"flag"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/chromedp/cdproto/emulation"
	"github.com/chromedp/chromedp"
)

var screenshots = flag.String("screenshots", "", "save each page that is looked at in this `directory`")

// Browser fails its test if a page writes anything to the console.
type Browser struct {
	t   *testing.T
	ctx context.Context
}

// Start fails without Chromium on the PATH.
func Start(t *testing.T) *Browser {
	path, err := exec.LookPath("chromium")
	if err != nil {
		t.Fatalf("%v; 'scripts/setup.sh test' installs it", err)
	}
	options := slices.Concat(chromedp.DefaultExecAllocatorOptions[:], []chromedp.ExecAllocatorOption{
		chromedp.ExecPath(path), chromedp.DisableGPU, chromedp.WindowSize(1280, 900), chromedp.Flag("disable-quic", true), chromedp.Flag("disable-component-update", true),
		chromedp.Flag("host-resolver-rules", "MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"),
	})
	// It does not start as root otherwise.
	if os.Geteuid() == 0 {
		options = append(options, chromedp.NoSandbox)
	}
	allocated, free := chromedp.NewExecAllocator(context.Background(), options...)
	ctx, stop := chromedp.NewContext(allocated)
	messages := chromedp.Console(ctx)
	var reading sync.WaitGroup
	reading.Go(func() {
		for m, err := range messages {
			if err == nil {
				t.Errorf("the console says, of %s: %s", m.URL, m)
			}
		}
	})
	t.Cleanup(func() {
		stop()
		free()
		reading.Wait()
	})
	return &Browser{t, ctx}
}

func run[T any](b *Browser, what string, action chromedp.Action[T]) T {
	b.t.Helper()
	ctx, cancel := context.WithTimeout(b.ctx, 2*time.Minute)
	defer cancel()
	value, err := chromedp.Run(ctx, action)
	if err != nil {
		b.t.Fatalf("%s: %v", what, err)
	}
	return value
}

// Eval returns the value of a script in the page.
func Eval[T any](b *Browser, script string) T {
	b.t.Helper()
	return run(b, script, chromedp.Evaluate[T](script))
}

// Await waits until a script is true, across loads of the page.
func (b *Browser) Await(script string) {
	b.t.Helper()
	for start := time.Now(); time.Since(start) < 10*time.Minute; time.Sleep(100 * time.Millisecond) {
		if done, _ := chromedp.Run(b.ctx, chromedp.Evaluate[bool]("document.readyState == 'complete' && !!("+script+")")); done {
			return
		}
	}
	b.t.Fatalf("%s does not come true on:\n%s", script, b.Text("body"))
}

const settled = "!document.querySelector('#pending')"

// Open waits until nothing of a page is pending.
func (b *Browser) Open(url string) {
	b.t.Helper()
	run(b, url, chromedp.Navigate(url))
	b.Await(settled)
}

// Press types keys, as package kb names them.
func (b *Browser) Press(keys string) {
	b.t.Helper()
	run(b, keys, chromedp.KeyEvent(keys))
}

// Follow gives the first element of a selector the focus, presses Enter, and waits for the next page.
func (b *Browser) Follow(selector string) {
	b.t.Helper()
	if !Eval[bool](b, fmt.Sprintf("(e => (window.left = true, e?.focus(), e == document.activeElement))(document.querySelector(%q))", selector)) {
		b.t.Fatalf("%s cannot get the focus on:\n%s", selector, b.Text("body"))
	}
	b.Press("\r")
	b.Await("!window.left && " + settled)
}

// Text returns that of all the elements of a selector, as it is shown.
func (b *Browser) Text(selector string) string {
	b.t.Helper()
	return Eval[string](b, fmt.Sprintf("[...document.querySelectorAll(%q)].map(e => e.innerText).join('\\n')", selector))
}

// Look checks the page wide and narrow, light and dark: nothing sticks out, and every control has a name.
func (b *Browser) Look(name string) {
	b.t.Helper()
	const faults = `[
		document.documentElement.scrollWidth > innerWidth ? 'it is too wide' : '',
		document.querySelectorAll('h1').length != 1 ? 'it has not one heading' : '',
		document.querySelector('main img, main script') ? 'text has become markup' : '',
		...[...document.querySelectorAll('a, button, select, input:not([type=hidden])')].map(e => (e.labels?.[0] ?? e).textContent.trim() ? '' : e.outerHTML),
	].filter(Boolean)`
	for _, width := range []int64{390, 1280} {
		for _, scheme := range []string{"dark", "light"} {
			run(b, "viewport", chromedp.EmulateViewport(width, 900))
			media := emulation.SetEmulatedMediaParams{Features: []*emulation.MediaFeature{{Name: "prefers-color-scheme", Value: scheme}}}
			if _, err := chromedp.Call(b.ctx, emulation.SetEmulatedMedia, media); err != nil {
				b.t.Fatal(err)
			}
			if found := Eval[[]string](b, faults); len(found) > 0 {
				b.t.Errorf("%s, %d wide: %q", name, width, found)
			}
			if *screenshots != "" {
				b.save(fmt.Sprintf("%s-%d-%s.png", name, width, scheme), width)
			}
		}
	}
}

func (b *Browser) save(name string, width int64) {
	run(b, "viewport", chromedp.EmulateViewport(width, min(Eval[int64](b, "document.documentElement.scrollHeight"), 1700)))
	if err := os.WriteFile(filepath.Join(*screenshots, name), run(b, name, chromedp.CaptureScreenshot()), 0o644); err != nil {
		b.t.Fatal(err)
	}
}
