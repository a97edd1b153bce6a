package syzcompat

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
)

// ReadBench reads the objects of a -bench file. The last is left out if it is cut, as it is while
// its writer runs. A negative value, which a manager's gauges can have, reads as zero.
func ReadBench(r io.Reader) ([]map[string]uint64, error) {
	var samples []map[string]uint64
	for dec := json.NewDecoder(r); ; {
		var written map[string]int64
		if err := dec.Decode(&written); errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) {
			return samples, nil
		} else if err != nil {
			return samples, fmt.Errorf("object %d: %w", len(samples)+1, err)
		}
		sample := make(map[string]uint64, len(written))
		for key, value := range written {
			sample[key] = uint64(max(value, 0))
		}
		samples = append(samples, sample)
	}
}

// WriteBench appends one object to a -bench file, in one write.
func WriteBench(w io.Writer, sample map[string]uint64) error {
	text, err := json.MarshalIndent(sample, "", "  ")
	if err == nil {
		_, err = w.Write(append(text, '\n'))
	}
	return err
}
