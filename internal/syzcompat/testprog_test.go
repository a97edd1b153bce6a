package syzcompat

import (
	"fmt"
	"strings"
	"syscall"
	"testing"

	"github.com/quern-fuzz/quern/internal/job"
)

func TestRequirements(t *testing.T) {
	for _, test := range []struct {
		setting        Setting
		requires, want string
	}{
		{Setting{}, "arch=amd64 -threaded", ""},
		{Setting{}, "threaded -sandbox= -C,norepeat -repeat", ""},
		{Setting{}, "arch=arm64", "another architecture (arch=arm64)"},
		{Setting{}, "-arch=amd64", "another architecture"},
		{Setting{}, "manual", "--manual"},
		{Setting{Manual: true}, "manual", ""},
		{Setting{}, "-sandbox=setuid", ""},
		{Setting{Sandbox: job.Setuid}, "-sandbox=namespace -sandbox=setuid", "another sandbox (-sandbox=setuid)"},
		{Setting{}, "-executor,norepeat", "it requires"},
		{Setting{}, "bigendian", `it requires "bigendian"`},
	} {
		for name, text := range asSaved("# A test.\n# requires: " + test.requires + "\n\nother()\n") {
			if got := test.setting.Excludes([]byte(text)); !strings.Contains(got, test.want) || (got == "") != (test.want == "") {
				t.Errorf("%+v, %s: got %q", test, name, got)
			}
		}
	}
}

func TestJudge(t *testing.T) {
	const made = job.Started | job.Returned
	for _, test := range []struct {
		line   string
		status job.Status
		errno  syscall.Errno
		want   string
	}{
		{"getpid()", made, 0, "[]"},
		{"getpid()", made | job.Blocked, 0, "[]"},
		{"getpid()", made, syscall.EOPNOTSUPP, "[call 1 (getpid): wanted success, got EOPNOTSUPP]"},
		{"getpid()", 0, 0, "[call 1 (getpid): wanted success, got unexecuted]"},
		{"getpid() # EACCES", made, syscall.EACCES, "[]"},
		{"getpid() # EACCES", made, 0, "[call 1 (getpid): wanted EACCES, got success]"},
		{"getpid() # blocked", made | job.Blocked, 0, "[]"},
		{"getpid() # blocked", made, 0, "[call 1 (getpid): wanted blocked, got success]"},
		{"getpid() # blocked", made | job.Blocked, syscall.EINTR, "[call 1 (getpid): wanted blocked, got unfinished]"},
		{"getpid() # unfinished", job.Started, 0, "[]"},
		{"getpid() # unexecuted", 0, 0, "[]"},
		{"getpid() # ENOSYS", made, syscall.ENOSYS, "[]"},
		{"getpid()", made, syscall.ENOSYS, "[]call 1 (getpid): the kernel does not have this system call"},
		{"getpid() # EPERM", made | job.Refused, syscall.EPERM, "[]call 1 (getpid): the executor refuses it"},
		{"socket(0x1d)", made, syscall.EAFNOSUPPORT, "[]call 1 (socket): the kernel does not have this kind of socket"},
		{`open(&AUTO='/dev/a\x00', 0x0)`, made, syscall.ENOENT, `[]call 1 (open): the VM does not have "/dev/a"`},
		{`open(&AUTO='./a\x00', 0x0)`, made, syscall.ENOENT, "[call 1 (open): wanted success, got ENOENT]"},
	} {
		p, err := ParseTest(target(t), "test", []byte(test.line))
		if err != nil {
			t.Fatal(err)
		}
		wrong, cannot := Judge(&job.Result{Job: &job.Job{Prog: p}, Calls: []job.Call{{Status: test.status, Errno: test.errno}}})
		if got := fmt.Sprint(wrong) + cannot; got != test.want {
			t.Errorf("%+v: got %s", test, got)
		}
	}
}

func TestAMissingCallDoesNotHideAnEarlierFailure(t *testing.T) {
	p, err := ParseTest(target(t), "test", []byte("getpid()\ngetpid()"))
	if err != nil {
		t.Fatal(err)
	}
	const made = job.Started | job.Returned
	calls := []job.Call{{Status: made, Errno: syscall.EIO}, {Status: made, Errno: syscall.ENOSYS}}
	if wrong, cannot := Judge(&job.Result{Job: &job.Job{Prog: p}, Calls: calls}); len(wrong) != 2 || cannot != "" {
		t.Errorf("got %v, %q", wrong, cannot)
	}
	if _, err := ParseTest(target(t), "test", []byte("getpid() # EACCESS")); err == nil || !strings.Contains(err.Error(), `"EACCESS" is not`) {
		t.Errorf("a misspelt result gives %v", err)
	}
}
