package finding

// Report is one crash as the console tells it.
type Report struct {
	Title string `json:"title"`
	// Line is the number of the report's first line in the log.
	Line int `json:"line"`
	// Text is the report alone: printable, without prefixes, and without the lines of others. It ends
	// before a panic that merely follows from it.
	Text string `json:"text"`
	// Function is the function to blame, if there is one. The title of a stall or a stack overflow
	// names one further out, which does not depend on the moment that the stack was taken.
	Function string `json:"function"`
	// Frames are the reliable frames of the blamed stack, from the blamed one outward, each as
	// "name+0x12/0x40". The inlined frames of a symbolized report are left out.
	Frames []string `json:"frames"`
	// Key, unless empty, is shared only by reports of one bug in one kernel build.
	Key string `json:"key"`
	// Garbled says what is missing from the report. It is empty for a whole one.
	Garbled string `json:"garbled"`
}
