package calls_test

import (
	"context"
	"maps"
	"strings"
	"syscall"
	"testing"
	"testing/fstest"

	"github.com/quern-fuzz/quern/internal/calls"
	"github.com/quern-fuzz/quern/internal/job"
	"github.com/quern-fuzz/quern/internal/userinput"
	"github.com/quern-fuzz/quern/syzlang"
)

const described = `
resource fd[int32]: -1
resource sock[fd]
resource sock_odd[sock]
resource fd_dev[fd]
resource owner[int32]: 0, 1000

open(path ptr[in, filename]) fd
open$dev(path ptr[in, string["/dev/gone"]]) fd_dev
dup(f fd) fd
socket$unix(family const[1], type const[1], protocol const[0]) sock
socket$odd(family const[33], type const[1], protocol const[0]) sock_odd
listen(s sock)
listen$odd(s sock_odd)
ioctl$dev(f fd_dev)
ioctl$console(f fd, cmd const[0x541d])
fchown(f fd, o owner)
poll(s ptr[in, array[sock_odd]])
futex$bad(op const[99])
futex$good(op const[0])
bpf$a()
bpf$b()
bpf$auto() fd (automatic)
sync() (disabled)
syz_odd()
close(f fd, k const[GONE])
`

const constants = "GONE = ???\n__NR_open = 2\n__NR_dup = 32\n__NR_socket = 41\n__NR_listen = 50\n__NR_ioctl = 16\n" +
	"__NR_poll = 7\n__NR_fchown = 93\n__NR_futex = 202\n__NR_bpf = 321\n__NR_sync = 162\n__NR_close = 3\n"

func choose(t *testing.T, want, skip string) (*calls.Choice, error) {
	t.Helper()
	target, err := syzlang.Load(syzlang.Source{Name: "test", FS: fstest.MapFS{
		"a.txt": {Data: []byte(described)}, "a.txt.const": {Data: []byte(constants)},
	}})
	if err != nil {
		t.Fatal(err)
	}
	return calls.Choose(target, strings.Fields(want), strings.Fields(skip))
}

func names(c *calls.Choice) string {
	var all []string
	for _, call := range c.Enabled {
		all = append(all, call.Name)
	}
	return strings.Join(all, " ")
}

func TestChoose(t *testing.T) {
	for _, c := range []struct{ want, skip, enabled string }{
		{"bpf", "", "bpf$a bpf$b"},
		{"bpf$auto dup", "", "bpf$auto dup"},
		{"*$auto dup", "bpf", "dup open"},
		{"bpf$a f*$good", "", "bpf$a futex$good"},
		{"bpf", "*$b", "bpf$a"},
		{"listen$odd", "", "listen$odd socket$odd"},
		{"listen", "", "listen listen$odd socket$odd socket$unix"},
		{"dup", "", "dup open"},
		{"poll", "", "poll socket$odd"},
		{"poll", "socket", "poll"},
		{"dup socket$unix", "", "dup socket$unix"},
		{"dup", "open socket$odd", "dup socket$unix"},
		{"fchown", "dup", "fchown open"},
		{"listen", "socket$odd", "listen socket$unix"},
	} {
		choice, err := choose(t, c.want, c.skip)
		if err != nil {
			t.Errorf("%+v: %v", c, err)
		} else if got := names(choice); got != c.enabled {
			t.Errorf("%+v: got %s", c, got)
		}
	}
	choice, err := choose(t, "listen$odd", "")
	if want := map[string]string{"socket$odd": "sock_odd"}; err != nil || !maps.Equal(choice.Added, want) {
		t.Errorf("got %+v, %v; want %v added", choice, err, want)
	}
}

func TestBadChoices(t *testing.T) {
	for _, c := range []struct{ want, skip, message string }{
		{"opne", "", `no call matches "opne"`},
		{"", "opne", `no call matches "opne"`},
		{"open[", "", "not a pattern"},
		{"close", "", "GONE"},
		{"sync", "", "its description disables it"},
		{"syz_odd", "", "pseudo-call"},
		{"listen", "socket", "no available call makes its sock"},
		{"", "*", "none of the chosen calls"},
	} {
		if _, err := choose(t, c.want, c.skip); !userinput.IsBad(err) || !strings.Contains(err.Error(), c.message) {
			t.Errorf("%+v: got %v", c, err)
		}
	}
}

// answers is a kernel that gives each named call one outcome, and every other call EBADF.
type answers map[string]job.Call

func (a answers) Execute(_ context.Context, j *job.Job) (*job.Result, error) {
	outcome, ok := a[j.Prog.Calls[0].Desc.Name]
	if !ok {
		outcome.Errno = syscall.EBADF
	}
	return &job.Result{Job: j, Calls: []job.Call{outcome}}, j.Prog.Validate()
}

func TestProbe(t *testing.T) {
	kernel := answers{
		"bpf$a": {Errno: syscall.ENOSYS}, "bpf$b": {Errno: syscall.ENOSYS}, "futex$bad": {Errno: syscall.ENOSYS},
		"socket$odd": {Errno: syscall.EAFNOSUPPORT}, "open$dev": {Errno: syscall.ENOENT}, "open": {Errno: syscall.ENOENT},
		"ioctl$console": {Status: job.Refused},
	}
	choice, err := choose(t, "", "sync syz_odd")
	if err == nil {
		choice, err = choice.Probe(t.Context(), kernel)
	}
	if err != nil {
		t.Fatal(err)
	}
	if got, want := names(choice), "dup fchown futex$good listen open poll socket$unix"; got != want {
		t.Errorf("enabled %s, want %s", got, want)
	}
	for name, why := range map[string]string{
		"bpf$b": "does not have this system call", "listen$odd": "makes its sock_odd", "open$dev": "/dev/gone: no such file",
	} {
		if !strings.Contains(choice.Dropped[name], why) {
			t.Errorf("%s was dropped with %q, want %q", name, choice.Dropped[name], why)
		}
	}
}
