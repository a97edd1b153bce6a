package main

import (
	"errors"
	"io/fs"
	"os"

	"github.com/spf13/cobra"

	"github.com/quern-fuzz/quern/internal/config"
	"github.com/quern-fuzz/quern/internal/syzcompat"
	"github.com/quern-fuzz/quern/internal/userinput"
	"github.com/quern-fuzz/quern/internal/vm"
)

func (s *settings) load(cmd *cobra.Command) error {
	if s.file == "" {
		if _, err := os.Stat(config.DefaultFile); errors.Is(err, fs.ErrNotExist) {
			return nil
		}
		s.file = config.DefaultFile
	}
	merged, err := readConfig(cmd, s.file)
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

// readConfig takes a quern.toml, or a syzkaller manager's file.
func readConfig(cmd *cobra.Command, path string) (config.Config, error) {
	text, err := config.Read(path)
	if err != nil {
		return config.Config{}, err
	}
	if !syzcompat.IsManager(text) {
		return config.Decode(path, text)
	}
	manager, err := syzcompat.DecodeManager(path, text)
	if err != nil {
		return config.Config{}, err
	}
	cfg, notes, err := manager.Config(allowsDevice)
	// They are about VMs and campaigns, and would be noise to a command that has neither.
	if cmd.Flags().Lookup("accel") != nil {
		for _, note := range notes {
			cmd.PrintErrln(path + ": " + note)
		}
	}
	return cfg, err
}

func allowsDevice(spec string) bool {
	cfg := vm.Config{Count: 1, Devices: []string{spec}}
	return !userinput.IsBad(cfg.Complete())
}
