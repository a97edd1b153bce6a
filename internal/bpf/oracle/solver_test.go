package oracle_test

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/quern-fuzz/quern/internal/bpf/bpftest"
	"github.com/quern-fuzz/quern/internal/bpf/oracle"
	"github.com/quern-fuzz/quern/internal/bpf/smt"
)

func TestASolverThatFailsGivesNoVerdict(t *testing.T) {
	for name, fault := range map[string]string{
		"dies": "exit 1", "hangs": "sleep 600", "gives up": "echo unknown", "babbles": `echo '(error "line 1")'`,
		"lies": `echo sat; read -r q; echo "$q" | sed -E 's/.*\((v.*)\)\)/\1/; s/(v[0-9]+)/(\1 #x0)/g; s/.*/(&)/'; continue`,
	} {
		t.Run(name, func(t *testing.T) {
			o, dir := bpftest.Oracle(t), t.TempDir()
			// It is z3 once the file "well" is there.
			script := "#!/bin/sh\n[ -e " + dir + "/well ] && exec z3 -in\nread -r q; echo sat\nwhile read -r q; do " + fault + "; done\n"
			if err := os.WriteFile(filepath.Join(dir, "solver"), []byte(script), 0o755); err != nil {
				t.Fatal(err)
			}
			solver, err := smt.Start(filepath.Join(dir, "solver"))
			if err != nil {
				t.Fatal(err)
			}
			defer solver.Close()
			o.Solver, o.Limits.Query = solver, time.Second
			p := listing(t, array+"call 7|r0 %= 9|r1 = map[a][0]|r1 += r0|r0 = *(u64 *)(r1 + 0)")
			if v := o.Check(p, oracle.Anywhere); v.Answer != oracle.Unknown || !strings.Contains(v.Doubt, "solver") {
				t.Fatalf("%s: %s", v.Answer, v.Doubt)
			}
			if err := os.WriteFile(filepath.Join(dir, "well"), nil, 0o644); err != nil {
				t.Fatal(err)
			}
			if o.Limits = oracle.Patient; name == "lies" {
				solver.Close()
			}
			if v := o.Check(p, oracle.Anywhere); v.Answer != oracle.Safe {
				t.Errorf("after a restart, %s: %s", v.Answer, v.Doubt)
			}
		})
	}
}
