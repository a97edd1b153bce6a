package job

import (
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/quern-fuzz/quern/prog"
	"github.com/quern-fuzz/quern/syzlang"
)

func groupOf(setup int, lengths ...int) *Job {
	j := &Job{Prog: &prog.Prog{}}
	total := setup
	for cpu, n := range lengths {
		j.Sequences, total = append(j.Sequences, Sequence{n, cpu}), total+n
	}
	for range total {
		j.Prog.Calls = append(j.Prog.Calls, &prog.Call{Desc: &syzlang.Call{Name: "getpid"}})
	}
	return j
}

func TestSequencesAndSpansAgree(t *testing.T) {
	j := groupOf(2, 3, 0, 1)
	var got []int
	for call := NoCall; call < 6; call++ {
		got = append(got, j.SequenceOf(call))
		if first, end := j.Span(j.SequenceOf(call)); call != NoCall && (call < first || call >= end) {
			t.Errorf("call %d is not in %d to %d", call, first, end)
		}
	}
	if want := []int{-1, -1, -1, 0, 0, 0, 2}; !slices.Equal(got, want) {
		t.Errorf("got %v", got)
	}
}

func TestAPlanSurvivesItsText(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		call, site := rapid.IntRange(NoCall, 255), rapid.Map(rapid.Uint32(), func(n uint32) Site { return Site(n) })
		j := groupOf(0, 1, 1)
		j.Volume, j.Race = "xfs", &Plan{Mode: Mode(rapid.IntRange(0, 3).Draw(t, "mode"))}
		if j.Race.Mode != Trace {
			j.Race.Hold = Spot{site.Draw(t, "site"), rapid.Uint32().Draw(t, "stack"), call.Draw(t, "call"), rapid.IntRange(0, 99).Draw(t, "occurrence")}
			j.Race.Peer, j.Race.Gate = Spot{Site: site.Draw(t, "peer"), Call: call.Draw(t, "its call")}, call.Draw(t, "gate")
			j.Race.Limit, j.Race.Grace = 15*time.Millisecond, time.Duration(rapid.IntRange(0, 9999).Draw(t, "grace"))*time.Microsecond
		}
		entries, err := SplitHistory("x", j.AppendEntry(nil, 0))
		if err != nil || !reflect.DeepEqual(entries[0].Options.Race, j.Race) || entries[0].Options.Volume != "xfs" {
			t.Fatalf("%v\n%s", err, j.AppendEntry(nil, 0))
		}
	})
}

func TestOnlyHandsOrdersOn(t *testing.T) {
	j := groupOf(1, 3, 3)
	j.Schedule = []Order{{1, 4}, {4, 2}, {2, 5}}
	j.Race = &Plan{Mode: PeerFirst, Hold: Spot{Call: 3}, Peer: Spot{Call: 6}, Gate: 5}
	got := j.Only(prog.Mask{false, true, false, true, true, false, true})
	if !slices.Equal(got.Sequences, []Sequence{{2, 0}, {2, 1}}) || !slices.Equal(got.Schedule, []Order{{0, 2}, {2, 1}, {0, 3}}) {
		t.Errorf("got %v and %v", got.Sequences, got.Schedule)
	}
	if want := (Plan{Mode: PeerFirst, Hold: Spot{Call: 1}, Peer: Spot{Call: 3}, Gate: 3}); *got.Race != want || j.Race.Gate != 5 {
		t.Errorf("got %+v", got.Race)
	}
}

func TestAVolumeNamesNoFileOfTheHost(t *testing.T) {
	for want, v := range map[string]Volume{
		"no type":         {Type: "../sh", SizeMB: 1},
		"1 to 512 MB":     {Type: "xfs", SizeMB: 513},
		"not an argument": {Type: "ext4", SizeMB: 1, Mkfs: []string{"-d", "/etc"}},
		`".."`:            {Type: "ext4", SizeMB: 1, Mkfs: []string{"-d", ".."}},
		"mount options":   {Type: "ext4", SizeMB: 1, Options: "ro\nxfs"},
	} {
		if err := v.Check(); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%+v: got %v, want %s", v, err, want)
		}
	}
}
