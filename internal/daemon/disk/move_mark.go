package disk

import (
	"fmt"
	"time"

	"github.com/srptd/srptd/backing"
)

// A shared store holds its disk's identity, so any gateway could serve it as that disk. A move therefore
// marks a destination as it opens it, and a source before the commit. In the end it unmarks the disk's copy.

// mark is a store's note that its disk is at that path. It is zero for a store that is not shared.
type mark struct {
	store SharedStore
	path  string
}

func markOn(store backing.Store, path string) mark {
	if shared, ok := backing.As[SharedStore](store); ok {
		return mark{shared, path}
	}
	return mark{}
}

func (m *Move) markSource() error {
	m.marked = markOn(m.source, m.request.Path)
	if m.marked.store == nil {
		return nil
	}
	late := time.AfterFunc(m.request.Patience, func() { m.end(fmt.Errorf("the disk's own store has not answered for %s", m.request.Patience)) })
	defer late.Stop()
	if err := m.marked.store.MarkElsewhere(m.marked.path); err != nil {
		return fmt.Errorf("other gateways cannot be kept from the old copy: %w", err)
	}
	return nil
}

func (m *Move) unmark() {
	if m.marked.store == nil {
		return
	}
	if err := m.marked.store.Unmark(m.marked.path); err != nil {
		m.disk.log.WithField("reason", err.Error()).Warn("other gateways refuse the disk's image until this one opens it again")
	}
}
