//go:build guest

package conformance

import (
	"bytes"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/srptd/srptd/tests/lab"
)

// A followedTarget is a daemon whose disks a test changes by reloads.
type followedTarget struct {
	*lab.Srptd
	t      *testing.T
	dir    string
	header string
	allow  string
	cached string // the disk that has a write cache
}

func newFollowedTarget(t *testing.T, header string, disks ...string) *followedTarget {
	t.Helper()
	t.Cleanup(func() { lab.Must(t, os.RemoveAll("/var/lib/srptd-host")) })
	lab.Must(t, os.RemoveAll("/var/lib/srptd-host"))
	f := &followedTarget{Srptd: lab.NewSrptd(t), t: t, dir: t.TempDir(), header: header, allow: `"any"`}
	f.write(disks).Start(t)
	return f
}

// write takes a disk for each LUN, as "NAME MIB", or nothing to leave the LUN out.
// A disk whose name starts with "parted" has one partition, and "imported" has another vendor.
func (f *followedTarget) write(disks []string) *lab.Srptd {
	text, luns := f.header+"\n", []string{}
	for lun, disk := range disks {
		name, size, found := strings.Cut(disk, " ")
		if !found {
			continue
		}
		path := filepath.Join(f.dir, name+".img")
		if _, err := os.Stat(path); err != nil && strings.HasPrefix(name, "parted") {
			image := make([]byte, 4*lab.MiB)
			image[450], image[510], image[511] = 0x83, 0x55, 0xaa
			binary.LittleEndian.PutUint64(image[454:], 4096<<32|2048)
			lab.Must(f.t, os.WriteFile(path, image, 0o600))
		}
		text += fmt.Sprintf("[[disk]]\nname = %q\npath = %q\nsize = \"%sMiB\"\n", name, path, size)
		if name == f.cached {
			text += "cache = \"writeback\"\n"
		}
		if name == "imported" {
			text += "vendor = \"LIO-ORG\"\n"
		}
		luns = append(luns, fmt.Sprintf("%d = %q", lun, name))
	}
	return f.Configure(f.t, fmt.Sprintf("%s[[host]]\nname = \"all\"\nallow = [%s]\nluns = { %s }\n", text, f.allow, strings.Join(luns, ", ")))
}

func (f *followedTarget) offer(disks ...string) {
	f.t.Helper()
	f.write(disks)
	lab.Run(f.t, "srptd", "reload", "--force", "--socket", f.Socket)
}

func (f *followedTarget) line() string { return f.Target(f.t, "dest="+lab.IPv4+":") }

// connect logs in as a user does.
func connect(t *testing.T, args ...string) (session *lab.Session, output string) {
	t.Helper()
	output = lab.Run(t, "srptd", append([]string{"connect"}, args...)...)
	host, err := strconv.Atoi(regexp.MustCompile(`SCSI host(\d+)`).FindStringSubmatch(output)[1])
	lab.Must(t, err)
	session = &lab.Session{Host: host}
	t.Cleanup(func() { session.Logout(t) })
	return session, output
}

func wantTimers(t *testing.T, s *lab.Session, want string) {
	t.Helper()
	var got []string
	for _, name := range []string{"reconnect_delay", "fast_io_fail_tmo", "dev_loss_tmo"} {
		got = append(got, lab.Read(t, s.PortFile(name)))
	}
	if strings.Join(got, " ") != want {
		t.Errorf("host%d has the timers %v, want %s", s.Host, got, want)
	}
}

func wantRefusal(t *testing.T, reason string, args ...string) {
	t.Helper()
	out, status := lab.Try(t, "srptd", append([]string{"logout"}, args...)...)
	if status != 1 {
		t.Fatalf("logout: exit status %d\n%s", status, out)
	}
	lab.Contains(t, out, reason)
}

func exists(path string) bool {
	_, err := os.Stat(path)
	return err == nil
}

// hasLUNs can be asked while devices come and go.
func hasLUNs(s *lab.Session, want ...string) bool {
	devices, _ := filepath.Glob(fmt.Sprintf("/sys/class/scsi_device/%d:0:0:*", s.Host))
	return slices.EqualFunc(devices, want, func(device, lun string) bool { return strings.HasSuffix(device, ":"+lun) })
}

