package prog

import (
	"bytes"
	"fmt"
	"io"

	"github.com/klauspost/compress/zlib"
)

// MaxImage is the size of a disk image once it is unpacked. It leaves room for the file systems
// that cannot be made smaller than 128 MiB.
const MaxImage = 132 << 20

// ErrLargeImage is the error for an image that unpacks to more than MaxImage bytes.
var ErrLargeImage = fmt.Errorf("the image unpacks to more than the limit of %d MiB", MaxImage>>20)

// Inflate unpacks the bytes of a compressed image. No bytes stand for an empty image.
func Inflate(packed []byte) ([]byte, error) {
	if len(packed) == 0 {
		return nil, nil
	}
	r, err := zlib.NewReader(bytes.NewReader(packed))
	if err != nil {
		return nil, fmt.Errorf("the image is not zlib data: %w", err)
	}
	image, err := io.ReadAll(io.LimitReader(r, MaxImage+1))
	switch {
	case err != nil:
		return nil, fmt.Errorf("the image is damaged: %w", err)
	case len(image) > MaxImage:
		return nil, ErrLargeImage
	}
	return image, nil
}

// Deflate packs an image for a buffer of the kind CompressedImage.
func Deflate(image []byte) []byte {
	var packed bytes.Buffer
	w := zlib.NewWriter(&packed)
	// Writing to memory cannot fail.
	_, _ = w.Write(image)
	_ = w.Close()
	return packed.Bytes()
}
