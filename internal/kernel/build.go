package kernel

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"runtime"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/quern-fuzz/quern/guest"
	"github.com/quern-fuzz/quern/internal/userinput"
)

// Spec says which kernel to build. Its zero value is the default kernel.
type Spec struct {
	Source   string   // a tree or a tarball; the default is DistroSource
	Profile  string   // one of Profiles
	Kconfigs []string // files: fragments, of which later ones win, and at most one whole .config
	Patches  []string // files, applied in order
	Compiler string   // "gcc", which is the default, "clang" or a path
	Lockdep  bool
	Kmemleak bool
	// Options are lines of a .config, and Traced the directories and C files that RaceProfile instruments.
	Options, Traced []string
	// AllModules builds the modules even if there are more than MaxModules.
	AllModules bool
	Jobs       int // of make; the default is the number of CPUs
}

// Progress hears how a build goes, one call at a time. A cache hit takes no Step.
type Progress interface {
	// Step starts a step and ends the one before.
	Step(name string)
	// Advance tells how far the step is. The total is an estimate, and always more than done.
	Advance(done, total int)
	// Note tells of something that the user should know.
	Note(text string)
}

type silent struct{}

func (silent) Step(string)      {}
func (silent) Advance(int, int) {}
func (silent) Note(string)      {}

// layoutVersion is part of every key. Raise it when equal inputs come to give another result.
const layoutVersion = "1"

// publishedVersion is part of a published kernel's key. Raising it keeps the objects of the workspaces.
const publishedVersion = "2"

// A build is a Spec with its files read.
type build struct {
	spec     Spec
	progress Progress
	recipe   recipe
	patches  []patch
	compiler compiler
	source   *source
}

// Build returns the kernel that spec describes, from the cache if it is there. It writes only to
// the cache. Any number of builds may run at once. The progress may be nil.
func Build(ctx context.Context, spec Spec, progress Progress) (*Kernel, error) {
	if progress == nil {
		progress = silent{}
	}
	b := &build{spec: spec, progress: progress}
	k, err := b.run(ctx)
	if errors.Is(err, syscall.ENOSPC) || errors.Is(err, syscall.EDQUOT) {
		err = fmt.Errorf("%w\nThe disk is full. A first build needs about 4 GB; free some, or move the cache with QUERN_CACHE", err)
	}
	return k, err
}

func (b *build) run(ctx context.Context) (*Kernel, error) {
	if err := b.readInputs(ctx); err != nil {
		return nil, err
	}
	if k := b.cached(); k != nil {
		return k, nil
	}
	if err := requireTools(Tools()); err != nil {
		return nil, err
	}
	entry, err := workspaceShelf.hold(ctx, b.workspaceKey(), func() { b.progress.Step("Waiting for another build of this source") })
	if err != nil {
		return nil, err
	}
	defer entry.release()
	if entry.waited {
		if b.source, err = identifySource(ctx, b.spec.Source); err != nil {
			return nil, err
		}
	}
	if k := b.cached(); k != nil {
		return k, nil
	}
	dir, err := kernelShelf.path(b.kernelKey())
	if err != nil {
		return nil, err
	}
	// Whatever is there did not open.
	if err := discard(dir); err != nil {
		return nil, err
	}
	// Failed builds leave workspaces too.
	defer b.prune(ctx)
	if err := b.compile(ctx, entry.dir, dir); err != nil {
		return nil, err
	}
	return openPinned(dir)
}

func (b *build) prune(ctx context.Context) {
	for _, s := range []shelf{kernelShelf, workspaceShelf, tarballShelf, digestShelf} {
		if ctx.Err() != nil {
			return
		}
		if err := s.prune(); err != nil {
			b.progress.Note("Cannot prune the cache: " + err.Error())
		}
	}
}

