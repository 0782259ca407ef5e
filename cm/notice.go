package cm

import (
	"bytes"
	"errors"
	"os"
	"sync"

	"github.com/srptd/srptd/cm/internal/netlink"
)

// subscribers are the functions given to Notify.
var subscribers sync.Map

// Notify calls changed, which must not block, whenever an RDMA device, a network
// link or an IP address may have come or gone, until stop is called. With an error,
// notices are incomplete and the caller must look for itself now and then.
func Notify(changed func()) (stop func(), err error) {
	subscribers.Store(&changed, changed)
	return func() { subscribers.Delete(&changed) }, watchKernel()
}

func notifyAll() {
	for _, changed := range subscribers.Range {
		changed.(func())()
	}
}

// watchKernel listens for as long as the process lives, because librdmacm keeps
// its handles that long. The removal of a software device raises no verbs event,
// and does not finish until those handles are released.
func watchKernel() error {
	watching.once.Do(func() {
		watching.err = errors.Join(
			subscribe(netlink.OpenUevents, onUevent),
			subscribe(netlink.OpenAddresses, func([]byte) { notifyAll() }),
		)
	})
	return watching.err
}

var watching struct {
	once sync.Once
	err  error
}

func onUevent(message []byte) {
	lost := message == nil
	if !lost && !bytes.Contains(message, []byte("infiniband")) && !bytes.Contains(message, []byte("rdma_cm")) {
		return
	}
	if lost || bytes.HasPrefix(message, []byte("remove@")) {
		_, _ = Devices() // Listing them makes librdmacm release the handles of those that are gone.
	}
	notifyAll()
}

func subscribe(open func() (*os.File, error), handle func([]byte)) error {
	socket, err := open()
	if err == nil {
		go netlink.Watch(socket, handle)
	}
	return err
}
