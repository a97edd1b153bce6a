package fleet

import (
	"context"
	"math/rand/v2"
	"os"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/prometheus/procfs"
	"golang.org/x/sys/unix"

	"github.com/quern-fuzz/quern/internal/bench/child"
	"github.com/quern-fuzz/quern/internal/status"
)

// The first part is left out of the ratio, since the seeds and their short programs make it quick.
const soakParts = 6

// Reading is a campaign and its process at one time.
type Reading struct {
	status.Figures
	// MemoryBytes leave out the VMs' RAM and mapped files.
	MemoryBytes uint64 `json:"memory_bytes"`
	DiskBytes   int64  `json:"disk_bytes"`
	OpenFiles   int    `json:"open_files"`
}

// Part is a sixth of a campaign. It has the reading at its end, but the most memory and files of any in it.
type Part struct {
	Reading
	CallRate    float64 `json:"calls_per_second"`
	ProgramRate float64 `json:"programs_per_second"`
}

// SoakResult is how a long campaign fared.
type SoakResult struct {
	// Ratio is that of the calls a second in the last part to those in the second.
	Ratio float64 `json:"ratio"`
	Parts []Part  `json:"parts"`
	Kills int     `json:"kills"`
	// Left are the names of the processes that outlived it.
	Left []string `json:"left_running"`
	// Blocks are those that it ended with, and Resumed those that the next campaign began with.
	Blocks  int `json:"blocks"`
	Resumed int `json:"resumed_blocks"`
}

// Soak runs one campaign, and kills one of its QEMUs at random times, on average so far apart.
func Soak(ctx context.Context, o Options, killEvery time.Duration) (*SoakResult, error) {
	if err := o.makeOut(); err != nil {
		return nil, err
	}
	// Whatever the campaign leaves running then becomes a child of this process.
	if err := unix.Prctl(unix.PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0); err != nil {
		return nil, err
	}
	n, err := o.start("work", "campaign")
	if err != nil {
		return nil, err
	}
	defer n.Stop()
	r := &SoakResult{Left: []string{}}
	readings, err := n.harass(ctx, killEvery, &r.Kills)
	if err != nil {
		return nil, err
	}
	end, err := n.await(ctx)
	if err != nil {
		return nil, err
	}
	for _, p := range child.Family(os.Getpid())[1:] {
		r.Left = append(r.Left, p.Comm)
	}
	if r.Blocks, r.Parts = end.Blocks, divide(readings, o.Duration); len(r.Parts) == soakParts && r.Parts[1].CallRate > 0 {
		r.Ratio = r.Parts[soakParts-1].CallRate / r.Parts[1].CallRate
	}
	again, err := o.start("work", "restart", "--programs", "1")
	if err != nil {
		return nil, err
	}
	defer again.Stop()
	resumed, err := again.await(ctx)
	r.Resumed = resumed.Blocks
	return r, err
}

// harass takes readings and kills QEMUs until the campaign ends.
func (n node) harass(ctx context.Context, killEvery time.Duration, kills *int) (all []Reading, err error) {
	soon := func() <-chan time.Time { return time.After(rand.N(2 * killEvery)) }
	for read, kill := time.Tick(status.Every), soon(); ; {
		select {
		case <-ctx.Done():
			return nil, ctx.Err()
		case <-n.Ended:
			return all, nil
		case <-kill:
			// Until the first program, a VM that dies is rightly taken for a kernel that does not boot.
			if kill = soon(); len(all) > 0 && n.killVM() {
				*kills++
			}
		case <-read:
			r, err := n.read()
			if err != nil {
				return nil, err
			}
			if r.Programs > 0 && r.MemoryBytes > 0 {
				all = append(all, r)
			}
		}
	}
}

func (n node) killVM() bool {
	vms := slices.DeleteFunc(child.Family(n.Cmd.Process.Pid), func(p procfs.ProcStat) bool { return !strings.HasPrefix(p.Comm, "qemu") })
	return len(vms) > 0 && syscall.Kill(vms[rand.N(len(vms))].PID, syscall.SIGKILL) == nil
}

// read gives no memory for a process that has just ended.
func (n node) read() (r Reading, err error) {
	if p, err := procfs.NewProc(n.Cmd.Process.Pid); err == nil {
		r.OpenFiles, _ = p.FileDescriptorsLen()
		state, _ := p.NewStatus()
		r.MemoryBytes = state.RssAnon
	}
	files, _ := os.ReadDir(n.workdir) // it may not be made yet
	for _, file := range files {
		if info, err := file.Info(); err == nil {
			r.DiskBytes += info.Size()
		}
	}
	r.Figures, err = n.figures()
	return r, err
}

// divide leaves out a part that has no reading.
func divide(readings []Reading, whole time.Duration) []Part {
	parts, before := []Part{}, Reading{}
	for i := 1; i <= soakParts; i++ {
		var p Part
		for len(readings) > 0 && readings[0].Seconds <= whole.Seconds()*float64(i)/soakParts {
			r := readings[0]
			r.MemoryBytes, r.OpenFiles = max(r.MemoryBytes, p.MemoryBytes), max(r.OpenFiles, p.OpenFiles)
			p.Reading, readings = r, readings[1:]
		}
		if seconds := p.Seconds - before.Seconds; seconds > 0 {
			p.CallRate, p.ProgramRate = float64(p.Calls-before.Calls)/seconds, float64(p.Programs-before.Programs)/seconds
			parts, before = append(parts, p), p.Reading
		}
	}
	return parts
}
