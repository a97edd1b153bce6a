package cover

// FirstModule is the block at which modules start: past the largest image that x86-64 allows.
// Wherever a boot has loaded them, their blocks follow one another from here.
const FirstModule Block = 1 << 30

// Module is the blocks of a loadable module.
type Module struct {
	Name       string
	Base, Size Block
}

// Layout is the modules of a kernel.
type Layout []Module

// Locate returns a block's module, which is "" for the vmlinux, and its offset there.
func (l Layout) Locate(b Block) (module string, offset Block) {
	for _, m := range l {
		if b-m.Base < m.Size {
			return m.Name, b - m.Base
		}
	}
	return "", b
}
