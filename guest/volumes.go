package guest

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"io"
)

const pageSize = 4096

// Volume is a file system for the Executor to mount. Its type has no space or slash, and its options no line break.
type Volume struct {
	Type, Options string
	// Image is as PackImage returns it.
	Image []byte
}

// PackImage keeps the pages of a disk image that are not zero. See executor/volume.c.
func PackImage(image io.Reader) (packed []byte, err error) {
	page, zeros := make([]byte, pageSize), make([]byte, pageSize)
	for at := uint64(0); ; at += pageSize {
		if _, err := io.ReadFull(image, page); err == io.EOF {
			return packed, nil
		} else if err != nil {
			return nil, err
		}
		if !bytes.Equal(page, zeros) {
			packed = append(binary.LittleEndian.AppendUint64(packed, at), page...)
		}
	}
}

// WithVolumes extends an initramfs so that the Executor mounts volumes.
func WithVolumes(initramfs []byte, volumes []Volume) ([]byte, error) {
	var files []listed
	for _, v := range volumes {
		files = append(files, listed{v.Type, fmt.Sprintf("%s %s", v.Type, v.Options), v.Image})
	}
	return withList(initramfs, "volumes", files)
}
