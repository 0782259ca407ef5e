//go:build guest

package conformance

import (
	"crypto/rand"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/srptd/srptd/tests/lab"
)

// library is tgt's tape library, with one empty drive and two tapes, and an optical drive and a disk beside
// it. The guest reaches them by iSCSI on its loopback, so to srptd they are local SCSI devices.
type library struct {
	tgtd *lab.Process
	host int // its SCSI host in the guest
	disc []byte
}

// The library's LUNs.
const tapeLUN, changerLUN, opticalLUN, diskLUN = 1, 2, 3, 4

func newLibrary(t *testing.T) *library {
	t.Helper()
	const name, portal = "iqn.2026-01.test.srptd:library", "127.0.0.1:3260"
	lab.Run(t, "modprobe", "-a", "iscsi_tcp", "st", "ch", "sr_mod")
	dir := t.TempDir()
	lab.Must(t, os.MkdirAll("/run/lock", 0o755))
	l := &library{tgtd: lab.Start(t, nil, "tgtd", "--foreground", "--iscsi", "portal="+portal), disc: randomBytes(4 * lab.MiB)}
	lab.Write(t, dir+"/disc", string(l.disc))
	lab.Write(t, dir+"/initiator", "InitiatorName=iqn.2026-01.test.srptd:target\n")
	lab.Write(t, dir+"/iscsid.conf", "")
	lab.Start(t, nil, "iscsid", "--foreground", "--initiatorname", dir+"/initiator", "--config", dir+"/iscsid.conf", "--no-pid-file")
	lab.Eventually(t, "tgtd", func() bool {
		_, status := lab.Try(t, "tgtadm", "--mode", "target", "--op", "new", "--lld", "iscsi", "--tid", "1", "--targetname", name)
		return status == 0
	})
	// No pings, so that a stopped tgtd looks like a device that hangs.
	lab.Run(t, "sh", "-euc", `cd "$0"
		for tape in none TAPE01 TAPE02; do tgtimg --op new --device-type tape --barcode $tape --size 32 --type data --thin-provisioning --file $tape; done
		truncate -s 1M changer disk
		unit() { tgtadm --lld iscsi --mode logicalunit --tid 1 --lun "$@"; }
		unit 1 --op new --device-type tape --backing-store $PWD/none
		unit 1 --op update --params online=0,removable=1,scsi_sn=DRIVE1
		unit 2 --op new --device-type changer --backing-store $PWD/changer
		for params in media_home=$PWD element_type=1,start_address=1,quantity=1 element_type=4,start_address=16,quantity=1 \
			element_type=4,address=16,tid=1,lun=1 element_type=2,start_address=32,quantity=2 \
			element_type=2,address=32,barcode=TAPE01,sides=1 element_type=2,address=33,barcode=TAPE02,sides=1
		do unit 2 --op update --params $params; done
		unit 3 --op new --device-type cd --backing-store $PWD/disc
		unit 4 --op new --backing-store $PWD/disk
		tgtadm --lld iscsi --mode target --op bind --tid 1 --initiator-address 127.0.0.1
		iscsiadm -m node -T $1 -p $2 -o new
		iscsiadm -m node -T $1 -p $2 -o update -n 'node.conn[0].timeo.noop_out_interval' -v 0
		iscsiadm -m node -T $1 -p $2 --login`, dir, name, portal)
	t.Cleanup(func() {
		l.tgtd.Signal(t, syscall.SIGCONT)
		lab.Run(t, "iscsiadm", "-m", "node", "-T", name, "--logout")
	})
	hosts, err := filepath.Glob("/sys/class/iscsi_host/host*")
	lab.Must(t, err)
	_, err = fmt.Sscanf(filepath.Base(hosts[0]), "host%d", &l.host)
	lab.Must(t, err)
	return l
}

// link stands in for udev's link to one of the library's nodes.
func (l *library) link(t *testing.T, lun int, pattern string) string {
	t.Helper()
	link := filepath.Join(t.TempDir(), "by-id")
	lab.Must(t, os.Symlink(nodeOf(t, l.host, lun, pattern), link))
	return link
}

// Patterns for nodeOf.
const tapeNode, genericNode, changerNode, blockNode = "scsi_tape/nst*[0-9]", "scsi_generic/*", "scsi_changer/*", "block/*"

// nodeOf waits for a node of a SCSI device.
func nodeOf(t *testing.T, host, lun int, pattern string) (node string) {
	t.Helper()
	lab.Eventually(t, fmt.Sprintf("%s of LUN %d", pattern, lun), func() bool {
		found, _ := filepath.Glob(fmt.Sprintf("/sys/class/scsi_device/%d:0:0:%d/device/%s", host, lun, pattern))
		if len(found) == 0 {
			return false
		}
		node = "/dev/" + filepath.Base(found[0])
		_, err := os.Stat(node)
		return err == nil
	})
	return node
}

func passthroughConfig(paths ...string) string {
	var disks, luns strings.Builder
	for i, path := range paths {
		fmt.Fprintf(&disks, "[[disk]]\nname = \"device%d\"\ntype = \"passthrough\"\npath = %q\n", i+1, path)
		fmt.Fprintf(&luns, "luns.%[1]d = \"device%[1]d\"\n", i+1)
	}
	return disks.String() + "[[disk]]\nname = \"ram\"\npath = \"ram:4MiB\"\n[[host]]\nname = \"backup\"\nallow = [\"any\"]\nluns.0 = \"ram\"\n" + luns.String()
}

func randomBytes(size int) []byte {
	data := make([]byte, size)
	_, _ = rand.Read(data) // It never fails.
	return data
}