func awaitSize(t *testing.T, disk lab.Disk, mib int) {
	t.Helper()
	lab.Eventually(t, "the new size of "+disk.Block, func() bool { return disk.Attribute(t, "size") == strconv.Itoa(mib*2048) })
}

// No udev runs here, and the host sends no command of its own.
func TestAnIdleHostFollowsByWatch(t *testing.T) {
	target := newFollowedTarget(t, "", "first 4")
	file := filepath.Join(t.TempDir(), "targets")
	lab.Write(t, file, target.line())
	session, _ := connect(t, target.line())
	watch := lab.Start(t, nil, "srptd", "connect", "--watch", file, "--rescan-interval", "1", "--dev-loss-tmo", "off")
	logged := func(text string) {
		t.Helper()
		lab.Eventually(t, text, func() bool { return strings.Contains(watch.Stderr(), text) })
	}
	first := session.Disk(t, 0)
	held, err := os.Open(first.Block)
	lab.Must(t, err)
	defer held.Close()

	target.offer("first 8", "second 4")
	awaitSize(t, first, 8)
	logged("LUN 1 (/dev/sd")
	wantTimers(t, session, "1 600 off")
	session.Disk(t, 1)

	t.Log("a device that is open outlasts its LUN")
	target.offer()
	logged(fmt.Sprintf("the device stays while %s is open in", first.Block))
	lab.Eventually(t, "the unused disk to go", func() bool { return hasLUNs(session, "0") })

	t.Log("and writes nothing to the next disk there")
	target.offer("third 12")
	logged("so the device is removed and its I/O fails")
	if first.WriteAt(bytes.Repeat([]byte{1}, 4096), 0) == nil || contents(t, filepath.Join(target.dir, "third.img"))[0] != 0 {
		t.Error("the old device took a write")
	}
	lab.Must(t, held.Close())
	logged("removed, since the LUN leads to another disk")
	lab.Eventually(t, "the new disk", func() bool { return strings.Count(watch.Stderr(), ": added") == 2 })
	awaitSize(t, session.Disk(t, 0), 12)

	t.Log("a login that has lost its last disk finds the next")
	target.offer()
	lab.Eventually(t, "the last disk to go", func() bool { return hasLUNs(session) })
	target.offer("", "second 4")
	lab.Eventually(t, "a disk", func() bool { return hasLUNs(session, "1") })
	watch.Signal(t, syscall.SIGTERM)
	watch.Wait(t)
	lab.Contains(t, lab.Run(t, "srptd", "logout", target.line()), "logged out", "logs it in again")
}

