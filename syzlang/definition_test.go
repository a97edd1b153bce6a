package syzlang

import (
	"reflect"
	"testing"
	"testing/fstest"
)

func TestDefinitions(t *testing.T) {
	target, err := Load(Source{Name: "d", FS: fstest.MapFS{
		"a.txt": {Data: []byte("define BOTH ONE | 0600\ndefine STALE ONE | 2\ndefine PART ONE | OTHER\n" +
			"define SHIFT ONE << 1\ndefine TWICE 1\n")},
		"b.txt":       {Data: []byte("define TWICE 2\n")},
		"a.txt.const": {Data: []byte("arches = amd64\nONE = 1\nBOTH = 385\nSTALE = 5\nPART = 3\nSHIFT = 2\n")},
	}})
	if err != nil {
		t.Fatal(err)
	}
	want := map[string]Definition{
		"BOTH":  {"ONE | 0600", true, []Value{{"ONE", 1}, {"", 0o600}}},
		"STALE": {"ONE | 2", true, nil},
		"PART":  {"ONE | OTHER", true, nil},
		"SHIFT": {"ONE << 1", false, nil},
	}
	if !reflect.DeepEqual(target.Definitions, want) {
		t.Errorf("got %v, want %v", target.Definitions, want)
	}
}
