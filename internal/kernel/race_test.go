package kernel

import (
	"os/exec"
	"strings"
	"testing"
)

func TestATreeThatTheRuntimeDoesNotFit(t *testing.T) {
	_, err := Build(t.Context(), Spec{Source: newTree(t), Profile: RaceProfile, Traced: []string{"mm/"}}, nil)
	wantError(t, err, true, "the race runtime does not fit", "include/linux/kcsan.h", "made for Linux 6.1 and 6.12")
}

func TestAKernelWithoutTheRuntime(t *testing.T) {
	k, _ := mustBuild(t, Spec{Source: newTree(t)}, 3)
	_, err := k.Tracing()
	wantError(t, err, true, "has no race runtime", "quern kernel build --profile race")
}

func TestMakeTracesJustThePathsGiven(t *testing.T) {
	cmd := exec.Command("make", "-s", "-f", "-", "fs/pipe.o", "fs/pipes.o", "drivers/tty/vt/vt.o", "drivers/ttys.o")
	cmd.Stdin, cmd.Env = strings.NewReader("%.o:\n\t@echo $(KCSAN_SANITIZE)$(KCOV_INSTRUMENT)\n"), append(toolEnvironment(), tracingEnvironment([]string{"drivers/tty/", "fs/pipe.c"})...)
	if output, err := cmd.CombinedOutput(); err != nil || string(output) != "yy\nnn\nyy\nnn\n" {
		t.Errorf("got %q, %v", output, err)
	}
}
