// Package descriptions holds Quern's own system call descriptions, their constants, and seed programs.
package descriptions

import (
	"embed"

	"github.com/quern-fuzz/quern/syzlang"
)

// Name is what users call this set, and what its files are under in errors.
const Name = "builtin"

//go:embed *.txt *.const seeds
var files embed.FS

// Source returns the descriptions, for syzlang.Load.
func Source() syzlang.Source { return syzlang.Source{Name: Name, FS: files} }
