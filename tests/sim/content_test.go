package sim

import (
	"bytes"
	"encoding/binary"
	"fmt"
)

// sectorSize is the unit of the model. A disk's block is one sector or eight.
const sectorSize = 512

// content stands for the 512 bytes of a sector: it is their first word, and each
// later word is one more. Every sector that a host writes has its own.
type content uint64

const (
	zeros   content = 0
	garbage content = 1
	magic   content = 0xda7a << 48
)

func contentOf(id, sector int) content { return magic | content(id)<<16 | content(sector)<<8 }

func (c content) id() int { return int(c &^ magic >> 16) }

func (c content) String() string {
	switch c {
	case zeros:
		return "zeros"
	case garbage:
		return "garbage"
	}
	return fmt.Sprintf("sector %d of #%d", uint8(c>>8), c.id())
}

// untouched is what a host's buffer holds before a read.
var untouched = bytes.Repeat([]byte{0xee}, taskSize)

func (c content) fill(sector []byte) {
	sector = sector[:sectorSize]
	if c == zeros {
		clear(sector)
		return
	}
	for ; len(sector) >= 8; sector, c = sector[8:], c+1 {
		binary.LittleEndian.PutUint64(sector, uint64(c))
	}
}

func contentIn(sector []byte) content {
	first, step := content(binary.LittleEndian.Uint64(sector)), content(1)
	if first == zeros {
		step = 0
	} else if first&magic != magic {
		return garbage
	}
	sector = sector[:sectorSize]
	for want := first; len(sector) >= 8; sector, want = sector[8:], want+step {
		if content(binary.LittleEndian.Uint64(sector)) != want {
			return garbage
		}
	}
	return first
}

// author returns the command that sent the content, or nil.
func (w *world) author(c content) *command {
	if c == zeros || c == garbage || c.id() >= len(w.commands) {
		return nil
	}
	return w.commands[c.id()]
}
