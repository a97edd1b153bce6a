package main

import (
	"bufio"
	"encoding/json"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/quern-fuzz/quern/internal/heat"
	"github.com/quern-fuzz/quern/internal/vm/vmtest"
	"github.com/quern-fuzz/quern/internal/web/webtest"
	"github.com/quern-fuzz/quern/internal/yardstick"
)

// These tests run real campaigns, and walk their pages in Chromium, by the keyboard.

const markup = "</title><img src=x onerror=alert()><script>alert()</script>"

func fetch(t *testing.T, url string, want int) string {
	t.Helper()
	answer, err := http.Get(url)
	if err != nil {
		t.Fatal(err)
	}
	defer answer.Body.Close()
	text, err := io.ReadAll(answer.Body)
	if err != nil || answer.StatusCode != want {
		t.Fatalf("%s: %s, %v\n%s", url, answer.Status, err, text)
	}
	return string(text)
}

func expectText(t *testing.T, text string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if !strings.Contains(text, part) {
			t.Errorf("%q is not in:\n%.4000s", part, text)
		}
	}
}

// startServing runs a command that prints its address, until the test ends.
func startServing(t *testing.T, args ...string) string {
	cmd := exec.Command("quern", append(args, "--http", "0", "--json")...)
	cmd.Stderr = os.Stderr
	stdout, err := cmd.StdoutPipe()
	if err == nil {
		err = cmd.Start()
	}
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		if err := cmd.Process.Signal(os.Interrupt); err != nil || cmd.Wait() != nil {
			t.Errorf("%q ended with %v", args, cmd.ProcessState)
		}
	})
	var served dashboard
	if err := json.NewDecoder(bufio.NewReader(stdout)).Decode(&served); err != nil {
		t.Fatal(err)
	}
	return served.URL
}

func checkMetrics(t *testing.T, url string, parts ...string) {
	t.Helper()
	withTools(t)
	metrics, promtool := fetch(t, url+"metrics", http.StatusOK), exec.CommandContext(t.Context(), "promtool", "check", "metrics")
	promtool.Stdin = strings.NewReader(metrics)
	if said, err := promtool.CombinedOutput(); err != nil {
		t.Errorf("promtool: %v\n%s", err, said)
	}
	expectText(t, metrics, parts...)
}

func TestTheDashboardOfACampaignForCrashes(t *testing.T) {
	vmtest.Config(t)
	taken, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	defer taken.Close()
	work, described := t.TempDir(), filepath.Dir(writeFile(t, "markup.txt",
		"markup_flags = 0, 0x400\nopenat$markup(dir const[0], file ptr[in, string[\"/dev/markup\"]], flags flags[markup_flags])\n"+
			"openat$nothing(dir const[0], file ptr[in, string[\"/dev/markup\"]], flags const[0x10000])\n"))
	r := startFuzz(t, "--workdir", work, "--http", taken.Addr().String(), "--module", "./testdata/markup", "--descriptions", "builtin", "--descriptions", described,
		"--calls", "eventfd2,read$eventfd,write$eventfd,openat$markup,openat$nothing", "--focus", "fs/eventfd.c:240-340", "--disable", "avoid", "--repro-share", "0")
	if !r.await("is in use, so the dashboard takes another") || !r.await("The dashboard is at ") {
		t.Fatal(&r.said)
	}
	url, ended := strings.TrimPrefix(r.lines.Text(), "The dashboard is at "), make(chan int)
	go func() { ended <- r.finish() }()

	t.Run("live", func(t *testing.T) {
		b := webtest.Start(t)
		b.Open(url)
		// All this comes without a load of the page.
		b.Await(`document.querySelector('#advice')?.innerText.includes('reboots after this one crash') && document.querySelector('#speed .line') && document.querySelector('#gravest a')`)
		expectText(t, b.Text("main"), "Running, with a problem", markup, "--skip-calls 'openat$markup'", "generate")
		b.Look("overview")
		b.Follow("#gravest a")
		expectText(t, b.Text("#reproduction"), "No program yet")
		quern[reproResult](t, exitDone, "repro", b.Text(".trail .mono"), "--workdir", work, "--descriptions", "builtin", "--descriptions", described, "--boots", "1")
		b.Await(`document.querySelector('#reproduction a[href$="repro.c"]')`)
		checkMetrics(t, url, `quern_running{search="fuzz"} 1`, `quern_findings{kind="crash",mark="open"} 1`)
	})
	if err := r.Process.Signal(syscall.SIGINT); err != nil || <-ended != exitDone {
		t.Fatalf("%v\n%s", err, &r.said)
	}
	// Without the crash, the other calls get their turn.
	quern[fuzzResult](t, exitDone, "fuzz", "--workdir", work, "--http", "off", "--vms", "1", "--module", "./testdata/markup", "--descriptions", "builtin", "--descriptions", described,
		"--calls", "eventfd2,read$eventfd,write$eventfd,openat$nothing", "--focus", "fs/eventfd.c:240-340", "--programs", "4000", "--repro-share", "0", "--disable", "adapt")
	url = startServing(t, "serve", "--workdir", work)
	t.Run("findings", func(t *testing.T) { walkFindings(t, url) })
	t.Run("coverage", func(t *testing.T) { walkCoverage(t, url) })
	t.Run("calls", func(t *testing.T) { walkCalls(t, url) })
	t.Run("files", func(t *testing.T) { checkCoverFiles(t, url, work) })
}

