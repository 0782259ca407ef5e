package ring

import "testing"

func TestRingMayHaveNoOrderArray(t *testing.T) {
	submitInOrder(nil, submissionEntries)
	var order [4]uint32
	submitInOrder(&order[0], len(order))
	if order != [...]uint32{0, 1, 2, 3} {
		t.Errorf("the order is %v", order)
	}
}
