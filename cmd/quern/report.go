package main

import (
	"context"
	"fmt"
	"io"
	"os"
	"strings"

	"github.com/spf13/cobra"

	"github.com/quern-fuzz/quern/internal/explain"
	"github.com/quern-fuzz/quern/internal/finding"
	"github.com/quern-fuzz/quern/internal/kernel"
	"github.com/quern-fuzz/quern/internal/userinput"
)

// A log may hold any number of titles, and each costs the text of one report.
const maxListedReports = 200

type listedReport struct {
	finding.Report
	// Count is how many of the log's reports have this title.
	Count       int                  `json:"count"`
	Explanation *explain.Explanation `json:"explanation,omitempty"`
}

type reportList struct {
	Reports []*listedReport `json:"reports"`
	// Unlisted counts the reports whose titles came after the list was full.
	Unlisted   int `json:"unlisted"`
	Suppressed int `json:"suppressed"`

	byTitle map[string]*listedReport
	brief   bool
}

type reportFlags struct {
	kernel               string
	suppress, modules    []string
	brief, failOnFinding bool
}

func newReport(out *output) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "report LOG",
		Short: "Find and title the crashes in a console log",
		Long: "Find and title the crashes in a console log, the output of dmesg or the journal, or a mail.\n" +
			"Reports with one title are shown once, and counted. If LOG is -, standard input is read.",
		Example: "  quern report console.log\n  dmesg | quern report --brief -\n  quern report --kernel ~/linux console.log\n" +
			"  quern report --fail-on-finding --suppress 'WARNING in drm_' --json boot.log",
		Args: cobra.ExactArgs(1),
	}
	var flags reportFlags
	cmd.Flags().StringVar(&flags.kernel, "kernel", "", "add source lines and maintainers from the built kernel in `DIR`, which printed the log")
	cmd.Flags().StringArrayVar(&flags.modules, "module", nil, "with --kernel, also from a `MODULE` that is not the kernel's own: a .ko file or a directory of source; may be repeated")
	cmd.Flags().StringArrayVar(&flags.suppress, "suppress", nil, "leave out reports whose title or any line matches `REGEXP`; may be repeated")
	cmd.Flags().BoolVar(&flags.brief, "brief", false, "show the titles without the reports")
	cmd.Flags().BoolVar(&flags.failOnFinding, "fail-on-finding", false, "exit with status 1 if there is a finding")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		list, err := flags.list(cmd, out, args[0])
		if err != nil {
			return err
		}
		if err := out.print(list); err != nil || len(list.Reports) == 0 || !flags.failOnFinding {
			return err
		}
		return errCheckFailed
	}
	return cmd
}

func (f reportFlags) list(cmd *cobra.Command, out *output, path string) (*reportList, error) {
	suppressions, err := finding.NewSuppressions(f.suppress)
	if err != nil {
		return nil, err
	}
	var k *kernel.Kernel
	var modules []kernel.Module
	if f.kernel != "" {
		if k, err = kernel.Open(f.kernel); err == nil {
			modules, err = k.Modules(cmd.Context(), f.modules, &buildProgress{out: out})
		}
	} else if len(f.modules) > 0 {
		err = userinput.Errorf("--module needs --kernel, the kernel that loaded it")
	}
	if err != nil {
		return nil, err
	}
	list := &reportList{Reports: []*listedReport{}, byTitle: map[string]*listedReport{}, brief: f.brief}
	err = readReports(cmd.Context(), cmd.InOrStdin(), path, func(r finding.Report) {
		if suppressions.Match(r) {
			list.Suppressed++
		} else {
			list.add(r)
		}
	})
	if err != nil {
		return nil, err
	}
	if k != nil && len(list.Reports) > 0 {
		err = list.explain(k, modules)
	}
	return list, err
}

// readReports returns when ctx ends even if a pipe never does, and each may then still be running.
func readReports(ctx context.Context, stdin io.Reader, path string, each func(finding.Report)) error {
	read := func() error {
		if path == "-" {
			return finding.Read(stdin, each)
		}
		file, err := os.Open(path)
		if err != nil {
			return err
		}
		defer file.Close()
		return finding.Read(file, each)
	}
	done := make(chan error, 1)
	go func() { done <- read() }()
	select {
	case err := <-done:
		return userinput.Bad(err)
	case <-ctx.Done():
		return ctx.Err()
	}
}

// add keeps the first whole report of each title, or else the first.
func (l *reportList) add(r finding.Report) {
	switch listed := l.byTitle[r.Title]; {
	case listed != nil:
		if listed.Count++; listed.Garbled != "" && r.Garbled == "" {
			listed.Report = r
		}
	case len(l.Reports) == maxListedReports:
		l.Unlisted++
	default:
		l.byTitle[r.Title] = &listedReport{Report: r, Count: 1}
		l.Reports = append(l.Reports, l.byTitle[r.Title])
	}
}

func (l *reportList) explain(k *kernel.Kernel, modules []kernel.Module) error {
	explainer, err := explain.Open(k, modules...)
	if err != nil {
		return err
	}
	for _, r := range l.Reports {
		explanation, err := explainer.Explain(r.Report)
		if err != nil {
			return fmt.Errorf("the report at line %d: %w", r.Line, err)
		}
		r.Explanation = &explanation
	}
	return nil
}

func (l *reportList) writeText(w io.Writer) {
	for i, r := range l.Reports {
		if i > 0 && !l.brief {
			fmt.Fprintln(w)
		}
		r.writeText(w, l.brief)
	}
	if len(l.Reports)+l.Suppressed == 0 {
		fmt.Fprintln(w, "No crash in this log")
	}
	if l.Unlisted > 0 {
		fmt.Fprintf(w, "Not listed, after the first %d titles: %s\n", maxListedReports, counted(l.Unlisted, "report"))
	}
	if l.Suppressed > 0 {
		fmt.Fprintf(w, "Suppressed: %s\n", counted(l.Suppressed, "report"))
	}
}

func (r *listedReport) writeText(w io.Writer, brief bool) {
	fmt.Fprintln(w, r.Title)
	writeField(w, "seen", fmt.Sprintf("%s, at line %d", counted(r.Count, "time"), r.Line))
	writeField(w, "garbled", r.Garbled)
	text := r.Text
	if x := r.Explanation; x != nil {
		writeExplanation(w, *x)
		text = strings.TrimLeft(x.Source+"\n"+x.Report, "\n")
	}
	if !brief {
		fmt.Fprintf(w, "\n%s\n", strings.TrimRight(text, "\n"))
	}
}
