package scsi

import (
	"encoding/binary"

	"github.com/srptd/srptd/scsi/internal/cdb"
	"github.com/srptd/srptd/scsi/internal/sense"
)

var be = binary.BigEndian

// spec is a row of the command table: all that the engine knows of one SCSI command.
type spec struct {
	name string
	cdb.Layout
	// needs are checked before start runs, and again before the command reaches a store.
	needs need
	kind  Kind
	start stage
}

// specIndex has the rows of each operation code.
type specIndex [256][]*spec

func newSpecIndex(rows []spec) *specIndex {
	index := &specIndex{}
	for i := range rows {
		s := &rows[i]
		index[s.Opcode()] = append(index[s.Opcode()], s)
	}
	return index
}

func (x *specIndex) find(c *cdb.CDB) *spec {
	for _, s := range x[c[0]] {
		if s.Matches(c) {
			return s
		}
	}
	return nil
}

// blameUnknown blames the operation code or the service action of a CDB that find does not know.
func (x *specIndex) blameUnknown(c *cdb.CDB) sense.Data {
	if len(x[c[0]]) != 0 {
		return cdb.BadAction()
	}
	return sense.BadOpcode()
}
