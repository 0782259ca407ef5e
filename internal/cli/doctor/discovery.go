package doctor

import (
	"slices"
	"strconv"

	"golang.org/x/sys/unix"

	"github.com/srptd/srptd/internal/admin"
)

// The module of srptd-dkms, and the bit of a port's cap_mask that it sets.
const (
	portBitClass     = "/sys/class/misc/srptd_dm"
	portBitNode      = "/dev/srptd_dm"
	deviceManagement = 1 << 19
)

// checkDiscovery says whether srp_daemon on a Linux host would find the target.
func (e *exam) checkDiscovery() {
	switch {
	case !e.answersDiscovery():
	case !e.exists(portBitClass):
		e.add(Warning, "apt-get install ./srptd-dkms_*.deb && modprobe srptd_dm  # or its .rpm; only if hosts use srp_daemon",
			"srp_daemon cannot find the target without the module of srptd-dkms; Windows and `srptd discover` can")
	case e.Daemon != nil:
		for _, p := range e.ports {
			e.checkPortBit(p)
		}
	case e.Access(e.path(portBitNode), unix.W_OK) != nil:
		e.add(Warning, e.grant("w", portBitNode), "user %d cannot open %s, so srp_daemon will not find the target", e.UID, portBitNode)
	default:
		e.ok("srptd_dm is loaded, which srp_daemon needs to find the target")
	}
}

func (e *exam) checkPortBit(p port) {
	answering := func(d admin.Port) bool {
		return d.Device == p.device && d.Number == int(p.number) && d.Discovery == "answering"
	}
	if !slices.ContainsFunc(e.Daemon.Ports, answering) {
		return
	}
	if mask, _ := strconv.ParseUint(e.read(p.dir, "cap_mask"), 0, 32); mask&deviceManagement != 0 {
		e.ok("srp_daemon can find the target on %s", p)
	} else {
		e.add(Warning, "journalctl -u srptd --grep srp_daemon",
			"srp_daemon cannot find the target on %s, which lacks the Device Management bit; the daemon must be able to open %s", p, portBitNode)
	}
}
