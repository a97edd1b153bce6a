package syzlang

import (
	"regexp"
	"slices"
)

// Define is a `define` line: a constant given as a C expression.
type Define struct{ Name, Expr string }

// cToken matches as much of C as is needed to tell names from numbers, literals and members.
var cToken = regexp.MustCompile(`"(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])*'|(?:\.|->|\b(?:struct|union|enum)\s)\s*\w+|\w+`)

// Rewrite returns the expression with each name in it replaced by what replace gives.
func (d Define) Rewrite(replace func(name string) string) string {
	return cToken.ReplaceAllStringFunc(d.Expr, func(token string) string {
		if !cName.MatchString(token) {
			return token
		}
		return replace(token)
	})
}

var cName = regexp.MustCompile(`^[A-Za-z_]\w*$`)

// Lender is the description whose `define` gives a name to other descriptions.
type Lender struct {
	*Wants
	// Outside is set if it belongs to another source, in which case the borrower's headers come first.
	Outside bool
}

// lend tells each description where the names that it does not define are defined. A constant that
// a file of the same source defines is left to that file, so that its value is written once.
func lend(files []*file, wants []Wants) {
	owners := map[string]int{}
	for i, f := range slices.Backward(files) {
		if f.foreign || f.noExtract || f.automatic {
			continue
		}
		for _, d := range f.defines {
			owners[d.Name] = i
		}
	}
	for i, f := range files {
		w, own := &wants[i], map[string]bool{}
		for _, d := range f.defines {
			own[d.Name] = true
		}
		borrow := func(name string) string {
			if owner, ok := owners[name]; ok && !own[name] {
				if w.Lenders == nil {
					w.Lenders = map[string]Lender{}
				}
				w.Lenders[name] = Lender{&wants[owner], files[owner].source != f.source}
			}
			return name
		}
		for _, d := range f.defines {
			d.Rewrite(borrow)
		}
		w.Names = slices.DeleteFunc(w.Names, func(name string) bool {
			lender, borrowed := w.Lenders[borrow(name)]
			return borrowed && !lender.Outside
		})
	}
}
