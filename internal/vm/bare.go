package vm

import (
	"context"
	"fmt"

	"github.com/quern-fuzz/quern/guest"
)

// RunBare boots one VM with another init than the executor, on the accelerator that cfg names, and
// passes each console line to read until that returns false.
func RunBare(ctx context.Context, cfg Config, init guest.Program, read func(line []byte) bool) error {
	p, err := newPool(ctx, cfg, init)
	if err != nil {
		return err
	}
	done := make(chan struct{})
	reading := true
	con := &console{name: string(init), debug: cfg.Debug, watch: func(line []byte) bool {
		if reading {
			if reading = read(line); !reading {
				close(done)
			}
		}
		return false
	}}
	q, err := p.cfg.start(cfg.Accel, p.initramfs, con)
	if err != nil {
		return err
	}
	defer q.close()
	select {
	case <-done:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	case <-q.exited:
		return fmt.Errorf("the VM ended early, after printing:\n%s", Printable(string(con.text())))
	}
}
