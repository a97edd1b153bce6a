package draft

import (
	"cmp"
	"context"
	"debug/dwarf"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/quern-fuzz/quern/internal/userinput"
	"github.com/quern-fuzz/quern/syzlang"
)

// header is all that the compiler says of one.
type header struct {
	includes, incdirs []string
	commands          []*command
	skipped           []Skipped
	// constants are its other numbers, in its order.
	constants []constant
	// structs are the tags of its structs, and spare the types of those that no command names.
	structs []string
	spare   []dwarf.Type
	// text is its files as written, for their comments.
	text string
}

type constant struct {
	*symbol
	value uint64
}

type command struct {
	// name is the header's, and constant the description's. They differ for a macro with
	// parameters, of which the description defines one instance.
	name, constant, instance string
	value                    uint64
	// plain is set for a number that was not made with _IOC.
	plain bool
	// operand names arg, the type of the argument, if that is known. hinted is set if it is
	// a guess.
	operand string
	arg     dwarf.Type
	hinted  bool
}

const (
	ioctlHeader = "linux/ioctl.h"
	maxSymbols  = 20_000
)

// readHeader tries ever more of the kernel's headers before the user's, since many a header leaves
// it to its includer to declare the types that it uses.
func readHeader(ctx context.Context, u *unit, prefix string) (*header, error) {
	inKernel := func(names ...string) []string {
		return slices.DeleteFunc(names, func(name string) bool {
			_, err := os.Stat(filepath.Join(u.tree.Source, "include", name))
			_, uapiErr := os.Stat(filepath.Join(u.tree.Source, "include/uapi", name))
			return err != nil && uapiErr != nil
		})
	}
	least := append([]string{"linux/types.h", ioctlHeader}, inKernel("linux/time_types.h", "uapi/linux/fcntl.h", "uapi/linux/mman.h", "uapi/linux/poll.h")...)
	more := slices.Concat(least, inKernel("linux/fs.h", "linux/socket.h", "linux/if.h", "uapi/linux/filter.h"))
	preludes := [][]string{least, more}
	if name, ok := strings.CutPrefix(u.include, "uapi/"); ok {
		preludes = append(preludes, append(slices.Clone(more), name))
	}
	var best *header
	var firstErr error
	for _, u.prelude = range preludes {
		h, err := readOnce(ctx, u, prefix)
		switch {
		case err != nil && !userinput.IsBad(err):
			return nil, err
		case err != nil:
			firstErr = cmp.Or(firstErr, err)
		case best == nil || len(h.skipped) < len(best.skipped):
			best = h
		}
		if best != nil && len(best.skipped) == 0 {
			break
		}
	}
	switch {
	case best == nil:
		return nil, firstErr
	case len(best.commands) == 0 && len(best.skipped) > 0:
		return nil, userinput.Errorf("none of its commands compiles; %s: %s", best.skipped[0].Name, best.skipped[0].Reason)
	case len(best.commands) == 0:
		return nil, userinput.Errorf("it defines no ioctl command: nothing made with _IO, _IOR, _IOW or _IOWR, and no number that looks like one")
	}
	return best, nil
}

func readOnce(ctx context.Context, u *unit, prefix string) (*header, error) {
	if _, err := u.compile(ctx, u.source(""), "-fsyntax-only"); err != nil {
		return nil, err
	}
	output, err := u.preprocess(ctx, u.source(markCommands), "-dD")
	if err != nil {
		return nil, err
	}
	files, symbols, structs := scan(output, u.owns)
	if len(symbols) > maxSymbols {
		return nil, userinput.Errorf("it has more macros and enumerators than the limit of %d", maxSymbols)
	}
	h := &header{includes: u.includes(), incdirs: u.incdirs, structs: structs}
	for _, file := range files {
		// A #line may name a file that is not there, which only costs its comments.
		if text, err := readText(file); err == nil {
			h.text += strings.ReplaceAll(text, "\r\n", "\n") + "\n"
		}
	}
	used := usedByOthers(symbols)
	// A macro with parameters that others use is a wrapper of _IOC, and no command.
	symbols = slices.DeleteFunc(symbols, func(s *symbol) bool { return len(s.params) > 0 && used[s.name] })
	if err := expand(ctx, u, symbols); err != nil {
		return nil, err
	}
	if err := h.evaluate(ctx, u, symbols, prefix); err != nil {
		return nil, err
	}
	h.findPlainCommands(used)
	return h, h.readTypes(ctx, u)
}

func (h *header) readTypes(ctx context.Context, u *unit) error {
	var operands []string
	for _, c := range h.commands {
		if c.operand == "" && c.instance == "" {
			c.operand = h.hintedArgument(c.name)
			c.hinted = c.operand != ""
		}
		operands = append(operands, c.operand)
	}
	for _, tag := range h.structs {
		operands = append(operands, "struct "+tag)
	}
	types, err := u.types(ctx, operands)
	if err != nil {
		return err
	}
	named := map[dwarf.Type]bool{}
	for i, c := range h.commands {
		c.arg = types[i]
		reach(c.arg, named)
	}
	h.spare = slices.DeleteFunc(types[len(h.commands):], func(t dwarf.Type) bool { return isOpaque(t) || named[bare(t)] })
	return nil
}

