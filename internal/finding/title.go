package finding

import (
	"bytes"
	"regexp"
	"slices"
	"strings"
)

const maxTitle = 120

// A form is one kind of report. Its title may use the groups of first, "FUNC" for the function to
// blame, and "ACCESS" for Read or Write.
type form struct {
	first *regexp.Regexp
	title string
}

func newForm(first, title string) form { return form{regexp.MustCompile("^" + first), title} }

// The first that matches is used, so the general ones come last.
var forms = []form{
	newForm(`BUG: (KASAN): (double-free|invalid-free) in`, "$1: $2 in FUNC"),
	newForm(`BUG: (KASAN): ([\w-]+) in`, "$1: $2 ACCESS in FUNC"),
	newForm(`BUG: (KMSAN|KFENCE|KCSAN): (.+?) in `, "$1: $2 in FUNC"),
	newForm(`UBSAN: ([\w-]+) in`, "UBSAN: $1 in FUNC"),
	newForm(`(?:Oops: )?(general protection fault|divide error|invalid opcode|stack segment)[,:]`, "$1 in FUNC"),
	newForm(`BUG: kernel NULL pointer dereference`, "BUG: unable to handle kernel NULL pointer dereference in FUNC"),
	newForm(`BUG: unable to handle page fault`, "BUG: unable to handle kernel paging request in FUNC"),
	newForm(`BUG: sleeping function called from invalid context`, "BUG: sleeping function called from invalid context in FUNC"),
	newForm(`BUG: scheduling while atomic`, "BUG: scheduling while atomic in FUNC"),
	newForm(`list_(?:add|del) (?:corruption|double add)`, "BUG: corrupted list in FUNC"),
	newForm(`kernel BUG at`, "kernel BUG in FUNC"),
	newForm(`refcount_t: `, "WARNING: refcount bug in FUNC"),
	newForm(`WARNING: possible (?:circular|recursive|irq lock inversion)`, "possible deadlock in FUNC"),
	newForm(`WARNING: (?:CPU: \d+|\S+:\d+ at )`, "WARNING in FUNC"),
	newForm(`INFO: task .* blocked for more than`, "INFO: task hung in FUNC"),
	newForm(`rcu: INFO: rcu_\w+ (?:self-)?detected (?:expedited )?stall`, "INFO: rcu detected stall in FUNC"),
	newForm(`watchdog: BUG: soft lockup`, "BUG: soft lockup in FUNC"),
	newForm(`(unregister_netdevice: waiting for) \S+ (to become free)`, "$1 DEV $2"),
	newForm(`Kernel panic - not syncing: (.*)`, "kernel panic: $1"),
	newForm(`((?:BUG|WARNING|PANIC|Oops): .*)`, "$1"),
}

var (
	// The time, and the caller's id where the kernel has CONFIG_PRINTK_CALLER.
	prefix = regexp.MustCompile(`^(?:\[ *[CT]?[\d.]+\]){1,2} ?`)
	// A frame that the unwinder only guessed starts with a question mark, and does not match.
	frame  = regexp.MustCompile(`^(?:RIP: 0010:| +)([A-Za-z_]\w*)(?:\.[\w.]+)?\+0x`)
	access = regexp.MustCompile(`^(Read|Write) of size`)
	number = regexp.MustCompile(`\b(?:0x[0-9a-f]+|[0-9a-f]{8,}|\d+)\b`)
	// Functions that report, lock, wait, allocate or copy on behalf of the one to blame.
	plumbing = regexp.MustCompile(`^_*(?:` + strings.Join([]string{
		`dump_stack.*`, `show_\w*(?:stack|trace|regs).*`, `print_\w+`, `panic`, `warn.*`, `report_bug`, `check_panic_on_warn`,
		`k[amc]*san.*`, `asan.*`, `ubsan.*`, `kfence.*`, `sanitizer_cov.*`, `check_(?:memory_region|slab_allocation).*`,
		`(?:asm_)?(?:exc|sysvec)_\w+`, `handle_(?:bug|invalid_op)`, `might_\w+`, `(?:io_|preempt_)?schedule.*`,
		`lock_(?:acquire|release).*`, `check_(?:prev_add|noncircular|deadlock)`, `validate_chain`, `raw_(?:spin|read|write)_\w+`,
		`mutex_\w+`, `rwsem_\w+`, `down(?:_\w+)?`, `wait_for_\w+`, `do_wait_for_common`, `refcount_\w+`, `list_(?:add|del)\w*`,
		`kv?free.*`, `kv?[mz]alloc.*`, `kmem_cache_\w+`, `slab_free.*`, `mem(?:cpy|set|move|cmp)\w*`, `strn?(?:len|cpy|cmp)`,
		`copy_(?:to|from)_(?:user|iter)`, `rep_movs_alternative`,
	}, "|") + `)$`)
)

func withoutPrefix(line []byte) []byte { return line[len(prefix.Find(line)):] }

func formOf(line []byte) (form, bool) {
	i := slices.IndexFunc(forms, func(f form) bool { return f.first.Match(line) })
	if i < 0 {
		return form{}, false
	}
	return forms[i], true
}

// IsReport reports whether a console line is the first of a kernel report.
func IsReport(line []byte) bool {
	_, ok := formOf(withoutPrefix(line))
	return ok
}

// Title names the first report of a console log. It returns false if there is none.
func Title(log []byte) (string, bool) {
	var lines [][]byte
	for line := range bytes.Lines(log) {
		lines = append(lines, withoutPrefix(bytes.TrimRight(line, "\r\n")))
	}
	for i, line := range lines {
		if f, ok := formOf(line); ok {
			return f.fill(lines[i:]), true
		}
	}
	return "", false
}

func (f form) fill(report [][]byte) string {
	function, direction := "an unknown function", ""
	for _, line := range report[1:] {
		if m := access.FindSubmatch(line); m != nil && direction == "" {
			direction = " " + string(m[1])
		}
		if m := frame.FindSubmatch(line); m != nil && !plumbing.Match(m[1]) {
			function = string(m[1])
			break
		}
	}
	// Numbers and addresses would make a new finding of each occurrence.
	first := report[0]
	template := strings.NewReplacer("FUNC", function, " ACCESS", direction).Replace(f.title)
	title := string(number.ReplaceAll(f.first.Expand(nil, []byte(template), first, f.first.FindSubmatchIndex(first)), []byte("NUM")))
	title = strings.Map(func(r rune) rune {
		if r < ' ' || r > '~' {
			return '?'
		}
		return r
	}, title)
	return title[:min(len(title), maxTitle)]
}
