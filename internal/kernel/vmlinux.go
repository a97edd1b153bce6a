package kernel

import (
	"bytes"
	"debug/elf"
	"encoding/binary"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
)

// What is particular to x86-64.
const (
	makeArch      = "x86_64"
	elfMachine    = elf.EM_X86_64
	bootTarget    = "bzImage"
	bootImage     = "arch/x86/boot/bzImage"
	archGenerated = "arch/x86/include/generated"
	archOption    = "X86"
)

// archObjectDirs hold objects that the top Kbuild file does not lead to by name.
var archObjectDirs = []string{"arch/x86", "arch/x86/lib", "arch/x86/pci", "arch/x86/boot", "arch/x86/boot/compressed"}

const (
	noteBuildID  = 3 // NT_GNU_BUILD_ID
	maxNotesSize = 1 << 20
)

// vmlinuxNotes is what the ELF notes of a vmlinux tell.
type vmlinuxNotes struct {
	buildID string
}

func readVmlinux(path string) (vmlinuxNotes, error) {
	var notes vmlinuxNotes
	f, err := elf.Open(path)
	if err != nil {
		return notes, fmt.Errorf("%s is not a whole ELF file: %w", path, err)
	}
	defer f.Close()
	if f.Machine != elfMachine {
		return notes, fmt.Errorf("%s is for %v; Quern runs only x86-64 kernels", path, f.Machine)
	}
	for _, p := range f.Progs {
		if p.Type != elf.PT_NOTE {
			continue
		}
		data, err := io.ReadAll(io.LimitReader(p.Open(), maxNotesSize))
		if err != nil {
			return notes, fmt.Errorf("%s: %w", path, err)
		}
		notes.scan(data)
	}
	if notes.buildID == "" {
		return notes, errors.New(path + " has no GNU build id, which Quern files coverage under; link it with --build-id")
	}
	return notes, nil
}

// scan reads a segment of notes: each is three words, then a name and a value padded to a word.
func (n *vmlinuxNotes) scan(data []byte) {
	const header = 12
	word := func(i int) int { return int(binary.LittleEndian.Uint32(data[4*i:])) }
	padded := func(size int) int { return (size + 3) &^ 3 }
	for len(data) >= header {
		nameSize, valueSize, kind := word(0), word(1), word(2)
		start := header + padded(nameSize)
		if start+valueSize > len(data) {
			return
		}
		if name := string(bytes.TrimRight(data[header:start], "\x00")); name == "GNU" && kind == noteBuildID {
			n.buildID = hex.EncodeToString(data[start : start+valueSize])
		}
		data = data[min(start+padded(valueSize), len(data)):]
	}
}
