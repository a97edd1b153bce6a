package finding

import (
	"bytes"
	"regexp"
	"strconv"

	"github.com/quern-fuzz/quern/internal/job"
)

const (
	deadLoop    = "Dead loop on virtual device"
	bridgeLoop  = "with own address as source address"
	outOfMemory = "kernel panic: System is deadlocked on memory"
	// The kernel complains in a burst every 5 s for as long as the loop lasts. A flood has had three.
	floodPause, floodSeconds = 6.0, 10.0
)

var (
	uptime    = regexp.MustCompile(`^\[ *(\d+\.\d+)\]`)
	thousands = regexp.MustCompile(`net_ratelimit: \d{4,} callbacks suppressed`)
)

// Excuse says why a VM went down, if the kernel is not to blame.
func Excuse(o *job.Outage) string {
	if r, found := readOutage(o); found && r.comesOfFlood(o.Log) {
		return "a program sent packets round a loop of devices, which starved the kernel"
	}
	return o.Detail
}

// comesOfFlood reports whether r is only a lack of time or memory, during a loop that the kernel itself
// blames on its user. The executor cannot end one made with BPF, nor one of bridges that starves the holder of the RTNL lock.
func (r Report) comesOfFlood(log []byte) bool {
	if !IsHang(r.Title) && r.Title != outOfMemory {
		return false
	}
	var began, last, now float64
	var previous []byte
	number := 0
	for text := range bytes.Lines(log) {
		if number++; number > r.Line {
			break
		}
		if m := uptime.FindSubmatch(text); m != nil {
			now, _ = strconv.ParseFloat(string(m[1]), 64) // it has only digits
		}
		// One forged packet gets a bridge's complaint too.
		if bytes.Contains(text, []byte(deadLoop)) || bytes.Contains(text, []byte(bridgeLoop)) && thousands.Match(previous) {
			if last == 0 || now-last > floodPause {
				began = now
			}
			last = now
		}
		previous = text
	}
	return last-began >= floodSeconds && now-last <= floodPause
}
