package main

import (
	"path/filepath"
	"testing"
)

func TestDraftScripts(t *testing.T) {
	data, err := filepath.Abs("../../internal/draft/testdata")
	if err != nil {
		t.Fatal(err)
	}
	runScripts(t, "testdata/draft", "LINUX="+filepath.Join(data, "linux"), "TOY="+filepath.Join(data, "toy"))
}
