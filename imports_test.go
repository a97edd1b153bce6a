package quern_test

import (
	"os/exec"
	"slices"
	"strings"
	"testing"
)

// A package may import only those of earlier layers.
var layers = [][]string{
	{"syzlang", "guest", "internal/userinput", "internal/cachedir", "internal/cover", "internal/symbols", "internal/least", "internal/bpf/isa", "internal/bpf/term"},
	{"prog", "descriptions", "internal/kernel", "internal/bpf/rules", "internal/bpf/smt"},
	{"internal/job", "internal/config", "internal/extract", "internal/yardstick", "internal/focus"},
	{"internal/race/pair", "internal/race/target", "internal/bpf/interp", "internal/bpf/vlog"},
	{"internal/bpf/spec", "internal/bpf/gen", "internal/bpf/trial"},
	{"internal/bpf/oracle"},
	{"internal/bpf/judge", "internal/bpf/suite"},
	{"internal/wire", "internal/finding", "internal/mutate", "internal/syzcompat", "internal/draft"},
	{"internal/status", "internal/race/lab", "internal/csource", "internal/explain", "internal/learn"},
	{"internal/watch", "internal/vm", "internal/store", "internal/calls", "internal/bpf/writeup"},
	{"internal/ledger"},
	{"internal/cluster", "internal/heat", "internal/campaign", "internal/repro", "internal/bpf/hunt", "internal/race/breed"},
	{"internal/web", "internal/boost", "internal/race/model"},
	{"internal/race"},
	{"internal/fuzz"},
	{"internal/bench", "internal/bench/plot", "internal/bench/child"},
	{"internal/bench/pages", "internal/bench/peer", "internal/bench/ablate", "internal/bench/verifier", "internal/bench/races", "internal/bench/fleet"},
	{"cmd/quern"},
}

// The loop runs on any job.Runner, the engine knows no planted bug, and the public packages stand alone.
var forbidden = map[string][]string{
	"internal/campaign":   {"internal/vm", "internal/kernel", "internal/yardstick"},
	"internal/boost":      {"internal/vm", "internal/kernel", "internal/yardstick"},
	"internal/bpf/hunt":   {"internal/vm", "internal/kernel", "internal/yardstick"},
	"internal/bpf/gen":    {"internal/yardstick"},
	"internal/bpf/spec":   {"internal/bpf/interp"},
	"internal/race":       {"internal/vm", "internal/yardstick"},
	"internal/race/lab":   {"internal/vm", "internal/yardstick"},
	"internal/race/breed": {"internal/yardstick"},
	"internal/fuzz":       {"internal/yardstick"},
	"internal/mutate":     {"internal/yardstick"},
	"internal/repro":      {"internal/yardstick"},
	"internal/web":        {"internal/vm", "internal/campaign", "internal/race"},
	"syzlang":             {"internal/"},
	"prog":                {"internal/"},
}

func TestImportsPointOneWay(t *testing.T) {
	const module = "github.com/quern-fuzz/quern/"
	listed, err := exec.Command("go", "list", "-f", `{{if .GoFiles}}{{.ImportPath}} {{join .Imports " "}}{{end}}`, "./...").Output()
	if err != nil {
		t.Fatal(err)
	}
	layer := func(pkg string) int {
		return slices.IndexFunc(layers, func(l []string) bool { return slices.Contains(l, pkg) })
	}
	for line := range strings.Lines(string(listed)) {
		paths := strings.Fields(line)
		pkg := strings.TrimPrefix(paths[0], module)
		if strings.HasSuffix(pkg, "test") {
			continue // helpers of tests, which are in no layer, so that nothing else may import them
		}
		if layer(pkg) < 0 {
			t.Errorf("%s is in no layer", pkg)
		}
		for _, path := range paths[1:] {
			imported, ours := strings.CutPrefix(path, module)
			banned := slices.ContainsFunc(forbidden[pkg], func(prefix string) bool { return strings.HasPrefix(imported, prefix) })
			if ours && (banned || layer(imported) < 0 || layer(imported) >= layer(pkg)) {
				t.Errorf("%s imports %s", pkg, imported)
			}
		}
	}
}
