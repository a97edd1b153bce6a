package finding

import (
	"regexp"
	"slices"
)

// class is the part that a line plays where one crash prints several that could each start a report.
type class uint8

const (
	// announcement comes before a warning or an assertion, and titles the report only if that is missing.
	announcement class = 1 << iota
	warning
	assertion
	// oops is the line with which the kernel kills a task.
	oops
	// aftermath is a panic that an earlier report can have caused.
	aftermath
	// harmless starts a stack that is no report, and that no report must take for its own.
	harmless
)

// ending is what shows that a report is whole.
type ending uint8

const (
	atTrace ending = iota
	atRule
	atHeldLock
	atOnce
)

// form is one kind of report.
type form struct {
	// The first line starts with lead, and goes on as rest says.
	lead string
	rest *regexp.Regexp
	// title may hold the groups of rest, and the placeholders of title.go.
	title string
	blame blame
	// helpers are plumbing in this kind of report alone.
	helpers *names
	end     ending
	class   class
	// leadsTo is the classes of line that are part of this report until its stack begins.
	leadsTo class
	// key is the family of reports that are one bug if they are at one place.
	key string
	// orphan is true for a line that is only ever the end of another report.
	orphan bool
}

// The families of keys.
const (
	badAccess = "access"
	spinning  = "spin"
	blocked   = "blocked"
)

func then(pattern string) *regexp.Regexp { return regexp.MustCompile("^(?:" + pattern + ")") }

const (
	panicLead = "Kernel panic - not syncing: "
	// The two forms of a warning's first line, up to its file: before Linux 6.19, and since.
	warnedAt = `(?:CPU: \d+ PID: \d+ at |\[.*\] )?(?:\S*/)?`
)

// warningIn is a warning by a library, which has a title of its own and is its caller's fault.
func warningIn(place, title, helpers string) *form {
	return &form{lead: "WARNING: ", rest: then(warnedAt + place), title: title, blame: named, helpers: newNames(helpers), class: warning}
}

func lockdep(rest, title string, b blame) *form {
	return &form{lead: "WARNING: ", rest: then(rest), title: title, blame: b}
}

// exception is a trap in the kernel. Its line starts with "Oops: " since Linux 6.10.
func exception(name, rest, title, key string) []*form {
	f := form{lead: name, rest: then(rest), title: title, blame: trapped, class: oops, key: key}
	newer := f
	newer.lead = "Oops: " + name
	return []*form{&f, &newer}
}

const errorCode = `: [0-9a-f]{4} \[#`

