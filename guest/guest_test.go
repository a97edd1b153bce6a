package guest

import (
	"errors"
	"io"
	"os"
	"os/exec"
	"strings"
	"testing"

	"github.com/cavaliergopher/cpio"
)

func TestProgramsRefuseToStartOnTheHost(t *testing.T) {
	for _, p := range []Program{Executor, Floor, Launcher} {
		binary, err := p.Compile(t.Context(), t.TempDir())
		if err != nil {
			t.Fatal(err)
		}
		cmd := exec.CommandContext(t.Context(), binary)
		cmd.Dir = t.TempDir()
		output, err := cmd.CombinedOutput()
		if cmd.ProcessState.ExitCode() != 1 || !strings.Contains(string(output), "only as the init of one of Quern's VMs") {
			t.Errorf("%s: got %v and %q", p, err, output)
		}
	}
}

func TestInitramfsHoldsOnlyInitAndIsCached(t *testing.T) {
	dir := t.TempDir()
	image, err := Floor.Initramfs(t.Context(), dir)
	if err != nil {
		t.Fatal(err)
	}
	file, err := os.Open(image)
	if err != nil {
		t.Fatal(err)
	}
	defer file.Close()
	archive := cpio.NewReader(file)
	if header, err := archive.Next(); err != nil || header.Name != "init" || header.Mode.Perm() != 0o755 || header.Size == 0 {
		t.Errorf("got %+v, %v", header, err)
	}
	if _, err := archive.Next(); !errors.Is(err, io.EOF) {
		t.Errorf("after init: got %v", err)
	}

	t.Setenv("PATH", "")
	if again, err := Floor.Initramfs(t.Context(), dir); err != nil || again != image {
		t.Errorf("from the cache: got %s, %v", again, err)
	}
	if _, err := Executor.Initramfs(t.Context(), dir); err == nil || !strings.Contains(err.Error(), "needs a C compiler") {
		t.Errorf("without a compiler: got %v", err)
	}
	if left, err := os.ReadDir(dir); err != nil || len(left) != 1 {
		t.Errorf("the cache holds %v, %v", left, err)
	}
}
