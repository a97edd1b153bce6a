package fuzz

import (
	"bytes"
	"strings"
	"testing"

	"github.com/quern-fuzz/quern/internal/finding"
)

func TestHookGetsTheGuestsTextAsText(t *testing.T) {
	f := finding.New(finding.Crash, `WARNING in $(echo run) "; exit 9`)
	var output bytes.Buffer
	hook := Hook{Command: `printf '%s|' "$QUERN_ID" "$QUERN_KIND" "$QUERN_TITLE" "$QUERN_WORKDIR"; cat`, Workdir: "w d", Output: &output}
	if err := hook.Run(f, "the `report`\n"); err != nil || output.String() != f.ID+"|crash|"+f.Title+"|w d|the `report`\n" {
		t.Errorf("got %v and %q", err, &output)
	}
	// It need not read its input.
	if hook.Command = "true"; hook.Run(f, strings.Repeat("x", 1<<20)) != nil {
		t.Error("a command that reads nothing failed")
	}
	if hook.Command = "exit 4"; hook.Run(f, "") == nil {
		t.Error("a command that failed did not")
	}
}
