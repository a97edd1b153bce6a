package wire

import (
	"slices"
	"testing"

	"pgregory.net/rapid"

	"github.com/quern-fuzz/quern/internal/job"
)

func emptyLog() Pages {
	return slices.Collect(slices.Chunk(make([]byte, RaceLogPages*PageSize), PageSize))
}

func record(addr uint64, size, site, thread uint32, call uint16, kind, locks uint8) []byte {
	r := le.AppendUint64(nil, addr)
	for _, word := range []uint32{site, 7, 0, size, thread} {
		r = le.AppendUint32(r, word)
	}
	return append(le.AppendUint16(r, call), kind, locks)
}

func TestAccessesGetTheirLocksAndOccurrences(t *testing.T) {
	pages := emptyLog()
	records := [][]byte{
		record(0xa0, 1, 0, 5, 0, kindLock, 0), record(0xb0, 2, 0, 5, 0, kindLock|kindShared, 0), record(0x100, 4, 1, 5, 0, 1, 2),
		record(0x100, 4, 1, 6, none, 0, 0),
		record(0xc0, 2, 0, 5, 0, kindLock, 0), record(0x100, 4, 1, 5, 0, 1, 2), record(0x100, 4, 1, 5, 1, 1, 1),
		record(0x100, 4, 1, 5, 2, 1, 0), // of no call that there is
		record(9, 1, 8, 0, 0, kindStock, 0),
	}
	pages.Write(0, le.AppendUint32(le.AppendUint32(nil, 3), uint32(len(records))))
	pages.Write(logRecord, slices.Concat(records...))
	log := ReadAccessLog(pages, 3, 2)
	want := []struct {
		call, occurrence int
		locks            []job.Lock
	}{{0, 0, []job.Lock{{Addr: 0xa0}, {Addr: 0xb0, Shared: true}}}, {job.NoCall, 0, nil}, {0, 1, []job.Lock{{Addr: 0xa0}, {Addr: 0xc0}}}, {1, 0, []job.Lock{{Addr: 0xa0}}}}
	if len(log.Accesses) != len(want) || !slices.Equal(log.Sampled, [][2]job.Site{{8, 9}}) || log.Held != nil {
		t.Fatalf("got %+v", log)
	}
	for i, a := range log.Accesses {
		if a.Call != want[i].call || a.Occurrence != want[i].occurrence || !slices.Equal(a.Locks, want[i].locks) {
			t.Errorf("access %d is %+v", i, a)
		}
	}
	if stale := ReadAccessLog(pages, 3+RaceLogs, 2); len(stale.Accesses) > 0 {
		t.Error("an older job's log is read")
	}
	if pages.Write(logRecords, le.AppendUint32(nil, raceRecords+5)); ReadAccessLog(pages, 3, 2).Dropped != 5 {
		t.Error("a full log is not counted")
	}
}

// readHostile fails if a log has what the host would index with.
func readHostile(t rapid.TB, pages Pages, header, records []byte) {
	const calls = 3
	pages.Write(4, header[:min(len(header), logRecord-4)])
	pages.Write(logRecord, records[:min(len(records), PageSize)])
	log := ReadAccessLog(pages, 0, calls)
	accesses := log.Accesses
	for _, s := range log.Met {
		if accesses = append(accesses, s.Access); slices.ContainsFunc([]byte(s.Task), func(b byte) bool { return b < ' ' || b > '~' }) {
			t.Fatalf("a name is %q", s.Task)
		}
	}
	for _, a := range accesses {
		if a.Call < job.NoCall || a.Call >= calls || a.Addr+uint64(a.Size) <= a.Addr {
			t.Fatalf("got %+v", a)
		}
	}
}

func TestAnyLogIsRead(t *testing.T) {
	pages, noise := emptyLog(), rapid.SliceOfN(rapid.SampledFrom([]byte{0, 0, 0, 1, 2, 8, 27, 255}), 0, 2000)
	rapid.Check(t, func(t *rapid.T) { readHostile(t, pages, noise.Draw(t, "header"), noise.Draw(t, "records")) })
}

func FuzzAccessLog(f *testing.F) {
	f.Add([]byte{1, 0, 0, 0, 0, 0, 0, 0, 1, 0, 0, 0, 1}, record(0x100, 4, 1, 5, 0, 1, 2))
	f.Fuzz(func(t *testing.T, header, records []byte) { readHostile(t, emptyLog(), header, records) })
}
