package descriptions_test

import (
	"context"
	"encoding/binary"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/quern-fuzz/quern/internal/job"
	"github.com/quern-fuzz/quern/internal/vm"
	"github.com/quern-fuzz/quern/internal/vm/vmtest"
	"github.com/quern-fuzz/quern/prog"
	"github.com/quern-fuzz/quern/syzlang"
)

// The kernel looks for the next attribute or message at a multiple of four bytes, and these
// templates add no padding.
func TestNetlinkValuesFillWholeWords(t *testing.T) {
	framing := regexp.MustCompile(`^nl_(attr|nest|fixed|msg_of)\[`)
	checked := 0
	seen := map[syzlang.Type]bool{}
	var visit func(syzlang.Type)
	visit = func(typ syzlang.Type) {
		if seen[typ] {
			return
		}
		seen[typ] = true
		if framing.MatchString(typ.Info().Name) {
			checked++
			if !fillsWholeWords(typ) {
				t.Errorf("the size of %s may not be a multiple of 4", typ.Info().Name)
			}
		}
		for _, part := range netlinkParts(typ) {
			visit(part)
		}
	}
	for _, call := range load(t).Calls {
		for _, arg := range call.Args {
			visit(arg.Type)
		}
	}
	if checked == 0 {
		t.Error("no call has a netlink message")
	}
}

func netlinkParts(typ syzlang.Type) []syzlang.Type {
	var fields []syzlang.Field
	switch typ := typ.(type) {
	case *syzlang.Ptr:
		return []syzlang.Type{typ.Elem}
	case *syzlang.Array:
		return []syzlang.Type{typ.Elem}
	case *syzlang.Struct:
		fields = typ.Fields
	case *syzlang.Union:
		fields = typ.Fields
	}
	var parts []syzlang.Type
	for _, field := range fields {
		parts = append(parts, field.Type)
	}
	return parts
}

func fillsWholeWords(typ syzlang.Type) bool { return slices.Equal(sizesModFour(typ), []uint64{0}) }

// sizesModFour returns the remainders that the size of a packed value can leave.
func sizesModFour(typ syzlang.Type) []uint64 {
	if !typ.Info().Varlen {
		return []uint64{typ.Info().Size % 4}
	}
	var sizes []uint64
	switch typ := typ.(type) {
	case *syzlang.Union:
		for _, option := range typ.Fields {
			sizes = append(sizes, sizesModFour(option.Type)...)
		}
	case *syzlang.Struct:
		sizes = []uint64{0}
		for _, field := range typ.Fields {
			var sums []uint64
			for _, size := range sizesModFour(field.Type) {
				for _, before := range sizes {
					sums = append(sums, (before+size)%4)
				}
			}
			sizes = sums
		}
	case *syzlang.Array:
		sizes = append(sizesModFour(typ.Elem), 0)
	default:
		sizes = []uint64{0, 1, 2, 3}
	}
	slices.Sort(sizes)
	return slices.Compact(sizes)
}

// A request succeeds as a call whatever the kernel makes of it, so each is followed by a call that
// reads the first bytes of the answers.
func TestKernelAcceptsNetlinkSeeds(t *testing.T) {
	t.Parallel()
	run := startNetlinkVM(t)
	target := load(t)
	files, err := filepath.Glob("seeds/netlink_*.syz")
	if err != nil || len(files) == 0 {
		t.Fatalf("no seeds: %v", err)
	}
	for _, file := range files {
		text, err := os.ReadFile(file)
		if err != nil {
			t.Fatal(err)
		}
		p, err := prog.Parse(target, file, netlinkRequest.ReplaceAll(text, []byte("$0\n"+readNetlinkAnswers)))
		if err != nil {
			t.Error(err)
			continue
		}
		result := run(p)
		if result.Ending != job.Clean && result.Ending != job.Retired {
			t.Errorf("%s ended %s: %v\n%s", file, result.Ending, result.Err, result.Log)
			continue
		}
		line := 1
		for i, call := range result.Calls {
			name, errno := p.Calls[i].Desc.Name, call.Errno
			if name != "recvmmsg" {
				line++
			}
			switch {
			case name == "recvmmsg" && errno == 0:
				name, errno = "the answer to "+p.Calls[i-1].Desc.Name, netlinkVerdict(call.Output)
			case name == "recvmmsg$nl_dump":
				continue // the dump has been read already
			}
			if errno != 0 {
				t.Errorf("%s:%d: %s: %v", file, line, name, errno)
			}
		}
	}
}

var (
	netlinkRequest     = regexp.MustCompile(`(?m)^(?:r\d+ = )?write\$(?:rtnl|tc|genl|diag)_\w+\((r\d+), .*$`)
	readNetlinkAnswers = fmt.Sprintf("recvmmsg(${1}, &AUTO=[%s], AUTO, %#x, 0x0)",
		strings.Join(slices.Repeat([]string{`{{0x0, 0x0, &AUTO=[{&AUTO=""/20, AUTO}], AUTO, 0x0, 0x0}}`}, 16), ", "), msgDontWait)
)

const (
	msgDontWait = 0x40
	nlmsgError  = 2
	nlmsgDone   = 3
)

// netlinkVerdict returns the first error among answers that are cut to a header and one word.
func netlinkVerdict(outputs [][]byte) syscall.Errno {
	for _, answer := range outputs {
		if len(answer) != 20 {
			continue
		}
		kind, code := binary.LittleEndian.Uint16(answer[4:]), binary.LittleEndian.Uint32(answer[16:])
		if (kind == nlmsgError || kind == nlmsgDone) && code != 0 {
			return syscall.Errno(-code)
		}
	}
	return 0
}

type netlinkClient struct{ job.Queue }

func (*netlinkClient) Up(job.Features)       {}
func (*netlinkClient) Down(*job.Outage)      {}
func (*netlinkClient) Deliver(r *job.Result) { r.Job.Done(r) }

// startNetlinkVM returns a function that runs a program in a VM, which lasts as long as the test.
func startNetlinkVM(t *testing.T) func(*prog.Prog) *job.Result {
	t.Helper()
	cfg := vmtest.Config(t)
	cfg.ProgramTimeout = 10 * time.Second // making devices is slow on a busy host
	pool, err := vm.NewPool(t.Context(), cfg)
	if err != nil {
		t.Fatal(err)
	}
	client := &netlinkClient{}
	limited, cancel := context.WithTimeout(t.Context(), 5*time.Minute)
	running, ended := context.WithCancelCause(context.Background())
	go func() { ended(pool.Run(limited, func(int) job.Client { return client })) }()
	t.Cleanup(func() {
		cancel()
		<-running.Done()
	})
	return func(p *prog.Prog) *job.Result {
		done := make(chan *job.Result, 1)
		client.Push(&job.Job{Prog: p, KeepOutput: true, Isolation: job.FreshWorker, Origin: "test", Done: func(r *job.Result) { done <- r.Clone() }})
		select {
		case r := <-done:
			return r
		case <-running.Done():
			t.Fatal(context.Cause(running))
			return nil
		}
	}
}
