// Package target reads what 'quern race' tests. A target is data: the built-in ones are files like a user's.
package target

import (
	"cmp"
	"embed"
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/quern-fuzz/quern/internal/config"
	"github.com/quern-fuzz/quern/internal/job"
	"github.com/quern-fuzz/quern/internal/kernel"
	"github.com/quern-fuzz/quern/internal/userinput"
)

//go:embed builtin/*.toml
var builtin embed.FS

const suffix = ".toml"

// Default is the list of targets if none is named.
const Default = "tty,pipe,tmpfs"

// Target is a part of the kernel, and what it takes to test it.
type Target struct {
	Name  string `toml:"-" json:"name"`
	About string `toml:"about" json:"about"`
	// Extends names a built-in target, whose lists come before this one's.
	Extends string `toml:"extends" json:"extends,omitempty"`
	// Options are lines of a .config.
	Options []string `toml:"options" json:"options"`
	// Trace has directories, each with a slash at its end, and C files.
	Trace     []string `toml:"trace" json:"trace"`
	Calls     []string `toml:"calls" json:"calls"`
	SkipCalls []string `toml:"skip_calls" json:"skip_calls"`
	// Devices are values of QEMU's -device.
	Devices []string    `toml:"devices" json:"devices"`
	Volume  *job.Volume `toml:"volume" json:"volume,omitempty"`
	// Setups are programs that make the objects that a group's sequences share.
	Setups []string `toml:"setups" json:"setups"`
	// Notes tell a language model the rules of those objects.
	Notes string `toml:"notes" json:"notes"`

	// Own are those of Trace that it has not from another.
	Own []string `toml:"-" json:"-"`
	// File is where it is from, for errors.
	File string `toml:"-" json:"-"`
}

// Names returns those of the built-in targets.
func Names() []string {
	files, _ := fs.Glob(builtin, "builtin/*"+suffix) // the pattern is well formed
	for i, file := range files {
		files[i] = strings.TrimSuffix(filepath.Base(file), suffix)
	}
	return files
}

// IsFile reports whether an item of a list is the path of a user's target.
func IsFile(item string) bool { return strings.HasSuffix(item, suffix) }

// Set is the targets of one campaign.
type Set []*Target

// Load takes lists of names and files, with commas between them. With none, it returns the default.
func Load(lists ...string) (Set, error) {
	var set Set
	for item := range strings.SplitSeq(cmp.Or(strings.Join(lists, ","), Default), ",") {
		if item = strings.TrimSpace(item); item == "" {
			continue
		}
		t, err := load(item)
		if err != nil {
			return nil, userinput.Bad(err)
		}
		if old := set.Named(t.Name); old == nil {
			set = append(set, t)
		} else if old.File != t.File {
			return nil, userinput.Errorf("%s and %s are both named %s; rename the file", old.File, t.File, t.Name)
		}
	}
	if len(set) == 0 {
		return nil, userinput.Errorf("the list of targets is empty; the built-in ones are: %s", strings.Join(Names(), ", "))
	}
	return set, set.checkVolumes()
}

func load(item string) (*Target, error) {
	if IsFile(item) {
		text, err := config.Read(item)
		if err != nil {
			return nil, err
		}
		return Parse(item, text)
	}
	if !slices.Contains(Names(), item) {
		return nil, fmt.Errorf("there is no target %.80q; give a FILE%s of your own, or one of: %s", item, suffix, strings.Join(Names(), ", "))
	}
	text, _ := builtin.ReadFile("builtin/" + item + suffix) // it is listed
	return Parse("builtin/"+item+suffix, text)
}

// Parse reads a target's file, whose name is the target's.
func Parse(file string, text []byte) (*Target, error) {
	t, err := config.Parse[Target](file, text)
	if err != nil {
		return nil, err
	}
	t.Name, t.File, t.Own = strings.TrimSuffix(filepath.Base(file), suffix), file, t.Trace
	if err = t.extend(); err == nil {
		err = t.check()
	}
	if err != nil {
		return nil, fmt.Errorf("%s: %w", file, err)
	}
	return &t, nil
}

