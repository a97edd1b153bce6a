package draft

import (
	"debug/dwarf"
	"fmt"
	"regexp"
	"slices"
	"strings"
)

// guessMark begins the comment above everything that the header does not state.
const guessMark = "# guess: "

var wordOfName = regexp.MustCompile(`[A-Z]+[a-z]*|[a-z]+`)

// words splits a name at underscores, digits and capitals, into lower case.
func words(name string) []string {
	return strings.Fields(strings.ToLower(strings.Join(wordOfName.FindAllString(name, -1), " ")))
}

// vocabulary is a set of words that mean the same in a name.
type vocabulary []string

var (
	sizeWords    = vocabulary{"len", "length", "size", "sz", "bytes", "nbytes", "buflen", "bufsize", "datalen", "datasize"}
	countWords   = vocabulary{"count", "cnt", "num", "nr", "n", "number", "nent", "nmemb"}
	pointerWords = vocabulary{"ptr", "pointer", "uptr", "uaddr", "ubuf", "buf", "buffer", "userptr", "vaddr"}
	// These name a pointer only if a length goes with them.
	addressWords = vocabulary{"addr", "address", "data"}
	// These name an address that is not the caller's, or a number about a buffer.
	deviceWords = vocabulary{"phys", "physical", "dma", "bus", "iova", "gpa", "guest", "gpu", "offset", "id", "handle", "flags", "index", "type"}
	unusedWords = vocabulary{"reserved", "rsvd", "resv", "rsv", "pad", "padding", "unused", "spare", "mbz"}
	textWords   = vocabulary{"name", "label", "str", "string", "path", "filename"}
	binaryWords = vocabulary{"data", "buf", "buffer", "payload", "bytes", "raw", "key", "regs"}
)

func (v vocabulary) has(word string) bool { return slices.Contains(v, word) }

func (v vocabulary) within(name []string) bool { return slices.ContainsFunc(name, v.has) }

func (v vocabulary) ends(name []string) bool { return len(name) > 0 && v.has(name[len(name)-1]) }

func isLength(name []string) bool { return sizeWords.within(name) || countWords.within(name) }

// subject is what is left of a name without the words that say how it is passed, in the singular:
// item for both num_items and items_ptr.
func subject(name []string) string {
	rest := slices.DeleteFunc(slices.Clone(name), func(w string) bool {
		return isLength([]string{w}) || w == "ptr" || w == "pointer" || w == "uptr" || w == "addr" || w == "of"
	})
	text := strings.Join(rest, "")
	if stem, ok := strings.CutSuffix(text, "ies"); ok {
		return stem + "y"
	}
	return strings.TrimSuffix(text, "s")
}

// guess refines the fields of a record by their names. Each field takes the first guess that fits.
func (d *description) guess(r *record) {
	source := d.header.structText(r.tag)
	for _, f := range r.fields {
		guessUnused(r, f)
	}
	if r.c.Kind != "union" {
		d.guessLengths(r)
	}
	for _, f := range r.fields {
		if f.guess != "" || f.c.Name == "" {
			continue
		}
		if !isPlain(f) {
			d.guessText(f)
			continue
		}
		name, around := words(f.name), remarksOn(source, f.c.Name)
		whole := f.c.BitSize == 0 && !strings.HasSuffix(f.text, "be")
		switch size := f.c.Type.Size(); {
		case whole && size >= 4 && isDescriptor(name):
			f.text, f.guess = d.descriptor(size), "a file descriptor"
		case whole && size == 4 && vocabulary{"pid", "tgid"}.ends(name) && slices.Contains(aliases(f.c.Type), "__kernel_pid_t"):
			f.text = "pid"
		case r.c.Kind != "union" && (f.name == "argsz" || f.name == "struct_size" || sizeWords.ends(name) && ownSize.MatchString(around.note)):
			f.text, f.guess = "bytesize[parent, "+r.base(f)+"]", "the size of this struct"
		case isAddress(f, pointerWords) || whole && size == 8 && !isLength(name) && pointerNote.MatchString(around.note):
			f.text, f.guess = "ptr64[inout, array[int8]]", "a pointer"
		default:
			d.guessFlags(r, f, around)
		}
	}
}

var (
	ownSize     = regexp.MustCompile(`(?i)size of (?:this|the) struct`)
	pointerNote = regexp.MustCompile(`(?i)\b(?:pointer|ptr) to\b|\buser(?:space)? (?:pointer|ptr)\b`)
)

// isPlain reports whether a field is an integer of which its type says no more.
func isPlain(f *field) bool {
	return isInteger(f.c.Type) && !strings.Contains(f.text, "[")
}

func isDescriptor(name []string) bool {
	return vocabulary{"fd", "eventfd", "memfd", "pidfd", "dirfd", "resamplefd", "kickfd", "groupfd"}.ends(name) && !isLength(name) ||
		len(name) == 2 && name[0] == "fd" && !isLength(name) && name[1] != "flags"
}

// isAddress reports whether a field is a 64-bit integer that is named with one of the words.
func isAddress(f *field, v vocabulary) bool {
	name := words(f.name)
	named := v.within(name) || addressWords.within(name) && vocabulary{"user", "userspace"}.within(name) && name[len(name)-1] != "data"
	return f.text == "int64" && f.c.BitSize == 0 && named && !isLength(name) && !deviceWords.within(name)
}

