package syzcompat

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"path/filepath"
	"regexp"
	"strings"

	"github.com/quern-fuzz/quern/internal/config"
	"github.com/quern-fuzz/quern/internal/userinput"
)

// Manager is a syz-manager's configuration, as far as Quern has a use for it. Its paths are absolute.
type Manager struct {
	Target          string    `json:"target"`
	Type            string    `json:"type"`
	HTTP            string    `json:"http"`
	Workdir         string    `json:"workdir"`
	Syzkaller       string    `json:"syzkaller"`
	KernelObj       string    `json:"kernel_obj"`
	KernelSrc       string    `json:"kernel_src"`
	Image           string    `json:"image"`
	Procs           int       `json:"procs"`
	Sandbox         string    `json:"sandbox"`
	Cover           bool      `json:"cover"`
	Reproduce       bool      `json:"reproduce"`
	EnableSyscalls  []string  `json:"enable_syscalls"`
	DisableSyscalls []string  `json:"disable_syscalls"`
	Suppressions    []string  `json:"suppressions"`
	Ignores         []string  `json:"ignores"`
	VM              ManagerVM `json:"vm"`

	// File is where it was read from.
	File string `json:"-"`
	// JSON is the whole file, without its comments.
	JSON []byte `json:"-"`
	// values are all that the file sets. Those of vm and experimental have keys such as "vm.count".
	values map[string]json.RawMessage
}

// ManagerVM is the object "vm" of the type qemu.
type ManagerVM struct {
	Count    uint16 `json:"count"`
	CPU      uint8  `json:"cpu"`
	Mem      uint32 `json:"mem"`
	Kernel   string `json:"kernel"`
	Cmdline  string `json:"cmdline"`
	QEMU     string `json:"qemu"`
	QEMUArgs string `json:"qemu_args"`
}

var commentLine = regexp.MustCompile(`(?m)^[ \t]*#.*`)

// IsManager reports whether a configuration file is a manager's, and not TOML.
func IsManager(text []byte) bool {
	return bytes.HasPrefix(bytes.TrimSpace(commentLine.ReplaceAll(text, nil)), []byte("{"))
}

// LoadManager reads and decodes a manager's file.
func LoadManager(path string) (*Manager, error) {
	text, err := config.Read(path)
	if err != nil {
		return nil, err
	}
	return DecodeManager(path, text)
}

// DecodeManager takes the text of a manager's file. As for syz-manager, its paths count from the current directory.
func DecodeManager(path string, text []byte) (*Manager, error) {
	m, err := parseManager(path, text)
	if err != nil {
		return nil, userinput.Bad(err)
	}
	paths := []*string{&m.Workdir, &m.Syzkaller, &m.KernelObj, &m.KernelSrc, &m.Image, &m.VM.Kernel}
	if strings.Contains(m.VM.QEMU, "/") {
		paths = append(paths, &m.VM.QEMU)
	}
	for _, p := range paths {
		if *p != "" {
			if *p, err = filepath.Abs(*p); err != nil {
				return nil, err
			}
		}
	}
	return m, nil
}

func parseManager(name string, text []byte) (*Manager, error) {
	// The lines stay, so that errors have the right numbers.
	text = commentLine.ReplaceAll(text, nil)
	m := &Manager{File: name, JSON: text, Procs: 6, Cover: true, Reproduce: true, values: map[string]json.RawMessage{}}
	var top map[string]json.RawMessage
	if err := json.Unmarshal(text, &top); err != nil {
		return nil, placeJSONError(name, text, err)
	}
	if err := json.Unmarshal(text, m); err != nil {
		return nil, placeJSONError(name, text, err)
	}
	for key, value := range top {
		key = strings.ToLower(key)
		var inner map[string]json.RawMessage
		if key != "vm" && key != "experimental" || json.Unmarshal(value, &inner) != nil {
			m.values[key] = value
		}
		for sub, value := range inner {
			m.values[key+"."+strings.ToLower(sub)] = value
		}
	}
	return m, nil
}

func placeJSONError(name string, text []byte, err error) error {
	var offset int64
	if e, ok := errors.AsType[*json.SyntaxError](err); ok {
		offset = e.Offset
	} else if e, ok := errors.AsType[*json.UnmarshalTypeError](err); ok {
		offset, err = e.Offset, fmt.Errorf("%q takes a value of the type %s, not this %s", e.Field, e.Type, e.Value)
	}
	before := text[:max(min(int(offset), len(text))-1, 0)]
	return fmt.Errorf("%s:%d:%d: %w", name, 1+bytes.Count(before, []byte("\n")), len(before)-bytes.LastIndexByte(before, '\n'), err)
}

// Descriptions returns the directory of the descriptions in the manager's checkout, or "" if it names none.
func (m *Manager) Descriptions() string {
	if m.Syzkaller == "" {
		return ""
	}
	return filepath.Join(m.Syzkaller, "sys", "linux")
}
