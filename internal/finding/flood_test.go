package finding

import (
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/quern-fuzz/quern/internal/job"
)

func TestAFloodOfPacketsExcusesOnlyWhatItCauses(t *testing.T) {
	hang := readLog(t, "flood/hang")
	flood, _ := around(hang, "INFO: task")
	// Its bursts are at 5, 10, 15, 20 and 25 s, and the report at 26 s.
	without := func(seconds string) []byte {
		return regexp.MustCompile(`(?m)^\[ *(`+seconds+`)\.\d+\] Dead loop.*\n`).ReplaceAll(hang, nil)
	}
	unstamped := regexp.MustCompile(`(?m)^\[[ \d.]+\] `)
	bridge := readLog(t, "flood/bridge")
	const hung = "INFO: task hung in rtnl_lock"
	for name, c := range map[string]struct {
		log  []byte
		want string
	}{
		"a hang":                  {hang, ""},
		"a lack of memory":        {readLog(t, "flood/memory"), ""},
		"a loop of bridges":       {bridge, ""},
		"a few forged packets":    {regexp.MustCompile(`\d+ callbacks`).ReplaceAll(bridge, []byte("12 callbacks")), "INFO: task hung in rtnetlink_rcv_msg"},
		"three bursts":            {without("5|10"), ""},
		"two bursts":              {without("5|10|15"), hung},
		"loops that are apart":    {without("15"), hung},
		"a flood that has ended":  {without("25"), hung},
		"a log that has no times": {unstamped.ReplaceAll(hang, nil), hung},
		"a bad access":            {slices.Concat(flood, unstamped.ReplaceAll(readLog(t, "read_after_free"), nil)), first(t, "read_after_free").Title},
	} {
		o := &job.Outage{Cause: job.Reported, Detail: "its own", Log: c.log}
		r, blamed := OfOutage(o)
		if r.Title != c.want || blamed != (c.want != "") || strings.Contains(Excuse(o), "loop") == blamed {
			t.Errorf("%s: got %q, %v, %q", name, r.Title, blamed, Excuse(o))
		}
	}
}
