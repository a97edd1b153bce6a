package main

import (
	"cmp"
	"fmt"
	"io"
	"math/rand/v2"

	"github.com/spf13/cobra"

	"github.com/quern-fuzz/quern/internal/bpf/interp"
	"github.com/quern-fuzz/quern/internal/bpf/isa"
	"github.com/quern-fuzz/quern/internal/bpf/rules"
	"github.com/quern-fuzz/quern/internal/bpf/writeup"
	"github.com/quern-fuzz/quern/internal/config"
	"github.com/quern-fuzz/quern/internal/userinput"
)

func newBPF(out *output) *cobra.Command {
	return group("bpf", "Check the eBPF verifier against a specification", newBPFFuzz(out), newBPFCheck(out), newBPFRun(out))
}

func (s *settings) addSolver(cmd *cobra.Command) {
	setting(s, cmd.Flags().StringVar, "solver", "the `COMMAND` of an SMT-LIB solver that reads its input (default z3)", func(c *config.Config) *string { return &c.Solver })
}

// bpfFile has the flags that say how to read a program.
type bpfFile struct{ kind, privilege, name string }

func addBPFFile(cmd *cobra.Command) *bpfFile {
	f := &bpfFile{}
	cmd.Flags().StringVar(&f.kind, "type", "", "the program's `TYPE`: socket_filter, tc or xdp (default: the file's, else socket_filter)")
	cmd.Flags().StringVar(&f.privilege, "privilege", "", "the loader's `LEVEL`: none, bpf, perfmon or admin (default: the file's, else admin)")
	cmd.Flags().StringVar(&f.name, "program", "", "the `NAME` of the program, in an ELF object that has several")
	return f
}

// read takes a listing, an ELF object or a file of the conformance suite.
func (f *bpfFile) read(path string) (*isa.Case, error) {
	kind, err1 := isa.ParseType(cmp.Or(f.kind, isa.SocketFilter.String()))
	privilege, err2 := isa.ParsePrivilege(cmp.Or(f.privilege, isa.Admin.String()))
	if err := cmp.Or(err1, err2); err != nil {
		return nil, userinput.Bad(err)
	}
	c, untyped, err := f.parse(path)
	switch {
	case err != nil:
		return nil, userinput.Bad(err)
	case f.kind != "":
		c.Program.Type = kind
	case untyped:
		return nil, userinput.Errorf("%s: its section names no type that is modelled; give one with --type", path)
	}
	if f.privilege != "" {
		c.Program.Privilege = privilege
	}
	return c, nil
}

func (f *bpfFile) parse(path string) (c *isa.Case, untyped bool, err error) {
	content, err := userinput.ReadText(path, isa.MaxFileSize)
	switch c = new(isa.Case); {
	case err != nil:
	case isa.IsELF(content):
		c.Program, untyped, err = isa.ParseELF(path, content, f.name)
	default:
		c, err = isa.ParseText(path, string(content))
	}
	return c, untyped, err
}

// bpfEnding is where a run breaks a rule.
type bpfEnding struct {
	Rule        rules.Rule `json:"rule,omitempty"`
	PC          *int       `json:"pc,omitempty"`
	Instruction string     `json:"instruction,omitempty"`
	Detail      string     `json:"detail,omitempty"`
	Witness     []string   `json:"witness,omitempty"`

	inputs []rules.Input
}

func endingOf(p *isa.Program, end rules.Ending, inputs []rules.Input) bpfEnding {
	e := bpfEnding{Rule: end.Rule, PC: &end.PC, Instruction: p.Line(end.PC), Detail: end.Detail, inputs: inputs}
	for _, in := range inputs {
		e.Witness = append(e.Witness, in.String())
	}
	return e
}

func (e bpfEnding) write(w io.Writer, verdict string) {
	fmt.Fprintf(w, "%s: %s: %s\n  %d: %s\n", verdict, e.Rule, e.Detail, *e.PC, e.Instruction)
	if len(e.inputs) > 0 {
		fmt.Fprintf(w, "with these inputs:\n%s", writeup.Witness(e.inputs))
	}
}

type bpfRunResult struct {
	// Result is r0, unless the run was stopped.
	Result   string `json:"result,omitempty"`
	Expected string `json:"expected,omitempty"`
	bpfEnding
}

func newBPFRun(out *output) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "run FILE",
		Short: "Interpret an eBPF program, and print r0",
		Long: `Interpret a listing in the verifier's syntax, an ELF object or a file of the bpf_conformance suite.
Nothing reaches any kernel. The packet, the maps and the helpers' results are zeros, or follow from --seed.
The status is 1 if the run breaks a safety rule or leaves the model, or if the file expects another result.`,
		Example: "  quern bpf run add.data\n  quern bpf run --type xdp --seed 3 filter.s",
		Args:    cobra.ExactArgs(1),
	}
	file := addBPFFile(cmd)
	seed := cmd.Flags().Uint64("seed", 0, "fill the packet, the context and the maps at random, from `N`")
	cmd.RunE = func(_ *cobra.Command, args []string) error {
		c, err := file.read(args[0])
		if err != nil {
			return err
		}
		scene := interp.Scene{Frame: make([]byte, 64)}
		if *seed != 0 {
			scene = interp.NewScene(rand.New(rand.NewPCG(*seed, 0)))
		}
		var r bpfRunResult
		if run := interp.Run(c.Program, interp.Options{Scene: scene}); run.Fate == rules.Exited {
			r.Result = fmt.Sprintf("%#x", run.Result)
		} else {
			r.bpfEnding = endingOf(c.Program, run.Ending, run.Inputs)
		}
		if c.Result != nil {
			r.Expected = fmt.Sprintf("%#x", *c.Result)
		}
		if err := out.print(r); err != nil || r.Result != "" && r.Result == cmp.Or(r.Expected, r.Result) {
			return err
		}
		return errCheckFailed
	}
	return cmd
}

func (r bpfRunResult) writeText(w io.Writer) {
	switch {
	case r.Rule != "":
		r.write(w, "stopped")
	case r.Result == "":
		fmt.Fprintf(w, "stopped: %s is not modelled\n  %d: %s\n", r.Detail, *r.PC, r.Instruction)
	case r.Expected != "" && r.Expected != r.Result:
		fmt.Fprintf(w, "%s, but the file expects %s\n", r.Result, r.Expected)
	default:
		fmt.Fprintln(w, r.Result)
	}
}
