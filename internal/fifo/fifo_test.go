package fifo

import (
	"math/rand/v2"
	"slices"
	"sync"
	"testing"
)

type item struct {
	sender, number int
	link           Link[item]
}

func TestQueueAgreesWithASlice(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	items := make([]item, 6)
	var q Queue[item]
	var want []*item
	for step := range 20000 {
		it := &items[random.IntN(len(items))]
		at := slices.Index(want, it)
		if q.Contains(&it.link) != (at >= 0) {
			t.Fatalf("step %d: Contains is wrong about an item at %d", step, at)
		}
		switch choice := random.IntN(8); {
		case choice == 0:
			moved := q.Take()
			if !q.Empty() || q.Len() != 0 {
				t.Fatalf("step %d: Take left items behind", step)
			}
			q = moved
		case choice < 3:
			var first *item
			if len(want) > 0 {
				first, want = want[0], want[1:]
			}
			if q.Pop() != first {
				t.Fatalf("step %d: Pop did not return the oldest item", step)
			}
		case at >= 0:
			q.Remove(&it.link)
			want = slices.Delete(want, at, at+1)
		default:
			q.Push(it, &it.link)
			want = append(want, it)
		}
		var got []*item
		for it := q.Front(); it != nil && len(got) <= len(items); it = it.link.Next() {
			got = append(got, it)
		}
		if !slices.Equal(got, want) || q.Len() != len(want) || q.Empty() != (len(want) == 0) {
			t.Fatalf("step %d: the queue holds %v, with length %d; want %v", step, got, q.Len(), want)
		}
	}
}

func TestNothingAllocates(t *testing.T) {
	it, m := &item{}, &Mailbox[item]{}
	n := testing.AllocsPerRun(100, func() {
		var local Queue[item]
		local.Push(it, &it.link)
		m.Put(local.Pop(), &it.link)
		local = m.Take()
		local.Remove(&it.link)
	})
	if n != 0 {
		t.Errorf("%v allocations", n)
	}
}

// The reader sleeps until a sender is told that it came first, so a lost wake-up hangs the test.
func TestMailboxKeepsOrderAndWakes(t *testing.T) {
	const senders, each = 4, 2000
	var m Mailbox[item]
	var wg sync.WaitGroup
	bell := make(chan struct{}, senders*each)
	for sender := range senders {
		wg.Go(func() {
			for number := range each {
				it := &item{sender: sender, number: number}
				if m.Put(it, &it.link) {
					bell <- struct{}{}
				}
			}
		})
	}
	var next [senders]int
	for received := 0; received < senders*each; {
		<-bell
		if !m.Pending() {
			t.Fatal("a wake-up for an empty mailbox")
		}
		for items := m.Take(); !items.Empty(); received++ {
			it := items.Pop()
			if it.number != next[it.sender] {
				t.Fatalf("item %d of sender %d came in place of %d", it.number, it.sender, next[it.sender])
			}
			next[it.sender]++
		}
	}
	wg.Wait()
	if m.Pending() {
		t.Error("an empty mailbox says that items wait")
	}
}

func TestCallsPostedByACallWaitForTheNextRun(t *testing.T) {
	var order []int
	wakes := 0
	c := Calls{Wake: func() { wakes++ }}
	c.Post(func() {
		order = append(order, 1)
		c.Post(func() { order = append(order, 3) })
	})
	c.Post(func() { order = append(order, 2) })
	if !c.Run() || !slices.Equal(order, []int{1, 2}) {
		t.Fatalf("the first run made calls %v", order)
	}
	if !c.Run() || c.Run() || !slices.Equal(order, []int{1, 2, 3}) || wakes != 3 {
		t.Errorf("calls %v after %d wake-ups", order, wakes)
	}
}
