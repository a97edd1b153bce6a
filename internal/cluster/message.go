package cluster

import (
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"

	"github.com/klauspost/compress/zstd"
)

// A message is its version as a varint, and then JSON under Zstandard. New keys need no new version.
const version = 1

const (
	// maxUnpacked bounds what one message may grow to.
	maxUnpacked = 32 << 20
	// headroom is left for the headers, which count against the server's limit.
	headroom = 1 << 10
)

// A flaw is why a message is skipped.
type flaw string

const (
	malformed flaw = "malformed"
	oversized flaw = "oversized"
	newer     flaw = "of a newer version"
)

func (f flaw) Error() string { return "the message is " + string(f) }

// The options are valid.
var (
	packer, _   = zstd.NewWriter(nil, zstd.WithEncoderLevel(zstd.SpeedFastest), zstd.WithEncoderConcurrency(1), zstd.WithWindowSize(1<<20))
	unpacker, _ = zstd.NewReader(nil, zstd.WithDecoderMaxMemory(maxUnpacked), zstd.WithDecoderConcurrency(1))
)

// encode fails with oversized if the message would not pass a server that has some limit.
func encode[T any](v *T, limit int64) ([]byte, error) {
	text, err := json.Marshal(v)
	if err != nil {
		return nil, fmt.Errorf("%w: %w", malformed, err)
	}
	packed := packer.EncodeAll(text, binary.AppendUvarint(nil, version))
	if len(text) > maxUnpacked || int64(len(packed)+headroom) > limit {
		return nil, oversized
	}
	return packed, nil
}

// decode fails only with a flaw.
func decode[T any](packed []byte) (*T, error) {
	theirs, n := binary.Uvarint(packed)
	if n <= 0 || theirs == 0 {
		return nil, malformed
	}
	text, err := unpacker.DecodeAll(packed[n:], nil)
	v := new(T)
	switch {
	case errors.Is(err, zstd.ErrDecoderSizeExceeded), errors.Is(err, zstd.ErrWindowSizeExceeded):
		return nil, oversized
	// Any text at all starts with a number, but few go on like this.
	case err == nil && len(text) > 0 && theirs > version:
		return nil, newer
	case err != nil || json.Unmarshal(text, v) != nil:
		return nil, malformed
	}
	return v, nil
}
