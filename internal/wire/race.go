package wire

import (
	"bytes"
	"errors"
	"fmt"
	"math"
	"slices"
	"time"

	"github.com/quern-fuzz/quern/internal/job"
)

// The layout of guest/executor/race_protocol.h.
const (
	RaceLogs     = 8
	RaceLogPages = 512
	// BoardLogFrames is where the runtime's board lists the first frame of each log.
	BoardLogFrames = 8

	raceRecords   = 65280
	raceFrames    = 24
	raceLocks     = 6
	raceMeetings  = 12
	raceInterrupt = 0x40000000

	planMode       = 4
	planSite       = 8
	planStack      = 12
	planCall       = 16
	planOccurrence = 18
	planPeerSite   = 20
	planAwaits     = 24
	planGrace      = 28
	planMicros     = 32
	planGated      = 36
	planSize       = 40

	recordSite   = 8
	recordStack  = 12
	recordNanos  = 16
	recordBytes  = 20
	recordThread = 24
	recordCall   = 28
	recordKind   = 30
	recordLocks  = 31
	recordSize   = 32

	kindLock, kindShared, kindStock = 8, 16, 32

	sideValue  = 32
	sideName   = 40
	sideFrames = 56
	sideLocks  = sideFrames + 4*raceFrames
	lockSize   = 48
	sideSize   = sideLocks + raceLocks*lockSize

	logRecords  = 4
	logThinned  = 8
	logOutcome  = 12
	logMeetings = 16
	logFinal    = 24
	logHeld     = 32
	logRecord   = 8192

	outcomeHeld, outcomeExcluded, outcomeFinal = 1, 2, 4
)

// maxHold keeps a hold well inside what the kernel takes for a lock-up.
const maxHold = 2 * time.Second

func (e *Encoded) racePlan(limits Limits) error {
	j, p := e.job, e.job.Race
	if len(j.Volume) >= volumeNameSize || j.Volume != "" && !slices.Contains(limits.Volumes, j.Volume) {
		return fmt.Errorf("the VM has no volume %.20q", j.Volume)
	}
	copy(e.Bytes[jobVolume:], j.Volume)
	if p == nil {
		return nil
	}
	if !limits.Race {
		return errors.New("it needs the race runtime; see 'quern kernel build --profile race'")
	}
	e.Bytes[jobFlags] |= flagRace
	b := e.Bytes[jobPlan:]
	if le.PutUint16(b[planGated:], none); p.Mode == job.Trace {
		return nil
	}
	for _, call := range []int{p.Hold.Call, p.Peer.Call, p.Gate} {
		if call != job.NoCall && (call >= len(j.Prog.Calls) || j.SequenceOf(call) < 0) {
			return fmt.Errorf("its plan names call %d, which is in no sequence", call)
		}
	}
	if min(p.Limit, p.Grace) < 0 || max(p.Limit, p.Grace) > maxHold {
		return fmt.Errorf("a hold lasts from 0 to %v", maxHold)
	}
	// Any sequence but the holder's own may set a kernel thread going.
	awaits := uint32(1<<len(j.Sequences) - 1)
	if p.Peer.Call != job.NoCall {
		awaits = 1 << j.SequenceOf(p.Peer.Call)
	} else if p.Hold.Call != job.NoCall {
		awaits &^= 1 << j.SequenceOf(p.Hold.Call)
	}
	le.PutUint32(b[planMode:], uint32(p.Mode))
	le.PutUint32(b[planSite:], uint32(p.Hold.Site))
	le.PutUint32(b[planStack:], p.Hold.Stack)
	le.PutUint16(b[planCall:], uint16(p.Hold.Call))
	le.PutUint16(b[planOccurrence:], clamp16(int64(p.Hold.Occurrence)))
	le.PutUint32(b[planPeerSite:], uint32(p.Peer.Site))
	le.PutUint32(b[planAwaits:], awaits)
	le.PutUint32(b[planGrace:], uint32(p.Grace.Microseconds()))
	le.PutUint32(b[planMicros:], uint32(p.Limit.Microseconds()))
	le.PutUint16(b[planGated:], uint16(p.Gate))
	// The hold, and then the wait for the other thread to pass.
	e.Timeout += 2 * p.Limit
	return nil
}

