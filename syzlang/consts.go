package syzlang

import "fmt"

// constTables hold the constants of each source. Sources may have been extracted from different
// kernels, so each prefers its own values.
type constTables []map[string]constEntry

type constEntry struct {
	Constant
	pos pos
}

func (in *input) constants() constTables {
	tables := make(constTables, in.sources)
	for i := range tables {
		tables[i] = map[string]constEntry{}
	}
	generated := map[string]bool{}
	for _, f := range in.files {
		generated[f.name+".const"] = f.automatic
	}
	// Generated descriptions are refreshed apart from the others, so theirs only fill gaps.
	for _, fillGaps := range []bool{false, true} {
		for _, ct := range in.constFiles {
			if generated[ct.file.name] != fillGaps {
				continue
			}
			table, cf := tables[ct.file.source], parseConstFile(ct.file, ct.text, &in.errs)
			for _, line := range cf.lines {
				k, old := cf.value(line, arch), table[line.name]
				if !old.Defined {
					table[line.name] = constEntry{k, line.pos}
				} else if k.Defined && k != old.Constant && !fillGaps {
					in.errs.addf(line.pos, "%s is %s here but %s at %s; extract all files from one kernel",
						clip(line.name), k, old.Constant, old.pos)
				}
			}
		}
	}
	return tables
}

func (tables constTables) lookup(name string, source int) (k Constant, mentioned bool) {
	for i := range tables {
		entry, ok := tables[(source+i)%len(tables)][name]
		if entry.Defined {
			return entry.Constant, true
		}
		mentioned = mentioned || ok
	}
	return Constant{}, mentioned
}

// constant looks up a name that is written at the given place.
func (c *compiler) constant(at pos, name string) Constant {
	if name == "PTR_SIZE" {
		return Constant{pointerSize, true}
	}
	k, mentioned := c.consts.lookup(name, at.file.source)
	if use := (constUse{at.file, name}); !mentioned && !c.unlisted[use] {
		c.unlisted[use] = true
		if !c.surveying {
			c.undefined(at, MissingConstant, "constant "+clip(name)+" is in no .const file; run `quern describe extract`")
		}
	}
	return k
}

// value evaluates a number or a constant's name.
func (c *compiler) value(t *term) (v Value, ok bool) {
	switch {
	case t.kind == termNumber && t.bare():
		return Value{Val: t.val}, true
	case t.word() != "":
		k := c.constant(t.pos, t.text)
		return Value{t.text, k.Val}, k.Defined
	}
	c.errorf(t.pos, "expected a number or a constant, found %s", t)
	return Value{}, false
}

// needValue is value for a constant that the current field cannot do without. If it fails, the
// field will be dropped, so the caller goes on with any valid value and skips its checks.
func (c *compiler) needValue(t *term) (v Value, ok bool) {
	if v, ok = c.value(t); !ok {
		c.lacks(absentConstant(t.text))
	}
	return v, ok
}

// needBetween is needValue for a number with bounds. It returns the lower one if it fails.
func (c *compiler) needBetween(t *term, what string, lo, hi uint64) (val uint64, ok bool) {
	v, ok := c.needValue(t)
	if ok && (v.Val < lo || v.Val > hi) {
		c.errorf(t.pos, "%s must be from %d to %d, not %d", what, lo, hi, int64(v.Val))
		ok = false
	}
	if !ok {
		return lo, false
	}
	return v.Val, true
}

func absentConstant(name string) string {
	return fmt.Sprintf("constant %s is absent on %s", name, arch)
}
