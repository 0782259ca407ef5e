package dm

import (
	"bytes"
	"os"

	"github.com/srptd/srptd/cm/internal/netlink"
)

// openHotplug subscribes to the kernel's device and module events. It returns
// nil where a sandbox forbids that.
func openHotplug() *os.File {
	socket, _ := netlink.OpenUevents()
	return socket
}

// watchHotplug calls changed whenever an InfiniBand device, its umad device or
// ib_srpt may have come or gone, until the socket is closed.
func watchHotplug(socket *os.File, changed func()) {
	netlink.Watch(socket, func(event []byte) {
		lost := event == nil
		if lost || bytes.Contains(event, []byte("infiniband")) || bytes.Contains(event, []byte("ib_srpt")) {
			changed()
		}
	})
}
