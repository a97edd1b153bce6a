package web

import (
	"encoding/json"
	"html"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"reflect"
	"regexp"
	"strings"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/quern-fuzz/quern/internal/cover"
	"github.com/quern-fuzz/quern/internal/explain"
	"github.com/quern-fuzz/quern/internal/finding"
	"github.com/quern-fuzz/quern/internal/focus"
	"github.com/quern-fuzz/quern/internal/kernel"
	"github.com/quern-fuzz/quern/internal/mutate"
	"github.com/quern-fuzz/quern/internal/status"
	"github.com/quern-fuzz/quern/internal/store"
	"github.com/quern-fuzz/quern/prog"
)

// The pages of real campaigns are tested with the command. These tests are of what no campaign would store.

const hostile = `"'><x y=z>`

var (
	noon   = time.Unix(1_800_000_000, 0)
	input  = []byte("r0 = open(" + hostile + ")\n# " + hostile + "\n" + hostile + "\n")
	crash  = finding.New(finding.Crash, hostile)
	race   = finding.New(finding.Race, hostile)
	wrong  = finding.New(finding.Unsound, hostile)
	group  = "# job 0 pipe sequence=1@0 sequence=2@1 order=1<2 race=peer-first hold=1:0x1:0x2:3 peer=3:0x4 gate=3 limit=5ms grace=1ms\npipe2()\n# On CPU 0:\nread(" + hostile + ") # is held\n# On CPU 1:\nwrite(') # ')\nclose()\n"
	access = finding.RaceAccess{
		What: "read", By: hostile, Source: hostile, At: finding.Place{Function: "f"}, Stack: []finding.Place{{Function: hostile, File: "fs/" + hostile + ".c", Line: 1}},
		Locks: []finding.HeldLock{{Name: hostile}},
	}
)

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

func open(t *testing.T, dir string) *Dashboard {
	d := New(Config{Store: must(store.Create(dir)), Workdir: hostile, RarePercent: 5, Now: func() time.Time { return noon }})
	t.Cleanup(func() {
		d.Close()
		must(0, d.Store.Close())
	})
	return d
}

// populated has hostile text wherever text can be.
func populated(t *testing.T) *Dashboard {
	d, k := open(t, t.TempDir()), store.Kernel{BuildID: hostile, Release: hostile, Dir: hostile}
	db, why := d.Store, status.Reason{Text: hostile, Finding: crash.ID}
	for _, kind := range store.Kinds {
		lease := must(db.Lease(kind))
		must(must(lease.Begin(k, 1, noon)).AddClaim(store.Claim{Text: input, Origin: hostile, Blocks: []cover.Set[cover.Block]{{1, 2}}}, noon))
		must(0, lease.Close())
		must(0, db.SetCounts(kind, k, store.Counts{Hits: cover.Hits{1: 2, 2: 30}}))
		s := &status.Status{
			Search: string(kind), Release: hostile, BuildID: hostile, Failure: hostile, VMs: []status.VM{{Restarts: 1, Last: why}}, Uses: []status.Use{{Name: hostile}},
			Restarts: []status.Restart{{Reason: why, Count: 9, Share: 1, Call: hostile}}, Mutators: map[string]mutate.Yield{hostile: {}}, Focus: &focus.Tally{},
			Race: &status.Race{Queue: []status.Queued{{Title: hostile, Found: true}}}, Verifier: &status.Verifier{Outcomes: map[string]uint64{hostile: 1}},
		}
		for n := range 3 {
			s.Sample = status.Sample{Started: noon, Time: noon.Add(time.Duration(n) * time.Minute), Figures: status.Figures{Seconds: float64(60*n + 1), Programs: uint64(600 * n)}}
			must(0, db.SetStatus(s))
		}
		must(0, db.SetDetails(kind, &status.Details{
			Calls: []status.Call{{Name: hostile, Made: 1, Errors: []status.Error{{Name: hostile}}}, {Name: "open", Made: 9, Succeeded: 9}, {Disabled: hostile}},
			Focus: &focus.Report{Lines: []focus.Line{{Place: focus.Place{File: hostile, Line: 2}, Text: hostile, Verdict: focus.Reached}}},
		}))
	}
	seen := store.Sighting{
		Kernel: k, Machine: store.Machine{Cmdline: hostile, Modules: []kernel.Module{{Name: hostile}}}, Program: []byte(group), Log: []byte(hostile),
		Report: finding.Report{Title: hostile, Text: hostile, Garbled: hostile},
	}
	for _, f := range []finding.Finding{crash, wrong} {
		_, _, err := db.AddSightingOf(f.Kind, seen)
		must(0, err)
	}
	_, _, err := db.AddRace(seen, &finding.RaceReport{Target: hostile, Evidence: hostile, Accesses: [2]finding.RaceAccess{access, access}})
	must(0, err)
	all := []string{hostile}
	must(0, db.SetExplanation(crash.ID, hostile, explain.Explanation{Report: "fs/a.c:1 " + hostile, File: hostile, Source: hostile, Maintainers: all, Lists: all, Notes: all}))
	must(0, db.SetListing(wrong.ID, &finding.Listing{Detail: hostile, HasRun: true, Witness: all, Complaint: all, Lines: []finding.Instruction{{Text: hostile, Verifier: all, Values: all}}}))
	return d
}

