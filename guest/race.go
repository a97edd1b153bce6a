package guest

import (
	"bytes"
	"embed"
	"fmt"
)

//go:embed runtime executor/race_protocol.h
var raceRuntime embed.FS

// RaceVersion is that of executor/race_protocol.h.
const RaceVersion = 1

// RacePatch returns the patch that adds the race runtime to a kernel tree.
func RacePatch() []byte {
	// Embedded files cannot fail to read.
	patch, _ := raceRuntime.ReadFile("runtime/hooks.patch")
	for _, file := range [][2]string{
		{"runtime/quern_race.c", "kernel/kcsan/quern_race.c"},
		{"runtime/quern_race.h", "include/linux/quern_race.h"},
		{"executor/race_protocol.h", "kernel/kcsan/race_protocol.h"},
	} {
		text, _ := raceRuntime.ReadFile(file[0])
		patch = fmt.Appendf(patch, "--- /dev/null\n+++ b/%s\n@@ -0,0 +1,%d @@\n", file[1], bytes.Count(text, []byte("\n")))
		for line := range bytes.Lines(text) {
			patch = append(append(patch, '+'), line...)
		}
	}
	return patch
}
