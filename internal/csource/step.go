package csource

import (
	"fmt"
	"maps"
	"math"
	"slices"
	"strings"

	"github.com/quern-fuzz/quern/prog"
)

// A stepWriter writes one program as a function, with another for each call that has a thread.
type stepWriter struct {
	w         *writer
	step      Step
	calls     []*call
	names     scope
	variables map[prog.Var]*resource
	// fixed is set if pointees lie at the executor's addresses, and remaps if a call may take those away.
	fixed, remaps bool
	mapsData      bool
}

func surveyAll(p *prog.Prog) ([]*call, error) {
	calls := make([]*call, len(p.Calls))
	for i, pc := range p.Calls {
		var err error
		if calls[i], err = survey(pc); err != nil {
			return nil, fmt.Errorf("call %d (%s): %w", i+1, pc.Desc.Name, err)
		}
	}
	return calls, nil
}

func (s *stepWriter) inThread(i int) bool { return s.step.Blocked.Has(i) || s.calls[i].Props.Async }

// writeStep adds the function with the given name.
func (w *writer) writeStep(name string, step Step, setup Setup) error {
	calls, err := surveyAll(step.Prog)
	if err != nil {
		return err
	}
	w.definitions = step.Prog.Target.Definitions
	s := &stepWriter{
		w: w, step: step, calls: calls, variables: map[prog.Var]*resource{},
		fixed:  setup&FixedAddresses != 0 || needsAddresses(calls),
		remaps: slices.ContainsFunc(calls, func(c *call) bool { return len(c.vmas) > 0 }),
	}
	// The threads are named first, so that no variable hides one.
	threads := make([]string, len(calls))
	for i, c := range calls {
		if c.Props.Async {
			threads[i] = w.variable(w.functionNames, "racing_"+c.Desc.Base)
		} else if s.inThread(i) {
			threads[i] = w.variable(w.functionNames, "blocking_"+c.Desc.Base)
		}
	}
	s.names = maps.Clone(w.functionNames)

	var f, calling function
	for _, line := range wrap(s.findResources(), lineWidth-2*tabWidth) {
		f.add("long " + line + ";")
	}
	s.writeCalls(&calling, threads)
	if setup&Thread != 0 {
		f.gap()
		f.add(calling.lines...)
		w.functions = append(w.functions, f.define("static void "+name+"_calls(void)"))
		f, calling = function{}, function{[]string{w.use("in_second_thread") + "(" + name + "_calls);"}}
	}
	f.gap()
	if s.mapsData || setup&FixedAddresses != 0 {
		f.add(w.use("map_data") + "();")
	}
	f.add(w.processSetup(setup, step.Credentials)...)
	f.gap()
	f.add(calling.lines...)
	w.functions = append(w.functions, f.define("static void "+name+"(void)"))
	return nil
}

func (s *stepWriter) writeCalls(f *function, threads []string) {
	// loose is set once a thread may be in a call, and racing while the next call is to meet it.
	var loose, racing bool
	for i, c := range s.calls {
		if loose && !racing {
			f.add(s.w.use("wait_for_threads") + "();")
		}
		racing = c.Props.Async
		if threads[i] == "" {
			s.writeCall(f, c, s.names)
			continue
		}
		var thread function
		s.writeCall(&thread, c, scope{})
		s.w.functions = append(s.w.functions, thread.define("static void "+threads[i]+"(void)"))
		start := "start_thread"
		if loose = true; racing {
			start = "start_racing"
		}
		f.add(s.w.use(start) + "(" + threads[i] + ");")
		// The executor gives such a call this long before it goes on.
		if patience := c.Desc.Attrs.Timeout.Milliseconds(); patience > 0 && !racing {
			f.add(fmt.Sprintf("usleep(%d * 1000);", min(patience, math.MaxUint16)))
		}
	}
	if loose {
		f.add(s.w.use("wait_for_threads") + "();")
	}
}

func (s *stepWriter) writeCall(f *function, c *call, locals scope) {
	cw := &callWriter{
		stepWriter: s, call: c, locals: locals,
		lvalues: map[prog.Arg]lvalue{}, literals: map[*prog.Pointer]string{},
	}
	declarations, statements := cw.write()
	if len(declarations)+len(statements) == 1 {
		f.add(statements...)
		return
	}
	f.gap()
	f.add(declarations...)
	f.add(statements...)
	f.gap()
}

// wrap joins items with commas into lines of about the given width.
func wrap(items []string, width int) []string {
	var lines []string
	for _, item := range items {
		if last := len(lines) - 1; last >= 0 && len(lines[last])+len(item) < width {
			lines[last] += ", " + item
		} else {
			lines = append(lines, item)
		}
	}
	return lines
}

// A function collects the statements of one.
type function struct{ lines []string }

func (f *function) add(lines ...string) {
	for _, line := range lines {
		if line == "" {
			f.gap()
		} else {
			f.lines = append(f.lines, line)
		}
	}
}

// gap ends a paragraph, if one has begun.
func (f *function) gap() {
	if len(f.lines) > 0 && f.lines[len(f.lines)-1] != "" {
		f.lines = append(f.lines, "")
	}
}

func (f *function) define(signature string) string {
	if len(f.lines) == 0 {
		return signature + "\n{\n}\n"
	}
	return signature + "\n{\n" + indent(strings.TrimRight(strings.Join(f.lines, "\n"), "\n")) + "\n}\n"
}
