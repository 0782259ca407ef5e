// Package relay stands between the two processes of an upgrade, so that a test can act at each step.
package relay

import (
	"context"
	"sync"

	"github.com/srptd/srptd/internal/daemon/handover"
)

// Run passes messages both ways until both sides have gone. It calls see with each before it passes it
// on, and see may block or change it. If see returns false the message is lost, and both links are closed.
func Run(predecessor, successor *handover.Link, see func(*handover.Message) bool) {
	var both sync.WaitGroup
	pass := func(from, to *handover.Link) {
		defer to.Close()
		for {
			m, descriptors, err := from.Receive(context.Background())
			if err != nil {
				return
			}
			goOn := see(&m)
			if goOn {
				_ = to.Send(context.Background(), m, descriptors...) // The other direction notices an end.
			}
			handover.CloseAll(descriptors)
			if !goOn {
				from.Close()
				return
			}
		}
	}
	both.Go(func() { pass(predecessor, successor) })
	both.Go(func() { pass(successor, predecessor) })
	both.Wait()
}
