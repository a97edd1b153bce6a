package wire

// Pages is a buffer of the guest's, whose pages lie anywhere in its memory. The guest can change
// it at any time, so a value is read once and then checked.
type Pages [][]byte

// Read fills dst from offset at.
func (p Pages) Read(dst []byte, at int) {
	for len(dst) > 0 {
		n := copy(dst, p[at/PageSize][at%PageSize:])
		dst, at = dst[n:], at+n
	}
}

// Write copies src to offset at.
func (p Pages) Write(at int, src []byte) {
	for len(src) > 0 {
		n := copy(p[at/PageSize][at%PageSize:], src)
		src, at = src[n:], at+n
	}
}
