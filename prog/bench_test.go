package prog_test

import (
	"testing"

	"github.com/quern-fuzz/quern/prog"
)

// BenchmarkSample times each operation on the whole of a ten-call program.
func BenchmarkSample(b *testing.B) {
	p, text := parse(b, sample), []byte(sample)
	var buf []byte
	eachCall := func(op func(*prog.Call)) func() error {
		return func() error {
			for _, c := range p.Calls {
				op(c)
			}
			return nil
		}
	}
	for _, bench := range []struct {
		name string
		run  func() error
	}{
		{"Clone", func() error { p = p.Clone(); return nil }},
		{"Walk", eachCall(func(c *prog.Call) { c.Walk(func(prog.Arg, prog.Place) bool { return true }) })},
		{"FixLengths", eachCall((*prog.Call).FixLengths)},
		{"FixConditions", eachCall(func(c *prog.Call) { c.FixConditions(prog.Default) })},
		{"FixUses", func() error { p.FixUses(); return nil }},
		{"Pack", func() error { p.Pack(); return nil }},
		{"AppendText", func() error { buf = p.AppendText(buf[:0]); return nil }},
		{"Parse", func() error { _, err := prog.Parse(p.Target, "p", text); return err }},
		{"Validate", func() error { return p.Validate() }},
	} {
		b.Run(bench.name, func(b *testing.B) {
			b.ReportAllocs()
			for b.Loop() {
				if err := bench.run(); err != nil {
					b.Fatal(err)
				}
			}
		})
	}
}
