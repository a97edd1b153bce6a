package kernel

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"regexp"
	"slices"
	"strings"
	"syscall"

	"github.com/gofrs/flock"

	"github.com/quern-fuzz/quern/internal/userinput"
)

// guardScript ends its process group once its input closes, as it does however Quern dies. SIGTERM
// comes first, since make then deletes the files that it was writing.
const guardScript = `trap '' TERM HUP; read -r _; kill -TERM 0; sleep 1; kill -KILL 0`

// runGuarded runs a command so that neither it nor its descendants outlive ctx or this process.
// The guard keeps lockPath locked until they are gone, and the next run waits for that.
func runGuarded(ctx context.Context, cmd *exec.Cmd, lockPath string) error {
	if err := awaitGuard(ctx, lockPath); err != nil {
		return err
	}
	lock, err := os.Create(lockPath)
	if err != nil {
		return err
	}
	defer lock.Close()
	// The flock package does not give out the descriptor, which the guard must inherit.
	if err := syscall.Flock(int(lock.Fd()), syscall.LOCK_EX); err != nil {
		return fmt.Errorf("lock %s: %w", lockPath, err)
	}
	guard := exec.Command("/bin/sh", "-c", guardScript)
	guard.ExtraFiles = []*os.File{lock}
	guard.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	lifeline, err := guard.StdinPipe()
	if err != nil {
		return err
	}
	if err := guard.Start(); err != nil {
		return err
	}
	defer func() {
		_ = syscall.Kill(-guard.Process.Pid, syscall.SIGKILL) // the group exists until Wait
		_ = guard.Wait()                                      // it reports that signal
	}()
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true, Pgid: guard.Process.Pid}
	if err := cmd.Start(); err != nil {
		return err
	}
	defer context.AfterFunc(ctx, func() { _ = lifeline.Close() })()
	return cmd.Wait()
}

// awaitGuard waits until the commands of a killed Quern have ended.
func awaitGuard(ctx context.Context, lockPath string) error {
	lock := flock.New(lockPath)
	_, err := lock.TryLockContext(ctx, lockPoll)
	return errors.Join(err, lock.Close())
}

// toolEnvironment keeps only what locates tools and their files. Variables such as MAKEFLAGS,
// KCFLAGS or KBUILD_OUTPUT would change the kernel behind the cache's back.
func toolEnvironment() []string {
	env := []string{"LC_ALL=C"}
	for _, v := range os.Environ() {
		name, _, _ := strings.Cut(v, "=")
		if slices.Contains([]string{"PATH", "HOME", "TMPDIR", "LD_LIBRARY_PATH", "PKG_CONFIG_PATH", "XDG_CACHE_HOME"}, name) ||
			strings.HasPrefix(name, "CCACHE_") || strings.HasPrefix(name, "NIX_") {
			env = append(env, v)
		}
	}
	return env
}

var (
	diskFull    = regexp.MustCompile(`No space left on device|Disk quota exceeded`)
	killed      = regexp.MustCompile(`Killed signal|\] Killed|out of memory|Cannot allocate memory|Error 137`)
	missingTool = regexp.MustCompile(`(?m)([\w.+-]+): (?:command not found$|not found$|Cannot exec)`)
	errorLine   = regexp.MustCompile(`(?i)\berror\b:|undefined reference|multiple definition|syntax error|\*\*\* [^\[]|can't open file`)
)

// explainFailure turns the output of a command that failed into an error. Unless the output shows a
// fault of the machine, the fault is in what the command was given.
func explainFailure(ctx context.Context, what string, err error, output string) error {
	var exit *exec.ExitError
	switch tool := missingTool.FindStringSubmatch(output); {
	case ctx.Err() != nil:
		return ctx.Err()
	case !errors.As(err, &exit):
		return fmt.Errorf("%s: %w", what, err)
	case diskFull.MatchString(output):
		return fmt.Errorf("%s: %w", what, syscall.ENOSPC)
	case !exit.Exited() || killed.MatchString(output):
		return fmt.Errorf("%s: a tool was killed or ran out of memory; try fewer --jobs", what)
	case tool != nil:
		return fmt.Errorf("%s: %s is missing; install the package %s", what, tool[1], packageOf(tool[1]))
	}
	return BuildError{userinput.Errorf("%s:\n  %s", what, strings.Join(errorLines(output), "\n  "))}
}

// errorLines picks the first errors and the source lines quoted under them, or else the last lines.
func errorLines(output string) []string {
	const most = 20
	lines := strings.Split(strings.TrimSpace(output), "\n")
	var picked []string
	quoting := false
	for _, line := range lines {
		quoting = errorLine.MatchString(line) || quoting && strings.Contains(line, " | ")
		if quoting && len(picked) < most {
			picked = append(picked, line)
		}
	}
	if picked == nil {
		return lines[max(0, len(lines)-most):]
	}
	return picked
}

// BuildError is a failure of a build's tools for which the kernel's source is to blame.
type BuildError struct{ error }

func (e BuildError) Unwrap() error { return e.error }
