package calls

import (
	"bytes"
	"context"
	"encoding/binary"
	"fmt"
	"path"
	"slices"
	"strings"

	"github.com/quern-fuzz/quern/internal/job"
	"github.com/quern-fuzz/quern/prog"
	"github.com/quern-fuzz/quern/syzlang"
)

// The limits of the search for one pattern.
const (
	maxListed    = 4096
	dirsPerJob   = 32
	listingBytes = 8192
)

// These crash or trace the kernel on request, so ** does not lead into them.
var notEntered = []string{"/sys/kernel/debug", "/sys/kernel/tracing"}

// expandGlobs finds the guest's files for each glob that is an argument of an enabled call.
func (c *Choice) expandGlobs(ctx context.Context, exec job.Executor) (err error) {
	c.Files = map[string][]string{}
	for _, call := range c.Enabled {
		for _, f := range call.Args {
			ptr, ok := f.Type.(*syzlang.Ptr)
			if !ok {
				continue
			}
			if glob, ok := ptr.Elem.(*syzlang.Buffer); ok && glob.Kind == syzlang.Glob && c.Files[glob.Pattern] == nil {
				if c.Files[glob.Pattern], err = c.expand(ctx, exec, glob.Pattern); err != nil {
					return err
				}
			}
		}
	}
	return nil
}

// expand takes patterns between colons. One that starts with a minus takes files away.
func (c *Choice) expand(ctx context.Context, exec job.Executor, patterns string) (files []string, err error) {
	for pattern := range strings.SplitSeq(patterns, ":") {
		if unwanted, ok := strings.CutPrefix(pattern, "-"); ok {
			files = slices.DeleteFunc(files, func(file string) bool { return fit(split(unwanted), split(file)) == whole })
			continue
		}
		wanted := split(pattern)
		for dirs, listed := []string{"/"}, 0; len(dirs) > 0 && listed < maxListed; {
			var deeper []string
			listed += len(dirs)
			err := c.list(ctx, exec, dirs, func(name string, isDir bool) {
				switch fits := fit(wanted, split(name)); {
				case isDir && fits != apart && (!slices.Contains(notEntered, name) || strings.HasPrefix(pattern, name)):
					deeper = append(deeper, name)
				case !isDir && fits == whole:
					files = append(files, name)
				}
			})
			if err != nil {
				return nil, err
			}
			dirs = deeper[:min(len(deeper), maxListed)]
		}
	}
	slices.Sort(files)
	return files, nil
}

func split(name string) []string { return strings.Split(strings.TrimPrefix(name, "/"), "/") }

// How a path fits a pattern.
const (
	apart  = iota
	onward // what lies below it may
	whole
)

func fit(pattern, names []string) int {
	switch {
	case len(pattern) == 0 && len(names) == 0:
		return whole
	case len(names) == 0:
		return onward
	case len(pattern) == 0:
		return apart
	case pattern[0] == "**":
		return max(fit(pattern[1:], names), fit(pattern, names[1:]))
	}
	if same, _ := path.Match(pattern[0], names[0]); !same { // a malformed pattern matches nothing
		return apart
	}
	return fit(pattern[1:], names[1:])
}

// list visits the entries of directories, but not links. It uses the descriptions' own calls, so that the
// boot's history can be read back; without those it finds nothing.
func (c *Choice) list(ctx context.Context, exec job.Executor, dirs []string, visit func(name string, isDir bool)) error {
	var jobs []*job.Job
	for some := range slices.Chunk(dirs, dirsPerJob) {
		var text []byte
		for i, dir := range some {
			text = fmt.Appendf(text, "r%d = openat(0xffffffffffffff9c, &AUTO=\"%x00\", 0x10000, 0x0)\ngetdents64(r%[1]d, &AUTO=\"\"/%[3]d, %#[3]x)\n", i, dir, listingBytes)
		}
		if p, _, err := prog.Repair(c.target, "a listing", text); err == nil && len(p.Calls) == 2*len(some) {
			for _, call := range p.Calls {
				call.Pack()
			}
			jobs = append(jobs, &job.Job{Prog: p, KeepOutput: true, Origin: "probe"})
		}
	}
	return job.ExecuteAll(ctx, exec, jobs, func(n int, r *job.Result) {
		for i := 1; i < len(r.Calls); i += 2 {
			if read := r.Calls[i]; len(read.Output) > 0 && read.Value <= uint64(len(read.Output[0])) {
				eachEntry(read.Output[0][:read.Value], func(name string, isDir bool) { visit(path.Join(dirs[n*dirsPerJob+i/2], name), isDir) })
			}
		}
	})
}

// eachEntry reads the kernel's struct linux_dirent64.
func eachEntry(entries []byte, visit func(name string, isDir bool)) {
	const sizeAt, typeAt, nameAt, directory, link = 16, 18, 19, 4, 10
	for len(entries) > nameAt {
		size := int(binary.LittleEndian.Uint16(entries[sizeAt:]))
		if size <= nameAt || size > len(entries) {
			return
		}
		if name, _, _ := bytes.Cut(entries[nameAt:size], []byte{0}); entries[typeAt] != link && string(name) != "." && string(name) != ".." {
			visit(string(name), entries[typeAt] == directory)
		}
		entries = entries[size:]
	}
}
