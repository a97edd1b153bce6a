package draft

import (
	"fmt"
	"regexp"
	"slices"
	"strings"
)

var (
	enumMention   = regexp.MustCompile(`\benum\s+(\w+)`)
	prefixMention = regexp.MustCompile(`\b([A-Z][A-Z0-9_]+_)(?:\*|[xX]{2,}|\.\.\.)`)
	// notAValue matches the constants that describe a group without being of it.
	notAValue = regexp.MustCompile(`_(?:MASK|SHIFT|MAX|MIN|BITS|COUNT|NUM|LAST|SIZE|LEN)$`)
	selectors = vocabulary{"flags", "flag", "type", "kind", "mode", "op", "opcode", "cmd", "command", "action", "state", "format", "level"}
	// quantities are not chosen from a list.
	quantities = vocabulary{"id", "index", "offset", "version", "value", "val", "data", "addr", "max", "min"}
)

// guessFlags ties a field to a group of constants, if the header's comments, order or names point to one.
func (d *description) guessFlags(r *record, f *field, around remarks) {
	name, bits := words(f.name), 8*f.c.Type.Size()
	if r.isBitfield(f) {
		bits = f.c.BitSize
	}
	if len(name) == 0 || isLength(name) {
		return
	}
	isFlags := vocabulary{"flags", "flag"}.ends(name)
	try := func(least int, why string, belongs func(constant) bool) bool {
		var members []string
		for _, c := range d.header.constants {
			if belongs(c) && fits(c.value, bits) && !notAValue.MatchString(c.name) {
				members = append(members, c.name)
			}
		}
		if len(members) < least {
			return false
		}
		f.text, f.guess = fmt.Sprintf("flags[%s, %s]", d.set(d.inner(r, f).name, members), r.base(f)), why
		return true
	}
	least := 2
	if isFlags {
		least = 1
	}
	byPrefix := func(prefix string) bool {
		return try(least, "takes "+prefix+"*", func(c constant) bool { return strings.HasPrefix(c.name, prefix) })
	}
	beside := func(names []string) bool {
		return try(1, "takes the constants that are defined beside it", func(c constant) bool { return slices.Contains(names, c.name) })
	}

	if m := enumMention.FindStringSubmatch(around.note); m != nil && try(1, "takes enum "+m[1], func(c constant) bool { return c.enum == m[1] }) {
		return
	}
	if m := prefixMention.FindStringSubmatch(around.note); m != nil && byPrefix(m[1]) || quantities.ends(name) {
		return
	}
	if isFlags && (beside(around.below) || beside(around.above)) {
		return
	}
	owners := d.owners(r)
	if !selectors.ends(name) {
		// KVM_IRQ_* has nothing to do with each field that is named irq.
		owners = owners[:min(1, len(owners))]
	}
	for _, owner := range owners {
		if slices.ContainsFunc(spellings(f.name, isFlags), func(word string) bool { return byPrefix(owner + word + "_") }) {
			return
		}
	}
	if len(name) > 1 && byPrefix(strings.ToUpper(f.name)+"_") || !isFlags || len(name) > 1 || len(owners) == 0 {
		return
	}
	for _, owner := range owners {
		if try(1, "takes "+owner+"*_FLAG", func(c constant) bool { return strings.HasPrefix(c.name, owner) && strings.HasSuffix(c.name, "_FLAG") }) {
			return
		}
	}
	try(2, "takes the single bits among "+owners[0]+"*", func(c constant) bool {
		return strings.HasPrefix(c.name, owners[0]) && c.value != 0 && c.value&(c.value-1) == 0
	})
}

// owners returns how the names of a record's constants may begin, the most specific first:
// TOY_REQUEST_ and TOY_ for struct toy_request.
func (d *description) owners(r *record) (prefixes []string) {
	parts := strings.FieldsFunc(strings.ToUpper(r.tag), func(c rune) bool { return c == '_' })
	for n := len(parts); n > 0; n-- {
		prefixes = append(prefixes, strings.Join(parts[:n], "_")+"_")
	}
	return prefixes
}

// spellings returns how a field's name may appear in those of its constants.
func spellings(field string, isFlags bool) []string {
	upper := strings.ToUpper(field)
	all := []string{upper, strings.TrimSuffix(upper, "S")}
	if isFlags {
		stem := strings.TrimSuffix(strings.TrimSuffix(upper, "S"), "FLAG")
		all = append(all, stem+"FLAGS", stem+"F", stem+"FL")
	}
	return all
}
