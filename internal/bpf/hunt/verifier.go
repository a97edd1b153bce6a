package hunt

import (
	"errors"

	"github.com/quern-fuzz/quern/internal/cover"
	"github.com/quern-fuzz/quern/internal/symbols"
)

// VerifierFile is the source whose coverage guides a hunt.
const VerifierFile = "kernel/bpf/verifier.c"

// VerifierBlocks returns the blocks that have code of VerifierFile.
func VerifierBlocks(vmlinux string) (cover.Set[cover.Block], error) {
	code, err := symbols.OpenCode(vmlinux, 0)
	if err != nil {
		return nil, err
	}
	var blocks []cover.Block
	for _, use := range code.Lines(func(file string) bool { return file == VerifierFile }) {
		for _, sites := range [][]uint64{use.Sure, use.Maybe} {
			for _, site := range sites {
				blocks = append(blocks, cover.Block(site-cover.KernelBase))
			}
		}
	}
	if len(blocks) == 0 {
		return nil, errors.New("it has no blocks of " + VerifierFile)
	}
	return cover.NewSet(blocks), nil
}
