package main

import (
	"cmp"
	"fmt"
	"io"
	"runtime"
	"runtime/debug"
)

type versionResult struct {
	// Version is the module's, which the go command takes from a tag or a commit.
	Version string `json:"version"`
	Go      string `json:"go"`
}

func version() versionResult {
	v := versionResult{"(unknown)", runtime.Version()}
	if info, ok := debug.ReadBuildInfo(); ok {
		v.Version = cmp.Or(info.Main.Version, v.Version)
	}
	return v
}

func (v versionResult) writeText(w io.Writer) {
	fmt.Fprintf(w, "quern %s, built with %s\n", v.Version, v.Go)
}
