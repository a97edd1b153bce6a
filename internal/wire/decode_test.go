package wire

import (
	"errors"
	"reflect"
	"slices"
	"syscall"
	"testing"
	"time"

	"github.com/quern-fuzz/quern/internal/cover"
	"github.com/quern-fuzz/quern/internal/job"
)

const (
	text = cover.KernelBase + 0x1000
	// A job that starts here crosses into the next page.
	jobAt = PageSize - 16
)

func newPages(n int) Pages {
	return slices.Collect(slices.Chunk(make([]byte, n*PageSize), PageSize))
}

// finished returns a decoder of a guest that has e in its channel, and words in its last buffer
// from a position on.
func finished(e *Encoded, position int, words ...uint64) *Decoder {
	d := &Decoder{Channel: newPages(2), TextStart: text, TextEnd: text + 0x100}
	d.Traces[Callers-1] = newPages(2)
	for i, word := range words {
		d.Traces[Callers-1].Write(8*(1+position+i), le.AppendUint64(nil, word))
	}
	record := e.Bytes[jobSize:]
	le.PutUint32(record[resultFlags:], uint32(job.Started|job.Returned))
	le.PutUint32(record[resultCaller:], Callers-1)
	le.PutUint32(record[resultBegin:], uint32(position))
	le.PutUint32(record[resultEnd:], uint32(position+len(words)))
	d.Channel.Write(jobAt, e.Bytes)
	return d
}

func TestDecodeBlocksAndOutput(t *testing.T) {
	j := &job.Job{Prog: parse(t, `read(0x0, &AUTO=""/3, AUTO)`, `read(0x0, &AUTO=""/3, AUTO)`), KeepOutput: true}
	e := encode(t, j)
	le.PutUint32(e.Bytes[jobEnding:], uint32(job.Retired))
	le.PutUint32(e.Bytes[jobMicros:], 1500)
	le.PutUint64(e.Bytes[jobSize+resultValue:], 3)
	le.PutUint32(e.Bytes[jobSize+resultSize+resultFlags:], uint32(job.Started|job.Returned))
	le.PutUint32(e.Bytes[jobSize+resultSize+resultError:], uint32(syscall.EBADF))
	copy(e.Bytes[e.captures[0].at:], "abc")
	got, err := finished(e, PageSize/8-3, text, text-1, text+0xff, text+0x100, text).Decode(e, jobAt)
	want := &job.Result{Job: j, Ending: job.Retired, Elapsed: 1500 * time.Microsecond, Calls: []job.Call{
		{Status: job.Started | job.Returned, Value: 3, Trace: []cover.Block{0x1000, 0x10ff, 0x1000}, Output: [][]byte{[]byte("abc")}},
		{Status: job.Started | job.Returned, Errno: syscall.EBADF, Trace: []cover.Block{}},
	}}
	if err != nil || !reflect.DeepEqual(got, want) {
		t.Errorf("got %+v, %v\nwant %+v", got, err, want)
	}
}

func TestDecodeComparisons(t *testing.T) {
	e := encode(t, &job.Job{Prog: parse(t, `ioctl$port()`), Collect: job.Comparisons})
	got, err := finished(e, PageSize/8-4,
		3, 0xffff1234, 0x5678, text+1,
		6, 1, 2, 0xdead,
		6, 1<<63, 2, text+2,
	).Decode(e, jobAt)
	want := []job.Comparison{{At: 0x1001, Size: 2, Const: true, A: 0x1234, B: 0x5678}, {At: 0x1002, Size: 8, A: 1 << 63, B: 2}}
	if err != nil || !slices.Equal(got.Calls[0].Comparisons, want) {
		t.Errorf("got %+v, %v", got, err)
	}
}

func TestDecodeRefusesTheImpossible(t *testing.T) {
	e := encode(t, &job.Job{Prog: parse(t, `ioctl$port()`)})
	for at, value := range map[int]uint32{
		jobEnding:              uint32(job.Lost),
		jobSize + resultFlags:  uint32(allStatus) + 1,
		jobSize + resultError:  maxErrno + 1,
		jobSize + resultCaller: Callers,
		jobSize + resultBegin:  2,
		jobSize + resultEnd:    traceWords,
	} {
		d := finished(e, 0, text)
		d.Channel.Write(jobAt+at, le.AppendUint32(nil, value))
		if _, err := d.Decode(e, jobAt); !errors.Is(err, ErrGarbled) {
			t.Errorf("%d at offset %d: got %v", value, at, err)
		}
	}
}