func (b *build) readInputs(ctx context.Context) (err error) {
	spec := &b.spec
	if spec.Jobs < 0 {
		return userinput.Errorf("cannot build with %d jobs", spec.Jobs)
	}
	spec.Profile = cmp.Or(spec.Profile, DefaultProfile)
	spec.Jobs = cmp.Or(spec.Jobs, runtime.GOMAXPROCS(0))
	if b.recipe, err = newRecipe(*spec); err != nil {
		return err
	}
	for _, name := range spec.Patches {
		p, err := readPatch(name)
		if err != nil {
			return err
		}
		b.patches = append(b.patches, p)
	}
	if err := b.addRuntime(); err != nil {
		return err
	}
	if spec.Source == "" {
		if spec.Source, err = DistroSource(); err != nil {
			return err
		}
	}
	if b.source, err = identifySource(ctx, spec.Source); err != nil {
		return err
	}
	b.compiler, err = findCompiler(ctx, cmp.Or(spec.Compiler, "gcc"))
	return err
}

// setupKey covers how a source is built. The compiler's path is left out: it varies with PATH.
func (b *build) setupKey() string {
	return keyOf(layoutVersion, b.recipe.whole.String(), b.recipe.asked.String(), b.compiler.version)
}

func (b *build) workspaceKey() string { return keyOf(b.setupKey(), b.source.identity()) }

func (b *build) kernelKey() string {
	parts := []string{b.setupKey(), b.source.digest, publishedVersion, strconv.FormatBool(b.spec.AllModules)}
	for _, p := range b.patches {
		parts = append(parts, string(p.text))
	}
	if b.spec.Profile == RaceProfile {
		parts = append(append(parts, b.recipe.light.String()), b.spec.Traced...)
	}
	return keyOf(parts...)
}

// cached returns the published kernel, or nil if it is missing or damaged.
func (b *build) cached() *Kernel {
	dir, err := kernelShelf.path(b.kernelKey())
	if err != nil {
		return nil
	}
	m, err := readManifest(dir)
	if err != nil {
		return nil
	}
	k, err := openPinned(dir)
	if err != nil || k.Source == "" || k.Objects == "" {
		return nil
	}
	// The workspace of a kernel in use is the one that the next patch will want.
	if dir, err := workspaceShelf.path(b.workspaceKey()); err == nil {
		touch(dir)
	}
	b.noteDropped(m.Dropped)
	return k
}

func (b *build) noteDropped(dropped []string) {
	for _, option := range dropped {
		b.progress.Note("Not set as asked: " + option)
	}
}

// compile builds the kernel in a workspace that is held, and publishes it as dir.
func (b *build) compile(ctx context.Context, workspaceDir, dir string) error {
	w, err := newWorkspace(workspaceDir, b.compiler, b.spec.Jobs)
	if err != nil {
		return err
	}
	if err := errors.Join(w.mend(ctx), os.RemoveAll(w.logPath())); err != nil {
		return err
	}
	w.environment = tracingEnvironment(b.spec.Traced)
	var files index
	var changed []string
	err = b.source.withTree(ctx, b.progress, func(base tree) error {
		want, err := applyPatches(base, b.patches)
		if err != nil {
			return b.explainMisfit(err)
		}
		if err := b.checkTracedExist(want); err != nil {
			return err
		}
		b.progress.Step("Updating the cache's copy of the source")
		files = want.files
		changed, err = w.sync(ctx, want)
		return err
	})
	if err != nil {
		return err
	}

	b.progress.Step("Configuring")
	config, err := w.configure(ctx, b.recipe, files)
	if err != nil {
		return err
	}
	dropped := b.recipe.dropped(config)
	b.noteDropped(dropped)
	if lacking := config.lacking(); lacking != "" {
		return userinput.Errorf("the configuration ends up without options that Quern needs:%s", lacking)
	}
	if err := requireTools(toolsFor(config)); err != nil {
		return err
	}

	b.progress.Step("Compiling")
	modules := b.moduleTarget(config)
	done, total := 0, w.estimate(config, modules == allModules, changed)
	err = w.make(ctx, strings.TrimSpace(bootTarget+" "+modules), func() {
		done++
		b.progress.Advance(done, max(total, done+1))
	})
	if err != nil {
		return err
	}

	b.progress.Step("Saving the kernel")
	return w.publish(ctx, dir, files, b.patches, modules, manifest{
		Source: b.source.path, SourceDigest: b.source.digest, Profile: b.spec.Profile,
		Compiler: b.compiler.version, CompilerPath: b.compiler.path, Dropped: dropped, Built: time.Now().UTC(),
		Traced: b.spec.Traced, RaceVersion: guest.RaceVersion,
	})
}
