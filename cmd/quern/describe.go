package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path"
	"path/filepath"
	"runtime"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/quern-fuzz/quern/descriptions"
	"github.com/quern-fuzz/quern/internal/extract"
	"github.com/quern-fuzz/quern/internal/userinput"
	"github.com/quern-fuzz/quern/syzlang"
)

func newDescribeCommand(out *output) *cobra.Command {
	return group("describe", "Check, list and prepare system call descriptions",
		newDescribeCheck(out), newDescribeList(out), newDescribeExtract(out), newDescribeDraft(out))
}

// loadTarget compiles the descriptions that the --descriptions flags name: the built-in set if
// there are none, and with it if they name it or depend on it.
func loadTarget(dirs []string) (*syzlang.Target, error) {
	target, _, err := loadDescriptions(dirs)
	return target, err
}

// loadDescriptions is loadTarget that also says whether it added the built-in set unasked.
func loadDescriptions(dirs []string) (target *syzlang.Target, added bool, err error) {
	if len(dirs) == 0 {
		dirs = []string{descriptions.Name}
	}
	var sources []syzlang.Source
	seen := map[string]bool{}
	for _, dir := range dirs {
		source, key := descriptions.Source(), dir
		if dir != descriptions.Name {
			if key, err = descriptionDir(dir); err != nil {
				return nil, false, err
			}
			source = syzlang.Source{Name: dir, FS: os.DirFS(dir)}
		}
		if !seen[key] {
			sources, seen[key] = append(sources, source), true
		}
	}
	if seen[descriptions.Name] {
		target, err = syzlang.Load(sources...)
		return target, false, userinput.Bad(err)
	}
	target, added, err = orWithBuiltin(func(builtin ...syzlang.Source) (*syzlang.Target, error) {
		return syzlang.Load(append(builtin, sources...)...)
	})
	return target, added, userinput.Bad(err)
}

// descriptionDir checks that dir is a directory, and returns its absolute path.
func descriptionDir(dir string) (string, error) {
	switch info, err := os.Stat(dir); {
	case err != nil:
		return "", userinput.Errorf("no descriptions at %s: %w", dir, errors.Unwrap(err))
	case !info.IsDir():
		return "", userinput.Errorf("%s is a file; name the directory that holds the descriptions", dir)
	}
	return filepath.Abs(dir)
}

// orWithBuiltin calls try alone and, if names are undefined, again with the built-in set. If both
// fail it gives the errors of the one that the user seems to have meant: a set that stands alone
// but for a slip would drown in clashes with ours.
func orWithBuiltin[T any](try func(builtin ...syzlang.Source) (T, error)) (result T, added bool, err error) {
	result, err = try()
	alone, _ := errors.AsType[syzlang.ErrorList](err)
	missing, known := map[syzlang.Missing]bool{}, map[syzlang.Error]bool{}
	for _, e := range alone {
		missing[e.Missing], known[*e] = true, true
	}
	if !missing[syzlang.MissingDeclaration] && !missing[syzlang.MissingConstant] {
		return result, false, err
	}
	second, secondErr := try(descriptions.Source())
	together, _ := errors.AsType[syzlang.ErrorList](secondErr)
	harmless := !slices.ContainsFunc(together, func(e *syzlang.Error) bool { return !known[*e] })
	if harmless || missing[syzlang.MissingDeclaration] && len(together) <= len(alone) {
		return second, true, secondErr
	}
	return result, false, err
}

func newDescribeCheck(out *output) *cobra.Command {
	return &cobra.Command{
		Use:   "check DIR...",
		Short: "Compile descriptions and report their errors",
		Long: "Compile the *.txt and *.const files of the directories as one set. The name 'builtin' stands for\n" +
			"Quern's own descriptions, which are also added if the files use their declarations.",
		Example: "  quern describe check ./my-descriptions\n  quern describe check builtin ./my-driver --json",
		Args:    cobra.MinimumNArgs(1),
		RunE: func(_ *cobra.Command, dirs []string) error {
			target, added, err := loadDescriptions(dirs)
			if err != nil {
				return err
			}
			r := checkedDescriptions{
				Calls: len(target.Calls), Resources: len(target.Resources),
				Absent: target.Absent, Warnings: []string{}, BuiltinAdded: added,
			}
			for _, call := range target.Calls {
				if call.Attrs.Automatic {
					r.Automatic++
				}
			}
			for _, w := range target.Warnings {
				r.Warnings = append(r.Warnings, w.Error())
				out.note("warning: " + w.Error())
			}
			return out.print(r)
		},
	}
}

type checkedDescriptions struct {
	Calls        int               `json:"calls"`
	Automatic    int               `json:"automatic"`
	Resources    int               `json:"resources"`
	Absent       map[string]string `json:"absent"`
	Warnings     []string          `json:"warnings"`
	BuiltinAdded bool              `json:"builtin_added"`
}

func (r checkedDescriptions) writeText(w io.Writer) {
	fmt.Fprintf(w, "%d calls, %d resources", r.Calls, r.Resources)
	if r.BuiltinAdded {
		fmt.Fprint(w, ", counting the built-in descriptions that these depend on")
	}
	fmt.Fprintln(w)
	if r.Automatic > 0 {
		fmt.Fprintf(w, "%d of the calls are marked automatic\n", r.Automatic)
	}
	if len(r.Absent) > 0 {
		fmt.Fprintf(w, "%d more are left out; 'quern describe list --absent' says why\n", len(r.Absent))
	}
}

