package prdata

import (
	"errors"
	"slices"
	"strings"

	"github.com/srptd/srptd/scsi/internal/cdb"
	"github.com/srptd/srptd/scsi/internal/reserve"
	"github.com/srptd/srptd/scsi/internal/sense"
)

const (
	basicLength = 24
	// maxLength has room for 340 SRP TransportIDs.
	maxLength = 8192
	// The offsets of fields in the CDB.
	typeField, listLengthField = 2, 5
	// The offsets of fields in the basic parameter list, and the bits of its flags.
	actionKeyField, flagsField        = 8, 20
	specifiesPorts, onAllPorts, aptpl = 0x08, 0x04, 0x01
)

// ListLength returns the length of the list that a PERSISTENT RESERVE OUT announces.
func ListLength(c *cdb.CDB) (int, sense.Data) {
	length := be.Uint32(c[listLengthField:])
	if length < basicLength || length > maxLength {
		return 0, sense.BadListLength(listLengthField)
	}
	return int(length), sense.Data{}
}

// Sender is what a list is read against.
type Sender struct {
	Nexus reserve.Nexus
	// Ports are all the target ports.
	Ports []uint16
	// CanPersist says that the disk takes APTPL.
	CanPersist bool
}

// Out is a PERSISTENT RESERVE OUT command. Its Request is complete once the Parse
// method of its service action has succeeded.
type Out struct {
	reserve.Request

	sender  Sender
	list    []byte
	offsets []int // of the TransportID of each of Others
}

// NewOut reads what all service actions have, from a list whose length ListLength has accepted.
func NewOut(c *cdb.CDB, list []byte, sender Sender) *Out {
	return &Out{sender: sender, list: list, Request: reserve.Request{
		From:      sender.Nexus,
		Key:       reserve.Key(be.Uint64(list)),
		ActionKey: reserve.Key(be.Uint64(list[actionKeyField:])),
		Type:      reserve.Type(c[typeField]),
	}}
}

// Blame returns the sense for one of package reserve's refusals of the request. For
// any other error, a conflict included, it returns the zero Data.
func (o *Out) Blame(err error) sense.Data {
	other, blamesOther := errors.AsType[reserve.OtherError](err)
	switch {
	case blamesOther:
		return sense.BadParameter(o.offsets[other], sense.WholeByte)
	case errors.Is(err, reserve.ErrType) && o.Type>>4 != 0: // the scope
		return sense.BadField(typeField, 7)
	case errors.Is(err, reserve.ErrType):
		return sense.BadField(typeField, 3)
	case errors.Is(err, reserve.ErrZeroKey):
		return sense.BadParameter(actionKeyField, sense.WholeByte)
	case errors.Is(err, reserve.ErrRegistered):
		return sense.BadParameter(flagsField, 3)
	case errors.Is(err, reserve.ErrRelease):
		return sense.Data{Code: sense.InvalidRelease}
	case errors.Is(err, reserve.ErrFull):
		return sense.Data{Code: sense.NoRegistrations}
	}
	return sense.Data{}
}

// ParseKeys is for the service actions that ignore ALL_TG_PT and APTPL.
func (o *Out) ParseKeys() sense.Data {
	switch {
	case o.list[flagsField]&specifiesPorts != 0:
		return sense.BadParameter(flagsField, 3)
	case len(o.list) != basicLength:
		return sense.BadListLength(listLengthField)
	}
	return sense.Data{}
}

// ParseRegisterAndIgnore is for REGISTER AND IGNORE EXISTING KEY.
func (o *Out) ParseRegisterAndIgnore() sense.Data {
	if problem := o.ParseKeys(); problem.Failed() {
		return problem
	}
	return o.parseRegistration()
}

// ParseRegister is for REGISTER, which alone may name other initiators.
func (o *Out) ParseRegister() sense.Data {
	if o.list[flagsField]&specifiesPorts == 0 {
		return o.ParseRegisterAndIgnore()
	}
	if problem := o.parseTransportIDs(basicLength); problem.Failed() {
		return problem
	}
	return o.parseRegistration()
}

func (o *Out) parseRegistration() sense.Data {
	for _, port := range o.sender.Ports {
		if o.list[flagsField]&onAllPorts != 0 || port == o.From.Port {
			o.Ports = append(o.Ports, port)
		}
	}
	return o.parsePersist(flagsField)
}

func (o *Out) parsePersist(field int) sense.Data {
	o.Persist = o.list[field]&aptpl != 0
	if o.Persist && !o.sender.CanPersist {
		return sense.BadParameter(field, 0)
	}
	return sense.Data{}
}

// ParseMove is for REGISTER AND MOVE (SPC-4 6.16.4).
func (o *Out) ParseMove() sense.Data {
	const moveFlagsField, portField, lengthField, unregister = 17, 18, 20, 0x02
	port := be.Uint16(o.list[portField:])
	switch problem := o.parseTransportIDs(lengthField); {
	case problem.Failed():
		return problem
	case len(o.Others) != 1:
		return sense.BadParameter(lengthField, sense.WholeByte)
	case !slices.Contains(o.sender.Ports, port):
		return sense.BadParameter(portField, sense.WholeByte)
	}
	o.Others[0].Port, o.Unregister = port, o.list[moveFlagsField]&unregister != 0
	return o.parsePersist(moveFlagsField)
}

// parseTransportIDs reads the 4-byte length at lengthField and the TransportIDs after it.
func (o *Out) parseTransportIDs(lengthField int) sense.Data {
	list, start := o.list, lengthField+4
	if len(list) < start || uint64(be.Uint32(list[lengthField:])) > uint64(len(list)-start) {
		return sense.BadListLength(listLengthField)
	}
	list = list[:start+int(be.Uint32(list[lengthField:]))]
	for offset := start; offset < len(list); {
		length := transportIDLength(list[offset:])
		if length > len(list)-offset {
			return sense.BadParameter(lengthField, sense.WholeByte)
		}
		id := reserve.TransportID(list[offset : offset+length])
		if !namesPeer(id, o.From.Initiator) {
			return sense.BadParameter(offset, sense.WholeByte)
		}
		o.Others, o.offsets = append(o.Others, reserve.Nexus{Initiator: id}), append(o.offsets, offset)
		offset += length
	}
	return sense.Data{}
}

// The protocols of SPC-4 7.6.1, in the first byte of a TransportID.
const protocolMask, protocolSRP, protocolISCSI = 0x0f, 0x04, 0x05

func transportIDLength(b []byte) int {
	const usual = 24
	if len(b) >= 4 && b[0]&protocolMask == protocolISCSI {
		return max(4+int(be.Uint16(b[2:])), usual)
	}
	return usual
}

// namesPeer reports whether id can name one initiator port of the same protocol as
// own. An SRP port identifier of zero cannot, since many hosts have it.
func namesPeer(id, own reserve.TransportID) bool {
	const srpHeader = "\x04\x00\x00\x00\x00\x00\x00\x00"
	if own == "" || id[0]&protocolMask != own[0]&protocolMask {
		return false
	}
	port, wellFormed := strings.CutPrefix(string(id), srpHeader)
	return id[0]&protocolMask != protocolSRP || wellFormed && strings.Trim(port, "\x00") != ""
}
