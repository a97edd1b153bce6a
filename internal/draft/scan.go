package draft

import (
	"regexp"
	"strconv"
	"strings"
)

// symbol is a macro or an enumerator of the header.
type symbol struct {
	name string
	// params are those of a macro that takes any.
	params []string
	// body is a macro's as written, and expansion what the preprocessor makes of it.
	body, expansion string
	// enum is the tag of an enumerator's enum.
	enum    string
	isMacro bool
}

var (
	lineMarker   = regexp.MustCompile(`^# \d+ ("(?:[^"\\]|\\.)*")`)
	macroLine    = regexp.MustCompile(`^#define (\w+)(?:\(([^)]*)\))?(.*)`)
	enumBody     = regexp.MustCompile(`\benum\b\s*(?:__attribute__\s*\(\(\w+\)\)\s*)?(\w*)\s*\{([^{}]*)\}`)
	structHead   = regexp.MustCompile(`\bstruct\s+(?:__attribute__\s*\(\(\w+\)\)\s*)?([A-Za-z_]\w*)\s*\{`)
	cName        = regexp.MustCompile(`\b[A-Za-z_]\w*`)
	charConstant = regexp.MustCompile(`'(?:[^'\\]|\\.)+'`)
)

// scan reads the output of cc -E -dD, and returns the files that owns accepts, with their symbols
// and the tags of their structs.
func scan(output string, owns func(file string) bool) (files []string, symbols []*symbol, structs []string) {
	var code strings.Builder
	var macros []*symbol
	owned, current, own := map[string]bool{}, map[string]*symbol{}, false
	for line := range strings.Lines(output) {
		if m := lineMarker.FindStringSubmatch(line); m != nil {
			file, _ := strconv.Unquote(m[1]) // what cannot be read is nobody's
			if _, seen := owned[file]; !seen {
				if owned[file] = owns(file); owned[file] {
					files = append(files, file)
				}
			}
			own = owned[file]
			continue
		}
		if name, ok := strings.CutPrefix(line, "#undef "); ok {
			delete(current, strings.TrimSpace(name))
		}
		if !own {
			continue
		}
		if m := macroLine.FindStringSubmatch(line); m != nil && identifier.MatchString(m[1]) {
			s := &symbol{name: m[1], params: cName.FindAllString(m[2], -1), body: strings.TrimSpace(m[3]), isMacro: true}
			macros, current[s.name] = append(macros, s), s
		} else if !strings.HasPrefix(line, "#") {
			code.WriteString(line)
		}
	}
	for _, s := range macros {
		// A macro that stands for itself only announces an enumerator.
		if current[s.name] == s && s.body != s.name {
			symbols = append(symbols, s)
		} else if current[s.name] == s {
			delete(current, s.name)
		}
	}
	for _, m := range enumBody.FindAllStringSubmatch(charConstant.ReplaceAllString(code.String(), "1"), -1) {
		for _, item := range splitList(m[2]) {
			name, value, _ := strings.Cut(item, "=")
			if name = strings.TrimSpace(name); identifier.MatchString(name) && current[name] == nil {
				current[name] = &symbol{name: name, expansion: strings.TrimSpace(value), enum: m[1]}
				symbols = append(symbols, current[name])
			}
		}
	}
	for _, m := range structHead.FindAllStringSubmatch(code.String(), -1) {
		structs = append(structs, m[1])
	}
	return files, symbols, structs
}

// splitList splits at the commas that are in no parentheses.
func splitList(text string) (items []string) {
	depth, start := 0, 0
	for i, c := range text {
		switch {
		case c == '(':
			depth++
		case c == ')':
			depth--
		case c == ',' && depth == 0:
			items, start = append(items, text[start:i]), i+1
		}
	}
	return append(items, text[start:])
}

// cutBracketed splits text that begins with an opening bracket into what it encloses and the rest.
func cutBracketed(text string, opening, closing byte) (inside, rest string, ok bool) {
	if text = strings.TrimSpace(text); text == "" || text[0] != opening {
		return "", text, false
	}
	depth := 0
	for i := range len(text) {
		switch text[i] {
		case opening:
			depth++
		case closing:
			if depth--; depth == 0 {
				return strings.TrimSpace(text[1:i]), text[i+1:], true
			}
		}
	}
	return "", text, false
}

func unparenthesized(text string) string {
	for {
		inside, rest, ok := cutBracketed(text, '(', ')')
		if !ok || rest != "" {
			return strings.TrimSpace(text)
		}
		text = inside
	}
}

// commandMark is what markCommands makes every command expand to, with the size of its argument.
const (
	commandMark  = "quern_command"
	markCommands = "#undef _IOC\n#define _IOC(dir, type, nr, size) " + commandMark + "(size)\n" +
		"#undef _IOC_TYPECHECK\n#define _IOC_TYPECHECK(t) sizeof(t)\n"
)

// parseCommand reports whether an expansion is a command, and returns the operand of the sizeof
// that gives its size, if one does.
func parseCommand(expansion string) (operand string, ok bool) {
	before, after, found := strings.Cut(expansion, commandMark)
	size, rest, closed := cutBracketed(after, '(', ')')
	// Shifting or masking takes a command apart, as _IOC_NR does.
	if !found || !closed || strings.Contains(rest, commandMark) || strings.ContainsAny(before+rest, ">&=?") {
		return "", false
	}
	if after, found := strings.CutPrefix(unparenthesized(size), "sizeof"); found {
		if operand, rest, ok := cutBracketed(after, '(', ')'); ok && rest == "" {
			return operand, true
		}
	}
	return "", true
}

var notANumber = regexp.MustCompile(`["{};.]|->|\b(?:__attribute__|__asm__|asm|_Pragma|_Static_assert)\b`)

// mayBeNumber weeds out what would cost a run of the compiler to refuse.
func mayBeNumber(expansion string) bool {
	text := charConstant.ReplaceAllString(expansion, "1")
	hasValue := strings.Contains(text, "sizeof") || strings.ContainsFunc(cName.ReplaceAllStringFunc(text, func(name string) string {
		if name == strings.ToLower(name) {
			return ""
		}
		return "1"
	}), func(r rune) bool { return '0' <= r && r <= '9' })
	return hasValue && !notANumber.MatchString(text) && len(splitList(text)) == 1 && strings.Count(text, "(") == strings.Count(text, ")")
}
