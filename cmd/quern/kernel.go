package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"github.com/vbauerster/mpb/v8"
	"github.com/vbauerster/mpb/v8/decor"

	"github.com/quern-fuzz/quern/internal/kernel"
	"github.com/quern-fuzz/quern/internal/race/target"
	"github.com/quern-fuzz/quern/internal/userinput"
)

func newKernelCommand(out *output) *cobra.Command {
	return group("kernel", "Build kernels for fuzzing", newKernelBuildCommand(out))
}

func newKernelBuildCommand(out *output) *cobra.Command {
	var spec kernel.Spec
	var targets []string
	cmd := &cobra.Command{
		Use:   "build",
		Short: "Build a kernel, or find it in the cache",
		Long: "Build a kernel for fuzzing, or find it in the cache, and print the directory that --kernel takes.\n" +
			"The source is never written to. After a changed patch or an edit, only what it touches is rebuilt.",
		Example: "  quern kernel build\n" +
			"  quern kernel build --source ~/linux --patch fix.patch\n" +
			"  quern kernel build --profile race --target tty,xfs\n" +
			"  quern kernel build --source linux-6.12.tar.xz --kconfig sctp.config --compiler clang --lockdep",
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if spec.Source == "" && kernel.IsSourceTree(".") {
				spec.Source = "."
			}
			if len(targets) > 0 && cmd.Flags().Changed("profile") && spec.Profile != kernel.RaceProfile {
				return userinput.Errorf("--target is for the profile %s, not %q", kernel.RaceProfile, spec.Profile)
			}
			if len(targets) > 0 || spec.Profile == kernel.RaceProfile {
				set, err := target.Load(targets...)
				if err != nil {
					return err
				}
				spec = set.Spec(spec)
			}
			start := time.Now()
			progress := &buildProgress{out: out}
			k, err := progress.build(cmd.Context(), spec)
			if err != nil {
				return err
			}
			advise(cmd.Context(), out, k)
			return out.print(builtKernel{
				Dir: k.Dir, Release: k.Release, BuildID: k.BuildID, Image: k.Image, Vmlinux: k.Vmlinux, Source: k.Source,
				Cached: progress.step == "", Seconds: time.Since(start).Seconds(),
				Notes: append(append([]string{}, progress.notes...), k.Advice()...),
			})
		},
	}
	flags := cmd.Flags()
	flags.StringVar(&spec.Source, "source", "", "kernel `tree` or tarball (default: the current directory if it is one, else the distribution's)")
	flags.StringVar(&spec.Profile, "profile", kernel.DefaultProfile, "`name` of the set of options: "+strings.Join(kernel.Profiles(), ", "))
	flags.StringArrayVar(&targets, "target", nil, "for the race profile, "+targetsUsage+" (default "+target.Default+")")
	flags.StringArrayVar(&spec.Kconfigs, "kconfig", nil, "`file` with options to add, or a whole .config to start from; repeatable")
	flags.StringArrayVar(&spec.Patches, "patch", nil, "patch `file` to apply; repeatable")
	flags.StringVar(&spec.Compiler, "compiler", "gcc", "gcc, clang or the `path` of one")
	flags.BoolVar(&spec.Lockdep, "lockdep", false, "check the order of locks")
	flags.BoolVar(&spec.Kmemleak, "kmemleak", false, "build in the memory leak detector")
	flags.BoolVar(&spec.AllModules, "all-modules", false, fmt.Sprintf("build the modules even if more than %d options are =m, as in a distribution's .config", kernel.MaxModules))
	flags.IntVarP(&spec.Jobs, "jobs", "j", 0, "`number` of files to compile at once (default: one for each CPU)")
	return cmd
}

type builtKernel struct {
	Dir     string   `json:"dir"`
	Release string   `json:"release"`
	BuildID string   `json:"build_id"`
	Image   string   `json:"image"`
	Vmlinux string   `json:"vmlinux"`
	Source  string   `json:"source"`
	Cached  bool     `json:"cached"`
	Seconds float64  `json:"seconds"`
	Notes   []string `json:"notes"`
}

