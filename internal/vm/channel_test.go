package vm

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"os/exec"
	"slices"
	"sync"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/quern-fuzz/quern/internal/cover"
	"github.com/quern-fuzz/quern/internal/job"
	"github.com/quern-fuzz/quern/internal/wire"
	"github.com/quern-fuzz/quern/prog"
	"github.com/quern-fuzz/quern/syzlang"
)

// LoadTarget is shared with the tests that use QEMU.
var LoadTarget = sync.OnceValues(func() (*syzlang.Target, error) {
	return syzlang.Load(syzlang.Source{Name: "testdata", FS: os.DirFS("testdata")})
})

func mustParse(t rapid.TB, text string) *prog.Prog {
	target, err := LoadTarget()
	var p *prog.Prog
	if err == nil {
		p, err = prog.Parse(target, "p", []byte(text))
	}
	if err != nil {
		t.Fatal(err)
	}
	return p
}

// readyRAM is the memory of a guest whose channel starts at frame 1. All its traces share a page.
func readyRAM() []byte {
	const traceFrame = 1 + wire.ChannelPages
	ram := make([]byte, (traceFrame+1)*wire.PageSize)
	channel := ram[wire.PageSize:]
	binary.LittleEndian.PutUint64(channel[wire.ControlMagic:], wire.Magic)
	for i := range wire.ChannelPages {
		binary.LittleEndian.PutUint32(channel[wire.ControlFrames+4*i:], uint32(1+i))
	}
	for i := range wire.Buffers * wire.TracePages {
		binary.LittleEndian.PutUint32(channel[wire.PageSize+4*i:], traceFrame)
	}
	for at := traceFrame * wire.PageSize; at < len(ram); at += 8 {
		binary.LittleEndian.PutUint64(ram[at:], cover.KernelBase+uint64(at))
	}
	return ram
}

func TestRingNeverOverwritesAQueuedJob(t *testing.T) {
	var programs []*prog.Prog
	for _, size := range []int{1, 5000, 100_000, 600_000, wire.MaxJobSize - 1000} {
		programs = append(programs, mustParse(t, fmt.Sprintf("write(0x1, &AUTO='a'/%d, AUTO)", size)))
	}
	rapid.Check(t, func(t *rapid.T) {
		c, err := openChannel(readyRAM(), 1)
		if err != nil {
			t.Fatal(err)
		}
		for seed := range uint32(100) {
			j := &job.Job{Prog: rapid.SampledFrom(programs).Draw(t, "program"), Seed: seed}
			for {
				queued, err := c.submit(j, wire.Limits{CPUs: 1})
				if err != nil || !queued && c.inFlight() == 0 {
					t.Fatalf("an empty ring refuses a job: %v", err)
				}
				if queued {
					break
				}
				oldest := c.slot(c.acked)
				inRing := make([]byte, len(oldest.Bytes))
				if c.Channel.Read(inRing, oldest.at); !bytes.Equal(inRing, oldest.Bytes) {
					t.Fatalf("job %d was overwritten", c.acked)
				}
				c.drop()
			}
		}
	})
}

func TestPageAtSkipsTheHole(t *testing.T) {
	ram := make([]byte, lowRAM+wire.PageSize)
	if page, err := pageAt(ram, highRAMBase/wire.PageSize); err != nil || &page[0] != &ram[lowRAM] {
		t.Errorf("the first high page is not after the low ones: %v", err)
	}
	for _, frame := range []uint32{0, lowRAM / wire.PageSize, highRAMBase/wire.PageSize + 1, 1<<32 - 1} {
		if _, err := pageAt(ram, frame); !errors.Is(err, wire.ErrGarbled) {
			t.Errorf("frame %#x: got %v", frame, err)
		}
	}
}

// ledger is a client that notes what it gave and got.
type ledger struct {
	program        *prog.Prog
	given, results []*job.Job
	recorder       cover.Recorder
	outages        int
}

func (*ledger) Up(job.Features)    {}
func (l *ledger) Down(*job.Outage) { l.outages++ }

func (l *ledger) Next() *job.Job {
	n := len(l.given)
	l.given = append(l.given, &job.Job{Prog: l.program, Collect: job.Collect(n % 2), KeepOutput: n%3 == 0})
	return l.given[n]
}

func (l *ledger) Deliver(r *job.Result) {
	l.results = append(l.results, r.Job)
	for _, c := range r.Calls {
		l.recorder.Record(c.Trace, func(cover.Signal, cover.Block) bool { return true })
	}
}

var endedProcess = sync.OnceValues(func() (*exec.Cmd, error) {
	cmd := exec.Command("true")
	return cmd, cmd.Run()
})