// usedByOthers returns the names that some macro is built from. An alias builds nothing.
func usedByOthers(symbols []*symbol) map[string]bool {
	used := map[string]bool{}
	for _, s := range symbols {
		for _, name := range cName.FindAllString(s.body, -1) {
			used[name] = used[name] || name != s.body
		}
	}
	return used
}

// instance spells a use of a symbol. A macro's lengths are 64, and its other parameters 0.
func (s *symbol) instance() string {
	if len(s.params) == 0 {
		return s.name
	}
	args := make([]string, len(s.params))
	for i, param := range s.params {
		if args[i] = "0"; isLength(words(param)) {
			args[i] = "64"
		}
	}
	return s.name + "(" + strings.Join(args, ", ") + ")"
}

var expansionLine = regexp.MustCompile(`(?m)^quern_expansion (\d+) (.*)$`)

// expand has the preprocessor fill in the expansions of macros.
func expand(ctx context.Context, u *unit, symbols []*symbol) error {
	source := []byte(u.source(markCommands))
	for i, s := range symbols {
		// Numbers cannot be pasted to everything, and an open parenthesis would swallow the next lines.
		body := charConstant.ReplaceAllString(s.body, "1")
		if s.isMacro && (len(s.params) == 0 || !strings.Contains(body, "#")) && strings.Count(body, "(") == strings.Count(body, ")") {
			source = fmt.Appendf(source, "quern_expansion %d %s\n", i, s.instance())
		}
	}
	output, err := u.preprocess(ctx, string(source), "-P")
	for _, m := range expansionLine.FindAllStringSubmatch(output, -1) {
		if i, err := strconv.Atoi(m[1]); err == nil && i < len(symbols) {
			symbols[i].expansion = m[2]
		}
	}
	return err
}

// evaluate sorts the symbols into commands and constants, by the values that they have.
func (h *header) evaluate(ctx context.Context, u *unit, symbols []*symbol, prefix string) error {
	var names []string
	var defines []syzlang.Define
	var commands []*command
	var others []*symbol
	for _, s := range symbols {
		operand, isCommand := parseCommand(s.expansion)
		c := &command{name: s.name, constant: s.name, operand: operand}
		switch {
		case isCommand && len(s.params) == 0:
			commands, names = append(commands, c), append(names, s.name)
		case isCommand && operand != "0" && operand != "64": // else a parameter is a type: an unused wrapper
			c.constant, c.instance = strings.ToUpper(prefix)+"_"+s.name, s.instance()
			commands, names = append(commands, c), append(names, c.constant)
			defines = append(defines, syzlang.Define{Name: c.constant, Expr: c.instance})
		case len(s.params) == 0 && (!s.isMacro || mayBeNumber(s.expansion)):
			others, names = append(others, s), append(names, s.name)
		}
	}
	values, reasons, err := u.evaluate(ctx, names, defines)
	for _, c := range commands {
		var ok bool
		if c.value, ok = values[c.constant]; ok {
			h.commands = append(h.commands, c)
		} else {
			h.skipped = append(h.skipped, Skipped{c.name, cmp.Or(reasons[c.constant], "the compiler gives it no value")})
		}
	}
	for _, s := range others {
		if value, ok := values[s.name]; ok {
			h.constants = append(h.constants, constant{s, value})
		}
	}
	return err
}

var (
	namedAsCommand = regexp.MustCompile(`IOC(?:TL)?(?:_|$)|^[A-Z]*IOC[A-Z]`)
	namedAsPart    = regexp.MustCompile(`(?:^|_)(?:MAGIC|BASE|MAX|MAXNR|MIN|NR|TYPE|MASK|SHIFT|FIRST|LAST|VERSION|IOCTL|IOC)$`)
)

// findPlainCommands takes the old-style commands out of the constants. By custom they are numbers
// of two bytes whose first is the driver's letter.
func (h *header) findPlainCommands(used map[string]bool) {
	letters, sharing := map[uint64]bool{}, map[uint64]int{}
	for _, c := range h.commands {
		letters[c.value>>8&0xff] = true
	}
	for _, c := range h.constants {
		// A round number, such as 0x4000, is as likely a flag.
		if c.isMacro && c.value&0xff != 0 {
			sharing[c.value>>8]++
		}
	}
	onlyPlain, speaksOfIoctls := len(h.commands) == 0, strings.Contains(strings.ToLower(h.text), "ioctl")
	h.constants = slices.DeleteFunc(h.constants, func(c constant) bool {
		if used[c.name] || namedAsPart.MatchString(c.name) || c.value>>32 != 0 {
			return false
		}
		letter, named := c.value>>8, namedAsCommand.MatchString(c.name)
		twoBytes := c.isMacro && letter > 0 && letter <= 0xff && strings.Contains(strings.ToLower(c.expansion), "0x")
		isLetter := 'A' <= letter && letter <= 'Z' || 'a' <= letter && letter <= 'z'
		family := isLetter && (sharing[letter] >= 8 || sharing[letter] > 0 && onlyPlain && speaksOfIoctls) || letters[letter] && sharing[letter] > 0
		if twoBytes && (named || family) || named && onlyPlain {
			h.commands = append(h.commands, &command{name: c.name, constant: c.name, value: c.value, plain: true})
			return true
		}
		return false
	})
}