func get(d *Dashboard, target string) (int, string) {
	w := httptest.NewRecorder()
	d.ServeHTTP(w, httptest.NewRequest(http.MethodGet, target, nil))
	return w.Code, w.Body.String()
}

func view[T any](t *testing.T, d *Dashboard, target string) (v T) {
	t.Helper()
	if code, text := get(d, "/api"+target); code != http.StatusOK || json.Unmarshal([]byte(text), &v) != nil {
		t.Fatalf("%s: %d %s", target, code, text)
	}
	return v
}

func TestTextStaysText(t *testing.T) {
	d, query := populated(t), "%22%27%3E%3Cx+y%3Dz%3E"
	for target, want := range map[string]int{
		"/": 200, "/overview?search=bpf&range=all": 200, "/findings?q=" + query: 200, "/findings/" + crash.ID: 200, "/findings/" + race.ID: 200, "/findings/" + wrong.ID: 200,
		"/calls?show=all": 200, "/corpus?origin=" + query: 200, "/corpus/" + prog.Hash(input): 200, "/races": 200, "/focus": 200,
		"/coverage": 409, "/findings/" + crash.ID + "/source/fs/a.c": 409, "/" + query: 404, "/findings/" + query: 404, "/corpus/" + query: 404, "/?search=" + query: 404,
		"/findings?kind=" + query: 400, "/calls?sort=" + query: 400, "/corpus?before=" + query: 400, "/overview?range=" + query: 400,
	} {
		get(d, "/api"+target) // which waits for what is slow
		code, text := get(d, target)
		if code != want || strings.Contains(text, "<x") || !strings.Contains(text, "&lt;x") || strings.Contains(text, "ZgotmplZ") || !strings.HasSuffix(text, "</html>\n") {
			t.Errorf("%s: %d\n%s", target, code, text)
		}
		if code, text := get(d, "/api"+target); target[1:] != "" && (code != want || !json.Valid([]byte(text))) {
			t.Errorf("/api%s: %d\n%s", target, code, text)
		}
	}
	w := httptest.NewRecorder()
	d.ServeHTTP(w, httptest.NewRequest(http.MethodGet, "/findings/"+crash.ID+"/files/console.log", nil))
	if h := w.Header(); w.Body.String() != hostile || !strings.HasPrefix(h.Get("Content-Type"), "text/plain") || h.Get("Content-Disposition") != "attachment; filename=console.log" {
		t.Errorf("got %v and %q", h, w.Body)
	}
}

func TestEmptyAndOldWorkDirectories(t *testing.T) {
	old := t.TempDir()
	must(0, os.CopyFS(old, os.DirFS("../store/testdata/v1")))
	for d, pages := range map[*Dashboard]map[string]string{
		open(t, t.TempDir()): {"/": "No campaign has run here", "/findings": "Nothing has been found", "/calls": "no campaign has run", "/metrics": `quern_findings{kind="race",mark="open"} 0`},
		open(t, old):         {"/": "100 programs in 2 s, and a corpus of 2", "/overview": "<b>3</b> <span class=\"dim\">blocks", "/findings": "DROP TABLE", "/calls": "recorded no calls", "/corpus": "eventfd · close", "/coverage": "6.12.1 with the build id aa11"},
	} {
		get(d, "/api/corpus")
		for target, want := range pages {
			if _, text := get(d, target); !strings.Contains(text, want) {
				t.Errorf("%s lacks %q:\n%s", target, want, text)
			}
		}
	}
}

