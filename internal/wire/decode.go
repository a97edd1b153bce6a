package wire

import (
	"errors"
	"fmt"
	"slices"
	"syscall"
	"time"

	"github.com/quern-fuzz/quern/internal/cover"
	"github.com/quern-fuzz/quern/internal/job"
)

// ErrGarbled is the cause of an error about shared memory that makes no sense.
var ErrGarbled = errors.New("the guest garbled its shared memory")

const (
	maxErrno  = 4095
	allStatus = job.Overflowed<<1 - 1
	// A job cannot record more than its buffers hold.
	maxJobWords     = Buffers * traceWords
	comparisonWords = 4
)

// Decoder reads finished jobs from a guest's memory.
type Decoder struct {
	Channel Pages
	Traces  [Buffers]Pages
	// PCs outside [TextStart, TextEnd) are dropped, which bounds what garbage can add to coverage.
	TextStart, TextEnd uint64

	header      []byte
	result      job.Result
	blocks      []cover.Block
	comparisons []job.Comparison
}

// Decode reads the result of e, which was written at offset at of the channel. The result is valid
// until the next call.
func (d *Decoder) Decode(e *Encoded, at int) (*job.Result, error) {
	calls := len(e.job.Prog.Calls)
	d.header = slices.Grow(d.header[:0], jobSize+calls*resultSize)[:jobSize+calls*resultSize]
	d.Channel.Read(d.header, at)
	ending := le.Uint32(d.header[jobEnding:])
	if ending > uint32(job.Died) {
		return nil, fmt.Errorf("%w: a job ended in way %d", ErrGarbled, ending)
	}
	d.blocks, d.comparisons = d.blocks[:0], d.comparisons[:0]
	d.result = job.Result{
		Job:     e.job,
		Ending:  job.Ending(ending),
		Elapsed: time.Duration(le.Uint32(d.header[jobMicros:])) * time.Microsecond,
		Calls:   d.result.Calls[:0],
	}
	words, remoteAt := 0, 0
	for i := range calls {
		record := d.header[jobSize+i*resultSize:]
		flags, errno := le.Uint32(record[resultFlags:]), le.Uint32(record[resultError:])
		caller, begin, end := le.Uint32(record[resultCaller:]), le.Uint32(record[resultBegin:]), le.Uint32(record[resultEnd:])
		words += int(end - begin)
		if flags > uint32(allStatus) || errno > maxErrno || caller >= Callers || begin > end || end >= traceWords || words > maxJobWords {
			return nil, fmt.Errorf("%w: the record of call %d is impossible", ErrGarbled, i+1)
		}
		call := job.Call{Status: job.Status(flags), Errno: syscall.Errno(errno), Value: le.Uint64(record[resultValue:])}
		// Word 0 of a buffer is KCOV's counter.
		if from, to := int(begin)+1, int(end)+1; e.job.Collect == job.Comparisons {
			call.Comparisons = d.readComparisons(d.Traces[caller], from, to)
		} else {
			start := len(d.blocks)
			d.readBlocks(d.Traces[caller], from, to)
			// Calls may start out of order, and each word is given to only one.
			if from, to := max(remoteAt, d.remoteBegin(i)), d.remoteBegin(i+1); call.Status.Has(job.Started) && from < to {
				d.readBlocks(d.Traces[remote], from+1, to+1)
				remoteAt = to
			}
			call.Trace = slices.Clip(d.blocks[start:])
		}
		d.result.Calls = append(d.result.Calls, call)
	}
	for _, c := range e.captures {
		if call := &d.result.Calls[c.call]; call.Status.Has(job.Returned) && call.Errno == 0 {
			output := make([]byte, c.size)
			d.Channel.Read(output, at+c.at)
			call.Output = append(call.Output, output)
		}
	}
	return &d.result, nil
}

// remoteBegin returns where the remote trace of a call begins. For one that was not made, it is the end of all.
func (d *Decoder) remoteBegin(call int) int {
	at := jobRemoteEnd
	if record := jobSize + call*resultSize; record < len(d.header) && le.Uint32(d.header[record+resultFlags:]) != 0 {
		at = record + resultRemote
	}
	return int(min(le.Uint32(d.header[at:]), traceWords-1))
}

// readBlocks appends to d.blocks.
func (d *Decoder) readBlocks(trace Pages, from, to int) {
	const pageWords = PageSize / 8
	blocks := slices.Grow(d.blocks, to-from)
	textStart, textSize := d.TextStart, d.TextEnd-d.TextStart
	for from < to {
		n := min(to-from, pageWords-from%pageWords)
		for words := trace[from/pageWords][from%pageWords*8:][:n*8]; len(words) >= 8; words = words[8:] {
			if pc := le.Uint64(words); pc-textStart < textSize {
				blocks = append(blocks, cover.Block(pc-cover.KernelBase))
			}
		}
		from += n
	}
	d.blocks = blocks
}

func (d *Decoder) readComparisons(trace Pages, from, to int) []job.Comparison {
	start := len(d.comparisons)
	var record [comparisonWords * 8]byte
	for ; from+comparisonWords <= to; from += comparisonWords {
		trace.Read(record[:], from*8)
		kind, pc := le.Uint64(record[:]), le.Uint64(record[24:])
		if pc < d.TextStart || pc >= d.TextEnd {
			continue
		}
		// Bit 0 marks a constant, and the next two are the logarithm of the size.
		size := uint8(1) << (kind >> 1 & 3)
		mask := ^uint64(0) >> (64 - 8*size)
		d.comparisons = append(d.comparisons, job.Comparison{
			At:    cover.Block(pc - cover.KernelBase),
			Size:  size,
			Const: kind&1 != 0,
			A:     le.Uint64(record[8:]) & mask,
			B:     le.Uint64(record[16:]) & mask,
		})
	}
	return slices.Clip(d.comparisons[start:])
}
