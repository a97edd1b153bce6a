package syzcompat

import (
	"cmp"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/quern-fuzz/quern/internal/job"
	"github.com/quern-fuzz/quern/prog"
	"github.com/quern-fuzz/quern/syzlang"
)

// Setting is what a test's "# requires:" heading is held against.
type Setting struct {
	Sandbox job.Sandbox
	// Manual admits the tests that run only on request.
	Manual bool
}

var requiresLine = regexp.MustCompile(`(?m)^[ \t>]*#[ \t]*requires:([^\r\n]*)`)

// Excludes returns why a test is not for this setting, or "". It does not parse the program, since
// one for another architecture need not fit the descriptions.
func (s Setting) Excludes(text []byte) string {
	holds := []string{"arch=amd64", "sandbox=" + s.Sandbox.String(), "executor", "cover", "norepeat"}
	if s.Manual {
		holds = append(holds, "manual")
	}
	for _, m := range requiresLine.FindAllSubmatch(text, -1) {
		for word := range strings.FieldsSeq(string(m[1])) {
			// Calls stay on one thread until one blocks, which serves tests that want threads and those that want none.
			names, negated := strings.CutPrefix(word, "-")
			all := !slices.ContainsFunc(strings.Split(names, ","), func(name string) bool { return !slices.Contains(holds, name) })
			switch {
			case names == "threaded" || all != negated:
			case names == "manual":
				return "it is manual; --manual runs it"
			case strings.HasPrefix(names, "arch="):
				return fmt.Sprintf("it is for another architecture (%.80s)", word)
			case strings.HasPrefix(names, "sandbox="):
				return fmt.Sprintf("it is for another sandbox (%.80s)", word)
			default:
				return fmt.Sprintf("it requires %.80q", word)
			}
		}
	}
	return ""
}

// The outcomes of a call, besides the names of errors.
const (
	success    = "success"
	blocked    = "blocked"
	unfinished = "unfinished"
	unexecuted = "unexecuted"
)

// ParseTest reads a program in which a call's comment states its outcome. No comment means success.
func ParseTest(t *syzlang.Target, name string, text []byte) (*prog.Prog, error) {
	p, err := prog.Parse(t, name, text)
	if err != nil {
		return nil, err
	}
	if len(p.Calls) == 0 {
		return nil, fmt.Errorf("%s: the program has no calls", name)
	}
	for i, c := range p.Calls {
		if want := stated(c); !slices.Contains([]string{success, blocked, unfinished, unexecuted}, want) && !isErrno(want) {
			return nil, fmt.Errorf("%s: call %d (%s): the comment %.80q is not an error's name, blocked, unfinished or unexecuted", name, i+1, c.Desc.Name, want)
		}
	}
	return p, nil
}

func stated(c *prog.Call) string {
	switch comment := strings.TrimSpace(c.Comment); comment {
	case "":
		return success
	case "ENOTSUP":
		return errnoName(unix.ENOTSUP)
	case "EWOULDBLOCK":
		return errnoName(unix.EWOULDBLOCK)
	default:
		return comment
	}
}

// errnoName returns the name that the kernel has for an error.
func errnoName(errno syscall.Errno) string {
	if errno == unix.EOPNOTSUPP {
		return "EOPNOTSUPP"
	}
	return cmp.Or(unix.ErrnoName(errno), fmt.Sprintf("error %d", errno))
}

func isErrno(name string) bool {
	for errno := range unix.EHWPOISON {
		if errnoName(errno+1) == name {
			return true
		}
	}
	return false
}

// Mismatch is a call that did not do what its test states.
type Mismatch struct {
	// Call counts from 1.
	Call   int    `json:"call"`
	Name   string `json:"name"`
	Wanted string `json:"wanted"`
	Got    string `json:"got"`
}

func (m Mismatch) String() string {
	return fmt.Sprintf("call %d (%s): wanted %s, got %s", m.Call, m.Name, m.Wanted, m.Got)
}

// Judge holds a test's result against what the test states. If things first go astray at a call that
// cannot be made here, it returns why instead.
func Judge(r *job.Result) (wrong []Mismatch, cannot string) {
	for i, c := range r.Job.Prog.Calls {
		want, got := stated(c), outcome(r.Calls[i])
		if got == blocked && want == success {
			// The executor goes on at the briefest sleep, which the test's author would not have seen.
			continue
		}
		if why := unavailable(c, r.Calls[i]); len(wrong) == 0 && why != "" && (got != want || r.Calls[i].Status.Has(job.Refused)) {
			return nil, fmt.Sprintf("call %d (%s): %s", i+1, c.Desc.Name, why)
		}
		if got != want {
			wrong = append(wrong, Mismatch{i + 1, c.Desc.Name, want, got})
		}
	}
	return wrong, ""
}

func outcome(c job.Call) string {
	switch {
	case !c.Status.Has(job.Started):
		return unexecuted
	case !c.Status.Has(job.Returned), c.Status.Has(job.Blocked) && c.Errno == syscall.EINTR:
		// The executor interrupts what is still blocked at the end.
		return unfinished
	case c.Errno != 0:
		return errnoName(c.Errno)
	case c.Status.Has(job.Blocked):
		return blocked
	}
	return success
}

// unavailable recognizes the answers that say that something is not there to be tested.
func unavailable(c *prog.Call, did job.Call) string {
	among := func(errnos ...syscall.Errno) bool { return slices.Contains(errnos, did.Errno) }
	switch base := c.Desc.Base; {
	case did.Status.Has(job.Refused):
		return "the executor refuses it"
	case among(syscall.ENOSYS):
		return "the kernel does not have this system call"
	case strings.Contains(base, "socket") && among(syscall.EAFNOSUPPORT, syscall.EPROTONOSUPPORT):
		return "the kernel does not have this kind of socket"
	case strings.Contains(base, "mount") && among(syscall.ENODEV):
		return "the kernel does not have this file system"
	case base == "syz_genetlink_get_family_id" && among(syscall.ENOENT):
		return "the kernel does not have this netlink family"
	case base == "syz_emit_vhci" && among(syscall.ENODEV):
		return "the kernel has no virtual Bluetooth controller"
	case strings.Contains(base, "open") && among(syscall.ENOENT, syscall.ENODEV, syscall.ENXIO) && devicePath(c) != "":
		return fmt.Sprintf("the VM does not have %q", devicePath(c))
	}
	return ""
}

func devicePath(c *prog.Call) string {
	for _, a := range c.Args {
		if ptr, ok := a.(*prog.Pointer); ok {
			if data, ok := ptr.Elem.(*prog.Data); ok && strings.HasPrefix(string(data.Bytes), "/dev/") {
				return strings.TrimRight(string(data.Bytes), "\x00")
			}
		}
	}
	return ""
}