// The first form that matches is used, so the general ones of each group come last.
var (
	sanitizerForms = []*form{
		{lead: "BUG: KASAN: ", rest: then(`(?:double|invalid)-free `), title: "KASAN: invalid-free in FUNC", blame: named, helpers: freeing, end: atRule},
		{lead: "BUG: KASAN: ", rest: then(`([a-z-]+) (?:in|on) `), title: "KASAN: $1 ACCESS in FUNC", blame: named, end: atRule, key: badAccess},
		{lead: "BUG: KMSAN: ", rest: then(`([a-z-]+) in `), title: "KMSAN: $1 in FUNC", blame: named, end: atRule},
		{lead: "BUG: KCSAN: ", rest: then(`(.+? in [\w.]+(?: / [\w.]+)?)`), title: "KCSAN: $1", blame: named, end: atRule},
		{lead: "BUG: KFENCE: ", rest: then(`([a-z-]+ (?:read|write)) in `), title: "KFENCE: $1 in FUNC", blame: named, end: atRule, key: badAccess},
		{lead: "BUG: KFENCE: ", rest: then(`([a-z -]+?) in `), title: "KFENCE: $1 in FUNC", blame: named, end: atRule},
		{lead: "BUG: ", rest: then(`(K[ACM]SAN|KFENCE):`), title: "$1: " + unreadable, end: atRule, orphan: true},
		{lead: "UBSAN: ", rest: then(`Undefined behaviour in `), title: "UBSAN: undefined-behaviour in FUNC", blame: caller, helpers: newNames("handle_overflow")},
		{lead: "UBSAN: ", rest: then(`([\w -]+?) in `), title: "UBSAN: $1 in FUNC", blame: caller, helpers: newNames("handle_overflow")},
	}
	freeing = newNames("vfree vunmap free_pages* free_large_kmalloc")

	warningForms = []*form{
		{lead: "refcount_t: ", rest: then(`saturated|addition on 0|increment on 0|underflow|decrement hit 0`), title: "WARNING: refcount bug in FUNC", blame: trapped, class: announcement, leadsTo: warning},
		warningIn(`lib/refcount\.c:`, "WARNING: refcount bug in FUNC", ""),
		{lead: "list_", rest: then(`(?:add|del) (?:corruption|double add)`), title: corruptedList, blame: trapped, class: announcement, leadsTo: warning | assertion},
		warningIn(`lib/debugobjects\.c:`, "WARNING: ODEBUG bug in FUNC", "debug_* timer_* hrtimer_* work_* *call_rcu* percpu_counter_* vfree vunmap free_*"),
		warningIn(`lib/kobject\.c:`, "WARNING: kobject bug in FUNC", ""),
		warningIn(`fs/proc/generic\.c:.* proc_register`, "WARNING: proc registration bug in FUNC", "proc_*"),
		warningIn(`kernel/locking/lockdep\.c:.*lock_`, "WARNING: locking bug in FUNC", "hlock_class lock_sock* release_sock"),
		warningIn(`mm/vmalloc\.c:.* __vmalloc_node`, "WARNING: zero-size vmalloc in FUNC", ""),
		warningIn(`mm/\w+\.c:.* kv?malloc`, "WARNING: kmalloc bug in FUNC", ""),
		warningIn(`drivers/usb/core/urb\.c:.* usb_submit_urb`, "WARNING in FUNC/usb_submit_urb", "usb_bulk_msg usb_interrupt_msg"),
		{lead: "WARNING: ", rest: then(`CPU: \d+ PID: \d+|(?:\[.*\] )?\S+:\d+ at |at \S+, CPU#`), title: "WARNING in FUNC", blame: named, class: warning},
	}

	lockingForms = []*form{
		lockdep(`possible (?:circular locking|recursive locking|irq lock inversion)`, "possible deadlock in FUNC", locker),
		lockdep(`\w+-safe -> \w+-unsafe lock order`, "possible deadlock in FUNC", irqLocker),
		lockdep(`inconsistent lock state`, "inconsistent lock state in FUNC", caller),
		lockdep(`bad unlock balance`, "WARNING: bad unlock balance in FUNC", caller),
		lockdep(`bad contention`, "WARNING: bad contention in FUNC", caller),
		lockdep(`Nested lock was not taken`, "WARNING: nested lock was not taken in FUNC", caller),
		lockdep(`held lock freed`, "WARNING: held lock freed in FUNC", locker),
		lockdep(`.* still has locks held`, "WARNING: still has locks held in FUNC", locker),
		{lead: "WARNING: lock held when returning to user space", title: "WARNING: lock held when returning to user space in FUNC", blame: locker, end: atHeldLock},
		{lead: "WARNING: suspicious RCU usage", title: "WARNING: suspicious RCU usage in FUNC", blame: caller, helpers: newNames("*rcu*")},
		{lead: "[ BUG: Invalid wait context ]", title: "WARNING: locking bug in FUNC", blame: caller, helpers: newNames("lock_sock* release_sock")},
		{lead: "INFO: trying to register non-static key", title: "INFO: trying to register non-static key in FUNC", blame: caller, helpers: newNames("*_lock *_lock_* lock_*")},
		{lead: "BUG: ", rest: then(`((?:spinlock|rwlock) [\w ]+?) on CPU`), title: "BUG: $1 in FUNC", blame: caller},
		{lead: "BUG: sleeping function called from invalid context", title: "BUG: sleeping function called from invalid context in FUNC", blame: caller},
		{lead: "BUG: scheduling while atomic", title: "BUG: scheduling while atomic in FUNC", blame: caller, helpers: newNames("*schedule*")},
		{lead: "BUG: using ", rest: then(`(\w+\(\)) in preemptible`), title: "BUG: using $1 in preemptible code in FUNC", blame: caller},
		{lead: "BUG: workqueue leaked ", title: "BUG: workqueue leaked lock or atomic in WORK"},
	}

	stallForms = []*form{
		{lead: "INFO: task ", rest: then(`.* blocked (?:in I/O wait )?for more than`), title: "INFO: task hung in FUNC", blame: sleeper, key: blocked},
		{lead: "rcu: INFO: rcu_", rest: rcuStall, title: "INFO: rcu detected stall in FUNC", blame: spinner, key: spinning},
		{lead: "INFO: rcu_", rest: rcuStall, title: "INFO: rcu detected stall in FUNC", blame: spinner, key: spinning},
		{lead: "watchdog: BUG: soft lockup", title: "BUG: soft lockup in FUNC", blame: spinner, key: spinning},
		{lead: "BUG: soft lockup", title: "BUG: soft lockup in FUNC", blame: spinner, key: spinning},
		{lead: "watchdog: ", rest: then(`(?:CPU\d+: )?Watchdog detected hard LOCKUP`), title: hardLockup, blame: spinner, key: spinning},
		{lead: "NMI watchdog: Watchdog detected hard LOCKUP", title: hardLockup, blame: spinner, key: spinning},
		{lead: "Watchdog detected hard LOCKUP", title: hardLockup, blame: spinner, key: spinning},
		{lead: "BUG: workqueue lockup", title: "BUG: workqueue lockup", end: atOnce},
		{lead: "unregister_netdevice: waiting for ", rest: then(`\S+ to become free`), title: "unregister_netdevice: waiting for DEV to become free", end: atOnce},
		nmiPanic,
	}
	rcuStall = then(`\w+ (?:self-)?detected (?:expedited )?stall`)
	// nmiPanic is the answer to the NMI that a silent VM is sent.
	nmiPanic = &form{lead: panicLead + "NMI: Not continuing", title: spinningTitle + "SAMPLED", blame: spinner, key: spinning}

	faultForms = slices.Concat([]*form{
		{lead: "BUG: ", rest: then(`(?:unable to handle )?kernel NULL pointer dereference`), title: "BUG: unable to handle kernel NULL pointer dereference in FUNC", blame: trapped, leadsTo: oops, key: badAccess},
		{lead: "BUG: unable to handle ", rest: then(`page fault|kernel paging request`), title: "BUG: unable to handle kernel paging request in FUNC", blame: trapped, leadsTo: oops, key: badAccess},
		{lead: "BUG: ", rest: then(`(?:\S+ )?stack guard page was hit`), title: "BUG: stack guard page was hit in FUNC", blame: recurser, leadsTo: oops},
		{lead: "traps: PANIC: double fault", title: "PANIC: double fault in FUNC", blame: trapped, leadsTo: oops},
		{lead: "PANIC: double fault", title: "PANIC: double fault in FUNC", blame: trapped, leadsTo: oops},
		{lead: "usercopy: Kernel memory ", title: badUsercopy, blame: trapped, class: announcement, leadsTo: assertion},
		{lead: "kernel BUG at ", rest: then(`\S*mm/usercopy\.c:`), title: badUsercopy, blame: trapped, class: assertion, leadsTo: oops},
		{lead: "kernel BUG at ", rest: then(`\S*lib/list_debug\.c:`), title: corruptedList, blame: trapped, class: assertion, leadsTo: oops},
		{lead: "kernel BUG at ", title: "kernel BUG in FUNC", blame: trapped, helpers: newNames("skb_*"), class: assertion, leadsTo: oops},
	},
		exception("general protection fault", `(?:,.*)?`+errorCode, "general protection fault in FUNC", badAccess),
		exception("stack segment", errorCode, "stack segment fault in FUNC", badAccess),
		exception("divide error", errorCode, "divide error in FUNC", ""),
		exception("invalid opcode", errorCode, "invalid opcode in FUNC", ""),
		exception("int3", errorCode, "int3 in FUNC", ""),
		exception("double fault", errorCode, "PANIC: double fault in FUNC", ""),
		exception("stack guard page", errorCode, "Oops in FUNC", ""),
		[]*form{{lead: "Oops: ", rest: then(`(?:.*: )?[0-9a-f]{4} \[#`), title: "Oops in FUNC", blame: trapped, class: oops}},
	)

	otherForms = []*form{
		{lead: "BUG: Bad page ", rest: then(`(state|cache)`), title: "BUG: Bad page $1 in FUNC", blame: allocator, helpers: newNames("*alloc* *page* folio_*")},
		{lead: "BUG: Bad page map", title: "BUG: Bad page map"},
		{lead: "BUG: Bad rss-counter state", title: "BUG: Bad rss-counter state", end: atOnce},
		{lead: "BUG: Dentry ", rest: then(`.* still in use`), title: "BUG: Dentry still in use in unmount", leadsTo: warning},
		{lead: "BUG ", rest: then(`\S+ \((?:Not tainted|Tainted:).*\): (.+)`), title: "BUG: MESSAGE"},
		{lead: "BUG: ", rest: then(`(.+)`), title: "BUG: MESSAGE", end: atOnce},
		{lead: "VFS: Busy inodes after unmount", title: "VFS: Busy inodes after unmount (use-after-free)", leadsTo: warning | assertion},
		{lead: "VFS: Close: file count is 0", title: "VFS: Close: file count is zero (use-after-free)", leadsTo: warning | assertion},
		{lead: "PANIC: early exception", title: "PANIC: early exception", end: atOnce},
	}

	panicForms = []*form{
		{lead: panicLead + "stack-protector: ", title: "kernel panic: stack is corrupted in FUNC", blame: named},
		{lead: panicLead + "corrupted stack end", title: "kernel panic: corrupted stack end in FUNC", blame: recurser, helpers: newNames("*schedule*")},
		{lead: panicLead, rest: then(`(Fatal exception)`), title: "kernel panic: $1", end: atOnce, class: aftermath, orphan: true},
		{lead: panicLead, rest: then(`(?:\w+: )?(panic_on_\w+ set|\w+\.(?:fault=)?panic\w* set|hung tasks|blocked tasks|RCU Stall|Hard LOCKUP)`), title: "kernel panic: $1", class: aftermath, orphan: true},
		{lead: panicLead, rest: then(`(Attempted to kill (?:init|the idle task)!|scheduling while atomic|Aiee, killing interrupt handler!)`), title: "kernel panic: $1", class: aftermath},
		{lead: panicLead, rest: then(`(.+)`), title: "kernel panic: MESSAGE"},
	}

	harmlessForms = []*form{
		{lead: "FAULT_INJECTION: forcing a failure", class: harmless},
		{lead: sysRqMark, class: harmless},
	}
)

const (
	corruptedList = "BUG: corrupted list in FUNC"
	badUsercopy   = "BUG: bad usercopy in FUNC"
	hardLockup    = "kernel panic: Hard LOCKUP"
)

// formsByInitial spares nearly every line any comparison beyond its first few bytes.
var formsByInitial = func() (index [256][]*form) {
	for _, f := range slices.Concat(sanitizerForms, warningForms, lockingForms, stallForms, faultForms, otherForms, panicForms, harmlessForms) {
		index[f.lead[0]] = append(index[f.lead[0]], f)
	}
	return index
}()

// formOf returns the form that a line without prefixes starts, or nil.
func formOf(text []byte) *form {
	if text = unindent(text); len(text) == 0 {
		return nil
	}
	for _, f := range formsByInitial[text[0]] {
		if hasPrefix(text, f.lead) && (f.rest == nil || f.rest.Match(text[len(f.lead):])) {
			return f
		}
	}
	return nil
}
