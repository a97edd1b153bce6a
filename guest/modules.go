package guest

import (
	"bytes"
	"fmt"

	"github.com/cavaliergopher/cpio"
)

// Module is a loadable module. Its name has no space or slash, and its parameters no line break.
type Module struct {
	Name, Parameters string
	Content          []byte
}

// WithModules extends an initramfs so that the Executor or the Launcher loads modules, in order.
// See executor/machine.h.
func WithModules(initramfs []byte, modules []Module) ([]byte, error) {
	if len(modules) == 0 {
		return initramfs, nil
	}
	archive := bytes.NewBuffer(initramfs)
	w := cpio.NewWriter(archive)
	err := w.WriteHeader(&cpio.Header{Name: "modules", Mode: cpio.TypeDir | 0o755})
	add := func(name string, content []byte) {
		if err == nil {
			err = w.WriteHeader(&cpio.Header{Name: "modules/" + name, Mode: cpio.TypeReg | 0o644, Size: int64(len(content))})
		}
		if err == nil {
			_, err = w.Write(content)
		}
	}
	var list []byte
	for _, m := range modules {
		add(m.Name+".ko", m.Content)
		list = fmt.Appendf(list, "%s %s\n", m.Name, m.Parameters)
	}
	if add("list", list); err == nil {
		err = w.Close()
	}
	return archive.Bytes(), err
}