func newDescribeList(out *output) *cobra.Command {
	var dirs []string
	var absent bool
	cmd := &cobra.Command{
		Use:   "list [PATTERN]",
		Short: "List the described calls",
		Long:  "List the described calls. A pattern matches a call's name, with or without its variant; * stands for anything.",
		Example: "  quern describe list\n  quern describe list 'ioctl$TIOC*'\n" +
			"  quern describe list --descriptions ./my-descriptions --absent",
		Args: cobra.MaximumNArgs(1),
		RunE: func(_ *cobra.Command, args []string) error {
			pattern := append(args, "*")[0]
			if _, err := path.Match(pattern, ""); err != nil {
				return userinput.Errorf("%s: %w", pattern, err)
			}
			target, err := loadTarget(dirs)
			if err != nil {
				return err
			}
			return out.print(listCalls(target, pattern, absent))
		},
	}
	cmd.Flags().StringArrayVar(&dirs, "descriptions", nil, "`directory` of descriptions, or 'builtin' (repeatable; default: builtin)")
	cmd.Flags().BoolVar(&absent, "absent", false, "list the calls that are left out instead, and why")
	return cmd
}

type listedCalls struct {
	Calls   []string          `json:"calls"`
	Reasons map[string]string `json:"reasons,omitempty"`
}

func listCalls(target *syzlang.Target, pattern string, absent bool) listedCalls {
	r := listedCalls{Calls: []string{}, Reasons: map[string]string{}}
	matches := func(name string) bool {
		base, _, _ := strings.Cut(name, "$")
		whole, _ := path.Match(pattern, name) // the pattern has been checked
		part, _ := path.Match(pattern, base)
		return whole || part
	}
	for _, call := range target.Calls {
		if !absent && matches(call.Name) {
			r.Calls = append(r.Calls, call.Name)
		}
	}
	for name, reason := range target.Absent {
		if absent && matches(name) {
			r.Calls, r.Reasons[name] = append(r.Calls, name), reason
		}
	}
	slices.Sort(r.Calls)
	return r
}

func (r listedCalls) writeText(w io.Writer) {
	for _, name := range r.Calls {
		if reason, ok := r.Reasons[name]; ok {
			name += ": " + reason
		}
		fmt.Fprintln(w, name)
	}
}

func newDescribeExtract(out *output) *cobra.Command {
	var kernelDir, sourceDir string
	cmd := &cobra.Command{
		Use:   "extract DIR [FILE...]",
		Short: "Get the constants of descriptions from a kernel's headers",
		Long: "Write FILE.txt.const beside each description in DIR, or beside those named. The values come from\n" +
			"compiling against the kernel's headers; nothing is run, and the kernel tree is not written to.",
		Example: "  quern describe extract ./my-descriptions --kernel ~/linux/build\n" +
			"  quern describe extract ./my-descriptions dev_foo.txt --source ~/linux",
		Args: cobra.MinimumNArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			if kernelDir != "" && sourceDir != "" {
				return userinput.Errorf("give --kernel or --source, not both")
			}
			return extractConstants(cmd.Context(), out, args[0], args[1:], kernelDir+sourceDir)
		},
	}
	cmd.Flags().StringVar(&kernelDir, "kernel", "", "`directory` where a kernel was built (default: the kernel that 'quern fuzz' would use)")
	cmd.Flags().StringVar(&sourceDir, "source", "", "kernel source `tree`, which need not be built")
	return cmd
}

func extractConstants(ctx context.Context, out *output, dir string, names []string, kernelDir string) error {
	if _, err := descriptionDir(dir); err != nil {
		return err
	}
	wants, _, err := orWithBuiltin(func(builtin ...syzlang.Source) ([]syzlang.Wants, error) {
		return extract.Select(dir, names, builtin...)
	})
	if err != nil {
		return err
	}
	return withHeaders(ctx, out, kernelDir, func(tree extract.Tree) error {
		results, err := extract.Run(ctx, tree, dir, wants)
		for _, r := range results {
			for _, u := range r.Undefined {
				out.note(strings.TrimSuffix(fmt.Sprintf("%s: %s is undefined: %s", r.File, u.Name, u.Reason), ": "))
			}
		}
		if err != nil {
			return err
		}
		return out.print(extractedConstants{results})
	})
}

// withHeaders opens a kernel's headers, or the default kernel's, generating them for the while if need be.
func withHeaders(ctx context.Context, out *output, kernelDir string, use func(extract.Tree) error) error {
	if kernelDir == "" {
		k, err := resolveKernel(ctx, out, "")
		if err != nil {
			return err
		}
		defer runtime.KeepAlive(k) // it keeps the cache from pruning its directory
		kernelDir = k.Dir
	}
	tree, err := extract.OpenTree(kernelDir)
	if errors.Is(err, extract.ErrUnprepared) {
		var objects string
		if objects, err = os.MkdirTemp("", "quern-headers-"); err != nil {
			return err
		}
		defer func() { _ = os.RemoveAll(objects) }()
		out.note("Generating the headers of " + kernelDir)
		tree, err = extract.Prepare(ctx, kernelDir, objects)
	}
	if err != nil {
		return err
	}
	return use(tree)
}

type extractedConstants struct {
	Files []extract.Result `json:"files"`
}

func (r extractedConstants) writeText(w io.Writer) {
	for _, f := range r.Files {
		fmt.Fprintf(w, "%s: %d constants, %d undefined\n", f.File, f.Constants, len(f.Undefined))
	}
}