// ReadAccessLog reads the log of a job, by its number since the boot, that has some calls.
// A log that makes no sense only loses accesses: a pair counts for nothing until it has met.
func ReadAccessLog(pages Pages, number uint32, calls int) *job.AccessLog {
	header := make([]byte, logHeld+(1+raceMeetings)*sideSize)
	log := &job.AccessLog{}
	// A job that ended in its set-up leaves an older one's.
	if pages.Read(header, 0); le.Uint32(header) != number {
		return log
	}
	written := int(le.Uint32(header[logRecords:]))
	log.Dropped, log.Thinned = max(written-raceRecords, 0), int(le.Uint32(header[logThinned:]))
	readRecords(log, pages, min(written, raceRecords), calls)

	outcome := le.Uint32(header[logOutcome:])
	held, ok := readSide(header[logHeld:], calls)
	if !ok || outcome&outcomeHeld == 0 {
		return log
	}
	log.Held, log.Excluded = &held, outcome&outcomeExcluded != 0
	if outcome&outcomeFinal != 0 {
		log.Final = new(le.Uint64(header[logFinal:]))
	}
	for i := range int(min(le.Uint32(header[logMeetings:]), raceMeetings)) {
		if met, ok := readSide(header[logHeld+(1+i)*sideSize:], calls); ok && conflict(held.Access, met.Access) {
			log.Met = append(log.Met, met)
		}
	}
	return log
}

// conflict checks the guest's word, since a kernel that a race has damaged may say anything.
func conflict(a, b job.Access) bool {
	overlap := a.Addr < b.Addr+uint64(b.Size) && b.Addr < a.Addr+uint64(a.Size)
	return overlap && a.Thread != b.Thread && (a.Kind | b.Kind).Has(job.Write) && !(a.Kind & b.Kind).Has(job.Marked)
}

func readRecords(log *job.AccessLog, pages Pages, count, calls int) {
	type place struct {
		site, stack uint32
		call        int32
	}
	log.Accesses = make([]job.Access, 0, count)
	occurrences, locks := make(map[place]int32, count/2), map[uint32][]job.Lock{}
	for at := logRecord; at < logRecord+count*recordSize; at += recordSize {
		r := [recordSize]byte(pages[at/PageSize][at%PageSize:])
		a, ok := readAccess(r[:], calls)
		switch held, kind := locks[a.Thread], r[recordKind]; {
		case a.Size == 0:
		case kind&kindStock != 0:
			log.Sampled = append(log.Sampled, [2]job.Site{a.Site, job.Site(a.Addr)})
		case kind&kindLock != 0:
			// Earlier accesses keep the list as it was.
			if below := int(a.Size - 1); below <= len(held) && below < math.MaxUint8 {
				locks[a.Thread] = append(held[:below:below], job.Lock{Addr: a.Addr, Shared: kind&kindShared != 0})
			}
		case ok:
			p := place{uint32(a.Site), a.Stack, int32(a.Call)}
			a.Occurrence, a.Locks = int(occurrences[p]), held[:min(int(r[recordLocks]), len(held))]
			occurrences[p]++
			log.Accesses = append(log.Accesses, a)
		}
	}
}

func readAccess(r []byte, calls int) (a job.Access, ok bool) {
	a = job.Access{
		Spot: job.Spot{Site: job.Site(le.Uint32(r[recordSite:])), Stack: le.Uint32(r[recordStack:]), Call: int(int16(le.Uint16(r[recordCall:])))},
		Addr: le.Uint64(r), Size: le.Uint32(r[recordBytes:]), Thread: le.Uint32(r[recordThread:]),
		At: time.Duration(le.Uint32(r[recordNanos:])), Kind: job.Kind(r[recordKind]) & (job.Write | job.Marked | job.Free),
	}
	return a, a.Call >= job.NoCall && a.Call < calls && a.Addr+uint64(a.Size) > a.Addr
}

func readSide(b []byte, calls int) (s job.Side, ok bool) {
	s.Access, ok = readAccess(b, calls)
	if s.Value = le.Uint64(b[sideValue:]); s.Thread < raceInterrupt {
		s.Task = guestName(b[sideName:sideFrames])
	}
	for at := sideFrames; at < sideLocks && le.Uint32(b[at:]) != 0; at += 4 {
		s.Frames = append(s.Frames, job.Site(le.Uint32(b[at:])))
	}
	for i := range min(int(b[recordLocks]), raceLocks) {
		lock := b[sideLocks+i*lockSize:][:lockSize]
		s.Held = append(s.Held, job.HeldLock{Taken: job.Site(le.Uint32(lock)), Shared: lock[4] != 0, Name: guestName(lock[5:])})
	}
	return s, ok
}

// guestName returns a C string as one line of printable ASCII.
func guestName(b []byte) string {
	name, _, _ := bytes.Cut(b, []byte{0})
	return string(bytes.Map(func(r rune) rune {
		if r < ' ' || r > '~' {
			return '?'
		}
		return r
	}, name))
}
