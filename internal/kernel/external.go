package kernel

import (
	"bytes"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"runtime"
	"slices"
	"strconv"
	"strings"

	"github.com/google/renameio/v2"

	"github.com/quern-fuzz/quern/internal/userinput"
)

// ModuleRoot stands for Module.Source in what Quern builds, so that equal code has an equal build id.
const ModuleRoot = "/module"

// The limits of a directory of out-of-tree source.
const (
	maxExternalFiles = 20_000
	maxExternalBytes = 256 << 20
)

// externalProduct matches what a build of the user's own has left among the source.
var externalProduct = regexp.MustCompile(`\.(o|ko|mod|mod\.c|cmd|o\.d)$|^(modules\.order|Module\.symvers)$`)

// buildExternal builds a copy of out-of-tree source in the cache, unless it has, and returns the copy and its .ko files.
func (k *Kernel) buildExternal(ctx context.Context, dir string, exports []string, progress Progress) (built string, files []string, err error) {
	switch {
	case IsSourceTree(dir):
		return "", nil, userinput.Errorf("%s is a whole kernel tree; give it as --kernel, and the name of its module as --module", dir)
	case !exists(filepath.Join(dir, "Kbuild")) && !exists(filepath.Join(dir, "Makefile")):
		return "", nil, userinput.Errorf("%s has no Kbuild or Makefile; one line will do, such as 'obj-m := driver.o'", dir)
	case k.Source == "" || k.Objects == "":
		return "", nil, userinput.Errorf("cannot build %s: the source or the generated headers of the kernel in %s are missing", dir, k.Dir)
	case !exists(filepath.Join(k.Dir, exportList)):
		return "", nil, userinput.Errorf("cannot build %s: the kernel in %s has no %s; %s", dir, k.Dir, exportList, k.howToBuildModules())
	}
	source := externalSource{files: map[string]externalFile{}}
	if err := source.read(dir, "."); err != nil {
		return "", nil, userinput.Bad(err)
	}
	symvers, err := os.ReadFile(filepath.Join(k.Dir, exportList))
	if err != nil {
		return "", nil, err
	}
	key := keyOf(append([]string{k.Dir, k.BuildID, string(symvers), source.digest()}, exports...)...)
	entry, err := moduleShelf.hold(ctx, key, func() { progress.Step("Waiting for another build of " + dir) })
	if err != nil {
		return "", nil, err
	}
	defer entry.release()
	built, seal := filepath.Join(entry.dir, "source"), filepath.Join(entry.dir, "built")
	if files, err = externalModules(built); err == nil && holds(seal, key) {
		return built, files, nil
	}
	progress.Step("Building " + dir)
	if err := moduleShelf.prune(); err != nil {
		progress.Note("Cannot prune the cache: " + err.Error())
	}
	if err := errors.Join(os.RemoveAll(seal), awaitGuard(ctx, filepath.Join(entry.dir, "running")), discard(built), source.write(built)); err != nil {
		return "", nil, err
	}
	if err := k.makeExternal(ctx, dir, built, exports); err != nil {
		return "", nil, err
	}
	if files, err = externalModules(built); err != nil {
		return "", nil, userinput.Errorf("%s: %w", dir, err)
	}
	return built, files, renameio.WriteFile(seal, []byte(key), 0o644)
}

func externalModules(built string) ([]string, error) {
	files, _ := listModules(built, moduleList) // no list is an empty one
	for i, file := range files {
		if !filepath.IsAbs(file) {
			files[i] = filepath.Join(built, file)
		}
	}
	if len(files) == 0 || slices.ContainsFunc(files, func(file string) bool { return !exists(file) }) {
		return nil, errors.New("make built no module; the Kbuild or Makefile needs a line such as 'obj-m := driver.o'")
	}
	return files, nil
}

