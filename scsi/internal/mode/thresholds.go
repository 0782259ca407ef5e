package mode

import (
	"math/bits"

	"github.com/srptd/srptd/scsi/internal/field"
	"github.com/srptd/srptd/scsi/internal/sense"
)

const (
	// ThresholdSubpage, of ExceptionsPage, is the Logical Block Provisioning mode page.
	ThresholdSubpage = 0x02
	// ThresholdOffset is where its one descriptor starts.
	ThresholdOffset = 16

	subpageFormat = 0x40
)

// Thresholds returns the Logical Block Provisioning mode page, in which nothing can be changed. It has a soft threshold
// of so many sets, which is armed for a fall of the available resources and reported to every nexus.
func Thresholds(values Values, enabled bool, sets uint32) []byte {
	const enabledBit, availableResources = 0x80, 0x01
	p := make([]byte, ThresholdOffset+8)
	p[0], p[1], p[3] = subpageFormat|byte(ExceptionsPage), ThresholdSubpage, byte(len(p)-4)
	if values != Changeable {
		p[ThresholdOffset], p[ThresholdOffset+1] = field.Flag(enabled, enabledBit), availableResources
		be.PutUint32(p[ThresholdOffset+4:], sets)
	}
	return p
}

// parseSubpage checks the subpage at start, and returns where it ends.
func (c Select) parseSubpage(list []byte, start int) (int, sense.Data) {
	const savable = 0x80
	sent, current := list[start:], c.Thresholds
	switch {
	case current == nil || sent[0]&^savable != current[0]:
		return 0, sense.BadParameter(start, 6)
	case sent[1] != current[1]:
		return 0, sense.BadParameter(start+1, sense.WholeByte)
	case len(sent) < len(current):
		return 0, c.cutShort()
	}
	for i := 2; i < len(current); i++ {
		if wrong := sent[i] ^ current[i]; wrong != 0 {
			return 0, sense.BadParameter(start+i, bits.Len8(wrong)-1)
		}
	}
	return start + len(current), sense.Data{}
}
