//go:build guest

package conformance

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/srptd/srptd/tests/lab"
)

// multipathd runs udev and multipathd, with the package's settings and extra ones. Call it
// before logging in, and defer stop: a map that outlives its paths would queue udev's reads for ever.
func multipathd(t *testing.T, extra string) (stop func()) {
	t.Helper()
	packaged := lab.Read(t, "../../packaging/multipath.conf")
	const quick = "defaults {\nfind_multipaths no\npolling_interval 1\nmax_polling_interval 2\nretrigger_tries 0\n}\n"
	lab.Write(t, "/etc/multipath.conf", quick+packaged+"\n"+extra)
	t.Cleanup(func() { lab.Must(t, errors.Join(os.Remove("/etc/multipath.conf"), os.RemoveAll("/etc/multipath"))) })
	// These start programs for each device, which is slow under emulation, and make no map.
	maskRules(t, "56-dm-parts", "60-kpartx", "60-multipath", "68-del-part-nodes", "69-lvm", "85-hdparm")
	startUdev(t)
	stopDaemon := service(t, "multipathd -d -s", "multipathd show daemon")
	return func() {
		stopQueueing(t)
		stopDaemon()
		removeMaps(t)
	}
}

// stopQueueing fails the I/O that maps hold for want of a path. It tells the kernel too, since multipathd may be waiting for that I/O.
func stopQueueing(t *testing.T) {
	t.Helper()
	names, _ := filepath.Glob("/sys/block/dm-*/dm/name")
	for _, path := range names {
		// The device may be going, or be no multipath map.
		if name, err := os.ReadFile(path); err == nil {
			lab.Try(t, "dmsetup", "message", strings.TrimSpace(string(name)), "0", "fail_if_no_path")
		}
	}
	lab.Try(t, "multipathd", "disablequeueing", "maps")
}

// maskRules keeps a udev that starts later in the test from reading those rules.
func maskRules(t *testing.T, names ...string) {
	t.Helper()
	const dir = "/run/udev/rules.d"
	lab.Must(t, os.MkdirAll(dir, 0o755))
	for _, name := range names {
		mask := filepath.Join(dir, name+".rules")
		lab.Must(t, os.Symlink(os.DevNull, mask))
		t.Cleanup(func() { lab.Must(t, os.Remove(mask)) })
	}
}

// sg3Rules reads each disk's identity with five programs. Without it scsi_id does.
const sg3Rules = "55-scsi-sg3_id"

// mapOf waits until the disks are the paths of one map, all in use, and returns its device.
func mapOf(t *testing.T, paths ...lab.Disk) (device lab.Disk) {
	t.Helper()
	lab.Eventually(t, "a map with every path", func() bool {
		for _, path := range paths {
			holders, _ := filepath.Glob("/sys/block/" + filepath.Base(path.Block) + "/holders/dm-*")
			if len(holders) != 1 {
				return false
			}
			device.Block = "/dev/" + filepath.Base(holders[0])
		}
		return len(activePath.FindAllString(mapStatus(t, device), -1)) == len(paths)
	})
	return device
}

// In a map's status each path has its device number, A if it is active, and how often it has failed.
var activePath, unfailedPath = regexp.MustCompile(`\d+:\d+ A `), regexp.MustCompile(`\d+:\d+ A 0 `)

func mapStatus(t *testing.T, device lab.Disk) string {
	t.Helper()
	return lab.Run(t, "dmsetup", "status", device.Attribute(t, "dm/name"))
}

// partlyBroken returns a device whose MiB at 8 MiB, where udev does not look, fails every request.
func partlyBroken(t *testing.T, name string) string {
	t.Helper()
	table, loop := filepath.Join(t.TempDir(), "table"), lab.Loop(t, lab.Image(t, 16*lab.MiB))
	lab.Write(t, table, fmt.Sprintf("0 16384 linear %s 0\n16384 2048 error\n18432 14336 linear %[1]s 18432\n", loop))
	return mapped(t, name, table)
}

const sickConfig = `
[[disk]]
name = "direct"
path = %q

[[disk]]
name = "cached"
path = %q
cache = "writeback"
direct = "off"

[[host]]
name = "all"
allow = ["any"]
luns = { 0 = "direct", 1 = "cached" }
`

func TestMultipathPassesAStoresFailureUp(t *testing.T) {
	daemon := lab.NewSrptd(t).Configure(t, fmt.Sprintf(sickConfig, partlyBroken(t, "direct"), partlyBroken(t, "cached"))).Start(t)
	t.Cleanup(func() { daemon.Kill(t) }) // After a failed flush it does not stop with status 0.
	maskRules(t, sg3Rules)
	defer multipathd(t, "")()
	a, b := twoPaths(t, daemon)
	direct, cached := mapOf(t, a.Disk(t, 0), b.Disk(t, 0)), mapOf(t, a.Disk(t, 1), b.Disk(t, 1))
	lab.Contains(t, lab.Run(t, "dmsetup", "table", direct.Attribute(t, "dm/name")), "queue_if_no_path")

	for _, c := range []struct {
		device  lab.Disk
		command string
	}{
		{direct, "dd of=/dev/null bs=4k skip=2048 count=1 iflag=direct if=%s"},
		{direct, "dd if=/dev/zero bs=4k seek=2048 count=1 oflag=direct of=%s"},
		{direct, "blkdiscard --force --offset=8MiB --length=64KiB %s"},
		{direct, "blkdiscard --force --zeroout --offset=8MiB --length=64KiB %s"},
		{cached, "dd if=/dev/zero bs=4k seek=2048 count=1 oflag=direct conv=fsync of=%s"},
	} {
		words := strings.Fields(fmt.Sprintf(c.command, c.device.Block))
		process := lab.Start(t, nil, words[0], words[1:]...)
		lab.Eventually(t, words[0]+" to end", func() bool {
			ended := !process.Running()
			if status := mapStatus(t, c.device); len(unfailedPath.FindAllString(status, -1)) != 2 {
				lab.Run(t, "multipathd", "disablequeueing", "maps")
				t.Fatalf("%s failed a path: %s", words, status)
			}
			return ended
		})
		if process.Wait(t) == 0 {
			t.Errorf("%s succeeded", words)
		}
		t.Log(strings.SplitN(process.Stderr(), "\n", 2)[0])
	}
	lab.Must(t, direct.ReadAt(make([]byte, 4096), 0))
}

