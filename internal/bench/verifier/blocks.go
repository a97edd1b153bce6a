package verifier

import (
	"github.com/quern-fuzz/quern/internal/bpf/hunt"
	"github.com/quern-fuzz/quern/internal/kernel"
	"github.com/quern-fuzz/quern/internal/store"
	"github.com/quern-fuzz/quern/internal/userinput"
)

// Blocks are those of the verifier.
type Blocks struct {
	Ratio   float64 `json:"ratio"`
	Reached int     `json:"blocks"`
	All     int     `json:"verifier_blocks"`
}

// BlocksOf counts those that the corpus of system calls in a work directory reaches on a kernel.
func BlocksOf(workdir string, k *kernel.Kernel) (Blocks, error) {
	db, err := store.Open(workdir)
	if err != nil {
		return Blocks{}, err
	}
	defer db.Close()
	corpus, err := db.Corpus(store.Fuzz, k.BuildID)
	if err != nil {
		return Blocks{}, err
	}
	if len(corpus.Blocks) == 0 {
		return Blocks{}, userinput.Errorf("%s has no campaign on the kernel in %s", workdir, k.Dir)
	}
	all, err := hunt.VerifierBlocks(k.Vmlinux)
	reached := len(all.Intersect(corpus.Blocks))
	return Blocks{float64(reached) / float64(len(all)), reached, len(all)}, err
}
