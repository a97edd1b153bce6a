package prog

import (
	"encoding/hex"
	"strconv"
	"strings"
)

// The bytes that have a one-letter escape, and their letters. These are not Go's rules, which deal
// in runes and know only the enclosing quote, so strconv cannot do the job.
const (
	escapedBytes  = "\a\b\f\n\r\t\v'\"\\"
	escapeLetters = `abfnrtv'"\`
)

func printable(c byte) bool { return c >= ' ' && c <= '~' }

func appendQuoted(b, data []byte) []byte {
	b = append(b, '\'')
	for i, c := range data {
		switch escape := strings.IndexByte(escapedBytes, c); {
		case escape >= 0:
			b = append(b, '\\', escapeLetters[escape])
		case printable(c):
			b = append(b, c)
		default:
			b = hex.AppendEncode(append(b, `\x`...), data[i:i+1])
		}
	}
	return append(b, '\'')
}

// unescape decodes the escape at the start of s, which follows a backslash. It returns the byte and
// the length of the escape, which is zero if it is malformed.
func unescape(s string) (c byte, n int) {
	if s == "" {
		return 0, 0
	}
	if i := strings.IndexByte(escapeLetters, s[0]); i >= 0 {
		return escapedBytes[i], 1
	}
	if s[0] == 'x' && len(s) >= 3 {
		if v, err := strconv.ParseUint(s[1:3], 16, 8); err == nil {
			return byte(v), 3
		}
	}
	return 0, 0
}
