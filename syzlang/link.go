package syzlang

import (
	"cmp"
	"slices"
)

// target gathers what has been built.
func (c *compiler) target() *Target {
	c.removeDropped()
	c.padElements()
	t := &Target{Absent: map[string]string{}, Definitions: c.definitions(), byName: map[string]*Call{}}
	for _, s := range c.scopes {
		switch {
		case s.call == nil:
		case s.absent.reason != "":
			t.Absent[s.call.Name] = s.absent.reason
		default:
			c.findResources(s)
			t.Calls = append(t.Calls, s.call)
			t.byName[s.call.Name] = s.call
		}
	}
	for _, f := range c.files {
		for _, d := range f.decls {
			if f.foreign && d.kind == declCall && t.byName[d.name] == nil {
				t.Absent[d.name] = foreignReason(d)
			}
		}
	}
	for _, r := range c.resources {
		if r.absent == "" {
			t.Resources = append(t.Resources, r.Resource)
		}
	}
	slices.SortFunc(t.Calls, func(a, b *Call) int { return cmp.Compare(a.Name, b.Name) })
	slices.SortFunc(t.Resources, func(a, b *Resource) int { return cmp.Compare(a.Name, b.Name) })
	for i, call := range t.Calls {
		call.ID = i
	}
	for i, r := range t.Resources {
		r.ID = i
	}
	t.Warnings = c.warnings(t)
	return t
}

func (c *compiler) warnings(t *Target) []*Error {
	made, taken := map[*Resource]bool{}, map[*Resource]bool{}
	for _, call := range t.Calls {
		for _, r := range call.Makes {
			for ; r != nil; r = r.Parent {
				made[r] = true
			}
		}
		for _, r := range call.Takes {
			taken[r] = true
		}
	}
	var warnings report
	for d := range c.decls() {
		switch r := c.resources[d]; {
		case d.kind != declCall && !d.used:
			warnings.addf(d.pos, "%s %s is not used", d.kind, clip(d.name))
		case r != nil && taken[r.Resource] && !made[r.Resource]:
			warnings.addf(d.pos, "no call makes resource %s", clip(d.name))
		}
	}
	return warnings.sorted()
}
