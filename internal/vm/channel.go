package vm

import (
	"encoding/binary"
	"fmt"
	"sync/atomic"
	"unsafe"

	"github.com/quern-fuzz/quern/internal/job"
	"github.com/quern-fuzz/quern/internal/wire"
)

// channel is the host's end of the queue in a guest's memory. It keeps its own count of everything,
// and believes the guest's only within those.
type channel struct {
	wire.Decoder
	features job.Features
	// raceLogs is empty unless the kernel has the race runtime.
	raceLogs []wire.Pages
	// Jobs are numbered from boot; those from acked up to submitted are in the queue.
	submitted, acked uint32
	slots            [wire.QueueSlots]queued
}

type queued struct {
	wire.Encoded
	job *job.Job
	at  int
}

// openChannel finds the channel whose first page is at a frame of ram.
func openChannel(ram []byte, frame uint32) (*channel, error) {
	first, err := pageAt(ram, frame)
	if err != nil {
		return nil, err
	}
	if binary.LittleEndian.Uint64(first[wire.ControlMagic:]) != wire.Magic {
		return nil, fmt.Errorf("%w: there is no channel at page frame %#x", wire.ErrGarbled, frame)
	}
	c := &channel{}
	if c.Channel, err = pagesAt(ram, wire.Pages{first}, wire.ControlFrames, wire.ChannelPages); err != nil {
		return nil, err
	}
	for i := range c.Traces {
		if c.Traces[i], err = pagesAt(ram, c.Channel, wire.PageSize+4*i*wire.TracePages, wire.TracePages); err != nil {
			return nil, err
		}
	}
	features := c.word(wire.ControlFeatures).Load()
	c.features = job.Features{Comparisons: features&wire.FeatureComparisons != 0, Faults: features&wire.FeatureFaults != 0}
	if board := c.word(wire.ControlRaceFrame).Load(); board != 0 {
		c.raceLogs, err = raceLogsAt(ram, board)
	}
	return c, err
}

func raceLogsAt(ram []byte, frame uint32) ([]wire.Pages, error) {
	board, err := pageAt(ram, frame)
	if err != nil {
		return nil, err
	}
	logs := make([]wire.Pages, wire.RaceLogs)
	for i := range logs {
		first := binary.LittleEndian.Uint32(board[wire.BoardLogFrames+4*i:])
		for n := range uint32(wire.RaceLogPages) {
			page, err := pageAt(ram, first+n)
			if err != nil {
				return nil, err
			}
			logs[i] = append(logs[i], page)
		}
	}
	return logs, nil
}

// pagesAt maps the count frames that are listed at an offset of table.
func pagesAt(ram []byte, table wire.Pages, at, count int) (wire.Pages, error) {
	frames := make([]byte, 4*count)
	table.Read(frames, at)
	pages := make(wire.Pages, count)
	for i := range pages {
		var err error
		if pages[i], err = pageAt(ram, binary.LittleEndian.Uint32(frames[4*i:])); err != nil {
			return nil, err
		}
	}
	return pages, nil
}

func (c *channel) word(at int) *atomic.Uint32 {
	return (*atomic.Uint32)(unsafe.Pointer(&c.Channel[0][at]))
}

func (c *channel) slot(number uint32) *queued { return &c.slots[number%wire.QueueSlots] }

func (c *channel) inFlight() int { return int(c.submitted - c.acked) }

// submit encodes and queues a job. It returns false if there is no room yet.
func (c *channel) submit(j *job.Job, limits wire.Limits) (bool, error) {
	if c.inFlight() == wire.QueueSlots {
		return false, nil
	}
	q := c.slot(c.submitted)
	if q.job != j {
		q.job = nil
		if err := q.Encode(j, limits); err != nil {
			return false, err
		}
		q.job = j
	}
	var fits bool
	if q.at, fits = c.place(len(q.Bytes)); !fits {
		return false, nil
	}
	c.Channel.Write(q.at, q.Bytes)
	c.word(wire.ControlJobAt + 4*int(c.submitted%wire.QueueSlots)).Store(uint32(q.at))
	c.submitted++
	c.word(wire.ControlSubmitted).Store(c.submitted)
	return true, nil
}

// place finds room in the ring. It goes back to the start early, which keeps the jobs in the few
// pages that a new worker has mapped.
func (c *channel) place(size int) (at int, fits bool) {
	const start, end = wire.PageSize, wire.ChannelPages * wire.PageSize
	if c.inFlight() == 0 {
		return start, true
	}
	oldest, newest := c.slot(c.acked), c.slot(c.submitted-1)
	next := newest.at + len(newest.Bytes)
	switch {
	case newest.at < oldest.at:
		return next, next+size <= oldest.at
	case oldest.at-start >= max(size, 8*wire.PageSize):
		return start, true
	default:
		return next, next+size <= end
	}
}

// count reads one of the guest's counters, which lies between the host's two.
func (c *channel) count(at int) (uint32, error) {
	n := c.word(at).Load()
	if n-c.acked > c.submitted-c.acked {
		return c.acked, fmt.Errorf("%w: it counts %d jobs, not %d to %d", wire.ErrGarbled, n, c.acked, c.submitted)
	}
	return n, nil
}

// receive returns the result of the oldest job, or nil if that has not finished. The result is
// valid until the next call.
func (c *channel) receive() (*job.Result, error) {
	finished, err := c.count(wire.ControlFinished)
	if err != nil || finished == c.acked {
		return nil, err
	}
	q := c.slot(c.acked)
	result, err := c.Decode(&q.Encoded, q.at)
	if err != nil {
		return nil, err
	}
	result.Accesses = c.accesses()
	c.drop()
	c.word(wire.ControlAcked).Store(c.acked)
	return result, nil
}

// accesses returns the log of the oldest job, if it has a plan.
func (c *channel) accesses() *job.AccessLog {
	j := c.slot(c.acked).job
	if j.Race == nil {
		return nil
	}
	return wire.ReadAccessLog(c.raceLogs[c.acked%wire.RaceLogs], c.acked, len(j.Prog.Calls))
}

// progress returns how far each call of the oldest job got, or nil if that cannot be told.
func (c *channel) progress() []job.Status {
	q := c.slot(c.acked)
	result, err := c.Decode(&q.Encoded, q.at)
	if err != nil {
		return nil
	}
	statuses := make([]job.Status, len(result.Calls))
	for i := range statuses {
		statuses[i] = result.Calls[i].Status
	}
	return statuses
}

// drop takes the oldest job off the queue.
func (c *channel) drop() *job.Job {
	q := c.slot(c.acked)
	j := q.job
	q.job = nil
	c.acked++
	return j
}
