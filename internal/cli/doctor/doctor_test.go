package doctor

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/srptd/srptd/config"
	"github.com/srptd/srptd/internal/admin"
)

const (
	ib   = deviceClass + "/mlx4_0/ports/1/"
	roce = deviceClass + "/rxe0/ports/1/"
)

// fake is a healthy machine with an InfiniBand port, a RoCE port and one disk.
type fake struct {
	*testing.T
	Machine
	target, disk string // More lines for those tables.
	daemon       *admin.Status
	daemonErr    error
	denied       []string
	links        []Interface
}

func newFake(t *testing.T) *fake {
	f := &fake{T: t, links: []Interface{
		{Name: "eth0", Addrs: []netip.Addr{netip.MustParseAddr("192.0.2.1"), netip.MustParseAddr("fe80::1")}},
		{Name: "wan0", Addrs: []netip.Addr{netip.MustParseAddr("203.0.113.1")}},
		{Name: "ib0", MAC: append(make(net.HardwareAddr, 19), 7), Addrs: []netip.Addr{netip.MustParseAddr("198.51.100.1")}},
	}}
	f.Machine = Machine{
		Root: t.TempDir(), UID: 99, AIO: func() error { return nil },
		Usable:     func() ([]string, error) { return []string{"mlx4_0", "rxe0"}, nil },
		Interfaces: func() ([]Interface, error) { return f.links, nil },
		Lockable:   func() (int64, error) { return 1 << 40, nil },
		Access: func(path string, _ uint32) error {
			if slices.Contains(f.denied, strings.TrimPrefix(path, f.Root)) {
				return unix.EACCES
			}
			_, err := os.Stat(path)
			return err
		},
	}
	f.write(ib+"state", "4: ACTIVE", ib+"link_layer", "InfiniBand", ib+"gids/0", "fe80::7", ib+"pkeys/0", "0xffff", ib+"pkeys/1", "0x0000",
		roce+"state", "4: ACTIVE", roce+"link_layer", "Ethernet", roce+"gid_attrs/ndevs/0", "eth0",
		manager+"/dev", "10:121", verbsClass+"/uverbs0", "", verbsClass+"/abi_version", "", madClass+"/umad0", "", madClass+"/issm0", "",
		portBitClass+"/dev", "10:122", portBitNode, "",
		nodes+"/rdma_cm", "", nodes+"/uverbs0", "", nodes+"/umad0", "", "/var/lib/x", "", "/srv/a.img", strings.Repeat("x", 512))
	return f
}

// write takes paths and contents in turn.
func (f *fake) write(pairs ...string) {
	for pair := range slices.Chunk(pairs, 2) {
		path := filepath.Join(f.Root, pair[0])
		if err := errors.Join(os.MkdirAll(filepath.Dir(path), 0o755), os.WriteFile(path, []byte(pair[1]+"\n"), 0o600)); err != nil {
			f.Fatal(err)
		}
	}
}

func (f *fake) remove(path string) {
	if err := os.RemoveAll(filepath.Join(f.Root, path)); err != nil {
		f.Fatal(err)
	}
}

// loop attaches the disk to a loop device with one partition.
func (f *fake) loop() {
	f.write(blockClass+"/loop0/loop/backing_file", "/srv/a.img", blockClass+"/loop0/dev", "7:0",
		blockClass+"/loop0/loop0p1/partition", "1", blockClass+"/loop0p1/dev", "259:0", "/proc/self/mountinfo", "1 0 8:1 / / rw - ext4 /dev/sda1 rw")
}

// answerWithMask has a daemon answer discovery on the InfiniBand port, which has that cap_mask.
func (f *fake) answerWithMask(mask string) {
	f.daemon = running(1 << 30)
	f.daemon.Ports = []admin.Port{{Device: "mlx4_0", Number: 1, Discovery: "answering"}}
	f.write(ib+"cap_mask", mask)
}

func (f *fake) examine() *Report {
	subject := Subject{File: "/etc/a b.toml", Daemon: f.daemon, DaemonErr: f.daemonErr}
	subject.Config, subject.FileErr = config.Parse(subject.File, fmt.Appendf(nil,
		"[target]\n%s\n[[disk]]\nname='a'\npath='/srv/a.img'\n%s\n[[host]]\nname='h'\nallow=['any']\nluns={0='a'}\n", f.target, f.disk))
	if subject.FileErr != nil {
		var err error
		subject.Config, err = Defaults(nil)
		if err != nil {
			f.Fatal(err)
		}
	}
	return Examine(f.Machine, subject)
}

func running(limit int) *admin.Status {
	return &admin.Status{Memory: admin.Memory{Limit: limit}, Disks: []admin.Disk{{Name: "a", Path: "/srv/a.img", State: admin.DiskOnline}}}
}

