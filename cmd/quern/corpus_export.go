package main

import (
	"fmt"
	"io"
	"os"
	"path/filepath"

	"github.com/spf13/cobra"

	"github.com/quern-fuzz/quern/internal/store"
	"github.com/quern-fuzz/quern/internal/syzcompat"
	"github.com/quern-fuzz/quern/internal/userinput"
	"github.com/quern-fuzz/quern/prog"
)

type exportedCorpus struct {
	Programs int    `json:"programs"`
	Path     string `json:"path"`
}

func newCorpusExport(out *output) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "export DEST",
		Short: "Write the inputs as a corpus.db or a folder",
		Long: "Write every input. A destination that ends in .db becomes a corpus.db that syzkaller opens.\n" +
			"Any other is a folder, which gets a file for each program, named by its hash.",
		Example: "  quern corpus export corpus.db\n  quern corpus export programs/ --workdir ~/fuzz/linux",
		Args:    cobra.ExactArgs(1),
	}
	s := newSettings(cmd)
	s.addWorkdir(cmd)
	force := cmd.Flags().Bool("force", false, "replace a corpus.db that exists")
	cmd.RunE = s.withStore(func(_ *cobra.Command, args []string, db *store.Store) error {
		corpus, err := db.Corpus(store.Fuzz, "")
		if err != nil {
			return err
		}
		programs, discarded := make([][]byte, len(corpus.Inputs)), 0
		for i, in := range corpus.Inputs {
			if programs[i] = in.Text; syzcompat.ManagerDiscards(in.Text) {
				discarded++
			}
		}
		if dest := args[0]; filepath.Ext(dest) != ".db" {
			err = exportFolder(dest, programs)
		} else if err = exportCorpusDB(dest, programs, *force); err == nil && discarded > 0 {
			out.note(fmt.Sprintf("syz-manager will discard %s with more than %d calls, or with fail_nth", counted(discarded, "program"), syzcompat.ManagerCalls))
		}
		if err != nil {
			return err
		}
		return out.print(exportedCorpus{len(programs), args[0]})
	})
	return cmd
}

func exportCorpusDB(path string, programs [][]byte, force bool) error {
	switch info, err := os.Stat(path); {
	case filepath.Base(path) == store.File:
		return userinput.Errorf("%s is the name of Quern's own store; name another file", path)
	case err == nil && !info.Mode().IsRegular():
		return userinput.Errorf("%s is not a regular file", path)
	case err == nil && !force:
		return userinput.Errorf("%s exists; to keep its programs, import it first, and then replace it with --force", path)
	}
	if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
		return userinput.Bad(err)
	}
	return syzcompat.WriteCorpus(path, programs)
}

func exportFolder(dir string, programs [][]byte) error {
	db := filepath.Join(dir, syzcompat.CorpusFile)
	if _, err := os.Stat(db); err == nil {
		return userinput.Errorf("%s is syzkaller's work directory; name %s, or another folder", dir, db)
	}
	if err := os.MkdirAll(dir, 0o755); err != nil {
		return userinput.Bad(err)
	}
	for _, text := range programs {
		if err := os.WriteFile(filepath.Join(dir, prog.Hash(text)), text, 0o644); err != nil {
			return err
		}
	}
	return nil
}

func (e exportedCorpus) writeText(w io.Writer) {
	fmt.Fprintf(w, "Exported %s to %s\n", counted(e.Programs, "program"), e.Path)
}
