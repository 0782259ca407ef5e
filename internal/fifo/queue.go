// Package fifo has the first-in first-out containers of the data path: a queue
// that never allocates, and a mailbox by which other goroutines reach a loop.
package fifo

// Link is the field of a T by which a Queue holds it. A link is in at most one
// queue, and its T must not be copied or overwritten while it is.
type Link[T any] struct {
	next  *Link[T]
	prev  *Link[T] // Stale in the first link of a queue, so that Pop touches one item only.
	owner *T
}

// Next returns the item behind l in its queue, or nil.
func (l *Link[T]) Next() *T {
	if l.next == nil {
		return nil
	}
	return l.next.owner
}

// Queue is a list of items that carry their own links. The zero value is empty.
//
// Callers pass an item's link along with the item, because Go would call a
// method of T through a dictionary. This way the compiler inlines every operation.
type Queue[T any] struct {
	head, tail *Link[T]
	length     int
}

// Empty reports whether q holds nothing.
func (q *Queue[T]) Empty() bool { return q.head == nil }

// Len returns the number of items.
func (q *Queue[T]) Len() int { return q.length }

// Front returns the oldest item, or nil.
func (q *Queue[T]) Front() *T {
	if q.head == nil {
		return nil
	}
	return q.head.owner
}

// Push adds item at the back. The link is a field of item, and is in no queue.
func (q *Queue[T]) Push(item *T, link *Link[T]) {
	link.next, link.prev, link.owner = nil, q.tail, item
	if q.tail == nil {
		q.head = link
	} else {
		q.tail.next = link
	}
	q.tail = link
	q.length++
}

// Pop removes the oldest item and returns it, or returns nil.
func (q *Queue[T]) Pop() *T {
	link := q.head
	if link == nil {
		return nil
	}
	q.head, link.next, link.prev = link.next, nil, nil
	if q.head == nil {
		q.tail = nil
	}
	q.length--
	return link.owner
}

// Remove takes out the item of link, which must be in q.
func (q *Queue[T]) Remove(link *Link[T]) {
	prev, next := link.prev, link.next
	if q.head == link {
		q.head, prev = next, nil
	} else {
		prev.next = next
	}
	if next == nil {
		q.tail = prev
	} else {
		next.prev = prev
	}
	link.next, link.prev = nil, nil
	q.length--
}

// Contains reports whether link is in q. It walks the queue.
func (q *Queue[T]) Contains(link *Link[T]) bool {
	for l := q.head; l != nil; l = l.next {
		if l == link {
			return true
		}
	}
	return false
}

// Take empties q and returns what it held.
func (q *Queue[T]) Take() Queue[T] {
	all := *q
	*q = Queue[T]{}
	return all
}