func TestOnlyAnUnexplainedExitIsAReset(t *testing.T) {
	cmd, err := endedProcess()
	if err != nil {
		t.Fatal(err)
	}
	for line, want := range map[string]job.Cause{
		"[    9.000000] lo: left promiscuous mode":                        job.Reset,
		"[    9.000000] quern-guest: fatal: fork a worker: Out of memory": job.Broken,
		"qemu-system-x86_64: terminating on signal 15 from pid 7 (sh)":    job.Broken,
	} {
		s := &session{cfg: &Config{IsReport: func([]byte) bool { return false }}}
		s.vm = &booted{qemu: &qemu{console: &console{watch: s.watch}, status: cmd.ProcessState}}
		fmt.Fprintln(s.vm.console, line)
		if got := s.explainExit(); got.Cause != want {
			t.Errorf("%s: got %+v", line, got)
		}
	}
}

// surviveGarbage plays a guest that follows a script, and checks that no job is lost or doubled.
// Every eight bytes of the script are an action, a byte of choice, an offset and a value.
func surviveGarbage(t rapid.TB, script []byte) {
	ram := readyRAM()
	cmd, err := endedProcess()
	if err != nil {
		t.Fatal(err)
	}
	client := &ledger{program: mustParse(t, "r0 = eventfd2(0x0, 0x0)\nread(r0, &AUTO=\"\"/8, AUTO)")}
	s := &session{
		cfg:    &Config{CPUs: 1, Silence: time.Hour, IsReport: func([]byte) bool { return true }},
		vm:     &booted{qemu: &qemu{console: &console{}, process: cmd.Process, exited: make(chan struct{})}},
		client: client, jobTime: time.Millisecond,
	}
	if s.history, err = job.NewHistory(); err != nil {
		t.Fatal(err)
	}
	// Nothing is waited for once the context has ended.
	ended, cancel := context.WithCancel(context.Background())
	cancel()
	var outage *job.Outage
	for ; len(script) >= 8 && outage == nil; script = script[8:] {
		offset, value := int(binary.LittleEndian.Uint16(script[2:])), binary.LittleEndian.Uint32(script[4:])>>(script[1]%32)
		switch action := script[0] % 16; {
		case action == 0:
			binary.LittleEndian.PutUint32(ram[wire.PageSize+offset%16*4:], value)
		case action == 1:
			binary.LittleEndian.PutUint32(ram[wire.PageSize+offset&^3:], value)
		case action == 2:
			_, _ = rand.NewChaCha8([32]byte{script[1]}).Read(ram[len(ram)-wire.PageSize:]) // it cannot fail
		case s.vm.channel == nil:
			if s.vm.channel, err = openChannel(ram, 1); err != nil {
				return
			}
			s.vm.TextStart, s.vm.TextEnd = cover.KernelBase, cover.KernelBase+1<<30
			outage = s.step(ended)
		case action == 3 && script[1] < 32:
			s.watch([]byte("BUG"))
		case action < 10:
			// The header and the results of the oldest job.
			s.vm.Channel.Write(s.vm.slot(s.vm.acked).at+offset%40*4, binary.LittleEndian.AppendUint32(nil, value))
		default:
			s.vm.word(wire.ControlStarted).Add(1)
			s.vm.word(wire.ControlFinished).Add(1)
			outage = s.step(ended)
		}
	}
	if s.vm.channel == nil {
		return
	}
	if outage == nil {
		outage = &job.Outage{Cause: job.Reset}
	}
	close(s.vm.exited)
	if err := s.end(context.Background(), outage); err != nil && outage.Cause != job.Broken {
		t.Fatalf("an outage of cause %d is an error: %v", outage.Cause, err)
	}
	if !slices.Equal(slices.Concat(client.results, s.waiting), client.given) || client.outages != 1 {
		t.Fatalf("of %d jobs, %d have results and %d wait, after %d outages", len(client.given), len(client.results), len(s.waiting), client.outages)
	}
}

// Rapid logs the seed of a failure, and -rapid.seed repeats it.
func TestGarbageNeverCrashesTheHost(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		random := rand.NewChaCha8([32]byte(rapid.SliceOfN(rapid.Byte(), 32, 32).Draw(t, "seed")))
		for range 10 {
			script := make([]byte, 8*40)
			_, _ = random.Read(script) // it cannot fail
			surviveGarbage(t, script)
		}
	})
}

func FuzzGarbage(f *testing.F) {
	const step = "\x0f\x00\x00\x00\x00\x00\x00\x00"
	f.Add([]byte(step + step + step))
	// The longest trace that a call can have, and then one word more.
	f.Add([]byte(step + "\x04\x00\x1e\x00\xff\xff\x03\x00" + step + "\x04\x00\x1e\x00\x00\x00\x04\x00" + step))
	// A report while the count of started jobs is absurd.
	f.Add([]byte(step + "\x00\x00\x05\x00\xff\xff\xff\xff" + "\x03\x00\x00\x00\x00\x00\x00\x00" + step))
	f.Fuzz(func(t *testing.T, script []byte) { surviveGarbage(t, script) })
}
