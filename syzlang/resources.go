package syzlang

import "slices"

type resourceInfo struct {
	*Resource
	// base is the integer that holds it. It is nil until that is known.
	base *Scalar
	// stated are the special values without the default that stands in for none.
	stated    []Value
	ancestors int
	// absent is why it does not exist here.
	absent string
}

func (c *compiler) resource(d *decl) *resourceInfo {
	r := c.resources[d]
	if r != nil {
		if r.base == nil {
			c.errorf(d.pos, "resource %s derives from itself", clip(d.name))
			return &resourceInfo{Resource: &Resource{}, base: &standIn().Scalar}
		}
		return r
	}
	r = &resourceInfo{Resource: &Resource{Name: d.name}}
	c.resources[d] = r

	base, lacks := &standIn().Scalar, len(c.lacking)
	switch t := c.typ(d.typ, inMemory).(type) {
	case *Int:
		base = &t.Scalar
	case *ResourceRef:
		base = &t.Scalar
		if parent := c.resources[c.types[t.Resource.Name]]; parent != nil {
			r.Parent, r.stated, r.ancestors = parent.Resource, slices.Clone(parent.stated), parent.ancestors+1
		}
	default:
		c.errorf(d.typ.pos, "a resource's base is an integer or another resource, not %s", d.typ)
	}
	if len(c.lacking) > lacks {
		r.absent = c.lacking[lacks].reason
	}
	if base.Optional || base.Format > BigEndian {
		c.errorf(d.typ.pos, "a resource's base cannot be opt or fmt")
	}
	if r.ancestors > maxDepth {
		c.errorf(d.pos, "resource %s has more ancestors than the limit of %d", clip(d.name), maxDepth)
		r.Parent, r.ancestors = nil, 0
	}
	c.spendTerms(d.pos, len(r.stated))
	for _, t := range d.values {
		if v, ok := c.value(t); ok {
			r.stated = append(r.stated, v)
		}
	}
	if r.base, r.Special = base, slices.Clip(r.stated); len(r.Special) == 0 {
		r.Special = []Value{{}}
	}
	return r
}

func (c *compiler) resourceRef(d *decl) *ResourceRef {
	r := c.resource(d)
	if r.absent != "" {
		c.lacks(r.absent)
	}
	ref := &ResourceRef{Scalar: *r.base, Resource: r.Resource}
	ref.Name = d.name
	return ref
}

// reach is a type as a call meets it.
type reach struct {
	typ      Type
	dir      Dir
	optional bool
}

// findResources fills in what a call needs, takes and makes, in the order of its arguments.
func (c *compiler) findResources(s *scope) {
	call := s.call
	var unvisited []reach
	pushFields := func(fields []Field, dir Dir, optional bool) {
		for i := range slices.Backward(fields) {
			unvisited = append(unvisited, reach{fields[i].Type, fields[i].DirIn(dir), optional})
		}
	}
	if call.Ret != nil {
		unvisited = append(unvisited, reach{typ: call.Ret, dir: Out})
	}
	pushFields(call.Args, In, false)
	seen := map[reach]bool{}
	for len(unvisited) > 0 && c.step(s.pos, 1) {
		r := unvisited[len(unvisited)-1]
		unvisited = unvisited[:len(unvisited)-1]
		switch t := r.typ.(type) {
		case *ResourceRef:
			call.note(t, r.dir, r.optional || t.Optional)
		case *Buffer:
			if t.Kind == CompressedImage && (!call.Attrs.NoGenerate || !call.Attrs.NoMinimize) {
				c.errorf(s.pos, "%s takes a compressed_image, so it must be no_generate and no_minimize", clip(call.Name))
			}
		case *Ptr:
			unvisited = append(unvisited, reach{t.Elem, t.Dir, r.optional || t.Optional})
		case *Array:
			unvisited = append(unvisited, reach{t.Elem, r.dir, r.optional || t.MinLen == 0})
		case *Struct:
			if !seen[r] {
				seen[r] = true
				pushFields(t.Fields, r.dir, r.optional)
			}
		case *Union:
			if !seen[r] {
				seen[r] = true
				pushFields(t.Fields, r.dir, true)
			}
		}
	}
	for _, list := range []*[]*Resource{&call.Needs, &call.Takes, &call.Makes} {
		*list = distinct(*list, func(r *Resource) *Resource { return r })
	}
}

func (call *Call) note(ref *ResourceRef, dir Dir, optional bool) {
	if dir != Out {
		call.Takes = append(call.Takes, ref.Resource)
		if !optional {
			call.Needs = append(call.Needs, ref.Resource)
		}
	}
	// What the kernel writes as text cannot be read back as a resource.
	if dir != In && ref.Format <= BigEndian {
		call.Makes = append(call.Makes, ref.Resource)
	}
}
