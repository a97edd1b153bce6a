package syzlang

// The limits. docs/descriptions.md lists them for users.
const (
	maxFileSize = 8 << 20
	maxSetSize  = 32 << 20
	// maxDepth bounds each kind of nesting: brackets, aliases, template instances, structs, flags
	// and resources.
	maxDepth = 100
	// maxInstanceName bounds a template instance's name, which spells out its arguments.
	maxInstanceName = 4096
	maxElements     = 1 << 20
	maxValues       = 1 << 24
	maxTypeSize     = 1 << 32
	maxAlign        = 1 << 30
	maxCallArgs     = 9

	// A set may expand to baseExpansion terms, and one more for each byte of its files. Generated
	// bytes count too, at bytesPerTerm each.
	baseExpansion = 250_000
	bytesPerTerm  = 32
	// Following paths and resources allocates little, so it gets this many steps for each term.
	stepsPerTerm = 8

	maxErrors      = 1000
	maxErrorsShown = 20
)

// The facts of the one architecture that Quern compiles for.
const (
	arch        = "amd64"
	pointerSize = 8
	// maxSystemCallArgs is the number of registers that hold arguments.
	maxSystemCallArgs = 6
)

// knownArches are the names that `meta arches` and the names of constant files may use.
var knownArches = []string{"386", "amd64", "arm", "arm64", "loong64", "mips64le", "ppc64le", "riscv64", "s390x"}
