package syzlang

import (
	"regexp"
	"strconv"
	"strings"
)

// Definition is what a `define` line says of its constant.
type Definition struct {
	// Expr is the C expression.
	Expr string
	// Combines is set if Expr only joins names and numbers with "|".
	Combines bool
	// Terms are those names and numbers, if the value of each is known and together they make the constant's.
	Terms []Value
}

var combination = regexp.MustCompile(`^\w+(\s*\|\s*\w+)+$`)

// definitions leaves out a name that two files define differently.
func (c *compiler) definitions() map[string]Definition {
	all := map[string]Definition{}
	var ambiguous []string
	for _, f := range c.files {
		for _, line := range f.defines {
			if old, ok := all[line.Name]; ok && old.Expr != line.Expr {
				ambiguous = append(ambiguous, line.Name)
			}
			d := Definition{Expr: line.Expr, Combines: combination.MatchString(line.Expr)}
			if d.Combines {
				d.Terms = c.terms(line, f.source)
			}
			all[line.Name] = d
		}
	}
	for _, name := range ambiguous {
		delete(all, name)
	}
	return all
}

func (c *compiler) terms(line Define, source int) []Value {
	var terms []Value
	var together uint64
	for text := range strings.SplitSeq(line.Expr, "|") {
		term := Value{Name: strings.TrimSpace(text)}
		if n, err := strconv.ParseUint(term.Name, 0, 64); err == nil {
			term = Value{Val: n}
		} else if k, _ := c.consts.lookup(term.Name, source); k.Defined {
			term.Val = k.Val
		} else {
			return nil
		}
		terms, together = append(terms, term), together|term.Val
	}
	if k, _ := c.consts.lookup(line.Name, source); !k.Defined || k.Val != together {
		return nil
	}
	return terms
}
