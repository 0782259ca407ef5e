// Package field has the two helpers that all of SCSI's encoders need.
package field

import "bytes"

// Flag returns mask if on is true, and otherwise 0.
func Flag(on bool, mask byte) byte {
	if on {
		return mask
	}
	return 0
}

// IsZero reports whether every byte of b is 0. It compares b with itself, shifted by
// one byte, which is as fast as bytes.Equal.
func IsZero(b []byte) bool { return len(b) == 0 || b[0] == 0 && bytes.Equal(b[1:], b[:len(b)-1]) }
