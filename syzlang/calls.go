package syzlang

import (
	"slices"
	"strings"
	"time"
)

func (c *compiler) buildCall(d *decl) {
	base, _, _ := strings.Cut(d.name, "$")
	call := &Call{Name: d.name, Base: base, Pseudo: strings.HasPrefix(base, "syz_")}
	s := &scope{pos: d.pos, decl: d, call: call, origin: d.file}
	c.scopes = append(c.scopes, s)

	c.site = site{s, wholeScope}
	if !call.Pseudo {
		number, exists := c.needValue(&term{pos: d.pos, text: "__NR_" + base})
		call.Number = number.Val
		// Some calls of other architectures have more.
		if exists && len(d.members) > maxSystemCallArgs {
			c.errorf(d.members[maxSystemCallArgs].pos, "a system call has at most %d arguments, and a pseudo-call %d",
				maxSystemCallArgs, maxCallArgs)
		}
	}
	if d.typ != nil {
		errors, lacks := len(c.errs.list), len(c.lacking)
		var ok bool
		if call.Ret, ok = c.typ(d.typ, inRegister).(*ResourceRef); ok && call.Ret.Format > BigEndian ||
			!ok && errors == len(c.errs.list) && lacks == len(c.lacking) {
			c.errorf(d.typ.pos, "a call returns a resource or nothing, not %s", d.typ)
		}
	}
	call.Attrs.Automatic = d.file.automatic
	for _, attr := range c.attributes(d.attrs) {
		c.callAttribute(&call.Attrs, attr)
	}
	if len(d.members) > maxCallArgs {
		c.errorf(d.members[maxCallArgs].pos, "a call has at most %d arguments", maxCallArgs)
	}
	for i, m := range d.members {
		c.site = site{s, i}
		s.fields = append(s.fields, Field{Name: m.name, Type: c.typ(m.typ, inRegister)})
	}
	call.Args = slices.Clip(s.fields)

	// A union's options are known only once it is built.
	c.buildPending()
	for i, m := range d.members {
		if !fitsRegister(s.fields[i].Type, true) {
			c.errorf(m.typ.pos, "%s cannot be a call's argument; pass a pointer to it", m.typ)
		}
	}
}

func fitsRegister(t Type, orUnion bool) bool {
	switch t := t.(type) {
	case *Ptr, *Vma:
		return true
	case *Csum:
		return false
	case ScalarType:
		return t.Encoding().Format <= BigEndian
	case *Union:
		return orUnion && !slices.ContainsFunc(t.Fields, func(f Field) bool { return !fitsRegister(f.Type, false) })
	default:
		return false
	}
}

func (c *compiler) callAttribute(a *Attrs, attr *term) {
	switches := map[string]*bool{
		"disabled": &a.Disabled, "ignore_return": &a.IgnoreReturn, "breaks_returns": &a.BreaksReturns,
		"no_generate": &a.NoGenerate, "no_minimize": &a.NoMinimize, "no_squash": &a.NoSquash,
		"remote_cover": &a.RemoteCover, "snapshot": &a.Snapshot, "kfuzz_test": &a.KFuzzTest,
		"automatic": &a.Automatic, "automatic_helper": &a.AutomaticHelper,
	}
	durations := map[string]*time.Duration{"timeout": &a.Timeout, "prog_timeout": &a.ProgTimeout}
	texts := map[string]*string{"fsck": &a.Fsck, "filesystem": &a.Filesystem}

	on, duration, text := switches[attr.text], durations[attr.text], texts[attr.text]
	switch hasArg := len(attr.args) > 0; {
	case on != nil && hasArg:
		c.errorf(attr.pos, "attribute %s takes no argument", attr.text)
	case on != nil:
		*on = true
	case duration == nil && text == nil:
		c.errorf(attr.pos, "unknown call attribute %s", attr)
	case !hasArg:
		c.errorf(attr.pos, "attribute %s takes an argument", attr.text)
	case duration != nil:
		ms, _ := c.needBetween(attr.args[0], "a timeout in milliseconds", 0, 1<<32)
		*duration = time.Duration(ms) * time.Millisecond
	default:
		*text = c.literal(attr.args[0])
	}
}
