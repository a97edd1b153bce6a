// Package kerneltest writes a tiny tree that builds as a kernel does, for tests of building.
// What it builds does not boot.
package kerneltest

import (
	"os"
	"os/exec"
	"path/filepath"
	"testing"
)

// makefile has the targets and the habits of Kbuild that Quern relies on. It refuses a tree with a
// build in it, records a command after its target, and drops the options that Kconfig lists.
const makefile = `O ?= .
objects := $(patsubst %.c,$(O)/%.o,$(wildcard init/*.c mm/*.c))

tinyconfig:
	@echo CONFIG_TINY=y > $(O)/.config

olddefconfig:
	@grep -v -f Kconfig $(O)/.config > $(O)/.config.new; mv $(O)/.config.new $(O)/.config

$(O)/%.o: %.c
	@echo '  CC      $*.o'
	@mkdir -p $(@D)
	@if [ -f scripts/hook ]; then sh scripts/hook $@; fi
	@$(CC) $(KCFLAGS) -g -c -o $@ $(CURDIR)/$<
	@echo cc > $(@D)/.$(@F).cmd

bzImage: $(objects)
	@[ $(O) = . ] || [ ! -e .config -a ! -e include/generated -a ! -e mm/table.h -a ! -e mm/slab.o ]
	@cd $(O) && mkdir -p include/generated include/config arch/x86/boot arch/x86/include/generated
	@$(CC) -nostdlib -static -Wl,--build-id,-e,start_kernel -o $(O)/vmlinux $(objects)
	@cd $(O) && cp vmlinux arch/x86/boot/bzImage && touch System.map include/generated/autoconf.h
	@mkdir -p $(O)/mm && touch $(O)/mm/table.h && echo 6.12.0-tiny > $(O)/include/config/kernel.release
	@[ $(O) = . ] || ln -sfn $(CURDIR) $(O)/source

modules_prepare: bzImage
	@cd $(O) && mkdir -p scripts/mod && touch scripts/mod/modpost scripts/mod/modpost.o && echo vmlinux > vmlinux.symvers

modules: modules_prepare
	@cd $(O) && echo mm/extra.o > modules.order && touch mm/extra.ko && echo all > Module.symvers
`

// Slab is the content of mm/slab.c.
const Slab = "/* slab */\nint one = 1;\nint two = 2;\nconst char slab[] = \"plain slab\";\nint three = 3;\nint four = 4;\n"

// Tree writes a source tree in a new directory. Its olddefconfig drops CONFIG_UNKNOWN.
func Tree(t testing.TB) string {
	t.Helper()
	dir := filepath.Join(t.TempDir(), "linux")
	for name, text := range map[string]string{
		"Makefile":                 makefile,
		"Kbuild":                   "obj-y += init/ mm/\n",
		"Kconfig":                  "CONFIG_UNKNOWN\n",
		"README":                   "A tiny tree.\n",
		"arch/x86/boot/.gitignore": "bzImage\n",
		"include/mm.h":             "extern int one;\n",
		"init/Makefile":            "obj-y += main.o\n",
		"init/main.c":              "void start_kernel(void) {}\n",
		"mm/.gitignore":            "/table.h\n",
		"mm/Makefile":              "obj-y += slab.o \\\n\tpage.o\nobj-$(CONFIG_UNKNOWN) += unknown.o\nunknown-y := part.o\n",
		"mm/part.S":                "",
		"mm/slab.c":                Slab,
		"mm/page.c":                "const char page[] = \"plain page\";\n",
		"scripts/present":          "",
	} {
		Write(t, filepath.Join(dir, name), text)
	}
	if err := os.Symlink("../include", filepath.Join(dir, "scripts/include")); err != nil {
		t.Fatal(err)
	}
	return dir
}

// Write writes a file and its directories, and returns its path.
func Write(t testing.TB, path, text string) string {
	t.Helper()
	if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
		t.Fatal(err)
	}
	if err := os.WriteFile(path, []byte(text), 0o644); err != nil {
		t.Fatal(err)
	}
	return path
}

// BuildInPlace builds a tree as its user would, with the given .config, in dir or with dir ".".
func BuildInPlace(t testing.TB, tree, dir, config string) {
	t.Helper()
	objects := dir
	if dir == "." {
		objects = tree
	}
	Write(t, filepath.Join(objects, ".config"), config)
	if output, err := exec.Command("make", "-C", tree, "O="+dir, "bzImage").CombinedOutput(); err != nil {
		t.Fatalf("make: %v\n%s", err, output)
	}
}
