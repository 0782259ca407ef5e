// Package slots numbers the items that the kernel or C code is working on. They
// know an item by its number, and the table keeps its memory alive.
package slots

// Slot is an item's number. Numbers are small, and are used again.
type Slot uint32

// Table holds items for one goroutine. The zero value is empty.
type Table[T any] struct {
	items []*T
	free  []Slot
}

// Put adds an item.
func (t *Table[T]) Put(item *T) Slot {
	last := len(t.free) - 1
	if last < 0 {
		t.items = append(t.items, item)
		return Slot(len(t.items) - 1)
	}
	slot := t.free[last]
	t.free, t.items[slot] = t.free[:last], item
	return slot
}

// Take removes an item and returns it.
func (t *Table[T]) Take(slot Slot) *T {
	item := t.items[slot]
	t.items[slot] = nil
	t.free = append(t.free, slot)
	return item
}

// Len returns the number of items.
func (t *Table[T]) Len() int { return len(t.items) - len(t.free) }
