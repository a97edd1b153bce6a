package kernel

import (
	"fmt"
	"strings"
)

// A need is a reason to have an option on.
type need struct{ option, why string }

// required lists what no campaign runs without.
var required = []need{
	{"64BIT", "the executor is an x86-64 program"},
	{"KCOV", "coverage guides the search"},
	{"DEBUG_FS", "KCOV is a file in debugfs"},
	{"BLK_DEV_INITRD", "the executor boots from an initramfs"},
	{"BINFMT_ELF", "the executor is an ELF program"},
	{"DEVTMPFS", "programs open devices in /dev"},
	{"PROC_FS", "the executor watches its workers through /proc"},
	{"PROC_PAGE_MONITOR", "shared memory is located through /proc/self/pagemap"},
	{"SYSFS", "debugfs is mounted under /sys"},
	{"TMPFS", "programs work in a tmpfs"},
	{"FUTEX", "the executor's threads wait on futexes"},
	{"MULTIUSER", "workers drop their privileges"},
	{"PRINTK", "bugs are reported in the kernel's log"},
	{"TTY", "the console is a terminal"},
	{"SERIAL_8250_CONSOLE", "the log is read from the serial console"},
}

// recommended lists what a campaign is worse without; here why says what is lost.
var recommended = []need{
	{"KCOV_INSTRUMENT_ALL", "only files marked KCOV_INSTRUMENT give coverage"},
	{"KCOV_ENABLE_COMPARISONS", "no comparison hints, so magic values are found only by chance"},
	{"KASAN", "most out-of-bounds accesses and uses after free go unseen"},
	{"FAULT_INJECTION", "no fault injection, so error paths are rarely run"},
	{"FAULT_INJECTION_DEBUG_FS", "fault injection cannot be set up"},
	{"FAILSLAB", "slab allocations cannot be made to fail"},
	{"DETECT_HUNG_TASK", "a stuck task gives no report"},
	{"MAGIC_SYSRQ", "a hung VM cannot be asked for its stacks"},
	{"KALLSYMS", "reports show addresses instead of functions"},
	{"DEBUG_INFO", "reports and coverage have no file and line"},
	{"NET_NS", "workers share one network state"},
	{"IPC_NS", "workers share their IPC objects"},
}

// Advice names the recommended options that the kernel lacks, and what is lost without each.
func (k *Kernel) Advice() []string {
	if _, err := k.Tracing(); err == nil {
		return []string{"this kernel is built for 'quern race': it has no KASAN, and coverage only of its targets"}
	}
	var advice []string
	for _, n := range recommended {
		// The parts of fault injection are not worth a line each when the whole is off.
		part := n.option == "FAULT_INJECTION_DEBUG_FS" || n.option == "FAILSLAB"
		if !k.Config.Has(n.option) && (!part || k.Config.Has("FAULT_INJECTION")) {
			advice = append(advice, fmt.Sprintf("CONFIG_%s is off: %s", n.option, n.why))
		}
	}
	return advice
}

// lacking lists the required options that are off, one to an indented line.
func (c Config) lacking() string {
	var b strings.Builder
	for _, n := range required {
		if !c.Has(n.option) {
			fmt.Fprintf(&b, "\n  CONFIG_%s=y: %s", n.option, n.why)
		}
	}
	return b.String()
}
