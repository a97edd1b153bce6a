package kernel

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"

	"github.com/quern-fuzz/quern/internal/userinput"
)

// Tool is a program or a header that building a kernel needs.
type Tool struct {
	Name    string
	Package string // that provides it on Debian and Ubuntu
	Err     error  // nil if it is installed
}

// Tools checks what a build of the default kernel needs.
func Tools() []Tool {
	tools := checkTools("make", "gcc", "ld", "flex", "bison", "bc", "tar", "xz", "gzip", "lz4")
	if checkTools("gcc")[0].Err != nil {
		return tools // headers are looked for by the compiler
	}
	return append(tools, checkTools("stdio.h", "gelf.h")...)
}

// toolsFor checks what only some configurations need.
func toolsFor(c Config) []Tool {
	var names []string
	if c.Has("SYSTEM_TRUSTED_KEYRING") || c.Has("MODULE_SIG_FORMAT") {
		names = append(names, "openssl/bio.h")
	}
	if c.Has("DEBUG_INFO_BTF") {
		names = append(names, "pahole")
	}
	return checkTools(names...)
}

// packages has the tools whose package is not named after them.
var packages = map[string]string{
	"ld":            "binutils",
	"xz":            "xz-utils",
	"lbzip2":        "bzip2",
	"pahole":        "dwarves",
	"stdio.h":       "libc6-dev",
	"gelf.h":        "libelf-dev",
	"openssl/bio.h": "libssl-dev",
}

func packageOf(tool string) string { return cmp.Or(packages[tool], tool) }

func checkTools(names ...string) []Tool {
	tools := make([]Tool, len(names))
	for i, name := range names {
		tools[i] = Tool{Name: name, Package: packageOf(name)}
		if strings.HasSuffix(name, ".h") {
			cmd := exec.Command("gcc", "-E", "-include", name, "-x", "c", os.DevNull)
			if cmd.Env = toolEnvironment(); cmd.Run() != nil {
				tools[i].Err = errors.New("gcc does not find it")
			}
		} else if _, err := exec.LookPath(name); err != nil {
			tools[i].Err = errors.New("not found in PATH")
		}
	}
	return tools
}

// requireTools names all that is missing at once.
func requireTools(tools []Tool) error {
	var names, install []string
	for _, t := range tools {
		if t.Err != nil {
			names, install = append(names, t.Name), append(install, t.Package)
		}
	}
	if names == nil {
		return nil
	}
	return fmt.Errorf("building the kernel needs %s; install the packages: %s",
		strings.Join(names, ", "), strings.Join(install, " "))
}

type compiler struct{ path, version string }

func findCompiler(ctx context.Context, name string) (compiler, error) {
	path, err := exec.LookPath(name)
	if err != nil && (name == "gcc" || name == "clang") {
		return compiler{}, requireTools(append(checkTools(name), missingBesides(name)...))
	}
	if err == nil {
		path, err = filepath.Abs(path)
	}
	if err != nil {
		return compiler{}, userinput.Errorf("no compiler %q; want gcc, clang or the path of one", name)
	}
	ask := func(flag string) string {
		cmd := exec.CommandContext(ctx, path, flag)
		cmd.Env = toolEnvironment()
		output, _ := cmd.Output() // the answer is judged instead
		first, _, _ := strings.Cut(string(output), "\n")
		return first
	}
	if machine := ask("-dumpmachine"); !strings.HasPrefix(machine, makeArch) {
		return compiler{}, userinput.Errorf("%s is not a gcc or clang for x86-64: -dumpmachine gave %q", path, machine)
	}
	return compiler{path, ask("--version")}, nil
}

// missingBesides lets a machine without a compiler hear of all that it lacks in one message.
func missingBesides(name string) []Tool {
	var others []Tool
	for _, t := range Tools() {
		if t.Name != name {
			others = append(others, t)
		}
	}
	return others
}