// Each fault gives one finding, which has the level, and the text or the fix.
var faults = []struct {
	level Level
	want  string
	cause func(*fake)
}{
	{Failure, "editor '/etc/a b.toml'", func(f *fake) { f.target = "lisen = 1" }},
	{Failure, "modprobe rdma_ucm", func(f *fake) { f.remove(manager) }},
	{Failure, "modprobe ib_umad", func(f *fake) { f.remove(madClass) }},
	{Failure, "modprobe ib_uverbs", func(f *fake) { f.remove(verbsClass); f.Usable = nil }},
	{Failure, "rdma link add", func(f *fake) { f.remove(deviceClass) }},
	{Warning, "no driver for mlx4_0", func(f *fake) { f.Usable = func() ([]string, error) { return []string{"rxe0"}, nil } }},
	{Warning, "enable --now opensm", func(f *fake) { f.write(ib+"state", "2: INIT") }},
	{Failure, "no subnet manager", func(f *fake) { f.write(ib+"state", "2: INIT"); f.target = "ports = ['mlx4_0']" }},
	{Warning, "no link (Polling)", func(f *fake) { f.write(ib+"state", "1: DOWN", ib+"phys_state", "2: Polling") }},
	{Warning, "ibportstate", func(f *fake) { f.write(ib+"state", "1: DOWN", ib+"phys_state", "3: Disabled") }},
	{Failure, "ip link set eth0 up", func(f *fake) { f.write(roce+"state", "1: DOWN"); f.remove(deviceClass + "/mlx4_0") }},
	{Failure, "ports names mlx5_0", func(f *fake) { f.target = "ports = ['mlx5_0', 'rxe0']" }},
	{Warning, "0x0000000000000007=full in partition 0x7fff", func(f *fake) { f.write(ib+"pkeys/0", "0x7fff") }},
	{Warning, "limited member of partition 0x0002", func(f *fake) { f.write(ib+"pkeys/1", "0x0002") }},
	{Failure, "not in that partition", func(f *fake) { f.target = "pkeys = ['0x8002']" }},
	{Warning, "ip address add ADDRESS/PREFIX dev eth0", func(f *fake) { f.links[0].Addrs = f.links[0].Addrs[1:] }},
	{Failure, "listen names 203.0.113.1", func(f *fake) { f.target = "listen = ['192.0.2.1', '198.51.100.1', '203.0.113.1']" }},
	{Failure, "only 64KiB", func(f *fake) { f.Lockable = func() (int64, error) { return 64 << 10, nil } }},
	{Warning, "few hosts", func(f *fake) { f.Lockable = func() (int64, error) { return 8 << 20, nil } }},
	{Warning, "register only 8MiB", func(f *fake) { f.daemon = running(8 << 20) }},
	{Warning, "seccomp", func(f *fake) { f.AIO = func() error { return unix.EPERM } }},
	{Failure, "answers discovery", func(f *fake) { f.write("/sys/module/ib_srpt/x", "") }},
	{Warning, "modprobe -r ib_srpt", func(f *fake) { f.write("/sys/module/ib_srpt/x", ""); f.target = "native = 'off'" }},
	{Failure, "listens on port 5555", func(f *fake) { f.write("/sys/module/ib_srpt/parameters/rdma_cm_port", "5555") }},
	{Warning, "install ./srptd-dkms", func(f *fake) { f.remove(portBitClass) }},
	{Warning, "u:99:w /dev/srptd_dm", func(f *fake) { f.denied = []string{portBitNode} }},
	{Warning, "lacks the Device Management bit", func(f *fake) { f.answerWithMask("0x02514868") }},
	{Failure, "u:99:rw /dev/infiniband/uverbs0", func(f *fake) { f.denied = []string{nodes + "/uverbs0"} }},
	{Failure, "mknod -m 600 /dev/infiniband/rdma_cm c 10 121", func(f *fake) { f.remove(nodes + "/rdma_cm") }},
	{Failure, "install -d -o 99 /var/lib/srptd", func(f *fake) { f.denied = []string{"/var/lib"} }},
	{Failure, "/run/srptd is a file", func(f *fake) { f.write("/run/srptd", "") }},
	{Failure, "u:99:r /srv/a.img", func(f *fake) { f.denied, f.disk = []string{"/srv/a.img"}, "read_only = true" }},
	{Failure, "a.img is missing", func(f *fake) { f.remove("/srv/a.img") }},
	{Warning, "created blank", func(f *fake) { f.remove("/srv/a.img"); f.disk = "size = '1GiB'" }},
	{Failure, "not a regular file", func(f *fake) { f.remove("/srv/a.img"); f.write("/srv/a.img/x", "") }},
	{Failure, "smaller than one block", func(f *fake) { f.write("/srv/a.img", "") }},
	{Failure, "swapoff /srv/a.img", func(f *fake) { f.write("/proc/swaps", "Filename Type\n/srv/a.img file") }},
	{Failure, "umount '/mnt/a b'", func(f *fake) { f.loop(); f.write("/proc/self/mountinfo", `1 0 259:0 / /mnt/a\040b rw - xfs x rw`) }},
	{Failure, "umount /b", func(f *fake) { f.loop(); f.write("/proc/self/mountinfo", "1 0 0:44 / /b rw - btrfs /dev/loop0 rw") }},
	{Failure, "loop0p1 is part of dm-3", func(f *fake) { f.loop(); f.write(blockClass+"/loop0p1/holders/dm-3", "") }},
	{Failure, "LIO's backstore old", func(f *fake) {
		f.write("/sys/kernel/config/target/core/fileio_0/old/info", "TCM FILEIO ID: 0        File: /srv/a.img  Size: 512  Mode: O_DSYNC")
	}},
	{Failure, `a: is \x1b[2J`, func(f *fake) {
		f.daemon = running(1 << 30)
		f.daemon.Disks[0].Problem, f.daemon.Problems = "is \x1b[2J", []string{"disk a: is \x1b[2J"}
	}},
	{Failure, "does not answer", func(f *fake) { f.daemonErr = context.DeadlineExceeded }},
	{Warning, "sudo srptd doctor", func(f *fake) { f.daemonErr = admin.ErrForbidden }},
	{Failure, "a: it is shrunk", func(f *fake) { f.daemon = running(1 << 30); f.daemon.Disks[0].State = admin.DiskShrunk }},
	{Failure, "fix: editor", func(f *fake) { f.loop(); f.write("/proc/self/mountinfo", "1 0 259:0 / / rw - xfs x rw") }},
	{Failure, "umount /b  # only if", func(f *fake) {
		f.loop()
		f.write("/proc/self/mountinfo", "1 0 259:0 / /b rw - xfs x rw")
		f.denied = []string{"/srv/a.img"}
	}},
	{Warning, "rxe0:1 has no address that srptd listens on\n                   fix: editor", func(f *fake) { f.target = "listen = ['198.51.100.1']" }},
	{Failure, "reload was refused", func(f *fake) {
		f.daemon = running(1 << 30)
		f.daemon.Problems = []string{"the last reload was refused"}
	}},
}

