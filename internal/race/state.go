package race

import (
	"cmp"
	"encoding/json"
	"errors"
	"maps"
	"slices"
	"time"

	"github.com/quern-fuzz/quern/internal/race/lab"
	"github.com/quern-fuzz/quern/internal/race/pair"
)

// savedQueue is what a work directory keeps of a kernel's pairs.
type savedQueue struct {
	Threshold threshold `json:"threshold"`
	Families  []*family `json:"families"`
	// Groups has each text once, since histories overlap. Tasks refer to them by index.
	Groups []string    `json:"groups"`
	Tasks  []savedTask `json:"tasks"`
}

type savedTask struct {
	Group        int           `json:"group"`
	History      []int         `json:"history"`
	Timeline     pair.Timeline `json:"timeline"`
	Candidates   []candidate   `json:"candidates"`
	NeedsHistory bool          `json:"needs_history"`
	Elapsed      time.Duration `json:"elapsed"`
}

var errDamagedQueue = errors.New("it is damaged")

// save needs the lock.
func (c *Campaign) save() ([]byte, error) {
	saved := savedQueue{Threshold: c.threshold, Families: slices.SortedFunc(maps.Values(c.queue.families), func(a, b *family) int {
		return cmp.Or(cmp.Compare(a.Sites[0], b.Sites[0]), cmp.Compare(a.Sites[1], b.Sites[1]))
	})}
	// A later campaign is to find those again.
	saved.Families = slices.DeleteFunc(saved.Families, func(f *family) bool { return f.unfiled })
	indices := map[string]int{}
	index := func(text string) int {
		i, known := indices[text]
		if !known {
			i, indices[text], saved.Groups = len(saved.Groups), len(saved.Groups), append(saved.Groups, text)
		}
		return i
	}
	for _, t := range slices.Concat(c.queue.running, c.queue.tasks, c.queue.secondChances, c.setAside) {
		one := savedTask{Group: index(lab.GroupText(t.group)), Timeline: t.timeline, Candidates: t.candidates, NeedsHistory: t.needsHistory, Elapsed: t.elapsed}
		for _, text := range t.history {
			one.History = append(one.History, index(text))
		}
		saved.Tasks = append(saved.Tasks, one)
	}
	return json.Marshal(saved)
}

func (c *Campaign) restore(text []byte) error {
	var saved savedQueue
	if json.Unmarshal(text, &saved) != nil || slices.Contains(saved.Families, nil) {
		return errDamagedQueue
	}
	if !c.cfg.Off[AdaptiveThreshold] {
		c.threshold = saved.Threshold
	}
	for _, f := range saved.Families {
		c.queue.families[f.Sites] = f
	}
	for _, one := range saved.Tasks {
		if slices.ContainsFunc(append(one.History, one.Group), func(i int) bool { return i < 0 || i >= len(saved.Groups) }) {
			return errDamagedQueue
		}
		// One that no longer fits the descriptions cannot run.
		group, err := lab.ParseGroup(c.cfg.Descriptions, saved.Groups[one.Group])
		if err != nil {
			continue
		}
		t := &task{group: group, timeline: one.Timeline, candidates: one.Candidates, needsHistory: one.NeedsHistory, elapsed: one.Elapsed}
		for _, i := range one.History {
			t.history = append(t.history, saved.Groups[i])
		}
		if slices.ContainsFunc(t.candidates, func(cand candidate) bool { return !cand.Fits(group, t.timeline) }) {
			return errDamagedQueue
		}
		c.requeue(t)
	}
	return nil
}

// requeue keeps a task that this campaign cannot run for one that can.
func (c *Campaign) requeue(t *task) {
	if !c.canRun(t.group) || c.cfg.Off[Decoupling] {
		c.setAside = append(c.setAside, t)
		return
	}
	for i := range t.candidates {
		t.candidates[i].family, _ = c.queue.familyOf(t.candidates[i].Pair)
	}
	if t.needsHistory = t.needsHistory && !c.cfg.Off[History]; t.needsHistory {
		c.queue.addSecondChance(t)
		return
	}
	for _, one := range t.candidates {
		one.family.pending++
	}
	c.queue.tasks, c.queue.pending = append(c.queue.tasks, t), c.queue.pending+len(t.candidates)
}
