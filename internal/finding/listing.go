package finding

// Listing is the eBPF program of a finding, as the verifier saw it and as it runs.
type Listing struct {
	// PC is the slot where they part, and Detail says how.
	PC     int    `json:"pc"`
	Detail string `json:"detail"`
	// Witness has the inputs of the run. There is no run if the finding is that the program is safe.
	HasRun  bool     `json:"has_run"`
	Witness []string `json:"witness"`
	// Complaint is why the verifier rejected it, if it did.
	Complaint []string      `json:"complaint"`
	Lines     []Instruction `json:"instructions"`
}

// Instruction is one line of a Listing.
type Instruction struct {
	PC   int    `json:"pc"`
	Text string `json:"text"`
	// Verifier is what the verifier holds of the registers after it, on the path of the run, or else on its last path.
	Verifier []string `json:"verifier"`
	// Passes counts the times that the run came here, up to the first that disagrees. Values are of the
	// registers that it changed or that Verifier names, after the last of those.
	Passes int      `json:"passes"`
	Values []string `json:"values"`
	// Disagrees is set if a value is outside what the verifier holds possible.
	Disagrees bool `json:"disagrees"`
	// Breaks is set where the run breaks a rule, and ends.
	Breaks bool `json:"breaks"`
}
