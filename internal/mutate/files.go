package mutate

import (
	"bytes"
	"path"
	"slices"
	"strconv"
	"strings"

	"github.com/quern-fuzz/quern/internal/job"
	"github.com/quern-fuzz/quern/prog"
	"github.com/quern-fuzz/quern/syzlang"
)

// A file is one that exists, by its clean path from the working directory.
type file struct {
	path string
	kind fileKind
}

type fileKind uint8

const (
	anyFile fileKind = iota
	regular
	directory
	symlink
)

// A pathRole is what a call does with one of its paths. The zero value needs some file, and leaves it alone.
type pathRole struct {
	kind           fileKind
	makes, removes bool
	// If relative, the argument before it is the directory that it starts from.
	relative bool
}

// pathRoles has those of each argument, by system call. Of the other calls, those that end in "at" are relative.
var pathRoles = map[string]map[int]pathRole{
	"creat":     {0: {kind: regular, makes: true}},
	"mknod":     {0: {kind: regular, makes: true}},
	"mknodat":   {1: {kind: regular, makes: true, relative: true}},
	"bind":      {1: {kind: regular, makes: true}},
	"mkdir":     {0: {kind: directory, makes: true}},
	"mkdirat":   {1: {kind: directory, makes: true, relative: true}},
	"symlink":   {1: {kind: symlink, makes: true}},
	"symlinkat": {2: {kind: symlink, makes: true, relative: true}},
	"link":      {0: {kind: regular}, 1: {kind: regular, makes: true}},
	"linkat":    {1: {kind: regular, relative: true}, 3: {kind: regular, makes: true, relative: true}},
	"rename":    {0: {removes: true}, 1: {makes: true}},
	"renameat":  {1: {removes: true, relative: true}, 3: {makes: true, relative: true}},
	"renameat2": {1: {removes: true, relative: true}, 3: {makes: true, relative: true}},
	"unlink":    {0: {kind: regular, removes: true}},
	"unlinkat":  {1: {removes: true, relative: true}},
	"rmdir":     {0: {kind: directory, removes: true}},

	"truncate": {0: {kind: regular}}, "readlink": {0: {kind: symlink}}, "readlinkat": {1: {kind: symlink, relative: true}},
	"chdir": {0: {kind: directory}}, "chroot": {0: {kind: directory}}, "umount2": {0: {kind: directory}},
	"pivot_root": {0: {kind: directory}, 1: {kind: directory}}, "mount": {1: {kind: directory}},
	"move_mount":      {1: {kind: directory, relative: true}, 3: {kind: directory, relative: true}},
	"syz_mount_image": {1: {kind: directory, makes: true}},

	"openat2": {1: {relative: true}}, "statx": {1: {relative: true}}, "faccessat2": {1: {relative: true}}, "fchmodat2": {1: {relative: true}},
	"open_tree": {1: {relative: true}}, "fspick": {1: {relative: true}}, "mount_setattr": {1: {relative: true}},
}

// Short of a path's own call, these leave a file of each kind.
var creators = [...][]string{regular: {"creat", "creat", "mknod"}, directory: {"mkdir"}, symlink: {"symlink"}}

func roleOf(c *prog.Call, arg int) pathRole {
	if role, ok := pathRoles[c.Desc.Base][arg]; ok {
		return role
	}
	role := pathRole{relative: arg == 1 && strings.HasSuffix(c.Desc.Base, "at")}
	if base := c.Desc.Base; (base == "open" || base == "openat") && arg+1 < len(c.Args) {
		const create, onlyDirectory = 0o100, 0o200000
		// The flags of a call that is being made are known only if they are fixed.
		var flags uint64
		if given, ok := c.Args[arg+1].(*prog.Int); ok {
			flags = given.Val
		} else if fixed, ok := c.Desc.Args[arg+1].Type.(*syzlang.Const); ok {
			flags = fixed.Value.Val
		}
		if flags&onlyDirectory != 0 {
			role.kind = directory
		} else if flags&create != 0 {
			role.kind, role.makes = regular, true
		}
	}
	return role
}

// origin returns the directory that a path of a call starts from. One that is not known gets a name of its own.
func (s *state) origin(c *prog.Call, arg int, role pathRole) string {
	dir := s.variableIn(c, arg-1)
	switch {
	case !role.relative || dir == nil:
		return "."
	case dir.path == "":
		return "/" + strconv.Itoa(int(dir.name))
	}
	return dir.path
}

// pathIn returns the relative path in an argument, or "".
func pathIn(a prog.Arg) (found string) {
	(&prog.Call{Desc: oneArgument, Args: []prog.Arg{a}}).Walk(func(a prog.Arg, _ prog.Place) bool {
		if d, ok := a.(*prog.Data); ok && d.Of.Kind != syzlang.Blob {
			if name, _, _ := bytes.Cut(d.Bytes, []byte{0}); string(name) == "." || bytes.HasPrefix(name, []byte("./")) {
				found = string(name)
			}
		}
		return found == ""
	})
	return found
}