func TestRescanAndLogoutSpareDisksInUse(t *testing.T) {
	target := newFollowedTarget(t, "", "parted 4", "swap 4", "mapped 4", "looped 4", "generic 4", "unused 4")
	session, _ := connect(t, target.line())
	wantTimers(t, session, "1 off 600")
	lab.Contains(t, lab.Read(t, session.Disk(t, 0).Sysfs+"/timeout"), "101")
	foreign := lab.Login(t, lab.ServeLIO(t, lab.LIOFile(t, lab.Image(t, lab.MiB))))
	disk := func(lun int) lab.Disk { return session.Disk(t, lun) }

	t.Run("in use", func(t *testing.T) {
		partition := disk(0).Block + "1"
		lab.Run(t, "mkfs.ext4", "-qF", "-O", "^has_journal", partition)
		dir, _ := lab.Mount(t, partition, "ext4", "ro")
		lab.Run(t, "mkswap", disk(1).Block)
		lab.Run(t, "swapon", disk(1).Block)
		defer lab.Run(t, "swapoff", disk(1).Block)
		lab.Run(t, "dmsetup", "create", "volume", "--noudevsync", "--table", "0 8 linear "+disk(2).Block+" 0")
		defer lab.Run(t, "dmsetup", "remove", "volume", "--noudevsync")
		loop := lab.Loop(t, disk(3).Block, "--read-only")
		generic, err := os.Open(disk(4).Generic)
		lab.Must(t, err)
		defer generic.Close()
		uses := []string{
			partition + " is mounted on " + dir, disk(1).Block + " is used as swap", disk(2).Block + " is held by /dev/mapper/volume",
			disk(3).Block + " is held by " + loop, fmt.Sprintf("(process %d)", os.Getpid()),
		}
		out, status := lab.Try(t, "srptd", "logout", "--all")
		lab.Contains(t, out, uses...)
		if status != 1 || len(session.LUNs(t)) != 6 || len(foreign.LUNs(t)) != 1 {
			t.Fatalf("logout: exit status %d", status)
		}

		target.offer()
		var report struct{ Changes, Warnings []string }
		lab.Must(t, json.Unmarshal([]byte(lab.Run(t, "srptd", "rescan", "--json")), &report))
		lab.Contains(t, strings.Join(report.Warnings, "\n"), append(uses, fmt.Sprintf("host%d is left alone", foreign.Host))...)
		if !hasLUNs(session, "0", "1", "2", "3", "4") || len(report.Changes) != 1 {
			t.Errorf("the LUNs are %v after %q", session.LUNs(t), report.Changes)
		}
	})
	foreign.Logout(t)

	t.Log("a mount that no table shows counts too")
	target.offer("parted 4")
	dir := t.TempDir()
	lab.Must(t, syscall.Mount(disk(0).Block+"1", dir, "ext4", syscall.MS_RDONLY, ""))
	inside, err := os.Open(dir)
	lab.Must(t, err)
	lab.Must(t, syscall.Unmount(dir, syscall.MNT_DETACH))
	wantRefusal(t, "claimed in the kernel", target.line())
	lab.Must(t, inside.Close())

	t.Log("an outage removes nothing, and a login can be ended during one")
	wantRefusal(t, "is not logged in", target.line()+",initiator_ext=5")
	line := target.line()
	target.Stop(t)
	lab.Eventually(t, "the outage", func() bool { return lab.Read(t, session.PortFile("state")) == "blocked" })
	if out, status := lab.Try(t, "srptd", "rescan"); status != 1 || len(session.LUNs(t)) != 5 {
		t.Errorf("rescan: exit status %d\n%s", status, out)
	}
	lab.Contains(t, lab.Run(t, "srptd", "logout", line), "logged out of "+line)
	if exists(session.HostFile("")) {
		t.Error("the login is still there")
	}
}

// addRules gives rules to a udev that starts later in the test.
func addRules(t *testing.T, name, text string) {
	t.Helper()
	path := "/run/udev/rules.d/" + name + ".rules"
	lab.Must(t, os.MkdirAll(filepath.Dir(path), 0o755))
	lab.Write(t, path, text+"\n")
	t.Cleanup(func() { lab.Must(t, os.Remove(path)) })
}

// packagedRules returns a function that gives what the rules have sent to syslog.
func packagedRules(t *testing.T) (logged func() string) {
	t.Helper()
	socket, err := net.ListenPacket("unixgram", "/dev/log")
	lab.Must(t, err)
	var text atomic.Value
	text.Store("")
	logged = func() string { return text.Load().(string) }
	go func() {
		for line := make([]byte, 4096); ; {
			n, _, err := socket.ReadFrom(line)
			if err != nil {
				return
			}
			if bytes.Contains(line[:n], []byte(" srptd[")) {
				text.Store(logged() + string(line[:n]))
			}
		}
	}()
	t.Cleanup(func() {
		lab.Must(t, errors.Join(socket.Close(), os.Remove("/dev/log")))
		t.Log("syslog:\n" + logged())
	})
	built, err := exec.LookPath("srptd")
	lab.Must(t, err)
	addRules(t, "61-srptd", strings.ReplaceAll(lab.Read(t, "../../packaging/61-srptd.rules"), "/usr/bin/srptd", built))
	return logged
}

// awaitLink waits for a name to lead to a device, or with "" for it to go.
func awaitLink(t *testing.T, name, device string) {
	t.Helper()
	lab.Eventually(t, fmt.Sprintf("the link %s to be %q", name, device), func() bool {
		got, _ := filepath.EvalSymlinks("/dev/disk/by-srptd/" + name)
		return got == device
	})
}

const secondTarget = "[target]\nguid = \"0002c90300a1b2c3\"\nlisten = [\"" + lab.IPv4 + ":5557\"]"

