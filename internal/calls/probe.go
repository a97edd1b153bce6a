package calls

import (
	"context"
	"slices"
	"strings"
	"syscall"

	"github.com/quern-fuzz/quern/internal/job"
	"github.com/quern-fuzz/quern/prog"
	"github.com/quern-fuzz/quern/syzlang"
)

// Probe asks a running kernel which of the calls it has, and returns the choice that is left.
func (c *Choice) Probe(ctx context.Context, exec job.Executor) (*Choice, error) {
	p := prober{target: c.target, tried: set{}, suspect: map[string]bool{}, lacking: map[*syzlang.Call]string{}}
	// Dropping a producer can bring in others, which have to be asked about in turn.
	for {
		batch := p.next(c.Enabled)
		if len(batch) == 0 {
			return c, c.expandGlobs(ctx, exec)
		}
		err := p.try(ctx, exec, batch)
		if err == nil {
			c, err = c.Without(p.lacking)
		}
		if err != nil {
			return nil, err
		}
	}
}

type prober struct {
	target *syzlang.Target
	tried  set
	// For each system call that was tried, whether the first answer for it was no.
	suspect map[string]bool
	lacking map[*syzlang.Call]string
}

// next returns one variant of each system call, and those that open a device or a kind of socket.
// A no for one variant may be about its arguments, so then all are tried.
func (p *prober) next(enabled []*syzlang.Call) []*syzlang.Call {
	var batch []*syzlang.Call
	for _, c := range enabled {
		suspect, asked := p.suspect[c.Base]
		if !p.tried[c] && (!asked || suspect || opensSocket(c) || openedPath(c) != "" || asksFor(c) != "") {
			batch = append(batch, c)
			p.tried[c], p.suspect[c.Base] = true, suspect
		}
	}
	return batch
}

func (p *prober) try(ctx context.Context, exec job.Executor, batch []*syzlang.Call) error {
	jobs := make([]*job.Job, len(batch))
	for i, c := range batch {
		jobs[i] = &job.Job{Prog: &prog.Prog{Target: p.target, Calls: tries(c)}, Origin: "probe"}
	}
	return job.ExecuteAll(ctx, exec, jobs, func(i int, r *job.Result) {
		found := slices.IndexFunc(r.Calls, func(c job.Call) bool { return !slices.Contains(noDevice, c.Errno) })
		c, outcome := batch[i], &r.Calls[max(found, 0)]
		switch {
		case outcome.Status.Has(job.Refused):
			p.lacking[c], p.suspect[c.Base] = "it would only hurt the fuzzer", true
		case outcome.Errno == syscall.ENOSYS:
			p.lacking[c], p.suspect[c.Base] = "the kernel does not have this system call", true
		case opensSocket(c) && lacksSocket(c, outcome.Errno):
			p.lacking[c] = "the kernel does not have this kind of socket"
		case openedPath(c) != "" && slices.Contains(noDevice, outcome.Errno):
			p.lacking[c] = openedPath(c) + ": " + outcome.Errno.Error()
		case asksFor(c) != "" && (outcome.Errno == syscall.ENODEV || c.Base == familyCall && outcome.Errno == syscall.ENOENT):
			p.lacking[c] = "the kernel does not have this " + asksFor(c)
		}
	})
}

const familyCall = "syz_genetlink_get_family_id"

// asksFor returns what a pseudo-call needs the kernel to have, if anything.
func asksFor(c *syzlang.Call) string {
	switch c.Base {
	case familyCall:
		if onlyString(c) != "" {
			return "netlink family"
		}
	case "syz_mount_image":
		return "file system"
	case "syz_emit_vhci", "syz_emit_ethernet", "syz_extract_tcp_res":
		return "device"
	}
	return ""
}

var noDevice = []syscall.Errno{syscall.ENOENT, syscall.ENODEV, syscall.ENXIO}

// tries returns a plain call, and for a path with digits in it also those with the next few numbers.
func tries(desc *syzlang.Call) []*prog.Call {
	all := []*prog.Call{plainCall(desc)}
	if desc.Base != "syz_open_dev" || !strings.Contains(onlyString(desc), "#") {
		return all
	}
	for _, id := range []uint64{1, 2, 11} {
		c := plainCall(desc)
		if n, ok := c.Args[1].(*prog.Int); ok && !isConst(desc, 1) {
			n.Val, all = id, append(all, c)
		}
	}
	return all
}

// plainCall has default arguments. Most calls then fail at once on a bad descriptor, which is cheap.
func plainCall(desc *syzlang.Call) *prog.Call {
	c := &prog.Call{Desc: desc}
	for _, f := range desc.Args {
		a := prog.Default(f.Type, syzlang.In)
		if flags, ok := f.Type.(*syzlang.Flags); ok && opensSocket(desc) {
			a = &prog.Int{Of: flags, Val: flags.Values[0].Val}
		}
		if n, ok := f.Type.(*syzlang.Int); ok && n.Ranged && desc.Pseudo {
			a = &prog.Int{Of: n, Val: n.Min}
		}
		if ptr, ok := a.(*prog.Pointer); ok && desc.Pseudo {
			nameSomething(ptr.Elem)
		}
		c.Args = append(c.Args, a)
	}
	c.FixConditions(prog.Default)
	c.FixLengths()
	c.Pack()
	return c
}

// nameSomething gives a string a value that gets past the look-up of a path.
func nameSomething(a prog.Arg) {
	if d, ok := a.(*prog.Data); ok && len(d.Of.Values) > 0 {
		d.Bytes = []byte(d.Of.Values[0])
	} else if ok && d.Of.Kind == syzlang.Filename && d.Of.Varlen {
		d.Bytes = []byte("./file0\x00")
	}
}

func isConst(c *syzlang.Call, arg int) bool {
	if arg >= len(c.Args) {
		return false
	}
	_, ok := c.Args[arg].Type.(*syzlang.Const)
	return ok
}

func opensSocket(c *syzlang.Call) bool {
	return (c.Base == "socket" || c.Base == "socketpair" || c.Base == "syz_init_net_socket") && isConst(c, 0)
}

func lacksSocket(c *syzlang.Call, errno syscall.Errno) bool {
	return errno == syscall.EAFNOSUPPORT || errno == syscall.EPROTONOSUPPORT && isConst(c, 2) ||
		errno == syscall.ESOCKTNOSUPPORT && isConst(c, 1)
}

// openedPath returns the one absolute path that a call opens, if there is one.
func openedPath(c *syzlang.Call) string {
	switch name := onlyString(c); {
	case c.Base == "syz_open_dev" && isConst(c, 0):
		return "its device"
	case (c.Base == "open" || c.Base == "openat" || c.Base == "syz_open_dev") && strings.HasPrefix(name, "/"):
		return name
	}
	return ""
}

// onlyString returns the first argument that points to a string with one value.
func onlyString(c *syzlang.Call) string {
	for _, f := range c.Args {
		if ptr, ok := f.Type.(*syzlang.Ptr); ok {
			if name, ok := ptr.Elem.(*syzlang.Buffer); ok && len(name.Values) == 1 {
				return strings.TrimRight(name.Values[0], "\x00")
			}
		}
	}
	return ""
}