// writeText prints the directory alone, for --kernel "$(quern kernel build)".
func (k builtKernel) writeText(w io.Writer) { fmt.Fprintln(w, k.Dir) }

// resolveKernel returns the kernel that a --kernel flag means, and builds it if need be.
func resolveKernel(ctx context.Context, out *output, dir string) (*kernel.Kernel, error) {
	k, source, err := openKernel(out, dir)
	if k == nil && err == nil {
		k, err = (&buildProgress{out: out}).build(ctx, kernel.Spec{Source: source})
	}
	if err != nil {
		return nil, err
	}
	advise(ctx, out, k)
	return k, nil
}

// openKernel returns either a kernel that is built or the source to build, which is empty for the
// distribution's.
func openKernel(out *output, dir string) (k *kernel.Kernel, source string, err error) {
	if dir == "" {
		if k, err = kernel.Open("."); err == nil || !kernel.IsSourceTree(".") {
			return k, "", nil
		}
		if !errors.Is(err, kernel.ErrNotBuilt) {
			out.note("The kernel that was built here cannot be fuzzed, so Quern uses its own build of this tree; '--kernel .' says why")
		}
		return nil, ".", nil
	}
	if info, err := os.Stat(dir); err == nil && !info.IsDir() && isTarballName(dir) {
		return nil, dir, nil
	}
	if k, err = kernel.Open(dir); errors.Is(err, kernel.ErrNotBuilt) {
		return nil, dir, nil
	}
	return k, "", err
}

// isTarballName keeps --kernel vmlinux, a likely slip, from being handed to tar.
func isTarballName(path string) bool {
	name := filepath.Base(path)
	return strings.Contains(name, ".tar") || strings.HasSuffix(name, ".tgz") || strings.HasSuffix(name, ".txz")
}

func advise(ctx context.Context, out *output, k *kernel.Kernel) {
	if file := k.EditedSince(ctx); file != "" {
		out.note(fmt.Sprintf("Note: %s has changed since this kernel was built, and it is run as it is; build it again, or use 'quern kernel build'", file))
	}
	for _, advice := range k.Advice() {
		out.note("Note: " + advice)
	}
}

// plainInterval is the time between lines of progress where a bar cannot be drawn.
const plainInterval = 30 * time.Second

// buildProgress shows a build: a line for each step, and under it a bar or occasional lines.
type buildProgress struct {
	out      *output
	step     string
	notes    []string
	lastLine time.Time
	bars     *mpb.Progress
	bar      *mpb.Bar
}

func (p *buildProgress) build(ctx context.Context, spec kernel.Spec) (*kernel.Kernel, error) {
	start := time.Now()
	k, err := kernel.Build(ctx, spec, p)
	p.clearBar()
	if err == nil && p.step != "" {
		p.out.note(fmt.Sprintf("Built Linux %s in %v", k.Release, time.Since(start).Round(time.Second)))
	}
	return k, err
}

func (p *buildProgress) Step(name string) {
	p.clearBar()
	p.step, p.lastLine = name, time.Now()
	p.out.note(name)
}

func (p *buildProgress) Note(text string) {
	p.clearBar()
	p.notes = append(p.notes, text)
	p.out.note(text)
}

func (p *buildProgress) Advance(done, total int) {
	if !p.out.onTerminal() {
		if time.Since(p.lastLine) >= plainInterval {
			p.lastLine = time.Now()
			p.out.note(fmt.Sprintf("%s: %d of about %d files", p.step, done, total))
		}
		return
	}
	if p.bar == nil {
		p.bars = mpb.New(mpb.WithOutput(p.out.stderr), mpb.WithWidth(40))
		p.bar = p.bars.AddBar(0,
			mpb.PrependDecorators(decor.Percentage(decor.WC{W: 5})),
			mpb.AppendDecorators(decor.CountersNoUnit("%d of about %d files, "), decor.Elapsed(decor.ET_STYLE_GO)))
	}
	p.bar.SetTotal(int64(total), false)
	p.bar.SetCurrent(int64(done))
}

func (p *buildProgress) clearBar() {
	if p.bar != nil {
		p.bar.Abort(true)
		p.bars.Wait()
		p.bar = nil
	}
}
