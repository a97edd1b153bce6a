package main

import (
	"context"
	"debug/elf"
	"fmt"
	"io"
	"strconv"

	"al.essio.dev/pkg/shellescape"

	"github.com/quern-fuzz/quern/internal/kernel"
	"github.com/quern-fuzz/quern/internal/symbols"
	"github.com/quern-fuzz/quern/internal/vm"
)

type heldVM struct {
	Socket  string   `json:"socket"`
	Command []string `json:"command"`
}

func (r *reproCommand) debug(ctx context.Context, sub *subject) error {
	if err := sub.needReproducer(); err != nil {
		return err
	}
	cfg, err := r.vmFor(ctx, sub)
	if err != nil {
		return err
	}
	pool, err := vm.NewPool(ctx, cfg)
	if err != nil {
		return err
	}
	source := sub.C
	if source == nil {
		r.out.note("The program is run as C, which has not been tried")
		if source, err = sub.WriteC(sub.Case(sub.target).InC(cfg.Kernel.Release)); err != nil {
			return err
		}
	}
	var starts []uint64
	if function := sub.Function(); function != "" {
		if starts, err = entries(cfg, function); err != nil {
			return err
		}
	}
	var printErr error
	err = pool.Hold(ctx, source, r.out, func(socket string, placed vm.Placement) {
		held := heldVM{Socket: socket, Command: []string{"gdb", cfg.Kernel.Vmlinux}}
		if cfg.Kernel.Source != "" {
			held.Command = append(held.Command, "-d", cfg.Kernel.Source)
		}
		for _, m := range cfg.Modules {
			held.Command = append(held.Command, moduleForGDB(m, placed[m.Name])...)
		}
		held.Command = append(held.Command, "-ex", "target remote "+socket, "-ex", "hbreak panic")
		if len(starts) > 0 {
			held.Command = append(held.Command, "-ex", fmt.Sprintf("hbreak *%#x", placed.Address(cfg.Modules, starts[0])))
		}
		printErr = r.out.print(held)
	})
	if err != nil {
		return sub.explain(err)
	}
	return printErr
}

// moduleForGDB returns the arguments that give gdb the code of a module, and its source.
func moduleForGDB(m kernel.Module, base uint64) []string {
	f, err := elf.Open(m.File)
	if err != nil {
		return nil // it has just been built over, and gdb does without
	}
	defer f.Close()
	size := symbols.PlaceModule(f, base)
	add := "add-symbol-file " + strconv.Quote(m.File)
	for _, s := range f.Sections {
		if s.Size > 0 && s.Addr-base < size {
			add += fmt.Sprintf(" -s %q %#x", s.Name, s.Addr)
		}
	}
	args := []string{"-ex", "with confirm off -- " + add}
	if m.Source != "" {
		args = append(args, "-d", m.Source)
	}
	return args
}

func (h heldVM) writeText(w io.Writer) {
	fmt.Fprintf(w, "The VM is stopped just before the reproducer. In another terminal, run this, and then 'continue':\n\n  %s\n\n"+
		"It stops at the function that crashed, and at the panic. Its console follows. Ctrl-C ends it.\n", shellescape.QuoteCommand(h.Command))
}