func TestViewsHaveTheRightValues(t *testing.T) {
	d := populated(t)
	if got := view[callList](t, d, "/calls?sort=blocks"); got.Enabled != 2 || got.Disabled != 1 || got.Calls[0].Name != "open" || got.Calls[0].Blocks != 2 {
		t.Errorf("got %+v", got)
	}
	if got, want := view[corpusView](t, d, "/corpus").Hits, (histogram{{1, 3, 1}, {3, 10, 0}, {10, 30, 0}, {30, 100, 1}}); !reflect.DeepEqual(got, want) {
		t.Errorf("got %+v", got)
	}
	if speed := speedOf(view[overview](t, d, "/overview").Series); len(speed) != 3 || speed[2].value != 10 {
		t.Errorf("got %+v", speed)
	}
	for query, want := range map[string]int{"": 3, "kind=bpf": 1, "kind=race&q=Y%3DZ": 1, "q=" + crash.ID: 1, "mark=known": 0, "page=2": 0} {
		if got := view[findingList](t, d, "/findings?"+query); len(got.Findings) != want {
			t.Errorf("%s: got %+v", query, got)
		}
	}
	want := &schedule{
		Setup:     []string{"pipe2()"},
		Sequences: []sequence{{0, []scheduledCall{{"read(" + hostile + ")", "held"}}}, {1, []scheduledCall{{"write(') # ')", ""}, {"close()", "meanwhile"}}}},
		Steps: []string{
			"Call 1 of CPU 1 waits for call 1 of CPU 0.", "Call 1 of CPU 0 is held just before its read in f, on pass 4, for 5ms at most.", "Call 2 of CPU 1 starts only now.",
			"Call 2 of CPU 1 comes to its read of the same memory, in f.", "That one goes on as far as it can, and then the first.",
		},
	}
	if got := view[findingView](t, d, "/findings/"+race.ID).Schedule; !reflect.DeepEqual(got, want) {
		t.Errorf("got %+v", got)
	}
}

func TestFramesLeadOnlyToSource(t *testing.T) {
	s := sources{under: "/coverage/", modules: []kernel.Module{{Name: "own", Source: "/own"}, {Name: "ext4"}}}
	for frame, want := range map[string]string{
		"f fs/a.c:12": "/coverage/fs/a.c#L12", "f a.c:3 [inline] [own]": "/coverage/%5Bown%5D/a.c#L3", "f fs/ext4/a.c:3 [ext4]": "/coverage/fs/ext4/a.c#L3",
		"f include/linux/a.h:3 [own]": "/coverage/include/linux/a.h#L3", "f ../../etc/a.c:1": "", "f //example.org/a.c:1": "",
	} {
		if runs := s.Linked(frame); len(runs) != 3 || runs[1].Href != want || runs[0].Text+runs[1].Text+runs[2].Text != frame {
			t.Errorf("%s: got %q", frame, runs)
		}
	}
}

func TestTheGuard(t *testing.T) {
	const token = "0123456789abcdef"
	d := populated(t)
	mark := "/api/findings/" + crash.ID + "/mark"
	for _, c := range []struct {
		token, method, target string
		header                map[string]string
		want                  int
	}{
		{"", "GET", "/", nil, 200},
		{"", "GET", "/", map[string]string{"Host": "localhost:1"}, 200},
		{"", "GET", "/", map[string]string{"Host": "Proxy.example"}, 200},
		{"", "GET", "/", map[string]string{"Host": "localhost.example.org"}, 403},
		{"", "GET", "/metrics", map[string]string{"Host": "192.0.2.1"}, 403},
		{"", "POST", mark, map[string]string{"Host": "example.org", "Origin": "http://example.org"}, 403},
		{"", "POST", mark, map[string]string{"Origin": "http://example.org"}, 403},
		{"", "POST", mark, map[string]string{"Sec-Fetch-Site": "same-site"}, 403},
		{"", "POST", mark, map[string]string{"Sec-Fetch-Site": "same-origin"}, 200},
		{"", "GET", "/coverage", map[string]string{"Sec-Fetch-Site": "cross-site", "Sec-Fetch-Dest": "image"}, 403},
		{"", "GET", "/", map[string]string{"Sec-Fetch-Site": "cross-site", "Sec-Fetch-Dest": "document"}, 200},
		{"", "GET", mark + "?mark=known", nil, 404},
		{token, "GET", "/metrics", nil, 401},
		{token, "POST", mark, map[string]string{"Authorization": "Bearer " + token[1:]}, 401},
		{token, "POST", mark, map[string]string{"Authorization": "Bearer " + token}, 200},
		{token, "GET", "/", map[string]string{"Authorization": "Basic OjAxMjM0NTY3ODlhYmNkZWY="}, 200},
	} {
		must(0, d.Store.SetMark(crash.ID, store.Unmarked))
		server := must(Listen(Access{Address: "0", Token: c.token, Hosts: []string{"proxy.example"}}, d, func(note string) { t.Error(note) }))
		r := must(http.NewRequest(c.method, server.URL+c.target[1:], strings.NewReader("mark=known")))
		r.Header.Set("Content-Type", "application/x-www-form-urlencoded")
		for name, value := range c.header {
			if r.Header.Set(name, value); name == "Host" {
				r.Host = value
			}
		}
		answer := must(http.DefaultClient.Do(r))
		text := must(io.ReadAll(answer.Body))
		must(0, answer.Body.Close())
		must(0, server.Close())
		marked := must(d.Store.Finding(crash.ID)).Mark == store.Known
		if answer.StatusCode != c.want || marked != (c.method == http.MethodPost && c.want == 200) || !strings.HasPrefix(answer.Header.Get("Content-Security-Policy"), "default-src 'none'") {
			t.Errorf("%+v: %s, marked %v\n%.300s", c, answer.Status, marked, text)
		}
	}
	beyond := guard{open: true, hosts: []string{"fuzzer"}}
	if !beyond.knows("192.0.2.1:80") || !beyond.knows("[2001:db8::1]:80") || !beyond.knows("fuzzer:80") || beyond.knows("fuzzer.example.org") || beyond.knows("") {
		t.Error("the names of a dashboard beyond loopback are wrong")
	}
}

