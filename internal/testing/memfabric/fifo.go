package memfabric

import "slices"

// fifo is a queue that allocates only to grow.
type fifo[T any] struct {
	ring    []T // Its length is 0 or a power of two.
	head, n int
}

func (q *fifo[T]) len() int { return q.n }

func (q *fifo[T]) at(i int) *T { return &q.ring[(q.head+i)&(len(q.ring)-1)] }

func (q *fifo[T]) push(v T) {
	if q.n == len(q.ring) {
		ring := make([]T, max(8, 2*q.n))
		for i := range q.n {
			ring[i] = *q.at(i)
		}
		q.ring, q.head = ring, 0
	}
	*q.at(q.n) = v
	q.n++
}

func (q *fifo[T]) pop() T {
	var zero T
	v := *q.at(0)
	*q.at(0) = zero
	q.head = (q.head + 1) & (len(q.ring) - 1)
	q.n--
	return v
}

// removeAt drops an element, and moves the last into its place.
func removeAt[T any](s []*T, i int) []*T {
	last := len(s) - 1
	s[i], s[last] = s[last], nil
	return s[:last]
}

// remove drops an element that is present, and keeps the order.
func remove[T any](s []*T, v *T) []*T {
	i := slices.Index(s, v)
	return slices.Delete(s, i, i+1)
}