func TestEachFaultIsFoundOnceWithItsFix(t *testing.T) {
	for _, fault := range faults {
		t.Run(fault.want, func(t *testing.T) {
			f := newFake(t)
			fault.cause(f)
			report := f.examine()
			all := report.Text()
			report.Findings = slices.DeleteFunc(report.Findings, func(f Finding) bool { return f.Level == OK })
			if found := report.Findings; len(found) != 1 || found[0].Level != fault.level || found[0].Fix == "" ||
				!strings.Contains(report.Text(), fault.want) || (report.Failures == 1) != (fault.level == Failure) {
				t.Errorf("want one %s in\n%s", fault.level, all)
			}
		})
	}
}

func TestHealthyMachinesPass(t *testing.T) {
	for name, change := range map[string]func(*fake){
		"as it is":                  func(*fake) {},
		"an idle loop device":       (*fake).loop,
		"no daemon":                 func(f *fake) { f.daemonErr = admin.ErrNotRunning },
		"native logins alone":       func(f *fake) { f.links, f.target = nil, "ports = ['mlx4_0']" },
		"a dead port left out":      func(f *fake) { f.write(ib+"state", "1: DOWN"); f.target = "ports = ['rxe0']" },
		"the port bit set":          func(f *fake) { f.answerWithMask("0x02594868") },
		"RoCE without srptd_dm":     func(f *fake) { f.remove(portBitClass); f.target = "ports = ['rxe0']" },
		"a partition of its own":    func(f *fake) { f.write(ib+"pkeys/0", "0x7fff", ib+"pkeys/1", "0x8002") },
		"a daemon with its own cap": func(f *fake) { f.daemon, f.Lockable = running(1<<30), nil },
	} {
		f := newFake(t)
		change(f)
		if report := f.examine(); report.Failures+report.Warnings > 0 {
			t.Errorf("%s:\n%s", name, report.Text())
		}
	}
}

func TestASickDiskIsNotOKUnderAnotherName(t *testing.T) {
	f := newFake(t)
	if err := os.Symlink("a.img", filepath.Join(f.Root, "/srv/link")); err != nil {
		t.Fatal(err)
	}
	f.daemon = running(1 << 30)
	f.daemon.Disks[0].Path, f.daemon.Disks[0].Problem = "/srv/link", "a flush failed"
	for _, finding := range f.examine().Findings {
		if finding.Check == CheckDisks && finding.Level == OK {
			t.Errorf("it says %q", finding.Text)
		}
	}
}

func TestQuotedWordsSurviveAShell(t *testing.T) {
	for _, word := range []string{"/srv/a.img", "a b", "it's", "$(echo x)", "`echo x`;", "*", "~", "", "a\nb", `\`} {
		if out, err := exec.CommandContext(t.Context(), "sh", "-c", "printf '<%s>' "+quote(word)).Output(); err != nil || string(out) != "<"+word+">" {
			t.Errorf("%q came back as %q, %v", word, out, err)
		}
	}
}
