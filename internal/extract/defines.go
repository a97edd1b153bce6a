package extract

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/quern-fuzz/quern/internal/userinput"
	"github.com/quern-fuzz/quern/syzlang"
)

// definePrefix gives a description's defines names of their own in C. They thus win over a header's
// macro of the same name, without changing the header's other macros that use it.
const definePrefix = "quern_define_"

// A unit is the C that some constants of one description are evaluated in.
type unit struct {
	names, incdirs []string
	preamble       []byte
	// defined has the names that go by definePrefix.
	defined map[string]bool
	// supplied are those that also go by their own.
	supplied []string
}

// inC is how a constant is spelled in the unit.
func (u *unit) inC(name string) string {
	if u.defined[name] {
		return definePrefix + name
	}
	return name
}

// supply lets the headers' macros see a define whose name the compiler misses in them. It reports
// whether there was one.
func (u *unit) supply(blamed map[string]string) bool {
	before := len(u.supplied)
	for _, message := range blamed {
		_, name, _ := strings.Cut(message, "'")
		name, _, _ = strings.Cut(name, "'")
		if strings.Contains(message, "undeclared") && u.defined[name] && !slices.Contains(u.supplied, name) {
			u.supplied = append(u.supplied, name)
			u.preamble = fmt.Appendf(u.preamble, "#ifndef %s\n#define %[1]s %s\n#endif\n", name, u.inC(name))
		}
	}
	return len(u.supplied) > before
}

// A borrower finds the values of other descriptions' defines, each among that description's own
// headers, which need not go together with the borrower's.
type borrower struct {
	tree Tree
	// known has no value for one that is still being found, which ends a circle of defines.
	known map[string]syzlang.Constant
}

// evaluate returns the values of some of a description's constants, and why others have none.
func (b *borrower) evaluate(ctx context.Context, wants *syzlang.Wants, names []string) (values map[string]uint64, refused map[string]string, err error) {
	u := &unit{names: names, incdirs: wants.Incdirs, preamble: []byte("#include <asm/unistd.h>\n"), defined: map[string]bool{}}
	for _, header := range wants.Includes {
		u.preamble = fmt.Appendf(u.preamble, "#include <%s>\n", header)
	}
	own := map[string]syzlang.Define{}
	for _, d := range slices.Backward(wants.Defines) {
		own[d.Name], u.defined[d.Name] = d, true
	}
	// Only what the names lead to is written, since each borrowed value costs a compilation.
	unvisited, done := slices.Clone(names), map[string]bool{}
	var defines []syzlang.Define
	for ; len(unvisited) > 0; unvisited = unvisited[1:] {
		name := unvisited[0]
		if done[name] {
			continue
		}
		done[name] = true
		if d, ok := own[name]; ok {
			defines = append(defines, d)
			d.Rewrite(func(used string) string { unvisited = append(unvisited, used); return used })
		} else if lender, ok := wants.Lenders[name]; ok {
			if err := b.borrow(ctx, u, name, lender); err != nil {
				return nil, nil, err
			}
		}
	}
	for _, d := range defines {
		expr := d.Rewrite(func(name string) string {
			if name == d.Name {
				return name // the header's
			}
			return u.inC(name)
		})
		// The blank line ends an expression whose last character is a backslash.
		u.preamble = fmt.Appendf(u.preamble, "#define %s %s\n\n", u.inC(d.Name), expr)
	}
	return u.evaluate(ctx, b.tree)
}

// borrow writes the value of another description's define into u, if it has one.
func (b *borrower) borrow(ctx context.Context, u *unit, name string, lender syzlang.Lender) error {
	k, ok := b.known[name]
	if !ok {
		b.known[name] = k
		values, _, err := b.evaluate(ctx, lender.Wants, []string{name})
		// The lender's own faults are reported when it is extracted.
		if err != nil && !userinput.IsBad(err) {
			return err
		}
		k.Val, k.Defined = values[name]
		b.known[name] = k
	}
	if k.Defined {
		u.defined[name] = !lender.Outside
		u.preamble = fmt.Appendf(u.preamble, "#ifndef %s\n#define %[1]s ((long long)%#xULL)\n#endif\n", u.inC(name), k.Val)
	}
	return nil
}