func TestABusyHostFollowsByUdev(t *testing.T) {
	maskRules(t, sg3Rules, "60-multipath", "68-del-part-nodes", "69-lvm", "85-hdparm")
	logged := packagedRules(t)
	startUdev(t)
	target := newFollowedTarget(t, "", "parted 4")
	session, _ := connect(t, target.line())
	first := session.Disk(t, 0)
	awaitLink(t, "parted", first.Block)
	awaitLink(t, "parted-part1", first.Block+"1")
	change := func(disks ...string) {
		lab.Run(t, "udevadm", "settle")
		target.offer(disks...)
		lab.Must(t, first.ReadAt(make([]byte, 4096), 0))
	}

	change("parted 4", "größe+1 4")
	lab.Eventually(t, "the new disk", func() bool { return hasLUNs(session, "0", "1") })
	awaitLink(t, "größe+1", session.Disk(t, 1).Block)
	change("parted 8", "größe+1 4")
	awaitSize(t, first, 8)
	change("parted 8", "", "parted-part1 4")
	lab.Eventually(t, "one disk to go and another to come", func() bool { return hasLUNs(session, "0", "2") })
	awaitLink(t, "größe+1", "")
	lab.Eventually(t, "word of it in syslog", func() bool { return strings.Contains(logged(), "removed, since the LUN is gone") })
	awaitLink(t, `parted\x2dpart1`, session.Disk(t, 2).Block)
	awaitLink(t, "parted-part1", first.Block+"1")

	t.Log("a name that two targets use stays with the first")
	other := &followedTarget{Srptd: lab.NewSrptd(t), t: t, dir: t.TempDir(), header: secondTarget, allow: `"any"`}
	other.write([]string{"parted 4"}).Start(t)
	rival, out := connect(t, other.line())
	lab.Contains(t, out, "two disks have that name")
	lab.Run(t, "udevadm", "settle")
	awaitLink(t, "parted", first.Block)
	awaitLink(t, "parted-part1", first.Block+"1")

	t.Log("also while the first is away, until the host is told that it is gone")
	session.Logout(t)
	lab.Write(t, rival.Disk(t, 0).Sysfs+"/block/"+filepath.Base(rival.Disk(t, 0).Block)+"/uevent", "change")
	lab.Run(t, "udevadm", "settle")
	if exists("/dev/disk/by-srptd/parted") {
		t.Error("the name has passed to the other target's disk")
	}
	lab.Run(t, "srptd", "rescan", "--forget-names")
	awaitLink(t, "parted", rival.Disk(t, 0).Block)
}

const ueventCount = "/sys/kernel/uevent_seqnum"