func (t *Target) extend() error {
	if t.Extends == "" {
		return nil
	}
	if !slices.Contains(Names(), t.Extends) {
		return fmt.Errorf("extends: %.80q is not one of: %s", t.Extends, strings.Join(Names(), ", "))
	}
	base, err := load(t.Extends)
	if err != nil {
		return err
	}
	t.Options, t.Trace, t.Devices = slices.Concat(base.Options, t.Options), slices.Concat(base.Trace, t.Trace), slices.Concat(base.Devices, t.Devices)
	t.Calls, t.SkipCalls, t.Setups = slices.Concat(base.Calls, t.Calls), slices.Concat(base.SkipCalls, t.SkipCalls), slices.Concat(base.Setups, t.Setups)
	t.Volume, t.Notes = cmp.Or(t.Volume, base.Volume), base.Notes+t.Notes
	return nil
}

var (
	plainName = regexp.MustCompile(`^\w[\w.-]{0,31}$`)
	option    = regexp.MustCompile(`^CONFIG_\w+=[\w"./-]+$`)
)

func (t *Target) check() error {
	switch {
	case !plainName.MatchString(t.Name):
		return errors.New("the file's name is the target's, and takes up to 32 letters, digits and . - _")
	case len(t.Trace) == 0:
		return errors.New(`it traces nothing; add a line such as trace = ["drivers/tty/"]`)
	case len(t.Calls) == 0:
		return errors.New(`it has no calls; add a line such as calls = ["openat$ptmx", "ioctl$TIOC*"]`)
	}
	for _, path := range t.Trace {
		if err := kernel.CheckTraced(path); err != nil {
			return fmt.Errorf("trace: %w", err)
		}
	}
	for _, line := range t.Options {
		if !option.MatchString(line) {
			return fmt.Errorf("options: %.80q is not such as CONFIG_XFS_FS=y", line)
		}
	}
	if t.Volume != nil {
		if err := t.Volume.Check(); err != nil {
			return fmt.Errorf("volume: %w", err)
		}
	}
	return nil
}

// Named returns the target with a name, or nil.
func (s Set) Named(name string) *Target {
	if i := slices.IndexFunc(s, func(t *Target) bool { return t.Name == name }); i >= 0 {
		return s[i]
	}
	return nil
}

func (s Set) union(of func(*Target) []string) (all []string) {
	for _, t := range s {
		for _, item := range of(t) {
			if !slices.Contains(all, item) {
				all = append(all, item)
			}
		}
	}
	return all
}

// String returns the names, with commas between them.
func (s Set) String() string {
	return strings.Join(s.union(func(t *Target) []string { return []string{t.Name} }), ",")
}

// Trace returns the paths of all.
func (s Set) Trace() []string { return s.union(func(t *Target) []string { return t.Trace }) }

// Devices returns those of all.
func (s Set) Devices() []string { return s.union(func(t *Target) []string { return t.Devices }) }

// Volumes returns those of all.
func (s Set) Volumes() (all []job.Volume) {
	for _, t := range s {
		if t.Volume != nil && !slices.ContainsFunc(all, t.Volume.Equal) {
			all = append(all, *t.Volume)
		}
	}
	return all
}

func (s Set) checkVolumes() error {
	all := s.Volumes()
	for i, v := range all {
		if slices.ContainsFunc(all[:i], func(o job.Volume) bool { return o.Type == v.Type }) {
			return userinput.Errorf("two targets want different volumes at /mnt/%s; test them one at a time", v.Type)
		}
	}
	return nil
}

// Spec returns a kernel's, with the race profile and what the targets need.
func (s Set) Spec(spec kernel.Spec) kernel.Spec {
	spec.Profile, spec.Traced = kernel.RaceProfile, s.Trace()
	spec.Options = slices.Sorted(slices.Values(s.union(func(t *Target) []string { return t.Options })))
	return spec
}

// Check fails unless a kernel has the race runtime, and traces all that the targets do.
func (s Set) Check(k *kernel.Kernel) error {
	traced, err := k.Tracing()
	if err != nil {
		return err
	}
	for _, t := range s {
		if i := slices.IndexFunc(t.Trace, func(path string) bool { return !kernel.Covers(traced, path) }); i >= 0 {
			return userinput.Errorf("the kernel in %s does not trace %s, which the target %s needs; give --kernel its source, "+
				"or what 'quern kernel build --profile race --target %s' prints", k.Dir, t.Trace[i], t.Name, s)
		}
	}
	return nil
}