// followFiles takes a call that did not fail, and the variables that it made.
func (s *state) followFiles(c *prog.Call, outcome job.Outcome, made []*variable) {
	var moved fileKind
	for arg, a := range c.Args {
		name := pathIn(a)
		if name == "" {
			continue
		}
		role := roleOf(c, arg)
		name = path.Join(s.origin(c, arg, role), name)
		for _, v := range made {
			v.path = name
		}
		i := slices.IndexFunc(s.files, func(f file) bool { return f.path == name })
		switch {
		case role.removes && i >= 0:
			moved = s.files[i].kind
			s.files = slices.DeleteFunc(s.files, func(f file) bool { return f.path == name || strings.HasPrefix(f.path, name+"/") })
		case role.removes || i >= 0 || name == "." || strings.HasPrefix(name, ".."):
		case role.makes || outcome == job.Worked && !strings.HasPrefix(c.Desc.Base, "symlink"):
			s.files = append(s.files, file{name, max(role.kind, moved)})
		}
	}
	if slices.Contains([]string{"chdir", "fchdir", "chroot", "pivot_root", "syz_mount_image"}, c.Desc.Base) {
		s.files = nil
	}
}

// existing picks a file of some kind below a directory, and returns its path from there, or "".
func (b *builder) existing(origin string, kind fileKind) string {
	below := func(f file) (string, bool) {
		if origin == "." {
			return f.path, !path.IsAbs(f.path)
		}
		return strings.CutPrefix(f.path, origin+"/")
	}
	f := weighted(b.dice, b.files, func(f file) float64 {
		if _, ok := below(f); ok && (kind == anyFile || f.kind == anyFile || f.kind == kind) {
			return 1
		}
		return 0
	})
	if name, _ := below(f); name != "" {
		return "./" + name
	}
	return ""
}

// fittingName returns a path that suits what the open call does with it, or "". It may add a call that makes the file.
func (b *builder) fittingName() string {
	open := b.current()
	role := roleOf(open.call, open.arg)
	origin := b.origin(open.call, open.arg, role)
	if role.makes {
		dir := "."
		if inner := b.existing(origin, directory); inner != "" && b.percent(30) {
			dir = inner
		}
		for n := range 6 {
			name := dir + "/file" + strconv.Itoa(n)
			if !slices.ContainsFunc(b.files, func(f file) bool { return f.path == path.Join(origin, name) }) {
				return name
			}
		}
		return ""
	}
	if name := b.existing(origin, role.kind); name != "" && b.percent(95) {
		return name
	}
	kind := role.kind
	if kind == anyFile {
		kind = pick(b.dice, []fileKind{regular, regular, regular, directory, directory, symlink})
	}
	if makers := b.byBase[pick(b.dice, creators[kind])]; len(makers) > 0 && origin == "." && b.canSetUp(1) {
		b.call(b.chooseMaker(makers))
	}
	return b.existing(origin, role.kind)
}

// filename stays inside the program's own directory, where everything is undone afterwards.
func (b *builder) filename() string {
	if b.parts.State && b.current().call != nil && b.percent(80) {
		if name := b.fittingName(); name != "" {
			return name
		}
	}
	name := "/file" + strconv.Itoa(min(b.IntN(3), b.IntN(3)))
	switch n := b.IntN(100); {
	case n < 6:
		return "."
	case n < 7:
		const nameMax = 255
		return "./" + strings.Repeat("a", nameMax+b.IntN(2))
	case n < 8:
		return ""
	case len(b.mentioned) == 0 || n < 25:
		return "." + name
	case n < 35:
		return pick(b.dice, b.mentioned) + name
	}
	return pick(b.dice, b.mentioned)
}

// appendMentioned adds the relative paths that a call mentions.
func appendMentioned(files []string, c *prog.Call) []string {
	c.Walk(func(a prog.Arg, _ prog.Place) bool {
		if d, ok := a.(*prog.Data); ok && d.Of.Kind != syzlang.Blob && bytes.HasPrefix(d.Bytes, []byte("./")) {
			if name, _, _ := bytes.Cut(d.Bytes, []byte{0}); !slices.Contains(files, string(name)) {
				files = append(files, string(name))
			}
		}
		return true
	})
	return files
}

// makesOneOf reports whether a call makes one of some paths, or a directory above it.
func makesOneOf(c *prog.Call, paths []string) bool {
	for arg, a := range c.Args {
		if !roleOf(c, arg).makes {
			continue
		}
		if made := pathIn(a); made != "" && slices.ContainsFunc(paths, func(p string) bool { return strings.HasPrefix(p+"/", made+"/") }) {
			return true
		}
	}
	return false
}
