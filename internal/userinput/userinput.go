// Package userinput tells faults in what the user gave from faults of the environment, and reads
// text as people save it.
package userinput

import (
	"errors"
	"fmt"
	"io"
	"os"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

type badInput struct{ error }

func (b badInput) Unwrap() error { return b.error }

// Bad marks err, unless it is nil, as caused by the user's input.
func Bad(err error) error {
	if err == nil {
		return nil
	}
	return badInput{err}
}

// Errorf returns an error that is caused by the user's input.
func Errorf(format string, args ...any) error { return badInput{fmt.Errorf(format, args...)} }

// IsBad reports whether err is caused by the user's input.
func IsBad(err error) bool { return errors.As(err, new(badInput)) }

// ReadText reads a text file of at most limit bytes, decoded as its byte-order mark says.
func ReadText(path string, limit int64) ([]byte, error) {
	f, err := os.Open(path)
	if err != nil {
		return nil, Bad(err)
	}
	defer f.Close()
	text, err := io.ReadAll(io.LimitReader(transform.NewReader(f, unicode.BOMOverride(transform.Nop)), limit+1))
	if err != nil {
		return nil, Bad(err)
	}
	if int64(len(text)) > limit {
		return nil, Errorf("%s: larger than the limit of %d bytes", path, limit)
	}
	return text, nil
}
