package mutate

import (
	"slices"

	"github.com/quern-fuzz/quern/prog"
)

// Join moves the calls of other to the end of p, with variables of their own.
func Join(p, other *prog.Prog) {
	renaming{}.apply(other.Calls, p.NextVar())
	p.Calls = append(p.Calls, other.Calls...)
}

// ChangesAll is true of a call after which joined programs would not find the world that they were seen in.
func ChangesAll(c *prog.Call) bool {
	return c.Desc.Attrs.NoGenerate || slices.Contains([]string{"chdir", "fchdir", "chroot", "pivot_root", "unshare", "setns", "seccomp"}, c.Desc.Base)
}

// A renaming has the new name of each variable that comes from another program.
type renaming map[prog.Var]prog.Var

// apply renames the variables of some calls. Those that have no new name get one from next on, and it returns
// the first that is left. Adding an offset instead would double the numbers in each generation.
func (r renaming) apply(calls []*prog.Call, next prog.Var) prog.Var {
	rename := func(v *prog.Var) {
		if *v == prog.NoVar {
			return
		}
		if r[*v] == prog.NoVar {
			r[*v], next = next, next+1
		}
		*v = r[*v]
	}
	for _, c := range calls {
		rename(&c.Ret)
		c.Walk(func(a prog.Arg, _ prog.Place) bool {
			if res, ok := a.(*prog.Res); ok {
				rename(&res.Use)
				rename(&res.Def)
			}
			return true
		})
	}
	return next
}