func TestMultipathFollowsAndFailsOver(t *testing.T) {
	maskRules(t, sg3Rules)
	packagedRules(t)
	// The function multipathd masks these, by which a map's partition wins a link from its paths' partitions.
	addRules(t, "57-dm-parts", lab.Read(t, "/usr/lib/udev/rules.d/56-dm-parts.rules"))
	target := newFollowedTarget(t, "", "kept 4")
	lone := &followedTarget{Srptd: lab.NewSrptd(t), t: t, dir: t.TempDir(), header: secondTarget, allow: `"any"`}
	lone.write([]string{"imported 4"}).Start(t)
	// Timers that multipathd would set on another transport.
	defer multipathd(t, "overrides {\nfast_io_fail_tmo 5\ndev_loss_tmo 70\n}\nblacklist {\ndevice {\nvendor LIO-ORG\n}\n}\n")()
	single, _ := connect(t, lone.line())
	lineA, lineB := target.line(), target.Target(t, "dest=["+lab.IPv6+"]:")
	a, _ := connect(t, lineA)
	b, _ := connect(t, lineB)
	// After a failure, I/O that waits for a path would hold up udev, fio and so multipathd's cleanup.
	defer func() {
		stopQueueing(t)
		for _, session := range []*lab.Session{single, a, b} {
			session.Logout(t)
		}
	}()
	start := time.Now()
	step := func(what string) {
		t.Helper()
		t.Logf("%s (at %.0f s, after uevent %s)", what, time.Since(start).Seconds(), lab.Read(t, ueventCount))
	}
	kept := mapOf(t, a.Disk(t, 0), b.Disk(t, 0))
	awaitLink(t, "kept", kept.Block)
	awaitLink(t, "imported", single.Disk(t, 0).Block)
	wantTimers(t, a, "1 15 600")
	wantTimers(t, b, "1 15 600")
	wantTimers(t, single, "1 off 600")

	step("multipathd's checks of its paths meet the unit attentions")
	target.cached = "kept"
	target.offer("kept 8", "parted 4")
	awaitSize(t, kept, 8)
	if got := kept.Attribute(t, "queue/write_cache"); got != "write back" {
		t.Errorf("the map of a disk that has gained a write cache is %q", got)
	}
	lab.Eventually(t, "the new paths", func() bool { return hasLUNs(a, "0", "1") && hasLUNs(b, "0", "1") })
	parted := mapOf(t, a.Disk(t, 1), b.Disk(t, 1))
	awaitLink(t, "parted", parted.Block)
	lab.Run(t, "kpartx", "-a", "-p", "-part", parted.Block)
	partitions, _ := filepath.Glob("/sys/block/" + filepath.Base(parted.Block) + "/holders/*")
	if len(partitions) != 1 {
		t.Fatalf("the map's partitions are %v", partitions)
	}
	partition := "/dev/" + filepath.Base(partitions[0])
	awaitLink(t, "parted-part1", partition)
	held, err := os.Open(partition)
	lab.Must(t, err)
	wantRefusal(t, "-part1 is open in", "--all")
	lab.Must(t, held.Close())
	target.offer("kept 8")
	lab.Eventually(t, "the paths and their map to go", func() bool { return hasLUNs(a, "0") && hasLUNs(b, "0") && !exists(parted.Block) })

	step("no event keeps causing another")
	lab.Eventually(t, "the uevents to end", func() bool {
		before := lab.Read(t, ueventCount)
		lab.Run(t, "udevadm", "settle")
		time.Sleep(3 * time.Second) // longer than multipathd takes to check each path
		return lab.Read(t, ueventCount) == before
	})

	step("in an outage the map fails over, though not at once, and the single path waits")
	began := time.Now()
	lone.Stop(t)
	waiting := make(chan error, 1)
	loneDisk := single.Disk(t, 0)
	go func() { waiting <- loneDisk.WriteAt(bytes.Repeat([]byte{7}, 4096), 0) }()
	fio := lab.StartFio(t, append(lab.VerifyFlags, "--name=paths", "--filename="+kept.Block, "--size=1m", "--bs=16k", "--loops=1000000", "--rate_iops=50")...)
	pathA, pathB := a.Disk(t, 0), b.Disk(t, 0)
	idle := pathA.Completed(t)
	lab.Eventually(t, "I/O on the path", func() bool { return pathA.Completed(t) > idle+4 })
	cut := time.Now()
	target.allow = strconv.Quote(lab.IPv6)
	target.offer("kept 8")
	lab.Eventually(t, "the path to fail", func() bool {
		time.Sleep(time.Second)
		return len(unfailedPath.FindAllString(mapStatus(t, kept), -1)) < 2
	})
	if waited := time.Since(cut); waited < 15*time.Second {
		t.Errorf("the path failed after %v", waited)
	}
	sofar := pathB.Completed(t)
	lab.Eventually(t, "I/O on the other path", func() bool { return pathB.Completed(t) > sofar+130 || !fio.Running() })
	if len(waiting) > 0 {
		t.Fatalf("the single path's write ended within %v: %v", time.Since(began), <-waiting)
	}
	lone.Start(t)

	step("the dead path can be logged out under the map's user, but not the last that works")
	wantRefusal(t, "is open in fio", lineB)
	lab.Run(t, "srptd", "logout", lineA)
	if !fio.Running() || exists(a.HostFile("")) {
		t.Fatal("fio has ended, or the path is still there")
	}
	fio.Interrupt(t)
	lab.Must(t, <-waiting)
	if contents(t, filepath.Join(lone.dir, "imported.img"))[0] != 7 {
		t.Error("the write that waited is not in its file")
	}
	lab.Run(t, "srptd", "logout", "--all")
	if exists(kept.Block) || exists(b.HostFile("")) || exists(single.HostFile("")) {
		t.Error("a map or a login is left")
	}
}
