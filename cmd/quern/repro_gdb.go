package main

import (
	"context"
	"fmt"
	"io"

	"al.essio.dev/pkg/shellescape"

	"github.com/quern-fuzz/quern/internal/csource"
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
		if source, err = csource.Write(sub.Case(sub.target).InC(cfg.Kernel.Release)); err != nil {
			return err
		}
	}
	var entries []uint64
	if function := sub.Function(); function != "" {
		if entries, err = breakpoints(cfg.Kernel, function); err != nil {
			return err
		}
	}
	var printErr error
	err = pool.Hold(ctx, source, r.out, func(socket string, _ vm.Placement) {
		held := heldVM{Socket: socket, Command: []string{"gdb", cfg.Kernel.Vmlinux}}
		if cfg.Kernel.Source != "" {
			held.Command = append(held.Command, "-d", cfg.Kernel.Source)
		}
		held.Command = append(held.Command, "-ex", "target remote "+socket, "-ex", "hbreak panic")
		if len(entries) > 0 {
			held.Command = append(held.Command, "-ex", fmt.Sprintf("hbreak *%#x", entries[0]))
		}
		printErr = r.out.print(held)
	})
	if err != nil {
		return sub.explain(err)
	}
	return printErr
}

func (h heldVM) writeText(w io.Writer) {
	fmt.Fprintf(w, "The VM is stopped just before the reproducer. In another terminal, run this, and then 'continue':\n\n  %s\n\n"+
		"It stops at the function that crashed, and at the panic. Its console follows. Ctrl-C ends it.\n", shellescape.QuoteCommand(h.Command))
}
