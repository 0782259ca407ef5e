package iothread

import (
	"testing"

	"github.com/srptd/srptd/internal/fifo"
)

type item struct{ link fifo.Link[item] }

func TestHungGroupsLeaveAnotherItsOwnThreads(t *testing.T) {
	const groups, limit = 200, 64
	resume := make(chan struct{})
	var all []*Group[item]
	for range groups {
		g := New(limit, func(*item) { <-resume })
		for range limit {
			it := new(item)
			g.Submit(it, &it.link)
		}
		all = append(all, g)
	}
	if n := active.Load(); n < allThreads || n > allThreads+groups*ownThreads {
		t.Errorf("%d threads are busy", n)
	}
	healthy, it := New(limit, func(*item) { close(resume) }), new(item)
	healthy.Submit(it, &it.link)
	for _, g := range append(all, healthy) {
		g.Close()
	}
	if n := active.Load(); n != 0 {
		t.Errorf("%d threads are counted after the end", n)
	}
}