func walkFindings(t *testing.T, url string) {
	b := webtest.Start(t)
	b.Open(url)
	expectText(t, b.Text("h1"), "Ended")
	b.Press("\t")
	expectText(t, b.Text(":focus"), "Skip to the content")
	b.Follow(`header a[href="/findings"]`)
	b.Press("/nothing\r")
	b.Await(`document.body.innerText.includes('Nothing matches')`)
	b.Open(url + "findings?q=%3Cscript%3E+PANIC&kind=crash")
	b.Look("findings")
	b.Follow("#list td a")
	expectText(t, b.Text("h1")+webtest.Eval[string](b, "document.title"), markup+"kernel panic: "+markup)
	b.Look("crash")
	expectText(t, fetch(t, webtest.Eval[string](b, `document.querySelector('a[href$="repro.c"]').href`), http.StatusOK), "/dev/markup", "int main(")
	b.Follow("button[value=fixed]")
	expectText(t, b.Text("#seen"), "fixed")
	expectText(t, fetch(t, url+"api/findings", http.StatusOK), `"total":1,"matching":0`)
	b.Follow("button[value=open]")
	b.Follow(`pre a[href*="markup.c"]`)
	expectText(t, b.Text(":target"), "panic(", markup)
}

func walkCoverage(t *testing.T, url string) {
	b := webtest.Start(t)
	b.Open(url + "coverage")
	b.Look("directories")
	b.Follow(`th a[href*="sort=never"]`)
	b.Follow(`td a[href^="/coverage/fs?"]`)
	b.Follow(`td a[href="/coverage/fs/eventfd.c"]`)
	expectText(t, b.Text(".source :is(.h1, .h2, .h3, .h4, .h5)"), "ctx->count += ucnt;")
	expectText(t, b.Text(".source .never"), "seq_printf(m,")
	b.Press("n")
	expectText(t, b.Text(":target"), "never")
	b.Look("source")
	line := webtest.Eval[string](b, `[...document.querySelectorAll('.source > div')].find(l => l.innerText.includes('ctx->count += ucnt;')).id`)
	b.Follow("#" + line + " a")
	if marked := b.Text("mark"); marked == "" || strings.Count(marked, "write$eventfd(") != strings.Count(marked, "\n")+1 {
		t.Errorf("the line is said to be reached by:\n%s", marked)
	}
	b.Look("line")
	b.Follow(".card a")
	b.Look("program")
	b.Follow(`header a[href^="/focus"]`)
	expectText(t, b.Text("h1")+b.Text(".source .never"), "of the focus's", "seq_printf(m,")
	b.Look("focus")
	for _, outside := range []string{"MAINTAINERS", "%2e%2e/vmlinux.c", "..%2f..%2f..%2fetc/x.c", "%5Bmarkup%5D/Kbuild", "%5Bmarkup%5D/..%2f..%2fmain.c", "%2fusr/include/stdio.h"} {
		fetch(t, url+"api/coverage/"+outside, http.StatusNotFound)
	}
}

func walkCalls(t *testing.T, url string) {
	b := webtest.Start(t)
	b.Open(url + "calls")
	expectText(t, b.Text("tbody tr:first-child"), "openat$nothing", "never", "ENOTDIR")
	b.Look("calls")
	b.Follow(`td a[href*="write"]`)
	expectText(t, b.Text("main"), "Blocks by how often they have run", "What each mutator gave", "write$eventfd")
	b.Look("corpus")
	b.Open(url + "calls?show=disabled&q=markup")
	expectText(t, b.Text("tbody"), "openat$markup", "not among the chosen calls")
}

