package mode

import (
	"bytes"
	"math/bits"
	"slices"

	"github.com/srptd/srptd/scsi/internal/field"
	"github.com/srptd/srptd/scsi/internal/sense"
)

// Selection is what a MODE SELECT asks for.
type Selection struct {
	// Named are the changeable settings of the pages sent, and On those of them that are set.
	Named, On Settings
}

// Value returns what a setting becomes.
func (s Selection) Value(setting Settings, was bool) bool {
	if s.Named&setting == 0 {
		return was
	}
	return s.On&setting != 0
}

// Select is a MODE SELECT command, and the state that its list is checked against.
type Select struct {
	// Ten is set for MODE SELECT(10), and PageFormat is the CDB's PF bit.
	Ten, PageFormat     bool
	Medium              Medium
	Current, Changeable Settings
	// Thresholds is the current page of that name, if the disk has it.
	Thresholds []byte
}

// Parse reads the parameter list. Whatever cannot be changed must have its current value.
func (c Select) Parse(list []byte) (Selection, sense.Data) {
	var s Selection
	start, problem := c.parseHeader(list)
	if !problem.Failed() && start < len(list) && !c.PageFormat {
		problem = sense.BadField(1, 4)
	}
	for !problem.Failed() && start < len(list) {
		start, problem = c.parsePage(list, start, &s)
	}
	return s, problem
}

// cutShort blames the CDB for a list that ends too early.
func (c Select) cutShort() sense.Data {
	if c.Ten {
		return sense.BadListLength(7)
	}
	return sense.BadListLength(4)
}

// parseHeader checks the header and the block descriptor, and returns where the pages start.
func (c Select) parseHeader(list []byte) (int, sense.Data) {
	header, mediumField, lengthField := 4, 1, 3
	if c.Ten {
		header, mediumField, lengthField = 8, 2, 6
	}
	if len(list) < header {
		return 0, c.cutShort()
	}
	length, long := int(list[3]), false
	if c.Ten {
		length, long = int(be.Uint16(list[lengthField:])), list[4]&0x01 != 0
	}
	current := c.Medium.Descriptor(long)
	switch {
	case list[mediumField] != 0:
		return 0, sense.BadParameter(mediumField, sense.WholeByte)
	case length == 0:
		return header, sense.Data{}
	case length != len(current):
		return 0, sense.BadParameter(lengthField, sense.WholeByte)
	case len(list) < header+length:
		return 0, c.cutShort()
	}
	// A descriptor's first half is the capacity, where 0 means "as it is". The second ends in the block length.
	sent, half := list[header:header+length], length/2
	switch {
	case !field.IsZero(sent[:half]) && !bytes.Equal(sent[:half], current[:half]):
		return 0, sense.BadParameter(header, sense.WholeByte)
	case !bytes.Equal(sent[half:], current[half:]) && long:
		return 0, sense.BadParameter(header+12, sense.WholeByte)
	case !bytes.Equal(sent[half:], current[half:]):
		return 0, sense.BadParameter(header+5, sense.WholeByte)
	}
	return header + length, sense.Data{}
}

// parsePage adds the settings of the page at start to s, and returns where the page ends.
func (c Select) parsePage(list []byte, start int, s *Selection) (int, sense.Data) {
	sent := list[start:]
	if len(sent) < 2 {
		return 0, c.cutShort()
	}
	at := slices.IndexFunc(pages, func(p page) bool { return p.code() == PageCode(sent[0]&0x3f) })
	switch {
	case sent[0]&subpageFormat != 0:
		return c.parseSubpage(list, start)
	case at < 0:
		return 0, sense.BadParameter(start, 5)
	case sent[1] != pages[at][1]:
		return 0, sense.BadParameter(start+1, sense.WholeByte)
	case len(sent) < len(pages[at]):
		return 0, c.cutShort()
	}
	p := pages[at]
	current, mask := p.render(Current, c.Current), p.render(Changeable, c.Changeable)
	for i := 2; i < len(p); i++ {
		if wrong := (sent[i] ^ current[i]) &^ mask[i]; wrong != 0 {
			return 0, sense.BadParameter(start+i, bits.Len8(wrong)-1)
		}
	}
	for _, bit := range settingBits {
		if bit.page == p.code() && c.Changeable&bit.setting != 0 {
			s.Named |= bit.setting
			s.On = s.On&^bit.setting | bit.setting.When(sent[bit.offset]&bit.mask != 0)
		}
	}
	return start + len(p), sense.Data{}
}
