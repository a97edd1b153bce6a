package main

import (
	"errors"
	"io/fs"
	"os"

	"github.com/spf13/cobra"

	"github.com/quern-fuzz/quern/internal/config"
)

func (s *settings) load(cmd *cobra.Command) error {
	if s.file == "" {
		if _, err := os.Stat(config.DefaultFile); errors.Is(err, fs.ErrNotExist) {
			return nil
		}
		s.file = config.DefaultFile
	}
	merged, err := config.Load(s.file)
	if err != nil {
		return err
	}
	for name, override := range s.overrides {
		if cmd.Flags().Changed(name) {
			override(&merged)
		}
	}
	s.Config = merged
	return nil
}
