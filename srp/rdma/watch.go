package rdma

import (
	"sync"
	"time"

	"github.com/sirupsen/logrus"

	"github.com/srptd/srptd/cm"
)

const (
	// settle gathers a burst of notices into one scan.
	settle = 50 * time.Millisecond
	// After a notice, scans follow at intervals that double from firstPause to
	// lastPause. They catch what sends no notice, such as udev granting access or
	// another program giving up a port.
	firstPause = time.Second
	lastPause  = 30 * time.Second
)

// watcher decides when to scan.
type watcher struct {
	poked       chan struct{}
	done        chan struct{}
	unsubscribe func()
	running     sync.WaitGroup
	once        sync.Once
}

func newWatcher(log logrus.FieldLogger) *watcher {
	w := &watcher{poked: make(chan struct{}, 1), done: make(chan struct{})}
	var err error
	w.unsubscribe, err = cm.Notify(w.poke)
	if err != nil {
		log.WithError(err).Warnf("changes of devices and addresses may take %s to be noticed: allow AF_NETLINK sockets", lastPause)
	}
	return w
}

// poke asks for a scan. It never blocks.
func (w *watcher) poke() { signal(w.poked) }

func (w *watcher) start(scan func()) {
	w.running.Go(func() {
		for pause := firstPause; ; scan() {
			select {
			case <-w.done:
				return
			case <-time.After(pause):
				pause = min(2*pause, lastPause)
			case <-w.poked:
				pause = firstPause
				time.Sleep(settle)
			}
		}
	})
}

func (w *watcher) stop() {
	w.once.Do(func() {
		close(w.done)
		w.unsubscribe()
	})
	w.running.Wait()
}
