// Package extract gets the constants that descriptions use from a kernel's headers. It compiles C
// and reads the values from the object file, so nothing is run.
package extract

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"

	"github.com/google/renameio/v2"
	"golang.org/x/sync/errgroup"

	"github.com/quern-fuzz/quern/internal/userinput"
	"github.com/quern-fuzz/quern/syzlang"
)

// Result is what became of one description.
type Result struct {
	// File is the constant file that was written.
	File      string `json:"file"`
	Constants int    `json:"constants"`
	// Undefined are the constants that have no value, sorted by name.
	Undefined []Undefined `json:"undefined"`
}

// Undefined is a constant that the headers give no value.
type Undefined struct {
	Name string `json:"name"`
	// Reason is the compiler's message, unless that only says that the name is unknown.
	Reason string `json:"reason,omitempty"`
}

// Select returns the wants of the named descriptions in dir, or of all that are meant to be
// extracted if none is named. They may use the declarations of others.
func Select(dir string, names []string, others ...syzlang.Source) ([]syzlang.Wants, error) {
	all, err := syzlang.Survey(syzlang.Source{Name: dir, FS: os.DirFS(dir)}, others...)
	if err != nil {
		return nil, userinput.Bad(err)
	}
	named := map[string]bool{}
	for _, name := range names {
		base := filepath.Base(name)
		if !slices.ContainsFunc(all, func(w syzlang.Wants) bool { return w.File == base }) {
			return nil, userinput.Errorf("%s holds no description named %s", dir, base)
		}
		named[base] = true
	}
	var chosen []syzlang.Wants
	var faults syzlang.ErrorList
	for _, w := range all {
		if w.Foreign && named[w.File] {
			return nil, userinput.Errorf("%s is for other architectures only", filepath.Join(dir, w.File))
		}
		if named[w.File] || len(names) == 0 && !w.NoExtract && !w.Foreign {
			chosen, faults = append(chosen, w), append(faults, w.Errors...)
		}
	}
	if len(faults) > 0 {
		return nil, userinput.Bad(faults)
	}
	return chosen, nil
}

// Run writes the constant file of each description in dir. One that fails keeps its old file and
// does not stop the others: the results are of those that succeeded.
func Run(ctx context.Context, tree Tree, dir string, descriptions []syzlang.Wants) ([]Result, error) {
	results, errs := make([]Result, len(descriptions)), make([]error, len(descriptions))
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(runtime.NumCPU())
	for i := range descriptions {
		group.Go(func() error {
			result, err := one(ctx, tree, dir, &descriptions[i])
			if err == nil {
				results[i] = result
				return nil
			}
			errs[i] = fmt.Errorf("%s: %w", filepath.Join(dir, descriptions[i].File), err)
			if userinput.IsBad(err) {
				return nil
			}
			return errs[i] // the machine would fail the rest in the same way
		})
	}
	err := group.Wait()
	if err == nil {
		err = errors.Join(errs...)
	}
	return slices.DeleteFunc(results, func(r Result) bool { return r.File == "" }), err
}

func one(ctx context.Context, tree Tree, dir string, wants *syzlang.Wants) (Result, error) {
	b := borrower{tree, map[string]syzlang.Constant{}}
	values, refused, err := b.evaluate(ctx, wants, wants.Names)
	if err != nil {
		return Result{}, err
	}
	result := Result{File: filepath.Join(dir, wants.File+".const"), Constants: len(wants.Names), Undefined: []Undefined{}}
	constants := map[string]syzlang.Constant{}
	for _, name := range wants.Names {
		val, defined := values[name]
		constants[name] = syzlang.Constant{Val: val, Defined: defined}
		if defined {
			continue
		}
		reason := refused[name]
		if strings.HasPrefix(reason, "'"+name+"' undeclared") || strings.Contains(reason, "undeclared identifier '"+name+"'") {
			reason = ""
		}
		result.Undefined = append(result.Undefined, Undefined{name, reason})
	}
	return result, renameio.WriteFile(result.File, syzlang.ConstFile(os.DirFS(dir), wants.File, constants), 0o644)
}
