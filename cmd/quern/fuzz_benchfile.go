package main

import (
	"cmp"
	"fmt"
	"os"
	"time"

	"github.com/quern-fuzz/quern/internal/campaign"
	"github.com/quern-fuzz/quern/internal/syzcompat"
	"github.com/quern-fuzz/quern/internal/userinput"
)

const benchInterval = time.Minute

// benchFile is a campaign's series of figures in syzkaller's -bench format. One without a file records nothing.
type benchFile struct{ file *os.File }

func openBenchFile(path string) (benchFile, error) {
	if path == "" {
		return benchFile{}, nil
	}
	// A second series in one file would read as time running backwards.
	if info, err := os.Stat(path); err == nil && info.Mode().IsRegular() && info.Size() > 0 {
		return benchFile{}, userinput.Errorf("the bench file %s exists; remove it, or name another", path)
	}
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o644)
	if err != nil {
		return benchFile{}, userinput.Errorf("the bench file: %w", err)
	}
	return benchFile{file}, nil
}

func (b benchFile) close() {
	if b.file != nil {
		_ = b.file.Close() // each write was checked
	}
}

// record writes the figures at each tick, and once more when it is stopped. A failure does not end the campaign.
func (b benchFile) record(stats func() campaign.Stats, vms int, ticks <-chan time.Time) (stop func() error) {
	if b.file == nil {
		return func() error { return nil }
	}
	done, failed := make(chan struct{}), make(chan error)
	go func() {
		var err error
		for last := false; !last; {
			select {
			case <-ticks:
			case <-done:
				last = true
			}
			err = cmp.Or(err, syzcompat.WriteBench(b.file, benchSample(stats(), vms)))
		}
		failed <- err
	}()
	return func() error {
		close(done)
		if err := <-failed; err != nil {
			return fmt.Errorf("the bench file: %w", err)
		}
		return nil
	}
}

// benchSample has those of a manager's figures that mean the same here.
func benchSample(s campaign.Stats, vms int) map[string]uint64 {
	return map[string]uint64{
		"coverage":    uint64(s.Blocks),
		"corpus":      uint64(s.Corpus),
		"candidates":  uint64(s.Candidates),
		"exec total":  s.Programs,
		"crashes":     uint64(s.Crashes),
		"crash types": uint64(len(s.Findings)),
		"suppressed":  uint64(s.Suppressed),
		"vm restarts": uint64(s.Reboots),
		"fuzzing VMs": uint64(vms),
		"uptime":      uint64(s.Seconds),
		// In nanoseconds, summed over the VMs.
		"fuzzing": uint64(s.Seconds * float64(time.Second) * float64(vms)),
	}
}