func TestBeyondLoopbackNeedsAToken(t *testing.T) {
	for address, want := range map[string]string{
		"8080": "", "[::1]:80": "", "localhost:0": "", ":80": "needs a token", "0.0.0.0:80": "needs a token", "fuzzer:80": "needs a token",
		"http://localhost:80": "no address", "localhost": "no address", "70000": "no address",
	} {
		if err := (Access{Address: address}).Check(); (err == nil) != (want == "") || err != nil && !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v", address, err)
		}
	}
	if err := (Access{Address: ":80", Token: "short"}).Check(); err == nil || strings.Contains(err.Error(), "short") {
		t.Errorf("got %v", err)
	}
}

var ownTags = regexp.MustCompile(`<i class="[a-z]">([^<>]*)</i>`)

// checkHighlight returns "" if all the text is there, and no markup but the highlighter's own.
func checkHighlight(text string) string {
	lines := strings.Split(strings.ToValidUTF8(text, "\uFFFD"), "\n")
	got := highlight(strings.Split(text, "\n"))
	for i, line := range got {
		if bare := ownTags.ReplaceAllString(line, "$1"); len(got) != len(lines) || strings.ContainsAny(bare, `<>"`) || html.UnescapeString(bare) != lines[i] {
			return line
		}
	}
	return ""
}

func TestHighlighting(t *testing.T) {
	got := highlight([]string{"#define A 1 /* <b>", `*/ return "\"";`})
	if want := []string{`<i class="k">#define</i> A <i class="n">1</i> <i class="c">/* &lt;b&gt;</i>`, `<i class="c">*/</i> <i class="k">return</i> <i class="s">&#34;\&#34;&#34;</i>;`}; !reflect.DeepEqual(got, want) {
		t.Errorf("got %q", got)
	}
	piece := rapid.SampledFrom([]string{"/*", "*/", "//", `"`, "'", `\`, "\n", "\r", "#", "if", " ", "0x", "<", "&lt;", "\x00", "\xff", "\uFEFF", "é"})
	rapid.Check(t, func(t *rapid.T) {
		if bad := checkHighlight(strings.Join(rapid.SliceOf(piece).Draw(t, "text"), "")); bad != "" {
			t.Fatalf("got %q", bad)
		}
	})
}

func FuzzHighlight(f *testing.F) {
	f.Add("#if A /* b\n*/ \"c\" 'd' 0x1")
	f.Add(group)
	f.Fuzz(func(t *testing.T, text string) {
		if bad := checkHighlight(text); bad != "" {
			t.Errorf("got %q", bad)
		}
		scheduleOf([]byte(text), &finding.RaceReport{})
	})
}

func TestNumbers(t *testing.T) {
	for n, want := range map[float64]string{0: "0", 0.04: "0.04", 0.5: "0.5", 999: "999", 999.6: "1k", 12345: "12.3k", 1 << 63: "9.22E"} {
		if got := short(n); got != want {
			t.Errorf("%v is %s", n, got)
		}
	}
	if got := percent(0.001) + percent(0.999) + percent(1) + percent(0); got != "<1%>99%100%0%" {
		t.Error(got)
	}
}
