package syzlang

import (
	"fmt"
	"strings"
)

// goal is what a path must lead to.
type goal uint8

const (
	goalAny     goal = iota
	goalField        // of a struct, for offsetof
	goalInteger      // for a condition
)

type pathUse struct {
	site
	pos  pos
	path Path
	goal goal
}

// path reads a path, and queues it to be checked once every type is known.
func (c *compiler) path(t *term, g goal) Path {
	var path Path
	for _, part := range append([]*term{t.head()}, t.tail...) {
		if part.word() == "" || len(path) == maxDepth {
			c.errorf(part.pos, "expected a path such as field or parent:field, found %s", t)
			return nil
		}
		path = append(path, part.text)
	}
	if s := c.site.scope; s.typ != nil || s.call != nil {
		c.paths = append(c.paths, pathUse{c.site, t.pos, path, g})
	}
	return path
}

func (c *compiler) checkPaths() {
	for _, use := range c.paths {
		if fault := c.checkPath(use); fault != "" {
			c.errorf(use.pos, "path %s: %s", clip(strings.Join(use.path, ":")), fault)
		}
	}
}

// climb is a point in the search for where a path starts: a scope around it, the field through
// which the search came, and how many of the path's elements are used up.
type climb struct {
	site
	used int
}

// checkPath follows a path from every place where its struct is used, since each may have other
// scopes around it. It returns the first fault.
func (c *compiler) checkPath(use pathUse) string {
	path := use.path
	if path[0] == PathSyscall && len(path) == 1 {
		return "syscall must be followed by an argument"
	}
	if _, sibling := use.scope.field(path[0]); sibling {
		return use.follow(c, use.site, path)
	}
	parents := 0
	for parents < len(path) && path[parents] == PathParent {
		parents++
	}
	unvisited := []climb{{site: use.site}}
	seen := map[climb]bool{}
	for ; len(unvisited) > 0 && c.step(use.pos, stepsPerTerm); unvisited = unvisited[1:] {
		at := unvisited[0]
		s := at.scope
		var arrived bool
		switch {
		case s.call != nil && path[0] == PathSyscall:
			arrived = true
		case s.call != nil && parents > 0:
			return fmt.Sprintf("it goes above the arguments of %s", s.name())
		case s.call != nil && s == use.scope:
			return fmt.Sprintf("%s has no argument %s", s.name(), clip(path[0]))
		case s.call != nil:
			return fmt.Sprintf("%s is neither a field of %s nor a struct around it in %s", clip(path[0]), use.scope.name(), s.name())
		case parents > 0:
			at.used++
			arrived = at.used == parents
		default:
			arrived = s.decl.name == path[0]
		}
		if arrived {
			if fault := use.follow(c, at.site, path[max(parents, 1):]); fault != "" {
				return fault
			}
			continue
		}
		c.step(use.pos, len(s.users))
		for _, user := range s.users {
			if next := (climb{user, at.used}); !seen[next] {
				seen[next] = true
				unvisited = append(unvisited, next)
			}
		}
	}
	return ""
}

// field finds a field that a path may name, which a union's option is not.
func (s *scope) field(name string) (index int, ok bool) {
	if s.byName == nil && s.decl.kind != declUnion {
		s.byName = make(map[string]int, len(s.fields))
		for i, f := range s.fields {
			s.byName[f.Name] = i
		}
	}
	index, ok = s.byName[name]
	return index, ok
}

// follow goes down through the given fields, from the scope that the search arrived in.
func (use pathUse) follow(c *compiler, from site, names []string) (fault string) {
	s, t := from.scope, from.scope.typ
	holder := s
	for n, name := range names {
		if n > 0 {
			if _, ok := t.(*Struct); !ok {
				return fmt.Sprintf("%s is not a struct that is always present", clip(names[n-1]))
			}
			s = c.scopeOf[t]
		}
		i, ok := s.field(name)
		switch {
		case s.decl.kind == declUnion:
			return fmt.Sprintf("it names an option of union %s", s.name())
		case !ok:
			return fmt.Sprintf("%s has no field %s", s.name(), clip(name))
		case len(names) == 1 && (site{s, i}) == use.site:
			return "it leads to its own field"
		}
		holder, t = s, s.fields[i].Type
		for ptr, ok := t.(*Ptr); ok; ptr, ok = t.(*Ptr) {
			t = ptr.Elem
		}
	}
	switch use.goal {
	case goalField:
		if len(names) == 0 || holder.call != nil {
			return "offsetof needs a struct's field"
		}
	case goalInteger:
		switch t.(type) {
		case *Int, *Const, *Flags, *Len, *Proc:
		default:
			return "a condition needs an integer that is always present"
		}
	case goalAny:
	}
	return ""
}
