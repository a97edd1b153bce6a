// Package smt talks to a long-lived SMT-LIB solver over a pipe.
package smt

import (
	"bufio"
	"cmp"
	"errors"
	"fmt"
	"io"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/quern-fuzz/quern/internal/bpf/term"
)

// DefaultCommand is the solver that distributions have.
const DefaultCommand = "z3"

// The arguments that make some solvers read a session from their input.
var usualArguments = map[string][]string{
	"z3":         {"-in"},
	"cvc5":       {"--incremental", "--lang=smt2"},
	"yices-smt2": {"--incremental"},
}

const (
	// A solver's memory grows with its queries.
	queriesPerProcess = 5000
	startLimit        = 10 * time.Second
	maxReply          = 1 << 20
)

// Solver is one process, which is replaced whenever it dies or hangs. It is not safe for concurrent use.
type Solver struct {
	argv    []string
	process *exec.Cmd
	in      io.WriteCloser
	out     io.ReadCloser
	replies *bufio.Scanner
	asked   int
	// Restarts counts the processes that died, hung or answered nonsense.
	Restarts int
}

// Start runs a command line, whose words are split at spaces, and checks that it answers as a solver does.
func Start(command string) (*Solver, error) {
	argv := strings.Fields(cmp.Or(strings.TrimSpace(command), DefaultCommand))
	if len(argv) == 1 {
		argv = append(argv, usualArguments[filepath.Base(argv[0])]...)
	}
	s := &Solver{argv: argv}
	if err := s.start(); err != nil {
		return nil, fmt.Errorf("the SMT solver %q does not work: %w; install z3, or name another with --solver", argv[0], err)
	}
	return s, nil
}

func (s *Solver) start() (err error) {
	process := exec.Command(s.argv[0], s.argv[1:]...)
	// A group of its own, so that a wrapper's children end with it.
	process.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	if s.in, err = process.StdinPipe(); err != nil {
		return err
	}
	if s.out, err = process.StdoutPipe(); err != nil {
		return err
	}
	if err := process.Start(); err != nil {
		return err
	}
	s.process, s.replies, s.asked = process, bufio.NewScanner(s.out), 0
	s.replies.Buffer(nil, maxReply)
	reply, err := s.say("(set-option :print-success false)(set-option :produce-models true)(set-logic QF_BV)(check-sat)", startLimit)
	if err == nil && reply != "sat" {
		err = fmt.Errorf("it answers %.80q to an empty query", reply)
	}
	if err != nil {
		s.Close()
	}
	return err
}

// Close ends the process. A later query starts another.
func (s *Solver) Close() {
	if s.process != nil {
		_ = syscall.Kill(-s.process.Process.Pid, syscall.SIGKILL) // it may be dead
		_ = s.process.Wait()                                      // it was killed
		s.process = nil
	}
}

// say sends commands of which one has a reply, and returns that.
func (s *Solver) say(commands string, limit time.Duration) (string, error) {
	in, out := s.in, s.out
	timer := time.AfterFunc(limit, func() { _, _ = in.Close(), out.Close() }) // which fails the calls below
	_, err := io.WriteString(in, commands+"\n")
	var reply strings.Builder
	for depth := 0; err == nil && (depth > 0 || reply.Len() == 0); {
		if !s.replies.Scan() || reply.Len() > maxReply {
			err = io.ErrUnexpectedEOF
			break
		}
		line := strings.TrimSpace(s.replies.Text())
		depth += strings.Count(line, "(") - strings.Count(line, ")")
		if line != "" {
			reply.WriteString(line + " ")
		}
	}
	switch {
	case !timer.Stop():
		return "", fmt.Errorf("it gave no answer in %v", limit)
	case err != nil:
		return "", errors.New("it ended without an answer")
	}
	return strings.TrimSpace(reply.String()), nil
}

var assignment = regexp.MustCompile(`\(\s*(v\d+)\s+(?:#x([0-9a-fA-F]+)|#b([01]+)|\(_ bv(\d+) \d+\))\s*\)`)

// Solve returns the values of vars in a model of a script, if it has one. An error means that this is not
// known.
func (s *Solver) Solve(script string, vars []*term.Term, limit time.Duration) (values []uint64, sat bool, err error) {
	if s.asked++; s.asked > queriesPerProcess {
		s.Close()
	}
	if s.process == nil {
		err = s.start()
	}
	if err == nil {
		values, sat, err = s.solve(script, vars, limit)
	}
	if err != nil {
		s.Close()
		s.Restarts++
		return nil, false, fmt.Errorf("the solver failed: %w", err)
	}
	return values, sat, nil
}

func (s *Solver) solve(script string, vars []*term.Term, limit time.Duration) ([]uint64, bool, error) {
	// The last query stays until now, for its model to be read.
	opening := "(pop 1)(push 1)"
	if s.asked <= 1 {
		opening, s.asked = "(push 1)", 1
	}
	reply, err := s.say(opening+script+"(check-sat)", limit)
	switch {
	case err != nil:
		return nil, false, err
	case reply != "sat" && reply != "unsat":
		return nil, false, fmt.Errorf("it answers %.80q", reply)
	case reply == "unsat" || len(vars) == 0:
		return nil, reply == "sat", nil
	}
	names := make([]string, len(vars))
	for i, v := range vars {
		names[i] = v.Name()
	}
	if reply, err = s.say("(get-value ("+strings.Join(names, " ")+"))", limit); err != nil {
		return nil, false, err
	}
	var values []uint64
	for i, m := range assignment.FindAllStringSubmatch(reply, len(vars)) {
		for n, base := range []int{16, 2, 10} {
			if value, err := strconv.ParseUint(m[2+n], base, 64); err == nil && m[1] == names[i] {
				values = append(values, value)
			}
		}
	}
	if len(values) != len(vars) {
		return nil, false, fmt.Errorf("its model is %.80q", reply)
	}
	return values, true, nil
}
