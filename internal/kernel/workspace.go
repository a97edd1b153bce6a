package kernel

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"os/exec"
	"path"
	"path/filepath"
	"strconv"
	"strings"

	"github.com/google/renameio/v2"

	"github.com/quern-fuzz/quern/internal/userinput"
)

// A workspace is our copy of a source and the objects made from it, for one configuration and
// compiler. Builds that differ only in patches or edits share it, so make redoes only those.
type workspace struct {
	dir, source, objects string
	compiler             compiler
	jobs                 int
	environment          []string // added to make's
}

// unsafeForMake has the characters that Kbuild cannot take in the path of a tree or a compiler.
const unsafeForMake = " \t\n:;#$%=,&|<>()*?[]'\"`\\"

func newWorkspace(dir string, cc compiler, jobs int) (*workspace, error) {
	dir, err := filepath.EvalSymlinks(dir) // as make will, whose paths we map
	if err != nil {
		return nil, err
	}
	if i := strings.IndexAny(dir, unsafeForMake); i >= 0 {
		return nil, fmt.Errorf("the kernel cannot be built in %s, because of the %q; set QUERN_CACHE to a plainer path", dir, dir[i])
	}
	if i := strings.IndexAny(cc.path, unsafeForMake); i >= 0 {
		return nil, userinput.Errorf("make cannot run the compiler %s, because of the %q", cc.path, cc.path[i])
	}
	return &workspace{dir, filepath.Join(dir, "src"), filepath.Join(dir, "obj"), cc, jobs, nil}, nil
}

func (w *workspace) logPath() string    { return filepath.Join(w.dir, "build.log") }
func (w *workspace) configPath() string { return filepath.Join(w.objects, ".config") }

// runningPath exists from the start of a make until one succeeds.
func (w *workspace) runningPath() string { return filepath.Join(w.dir, "running") }

// make runs targets, which spaces separate, and calls onObject for each file that is compiled.
func (w *workspace) make(ctx context.Context, target string, onObject func()) error {
	log, err := os.OpenFile(w.logPath(), os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o644)
	if err != nil {
		return err
	}
	defer log.Close()
	// Debug information names files relative to the tree, and nothing records who built it or when.
	// So paths fit the published source, and equal inputs give an equal build id.
	relative := fmt.Sprintf("-fdebug-prefix-map=%s=. -fdebug-prefix-map=%s=.", w.source, w.objects)
	cmd := exec.Command("make", "-C", w.source, "O="+w.objects, "-j"+strconv.Itoa(w.jobs),
		"ARCH="+makeArch, "CC="+w.compiler.path, "KCFLAGS="+relative, "KAFLAGS="+relative)
	cmd.Args = append(cmd.Args, strings.Fields(target)...)
	cmd.Env = append(toolEnvironment(), "KBUILD_BUILD_USER=quern", "KBUILD_BUILD_HOST=quern",
		"KBUILD_BUILD_VERSION=1", "KBUILD_BUILD_TIMESTAMP=Thu Jan  1 00:00:00 UTC 1970")
	cmd.Env = append(cmd.Env, w.environment...)
	output := &makeOutput{onObject: onObject}
	cmd.Stdout = io.MultiWriter(output, log)
	cmd.Stderr = cmd.Stdout
	if err := runGuarded(ctx, cmd, w.runningPath()); err != nil {
		// A log that cannot be written ends make with SIGPIPE, which hides the cause.
		if _, logErr := fmt.Fprintf(log, "make %s: %v\n", target, err); logErr != nil {
			return logErr
		}
		text := strings.ReplaceAll(output.text.String(), w.source+"/", "")
		return fmt.Errorf("%w\nThe whole log is %s", explainFailure(ctx, "make "+target+" failed", err, text), w.logPath())
	}
	return os.Remove(w.runningPath())
}

// makeOutput collects what make prints, and notices the lines of compiled files.
type makeOutput struct {
	text     bytes.Buffer
	scanned  int
	onObject func()
}

func (o *makeOutput) Write(p []byte) (int, error) {
	o.text.Write(p)
	for {
		line, _, whole := bytes.Cut(o.text.Bytes()[o.scanned:], []byte("\n"))
		if !whole {
			return len(p), nil
		}
		o.scanned += len(line) + 1
		if bytes.HasPrefix(line, []byte("  CC ")) || bytes.HasPrefix(line, []byte("  AS  ")) {
			o.onObject()
		}
	}
}

// mend removes what an unfinished make may have half written, which would look up to date. Kbuild
// records a command in .NAME.cmd after it has made NAME, and makes again whatever has no record.
func (w *workspace) mend(ctx context.Context) error {
	if !exists(w.runningPath()) {
		return nil
	}
	if err := awaitGuard(ctx, w.runningPath()); err != nil || !exists(w.objects) {
		return err
	}
	return filepath.WalkDir(w.objects, func(record string, e fs.DirEntry, err error) error {
		if errors.Is(err, fs.ErrNotExist) {
			return nil
		}
		if err != nil || !matchGlob(".?*.cmd", e.Name()) {
			return err
		}
		target := filepath.Join(filepath.Dir(record), strings.TrimSuffix(e.Name()[1:], ".cmd"))
		text, err := os.ReadFile(record)
		if err != nil || bytes.HasSuffix(text, []byte("\n")) && !newer(target, record) {
			return err
		}
		return errors.Join(os.RemoveAll(target), os.Remove(record))
	})
}

// newer reports whether both files exist, and a was modified after b.
func newer(a, b string) bool {
	infoA, errA := os.Stat(a)
	infoB, errB := os.Stat(b)
	return errA == nil && errB == nil && infoA.ModTime().After(infoB.ModTime())
}

// shapesConfig reports whether a change to a file can change what a recipe gives.
func shapesConfig(rel string) bool {
	return rel == "Makefile" || strings.HasPrefix(rel, "scripts/") ||
		strings.HasPrefix(path.Base(rel), "Kconfig") || strings.HasSuffix(rel, ".config")
}

// configure makes the .config, unless it was made from the same Kconfig files.
func (w *workspace) configure(ctx context.Context, r recipe, files index) (Config, error) {
	seal, digest := filepath.Join(w.dir, "configured"), files.digest(shapesConfig)+r.light.String()
	if !holds(seal, digest) || !exists(w.configPath()) {
		if err := errors.Join(os.RemoveAll(seal), os.MkdirAll(w.objects, 0o755)); err != nil {
			return nil, err
		}
		if err := w.writeConfig(ctx, r); err != nil {
			return nil, err
		}
		if err := renameio.WriteFile(seal, []byte(digest), 0o644); err != nil {
			return nil, err
		}
	}
	got, err := readSettings(w.configPath())
	return got.config(), err
}

func (w *workspace) writeConfig(ctx context.Context, r recipe) error {
	start := r.whole
	if start == nil {
		err := w.make(ctx, "tinyconfig", func() {})
		if err != nil {
			return err
		}
		if start, err = readSettings(w.configPath()); err != nil {
			return err
		}
	}
	if err := renameio.WriteFile(w.configPath(), []byte(merge(start, r.asked, r.light).String()), 0o644); err != nil {
		return err
	}
	return w.make(ctx, "olddefconfig", func() {})
}