const keptConfig = `
[[disk]]
name = "kept"
path = "ram:1MiB"
keep_reservations = true

[[disk]]
name = "aptpl"
path = %q
naa = "6000000000000000000000000000000a"

[[disk]]
name = "lost"
path = %q

[[host]]
name = "all"
allow = ["any"]
luns = { 0 = "kept", 1 = "aptpl", 2 = "lost" }
`

const reservationKeys = `
defaults {
reservation_key 0xa
}
multipaths {
multipath {
wwid 36000000000000000000000000000000a
reservation_key 0xa:aptpl
}
}
`

func TestFencingByMultipathdOutlastsARestart(t *testing.T) {
	survives := []bool{true, true, false} // by LUN
	daemon := lab.NewSrptd(t).Configure(t, fmt.Sprintf(keptConfig, lab.Image(t, lab.MiB), lab.Image(t, lab.MiB))).Start(t)
	block := make([]byte, 4096)

	restart := func() {
		daemon.Kill(t)
		daemon.Start(t)
	}
	t.Run("the holder", func(t *testing.T) {
		maskRules(t, sg3Rules)
		defer multipathd(t, reservationKeys)()
		a := daemon.Login(t, "initiator_ext=a")
		for lun := range survives {
			device := "/dev/mapper/" + mapOf(t, a.Disk(t, lun)).Attribute(t, "dm/name")
			lab.Eventually(t, device, func() bool {
				_, err := os.Stat(device)
				return err == nil
			})
			lab.Run(t, "mpathpersist", "--out", "--register", "--param-sark=a", "--param-aptpl", device)
			lab.Run(t, "mpathpersist", "--out", "--reserve", "--param-rk=a", "--prout-type=5", device)
		}
		b := daemon.Login(t, "initiator_ext=b")
		for lun := range survives {
			mapOf(t, a.Disk(t, lun), b.Disk(t, lun))
			lab.Contains(t, persist(t, b.Disk(t, lun), "--in --read-keys"), "2 registered reservation keys")
		}
		for _, path := range []*lab.Session{a, b} {
			lab.Write(t, path.PortFile("reconnect_delay"), "1")
		}
		device := mapOf(t, a.Disk(t, 0), b.Disk(t, 0))
		restart()
		lab.Must(t, device.WriteAt(block, 0))
		for _, path := range []*lab.Session{a, b} {
			lab.Eventually(t, "each path to write", func() bool { return path.Disk(t, 0).WriteAt(block, 0) == nil })
		}
	})

	stranger := daemon.Login(t, "initiator_ext=c")
	for lun, want := range survives {
		if err := stranger.Disk(t, lun).WriteAt(block, 0); errors.Is(err, errConflict) != want {
			t.Errorf("another host's write to LUN %d: %v", lun, err)
		}
	}
}

const twinsConfig = `
[[disk]]
name = "one"
path = %q

[[disk]]
name = "two"
path = %q

[[host]]
name = "all"
allow = ["any"]
luns = { 0 = "one", 1 = "two" }
`

// Two disks with one blank identity would become the two paths of one map.
func TestDisksOfUnknownIdentityAreMappedOnceItIsKnown(t *testing.T) {
	images := []string{lab.Image(t, lab.MiB), lab.Image(t, lab.MiB)}
	daemon := lab.NewSrptd(t).Configure(t, fmt.Sprintf(twinsConfig, images[0], images[1])).Start(t)
	daemon.Stop(t)
	records := map[string]string{}
	for _, name := range []string{"one", "two"} {
		path := filepath.Join(daemon.StateDir, "disks", "name-"+name+".disk")
		records[path] = string(contents(t, path))
		lab.Write(t, path, "damaged")
	}
	defer multipathd(t, "")()
	session := daemon.Start(t).Login(t)
	disks := []lab.Disk{session.Disk(t, 0), session.Disk(t, 1)}
	lab.Run(t, "udevadm", "settle")
	for _, disk := range disks {
		if properties := lab.Run(t, "udevadm", "info", "--query=property", disk.Block); strings.Contains(properties, "ID_SERIAL") {
			t.Fatalf("udev found an identity:\n%s", properties)
		}
	}

	for path, record := range records {
		lab.Write(t, path, record)
	}
	lab.Run(t, "srptd", "reload", "--socket", daemon.Socket)
	for i, disk := range disks {
		block := bytes.Repeat([]byte{byte(i + 1)}, 4096)
		lab.Must(t, mapOf(t, disk).WriteAt(block, 0))
		if !bytes.HasPrefix(contents(t, images[i]), block) {
			t.Errorf("the write to LUN %d is not in its file", i)
		}
		lab.Contains(t, lab.Read(t, disk.Sysfs+"/wwid"), "naa.")
	}
}