func (k *Kernel) makeExternal(ctx context.Context, dir, built string, exports []string) error {
	for _, path := range []string{k.Source, k.Objects, built} {
		if i := strings.IndexAny(path, unsafeForMake); i >= 0 {
			return userinput.Errorf("make cannot build a module with %s, because of the %q", path, path[i])
		}
	}
	// Of two maps that fit, the later counts.
	paths := fmt.Sprintf("-ffile-prefix-map=%s=. -ffile-prefix-map=%s=. -ffile-prefix-map=%s=%s", k.Objects, k.Source, built, ModuleRoot)
	cmd := exec.Command("make", "-C", k.Source, "M="+built, "-j"+strconv.Itoa(runtime.GOMAXPROCS(0)), "ARCH="+makeArch,
		"CC="+k.compiler(), "KCFLAGS="+paths, "KAFLAGS="+paths, "KBUILD_EXTRA_SYMBOLS="+strings.Join(exports, " "), allModules)
	if k.Objects != k.Source {
		cmd.Args = append(cmd.Args, "O="+k.Objects)
	}
	if k.Config.Has("LD_IS_LLD") {
		cmd.Args = append(cmd.Args, "LLVM=1")
	}
	if !k.Config.Has("KCOV_INSTRUMENT_ALL") {
		cmd.Args = append(cmd.Args, "KCOV_INSTRUMENT=y")
	}
	// Makefiles of drivers often find their headers through PWD.
	cmd.Dir, cmd.Env = built, append(toolEnvironment(), "PWD="+built)
	var output bytes.Buffer
	cmd.Stdout, cmd.Stderr = &output, &output
	if err := runGuarded(ctx, cmd, filepath.Join(filepath.Dir(built), "running")); err != nil {
		return explainFailure(ctx, dir+" does not build", err, strings.NewReplacer(built, dir, k.Source+"/", "").Replace(output.String()))
	}
	return nil
}

// compiler returns the one that built the kernel, or the nearest that is installed.
func (k *Kernel) compiler() string {
	m, _ := readManifest(k.Dir) // a kernel of the user's has none
	named, _, _ := strings.Cut(strings.Trim(k.Config["CC_VERSION_TEXT"], `"`), " ")
	for _, name := range []string{m.CompilerPath, filepath.Base(named)} {
		if path, err := exec.LookPath(name); err == nil && !strings.ContainsAny(path, unsafeForMake) {
			return path
		}
	}
	if k.Config.Has("CC_IS_CLANG") {
		return "clang"
	}
	return "gcc"
}

// externalSource is a directory as it was at one moment, with its links followed.
type externalSource struct {
	files         map[string]externalFile
	entries, size int
}

type externalFile struct {
	data []byte
	mode fs.FileMode
}

func (s *externalSource) read(root, rel string) error {
	entries, err := os.ReadDir(filepath.Join(root, rel))
	if err != nil {
		return err
	}
	for _, e := range entries {
		rel := filepath.Join(rel, e.Name())
		path := filepath.Join(root, rel)
		info, err := os.Stat(path)
		// A link may lead nowhere. Work directories, exported findings and kernels are no part of a driver.
		if err != nil || e.Name() == ".git" || externalProduct.MatchString(e.Name()) || info.IsDir() && isOurs(path) {
			continue
		}
		if s.entries, s.size = s.entries+1, s.size+int(info.Size()); s.entries > maxExternalFiles || s.size > maxExternalBytes {
			return fmt.Errorf("%s has more than %d files or %d MB, which is too much for a module's source", root, maxExternalFiles, maxExternalBytes>>20)
		}
		if info.IsDir() {
			err = s.read(root, rel)
		} else if info.Mode().IsRegular() {
			file := externalFile{mode: info.Mode().Perm() | 0o600}
			file.data, err = os.ReadFile(path)
			s.files[rel] = file
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func isOurs(dir string) bool {
	return exists(filepath.Join(dir, "quern.db")) || exists(filepath.Join(dir, "report.eml")) || IsSourceTree(dir)
}

func (s *externalSource) digest() string {
	hash := sha256.New()
	for _, rel := range slices.Sorted(maps.Keys(s.files)) {
		fmt.Fprintf(hash, "%q %v %x\n", rel, s.files[rel].mode, sha256.Sum256(s.files[rel].data))
	}
	return string(hash.Sum(nil))
}

func (s *externalSource) write(dir string) error {
	for rel, file := range s.files {
		name := filepath.Join(dir, rel)
		if err := withParents(name, func() error { return os.WriteFile(name, file.data, file.mode) }); err != nil {
			return err
		}
	}
	return nil
}
