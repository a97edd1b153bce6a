// Package learn fits the weights of mutators to a corpus, and keeps them in a file.
package learn

import (
	"crypto/sha256"
	"fmt"
	"maps"
	"slices"

	"github.com/pelletier/go-toml/v2"

	"github.com/quern-fuzz/quern/internal/config"
	"github.com/quern-fuzz/quern/internal/mutate"
	"github.com/quern-fuzz/quern/internal/userinput"
	"github.com/quern-fuzz/quern/syzlang"
)

// FileName is that of the weights in a work directory.
const FileName = "weights.toml"

const (
	format  = 1
	maxSize = 16 << 20
	// Beyond these, a weight shuts all others out, or is shut out.
	leastWeight, mostWeight = 0.001, 1000
)

// File is what a file of weights holds.
type File struct {
	Mutators map[string]float64 `toml:"mutators" comment:"Each counts against the others of its group."`
	Fields   map[string]float64 `toml:"fields" comment:"Factors for changes to an argument of a call, or a member of a struct or union."`
	// About comes last, so that a file that is cut short lacks it.
	About About `toml:"about"`
}

// About says what the weights were made from.
type About struct {
	Format       int    `toml:"format"`
	Programs     int    `toml:"programs"`
	Descriptions string `toml:"descriptions"`
}

// Text returns the file's text.
func (f *File) Text() []byte {
	text, _ := toml.Marshal(f) // names and numbers cannot fail
	return text
}

// Load reads a file of weights that was made for a target.
func Load(path string, target *syzlang.Target) (mutate.Weights, error) {
	text, err := userinput.ReadText(path, maxSize)
	if err != nil {
		return mutate.Weights{}, err
	}
	weights, err := decode(path, text, target)
	if err != nil {
		return mutate.Weights{}, userinput.Errorf("%w\nMake the weights again with 'quern corpus learn', or do without them with --disable weights", err)
	}
	return weights, nil
}

func decode(path string, text []byte, target *syzlang.Target) (mutate.Weights, error) {
	w := mutate.Weights{Mutators: map[mutate.Mutator]float64{}, Fields: map[*syzlang.Field]float64{}}
	f, err := config.Parse[File](path, text)
	fields := fieldsOf(target)
	switch {
	case f.About.Format > format:
		return w, fmt.Errorf("%s has format %d, and this Quern knows only up to %d", path, f.About.Format, format)
	case err != nil:
		return w, err
	case f.About.Format != format || f.About.Descriptions == "":
		return w, fmt.Errorf("%s is cut short, or holds no weights: it must end with [about], which has its format and descriptions", path)
	case f.About.Descriptions != fields.fingerprint(target):
		return w, fmt.Errorf("%s was made for other descriptions", path)
	}
	check := func(table, name string, weight float64, known bool) error {
		if !known {
			return fmt.Errorf("%s: [%s]: there is no %q", path, table, name)
		}
		if !(weight >= leastWeight && weight <= mostWeight) {
			return fmt.Errorf("%s: [%s]: %q must be from %v to %v, not %v", path, table, name, leastWeight, mostWeight, weight)
		}
		return nil
	}
	all := mutate.Mutators()
	for _, name := range slices.Sorted(maps.Keys(f.Mutators)) {
		i := slices.IndexFunc(all, func(m mutate.Mutator) bool { return m.String() == name })
		if err := check("mutators", name, f.Mutators[name], i >= 0); err != nil {
			return w, err
		}
		w.Mutators[all[i]] = f.Mutators[name]
	}
	for _, name := range slices.Sorted(maps.Keys(f.Fields)) {
		if err := check("fields", name, f.Fields[name], fields[name] != nil); err != nil {
			return w, err
		}
		for _, field := range fields[name] {
			w.Fields[field] = f.Fields[name]
		}
	}
	return w, nil
}

// fieldNames has the fields by "call.argument" or "struct.member". A few share a name.
type fieldNames map[string][]*syzlang.Field

func fieldsOf(target *syzlang.Target) fieldNames {
	names, seen := fieldNames{}, map[syzlang.Type]bool{}
	var visit func(syzlang.Type)
	add := func(owner string, fields []syzlang.Field) {
		for i := range fields {
			name := owner + "." + fields[i].Name
			names[name] = append(names[name], &fields[i])
			visit(fields[i].Type)
		}
	}
	visit = func(t syzlang.Type) {
		if seen[t] {
			return
		}
		seen[t] = true
		switch t := t.(type) {
		case *syzlang.Ptr:
			visit(t.Elem)
		case *syzlang.Array:
			visit(t.Elem)
		case *syzlang.Struct:
			add(t.Name, t.Fields)
		case *syzlang.Union:
			add(t.Name, t.Fields)
		}
	}
	for _, c := range target.Calls {
		add(c.Name, c.Args)
	}
	return names
}

// fingerprint changes with the calls and the shape of their arguments, and not with comments or the values of constants.
func (n fieldNames) fingerprint(target *syzlang.Target) string {
	hash := sha256.New()
	for _, c := range target.Calls {
		fmt.Fprintln(hash, c.Name)
	}
	for _, name := range slices.Sorted(maps.Keys(n)) {
		fmt.Fprintln(hash, name, n[name][0].Type.Info().Name)
	}
	return fmt.Sprintf("%x", hash.Sum(nil)[:8])
}

// Fingerprint stands for a set of descriptions.
func Fingerprint(target *syzlang.Target) string { return fieldsOf(target).fingerprint(target) }
