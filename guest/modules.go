package guest

import (
	"bytes"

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
	var files []listed
	for _, m := range modules {
		files = append(files, listed{m.Name + ".ko", m.Name + " " + m.Parameters, m.Content})
	}
	return withList(initramfs, "modules", files)
}

// listed is a file, and its line in the list of its directory.
type listed struct {
	name, line string
	content    []byte
}

func withList(initramfs []byte, dir string, files []listed) ([]byte, error) {
	if len(files) == 0 {
		return initramfs, nil
	}
	archive := bytes.NewBuffer(initramfs)
	w := cpio.NewWriter(archive)
	err := w.WriteHeader(&cpio.Header{Name: dir, Mode: cpio.TypeDir | 0o755})
	add := func(name string, content []byte) {
		if err == nil {
			err = w.WriteHeader(&cpio.Header{Name: dir + "/" + name, Mode: cpio.TypeReg | 0o644, Size: int64(len(content))})
		}
		if err == nil {
			_, err = w.Write(content)
		}
	}
	var list []byte
	for _, f := range files {
		add(f.name, f.content)
		list = append(append(list, f.line...), '\n')
	}
	if add("list", list); err == nil {
		err = w.Close()
	}
	return archive.Bytes(), err
}