func checkCoverFiles(t *testing.T, url, work string) {
	dir := t.TempDir()
	lcov, pages := filepath.Join(dir, "kernel.info"), filepath.Join(dir, "pages")
	quern[coverResult](t, exitDone, "cover", "--workdir", work, "--lcov", lcov, "--html", pages)
	var file heat.Entry
	if err := json.Unmarshal([]byte(fetch(t, url+"api/coverage/fs/eventfd.c", http.StatusOK)), &file); err != nil {
		t.Fatal(err)
	}
	// The whole kernel takes genhtml minutes.
	var some strings.Builder
	for record := range strings.SplitAfterSeq(readFile(t, lcov), "end_of_record\n") {
		if strings.Contains(record, "/fs/eventfd.c\n") {
			some.WriteString(record)
		}
	}
	said, err := exec.CommandContext(t.Context(), "genhtml", "-o", filepath.Join(dir, "genhtml"), writeFile(t, "some.info", some.String())).CombinedOutput()
	if expectText(t, string(said), fmt.Sprintf("(%d of %d lines)", file.Reached, file.Instrumented())); err != nil || file.Reached < 20 {
		t.Errorf("genhtml: %v, of %+v", err, file)
	}
	// The heat map and a focus judge alike.
	judged, _ := quern[coverResult](t, exitDone, "cover", "--workdir", work, "--focus", "fs/eventfd.c")
	if judged.Focus.Tally != file.Tally {
		t.Errorf("the focus has %+v, and the heat map %+v", judged.Focus.Tally, file.Tally)
	}

	if _, err := os.Stat(filepath.Join(pages, "coverage/fs/ext4/resize.c.html")); err == nil {
		t.Error("a file that has never run has a page")
	}
	b := webtest.Start(t)
	b.Open("file://" + pages + "/index.html")
	b.Follow(`td a[href$="/fs.html"]`)
	b.Follow(`td a[href$="/eventfd.c.html"]`)
	b.Look("static")
	b.Follow(".source a")
	expectText(t, b.Text("pre"), "eventfd2(")
	b.Follow(`header a[href$="focus.html"]`)
	expectText(t, b.Text("h1"), "of the focus's")
}

func TestTheDashboardOfRacesAndVerdicts(t *testing.T) {
	work, tally := t.TempDir(), plantedRace("tally")
	race := searchUntil(t, work, tally.Title, "--kernel", raceKernel(t), "--target", narrowed(t, "pipe", "pipe2", "ioctl$FIONREAD_pipe", "poll", "close$pipe"),
		"--cmdline", yardstick.Cmdline(tally.Bug))
	k, _ := quern[builtKernel](t, exitDone, "kernel", "build", "--patch", "../../internal/yardstick/verifier.patch")
	hunted, _ := quern[bpfFuzzResult](t, exitDone, "bpf", "fuzz", "--kernel", k.Dir, "--workdir", work, "--seed", "1", "--suppress", "rejects|blames|follows|xdp_load_bytes",
		"--cmdline", "planted.spill=1", "--findings", "1", "--duration", "10m")
	url, b := startServing(t, "serve", "--workdir", work), webtest.Start(t)

	b.Open(url)
	expectText(t, b.Text("main"), "wrong eBPF verdicts", "Both accept", "the solver")
	b.Look("verifier")
	b.Open(url + "findings/" + hunted.Findings[0].ID)
	expectText(t, b.Text(".listing"), "The verifier's state after it", "The witness's values", "▶", "r10", "breaks the rule")
	b.Look("unsound")
	b.Open(url + "coverage/kernel/bpf/verifier.c")
	expectText(t, b.Text(".source .h2, .source .h3"), "do_check(")

	b.Open(url)
	b.Follow(`header a[href="/overview?search=race"]`)
	expectText(t, b.Text("main"), "search for races", "scheduling")
	b.Look("racing")
	b.Follow(`header a[href^="/races"]`)
	expectText(t, b.Text("main"), "Threshold", "pairs of sites")
	b.Look("queue")
	b.Open(url + "findings/" + race.ID)
	expectText(t, b.Text(".access:last-child")+b.Text("#schedule"), "planted_queries++;", "is held just before its", "CPU 1", "ioctl$FIONREAD_pipe(")
	if tops := webtest.Eval[[]int](b, `[...document.querySelectorAll('.access')].map(e => e.offsetTop)`); len(tops) != 2 || tops[0] != tops[1] {
		t.Errorf("the accesses are not side by side: %v", tops)
	}
	b.Look("race")
	b.Follow(".access .stack a")
	expectText(t, b.Text(":target:is(.h1, .h2, .h3, .h4, .h5)"), "planted_queries++;")
	checkMetrics(t, url, "quern_race_threshold_seconds{", `quern_bpf_verdicts_total{outcome="both-accept",search="bpf"}`)
}