func guessUnused(r *record, f *field) {
	name := words(f.name)
	// In a union it only sets the size. A pad that comes with other words is a thing: pad_index.
	if r.c.Kind == "union" || f.open || !unusedWords.ends(name) || len(name) > 2 || len(name) == 2 && name[1] == "pad" && len(name[0]) > 3 {
		return
	}
	if isInteger(f.c.Type) {
		f.text, f.guess = "const[0, "+r.base(f)+"]", "unused, so zero"
	} else if a, ok := bare(f.c.Type).(*dwarf.ArrayType); ok && isInteger(a.Type) {
		f.text, f.guess = fmt.Sprintf("array[const[0, %s], %d]", integer(a.Type), a.Count), "unused, so zero"
	}
}

// minText is the room that the draft's strings need.
const minText = 4

func (d *description) guessText(f *field) {
	a, ok := bare(f.c.Type).(*dwarf.ArrayType)
	name := words(f.name)
	if !ok || !isInteger(a.Type) || a.Type.Size() != 1 || !textWords.ends(name) && (!isChar(a.Type) || binaryWords.within(name)) {
		return
	}
	switch {
	case f.open:
		f.text, f.guess = "string", "text"
	case a.Count >= minText:
		f.text, f.guess = d.textOf(a.Count), "text"
	}
}

// maxStub is the longest last array that may only stand for more data after the struct, as data[1] does.
const maxStub = 7

// guessLengths ties lengths to what they measure: first those that are named alike, and then a
// length that names nothing to the only thing that it can mean.
func (d *description) guessLengths(r *record) {
	var lengths, targets, fixed []*field
	for _, f := range r.fields {
		switch t := bare(f.c.Type).(type) {
		case *dwarf.ArrayType:
			if f.open {
				targets = append(targets, f)
			} else if f.guess == "" && (t.Count > maxStub || f != r.fields[len(r.fields)-1]) {
				fixed = append(fixed, f)
			}
		case *dwarf.PtrType:
			if _, isCode := bare(t.Type).(*dwarf.FuncType); !isCode {
				targets = append(targets, f)
			}
		default:
			if isAddress(f, pointerWords) || isAddress(f, addressWords) && f.name != "user_data" {
				targets = append(targets, f)
			} else if f.guess == "" && isPlain(f) {
				lengths = append(lengths, f)
			}
		}
	}
	for _, target := range slices.Concat(targets, fixed) {
		want := subject(words(target.name))
		i := slices.IndexFunc(lengths, func(f *field) bool {
			got := subject(words(f.name))
			joined := slices.Contains([]string{"n" + want, "num" + want, want + "len", want + "size", want + "count"}, strings.TrimSuffix(strings.ToLower(f.name), "s"))
			return want != "" && (joined || isLength(words(f.name)) && got == want)
		})
		if i >= 0 {
			d.tie(r, lengths[i], target)
			is := func(f *field) bool { return f == target }
			lengths, targets, fixed = slices.Delete(lengths, i, i+1), slices.DeleteFunc(targets, is), slices.DeleteFunc(fixed, is)
		}
	}
	lengths = slices.DeleteFunc(lengths, func(f *field) bool { return !isLength(words(f.name)) })
	if nameless := slices.DeleteFunc(slices.Clone(lengths), func(f *field) bool { return subject(words(f.name)) != "" }); len(nameless) > 0 {
		lengths = nameless
	} else if len(targets) != 1 || !targets[0].open {
		return
	}
	if len(targets) == 0 {
		targets = fixed
	}
	if len(lengths) == 1 && len(targets) == 1 {
		d.tie(r, lengths[0], targets[0])
	}
}

func (d *description) tie(r *record, length, target *field) {
	name := words(length.name)
	inBytes := sizeWords.within(name) && !vocabulary{"len", "length"}.within(name)
	kind, what := "len", "the length of "
	if inBytes {
		kind, what = "bytesize", "the size of "
	}
	switch t := bare(target.c.Type).(type) {
	case *dwarf.ArrayType:
		if target.open {
			break
		}
		// A len would always be the same. The fuzzer leaves a range now and then.
		limit := t.Count
		if inBytes {
			limit = t.Size()
		}
		if length.c.BitSize == 0 && fits(uint64(limit), 8*length.c.Type.Size()) {
			length.text, length.guess = fmt.Sprintf("%s[0:%d]", length.text, limit), "how much of "+target.name+" is used"
		}
		return
	case *dwarf.PtrType:
		// The size of a struct that ends in a flexible array is that of one.
		if !endsOpen(t.Type) {
			target.text = d.pointer(t, d.inner(r, target), true)
		}
	default:
		target.text, target.guess = "ptr64[inout, array[int8]]", "a pointer"
		if !sizeWords.within(name) {
			// The count must not promise more than the buffer holds, whatever its elements are.
			target.text, target.guess = "ptr64[inout, array[array[int8, 64]]]", "a pointer to elements of at most 64 bytes"
		}
	}
	length.text, length.guess = fmt.Sprintf("%s[%s, %s]", kind, target.name, r.base(length)), what+target.name
}
