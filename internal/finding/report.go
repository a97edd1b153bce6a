package finding

import (
	"bytes"
	"io"

	"github.com/quern-fuzz/quern/internal/job"
)

// Report is one crash as the console tells it.
type Report struct {
	Title string `json:"title"`
	// Line is the number of the report's first line in the log.
	Line int `json:"line"`
	// Text is the report alone: printable, without prefixes, and without the lines of others.
	Text string `json:"text"`
	// Function is the function to blame, if there is one.
	Function string `json:"function"`
	// Frames are the reliable frames of the blamed stack, from the blamed one outward, each as
	// "name+0x12/0x40". An inlined frame of a symbolized report is its name alone.
	Frames []string `json:"frames"`
	// Key, unless empty, is shared only by reports of one bug in one kernel build.
	Key string `json:"key"`
	// Garbled says what is missing from the report. It is empty for a whole one.
	Garbled string `json:"garbled"`
}

// Read calls each for the reports of a log.
func Read(r io.Reader, each func(Report)) error {
	log, err := io.ReadAll(r)
	if report, ok := First(log); ok {
		each(report)
	}
	return err
}

// First returns the first report of a log.
func First(log []byte) (Report, bool) {
	title, ok := Title(log)
	return Report{Title: title, Text: string(bytes.ToValidUTF8(log, nil))}, ok
}

// OfOutage returns the report of the crash that brought a VM down.
func OfOutage(o *job.Outage) (Report, bool) {
	f, ok := FromOutage(o)
	return Report{Title: f.Title, Text: string(bytes.ToValidUTF8(o.Log, nil))}, ok
}
