package job

import (
	"hash/crc32"
	"slices"

	"github.com/quern-fuzz/quern/internal/cover"
	"github.com/quern-fuzz/quern/prog"
)

// Inputs returns the input that each call ends: the calls up to it, from the start of its part of the job. Inputs
// are the same if they differ only in the names of variables, or in where their data lies.
func (j *Job) Inputs() []cover.Input {
	inputs := make([]cover.Input, len(j.Prog.Calls))
	var d digest
	for i, c := range j.Prog.Calls {
		if slices.Contains(j.Joins, i) {
			d = digest{}
		}
		d.addCall(c)
		inputs[i] = cover.Input(d.sum >> 32)
	}
	return inputs
}

// A digest is the same in every run, since sketches are stored.
type digest struct {
	sum  uint64
	vars []prog.Var
}

func (d *digest) add(numbers ...uint64) {
	const goldenRatio = 0x9e3779b97f4a7c15
	for _, n := range numbers {
		d.sum = (d.sum ^ n + 1) * goldenRatio
		d.sum = (d.sum ^ d.sum>>32) * goldenRatio
	}
}

func (d *digest) addBytes(b []byte) { d.add(uint64(len(b)), uint64(crc32.ChecksumIEEE(b))) }

// define numbers every result, named or not: a later call that uses one must not change the calls before it.
func (d *digest) define(v prog.Var) { d.vars = append(d.vars, v) }

func (d *digest) addCall(c *prog.Call) {
	d.addBytes([]byte(c.Desc.Name))
	if d.add(uint64(c.Props.FailNth), uint64(c.Props.Rerun)); c.Props.Async {
		d.add(1)
	}
	c.Walk(func(a prog.Arg, _ prog.Place) bool {
		switch a := a.(type) {
		case *prog.Int:
			d.add(a.Val)
		case *prog.Res:
			if a.Use == prog.NoVar {
				d.add(0, a.Val)
			} else {
				d.add(uint64(1+slices.Index(d.vars, a.Use)), a.Div, a.Add)
			}
			d.define(a.Def)
		case *prog.Pointer:
			if a.Elem == nil {
				d.add(a.Address(), a.Span)
			}
		case *prog.Data:
			d.addBytes(a.Bytes)
			d.add(a.OutLen)
		case *prog.Group:
			d.add(uint64(len(a.Elems)))
		case *prog.Union:
			d.add(uint64(a.Index))
		}
		return true
	})
	d.define(c.Ret)
}
