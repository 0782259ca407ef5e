package backing

import (
	"strings"
	"testing"
)

// No kernel that the tests boot has such a store. OpenZFS 2.3 gives its record size as the unit of direct I/O.
func TestLargeBlocksGetAdviceThatWorks(t *testing.T) {
	large := Info{LogicalBlock: 128 << 10, PhysicalBlock: 128 << 10, Features: CanZero | CanDiscard}
	if err := large.limitBlock(true); err == nil || !strings.Contains(err.Error(), `direct = "off"`) {
		t.Errorf("direct I/O gives %v", err)
	}
	if err := large.limitBlock(false); err != nil || large != (Info{LogicalBlock: 4096, PhysicalBlock: 128 << 10}) {
		t.Errorf("buffered I/O gives %+v, %v", large, err)
	}
	if err := (&Info{LogicalBlock: 4096}).limitBlock(true); err != nil {
		t.Error(err)
	}
}
