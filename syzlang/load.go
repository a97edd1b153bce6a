// Package syzlang compiles system call descriptions, written in syzkaller's description language,
// to types laid out for x86-64.
//
// Load parses every file, declares every name, and builds the types, expanding aliases and
// templates as it meets them. It then lays them out, checks their paths, drops what needs an absent
// constant, and finds each call's resources.
package syzlang

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"path"
	"strings"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// Source is a directory of descriptions (*.txt) and their constants (*.const).
type Source struct {
	// Name goes before the names of its files in errors.
	Name string
	FS   fs.FS
}

// Load compiles the top-level files of all sources as one set. Its error is an ErrorList.
func Load(sources ...Source) (*Target, error) {
	in := read(sources)
	consts := in.constants()
	// Going on would report every use of a declaration that did not parse.
	if err := in.errs.err(); err != nil {
		return nil, err
	}
	c := newCompiler(in)
	c.consts = consts
	c.build()
	c.layOut()
	if err := c.errs.err(); err != nil {
		return nil, err
	}
	c.checkPaths()
	target := c.target()
	if err := c.errs.err(); err != nil {
		return nil, err
	}
	return target, nil
}

// input is the files of a set.
type input struct {
	sources    int
	files      []*file
	constFiles []constText
	size       int
	errs       report
}

type constText struct {
	file *file
	text string
}

func read(sources []Source) *input {
	in := &input{sources: len(sources)}
	for i, source := range sources {
		if err := in.readSource(i, source); err != nil {
			in.errs.add(Error{File: source.Name, Cause: cause(err)})
		}
	}
	return in
}

func (in *input) readSource(index int, source Source) error {
	entries, err := fs.ReadDir(source.FS, ".")
	if err != nil {
		return err
	}
	found := false
	for _, entry := range entries {
		base, ext := entry.Name(), path.Ext(entry.Name())
		// Editors keep their locks and backups under names that start with a dot.
		if ext != ".txt" && ext != ".const" || entry.IsDir() || strings.HasPrefix(base, ".") {
			continue
		}
		found = found || ext == ".txt"
		f := &file{name: path.Join(source.Name, base), base: base, source: index}
		text, err := readText(source.FS, base)
		if in.size += len(text); in.size > maxSetSize {
			return fmt.Errorf("the descriptions are larger than the limit of %d MiB in all", maxSetSize>>20)
		}
		switch {
		case err != nil:
			in.errs.add(Error{File: f.name, Cause: cause(err)})
		case ext == ".const":
			in.constFiles = append(in.constFiles, constText{f, text})
		default:
			parse(f, text, &in.errs)
			in.files = append(in.files, f)
		}
	}
	if !found {
		return errors.New("no descriptions (*.txt) in this directory")
	}
	return nil
}

func readText(fsys fs.FS, name string) (string, error) {
	// Opening a named pipe would block.
	if info, err := fs.Stat(fsys, name); err != nil {
		return "", err
	} else if !info.Mode().IsRegular() {
		return "", errors.New("not a regular file")
	}
	f, err := fsys.Open(name)
	if err != nil {
		return "", err
	}
	defer f.Close()
	var text strings.Builder
	decoded := transform.NewReader(f, unicode.BOMOverride(transform.Nop))
	if _, err := io.Copy(&text, io.LimitReader(decoded, maxFileSize+1)); err != nil {
		return "", err
	}
	if text.Len() > maxFileSize {
		return "", fmt.Errorf("larger than the limit of %d MiB", maxFileSize>>20)
	}
	if strings.Contains(text.String(), "\x00") {
		return "", errors.New("not a text file")
	}
	return text.String(), nil
}

// cause drops the path from err, because an Error has the one that the user knows.
func cause(err error) string {
	if pathErr, ok := errors.AsType[*fs.PathError](err); ok {
		err = pathErr.Err
	}
	return err.Error()
}
