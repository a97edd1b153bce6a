package job

import (
	"bytes"
	"cmp"
	"fmt"
	"io"
	"strconv"

	"github.com/klauspost/compress/zstd"
)

// History records the jobs of one boot, as Zstandard-compressed text. Each job is a comment line
// with its number, origin and options, then its program, then a blank line:
//
//	# job 17 triage fresh
//	r0 = eventfd2(0x0, 0x0)
type History struct {
	packed  bytes.Buffer
	writer  *zstd.Encoder
	scratch []byte
	count   int
}

// NewHistory returns an empty history.
func NewHistory() (*History, error) {
	h := &History{}
	var err error
	h.writer, err = zstd.NewWriter(&h.packed, zstd.WithEncoderLevel(zstd.SpeedFastest),
		zstd.WithEncoderConcurrency(1), zstd.WithWindowSize(1<<20))
	return h, err
}

// Add appends a job.
func (h *History) Add(j *Job) {
	h.scratch = j.AppendEntry(h.scratch[:0], h.count)
	h.count++
	_, _ = h.writer.Write(h.scratch) // a bytes.Buffer takes everything
}

// AppendEntry appends the job as a history has it.
func (j *Job) AppendEntry(text []byte, number int) []byte {
	text = strconv.AppendInt(append(text, "# job "...), int64(number), 10)
	text = append(append(text, ' '), cmp.Or(j.Origin, "-")...)
	text = append(j.appendOptions(text), '\n')
	return append(j.Prog.AppendText(text), '\n')
}

func (j *Job) appendOptions(text []byte) []byte {
	if j.Isolation != AnyWorker {
		text = append(text, " fresh"...)
	}
	if j.Collect == Comparisons {
		text = append(text, " comparisons"...)
	}
	if j.Seed != 0 {
		text = fmt.Appendf(text, " seed=%d", j.Seed)
	}
	if c := j.Credentials; c != nil {
		text = fmt.Appendf(text, " uid=%d gid=%d capabilities=%#x", c.UID, c.GID, c.Capabilities)
	}
	for _, s := range j.Sequences {
		text = fmt.Appendf(text, " sequence=%d@%d", s.Calls, s.CPU)
	}
	for _, o := range j.Schedule {
		text = fmt.Appendf(text, " order=%d<%d", o.First, o.Second)
	}
	if j.Volume != "" {
		text = append(append(text, " volume="...), j.Volume...)
	}
	if j.Race != nil {
		text = j.Race.appendOptions(text)
	}
	return text
}

// Size is the memory that the history takes, in bytes.
func (h *History) Size() int { return h.packed.Len() }

// Finish returns the compressed history. Nothing may be added after it.
func (h *History) Finish() []byte {
	_ = h.writer.Close() // as in Add
	return h.packed.Bytes()
}

// UnpackHistory writes the text of a finished history to w.
func UnpackHistory(w io.Writer, packed []byte) error {
	r, err := zstd.NewReader(bytes.NewReader(packed), zstd.WithDecoderConcurrency(1))
	if err != nil {
		return err
	}
	defer r.Close()
	_, err = r.WriteTo(w)
	return err
}
