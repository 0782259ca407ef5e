//go:build guest && rbd

package upgrade

import (
	"bytes"
	"cmp"
	"fmt"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/srptd/srptd/internal/admin"
	"github.com/srptd/srptd/tests/internal/cephlab"
	"github.com/srptd/srptd/tests/lab"
)

//guest:rig afib
//guest:rig released

// release is a command prefix under which "srptd" is one release's program.
type release []string

// site is a target's storage and state, which outlast each run of srptd.
type site struct {
	*testing.T
	daemon       *lab.Srptd
	file, device string
	dir          string // on ext4, whose files have fingerprints
	cluster      *cephlab.Cluster
	image        string
	// The disks that the host logs in to, by LUN, and what it has written to each.
	disks   []string
	written map[string][]byte
	// refused is a disk that the next start must not serve. edit is made to each configuration.
	refused string
	edit    *strings.Replacer
	// tables replace the [[disk]] table of a disk. One that has no such table is not mapped by the file either.
	tables map[string]string
}

// offline is the disk that the first run takes offline. It has LUN 0.
const offline = "parked"

func newSite(t *testing.T) *site {
	t.Helper()
	lab.PatientFabric(t)
	s := &site{T: t, daemon: lab.NewSrptd(t), cluster: cephlab.New(t), written: map[string][]byte{}, edit: strings.NewReplacer()}
	s.image = s.cluster.Image(t, 8*lab.MiB)

	volume := lab.Image(t, 32*lab.MiB)
	lab.Run(t, "mkfs.ext4", "-q", volume)
	s.dir, _ = lab.Mount(t, lab.Loop(t, volume), "ext4", "")
	s.file = s.dir + "/file.img"

	// This device has a WWID, and a physical block of 16 KiB, which a new disk would not show.
	lab.LoadModule(t, "scsi_debug", "dev_size_mb=8", "physblk_exp=5")
	lab.Eventually(t, "the scsi_debug device", func() bool {
		found, err := filepath.Glob("/sys/bus/pseudo/drivers/scsi_debug/adapter0/host*/target*/*/block/*")
		lab.Must(t, err)
		if len(found) == 0 {
			return false
		}
		s.device = "/dev/" + filepath.Base(found[0])
		_, status := lab.Try(t, "blockdev", "--getsize64", s.device)
		return status == 0
	})
	return s
}

func (s *site) cephKeys(gateway int) string {
	return fmt.Sprintf("[target]\nlisten = ':555%d'\ngateway = %[1]d\nceph_config = %q\nceph_user = %q\nceph_lease = '30s'\n",
		gateway, s.cluster.Config, cephlab.User)
}

func (s *site) diskTable(name string) string {
	return fmt.Sprintf("[[disk]]\nname = %q\n", name) + map[string]string{
		offline:  fmt.Sprintf("path = '%s/parked.img'\nsize = '1MiB'\n", s.dir),
		"file":   fmt.Sprintf("path = %q\nsize = '2MiB'\nblock_size = 4096\n", s.file),
		"device": fmt.Sprintf("path = %q\nserial = 'pinned-1'\n", s.device),
		"image":  fmt.Sprintf("path = 'rbd:%s/%s'\n", cephlab.Pool, s.image),
		"added":  fmt.Sprintf("path = '%s/added.img'\nsize = '3MiB'\n", s.dir),
	}[name]
}

// start serves the disks to the guest's IPv4 address, and to its IPv6 address as the host "banned".
func (s *site) start(r release, disks ...string) {
	s.Helper()
	text, luns := s.cephKeys(1), []string{}
	for lun, name := range disks {
		table := cmp.Or(s.tables[name], s.diskTable(name))
		text += table
		if strings.HasPrefix(table, "[[disk]]") {
			luns = append(luns, fmt.Sprintf("%d = %q", lun, name))
		}
	}
	text += fmt.Sprintf("[[host]]\nname = 'db1'\nallow = [%q]\nluns = { %s }\n", lab.IPv4, strings.Join(luns, ", "))
	text += fmt.Sprintf("[[host]]\nname = 'banned'\nallow = [%q]\nluns = { 0 = 'file' }\n", lab.IPv6)
	s.disks, s.daemon.Wrapper = disks, r
	s.daemon.Configure(s, s.edit.Replace(text)).Start(s)
	lab.Eventually(s, "every disk to open", func() bool {
		for _, disk := range s.status(s.daemon).Disks {
			if disk.Name == s.refused && disk.State != admin.DiskOpening {
				continue
			}
			if disk.State != admin.DiskOnline && disk.State != admin.DiskOffline {
				s.Logf("%s is %s: %s", disk.Name, disk.State, disk.Problem)
				return false
			}
		}
		return true
	})
}

func (s *site) status(daemon *lab.Srptd) admin.Status {
	s.Helper()
	status, err := admin.NewClient(daemon.Socket).Status(s.Context())
	lab.Must(s, err)
	return status
}

// command runs the srptd that is serving as a client of itself.
func (s *site) command(args ...string) {
	s.Helper()
	lab.Run(s, "env", slices.Concat(s.daemon.Wrapper, []string{"srptd"}, args, []string{"--socket", s.daemon.Socket})...)
}

// host is one login of the kernel. Each run gets a new one, so nothing is seen from a cache.
type host struct {
	*site
	session *lab.Session
}

func (s *site) login() host { return host{s, s.daemon.Login(s, "ch_count=1")} }

// eachOnline calls f for every disk but the offline one.
func (h host) eachOnline(f func(name string, disk lab.Disk)) {
	for lun, name := range h.disks {
		if name != offline {
			f(name, h.session.Disk(h, lun))
		}
	}
}

// change gives each disk new data and a new reservation key.
func (h host) change(key string) {
	h.Helper()
	h.eachOnline(func(name string, disk lab.Disk) {
		// Type 1, Write Exclusive, lets no other nexus write, so a later write shows that the holder is still known.
		lab.Run(h, "sg_persist", "-n", "--out", "--register-ignore", "--param-sark="+key, "--param-aptpl", disk.Generic)
		lab.Run(h, "sg_persist", "-n", "--out", "--reserve", "--param-rk="+key, "--prout-type=1", disk.Generic)
		h.written[name] = bytes.Repeat(fmt.Appendf(nil, "%-32s", name+key), 1024)
		lab.Must(h, disk.WriteAt(h.written[name], 0))
	})
}

// generation counts changes since power-on, so a restart may reset it.
var generation = regexp.MustCompile(`PR generation=\w+`)

// look checks the data, and returns all else that the host can see of each disk.
func (h host) look() map[string]string {
	h.Helper()
	seen := map[string]string{}
	for lun, name := range h.disks {
		disk := h.session.Disk(h, lun)
		for _, file := range []string{"inquiry", "vpd_pg80", "vpd_pg83"} {
			value := []byte(disk.Attribute(h, "device/"+file))
			if file == "inquiry" {
				clear(value[36:56]) // These bytes are the vendor's own, and no part of a disk's identity.
			}
			seen[name+": "+file] = fmt.Sprintf("%q", value)
		}
		ready, _ := lab.Try(h, "sg_turs", disk.Generic)
		seen[name+": readiness"] = strings.ReplaceAll(ready, disk.Generic, "")
	}
	h.eachOnline(func(name string, disk lab.Disk) {
		seen[name+": capacity"] = lab.Run(h, "sg_readcap", "--long", disk.Generic)
		seen[name+": reservations"] = generation.ReplaceAllString(lab.Run(h, "sg_persist", "-n", "--in", "--read-full-status", disk.Generic), "")
		data := make([]byte, len(h.written[name]))
		lab.Must(h, disk.ReadAt(data, 0))
		if !bytes.Equal(data, h.written[name]) {
			h.Errorf("%s holds other data: %q", name, data[:32])
		}
		lab.Must(h, disk.WriteAt(data, 0))
	})
	seen["add_target"] = h.daemon.Target(h, "dest="+lab.IPv4+":")
	return seen
}

// expect compares what the host sees with what it saw under another release.
func (h host) expect(want map[string]string) {
	h.Helper()
	got := h.look()
	for subject, was := range want {
		if got[subject] != was {
			h.Errorf("%s was\n%s\nand is\n%s", subject, was, got[subject])
		}
	}
	if _, err := lab.TryLogin(h, lab.Device, h.daemon.Target(h, lab.IPv6), "initiator_ext=2"); err == nil {
		h.Error("the blocked host has logged in")
	}
	h.daemon.WaitLog(h, "the operator has blocked host")
}

func (h host) stop() {
	h.Helper()
	h.session.Logout(h)
	h.daemon.Stop(h)
}

// expectKeptOut requires that a second srptd, with its own state, is refused the served stores.
func (s *site) expectKeptOut(r release) {
	s.Helper()
	for _, path := range []string{s.file, s.device} {
		intruder := lab.NewSrptd(s, "--allow", "any", "--listen", ":5559", path)
		intruder.Wrapper = r
		if message := intruder.Refusal(s); !regexp.MustCompile("in use|locked").MatchString(message) {
			s.Errorf("%s was refused for another reason: %s", path, message)
		}
	}
}

// expectPeer requires that another release serves the image beside the one that runs, as in a rolling upgrade.
func (s *site) expectPeer(r release) {
	s.Helper()
	peer := lab.NewSrptd(s).Configure(s, s.cephKeys(2)+s.diskTable("image"))
	peer.Wrapper = r
	peer.Start(s).WaitLog(s, "disk online")
	theirs := s.status(peer).Disks[0]
	for _, ours := range s.status(s.daemon).Disks {
		if ours.Name == "image" && (theirs.NAA != ours.NAA || len(theirs.Registrations) != 1 || len(theirs.Ceph.Gateways) != 2) {
			s.Errorf("one gateway has %+v, and the other %+v", ours, theirs)
		}
	}
	peer.Stop(s)
}

func TestUpgradeAndGoBack(t *testing.T) {
	released, today := release{"env", "PATH=" + lab.Rig(t, "released") + ":" + os.Getenv("PATH")}, release{}
	s := newSite(t)

	t.Log("the released srptd")
	s.start(released, offline, "file", "device", "image")
	s.command("disk", "offline", offline)
	s.command("disconnect", "--block", "banned")
	h := s.login()
	h.change("a1")
	seen := h.look()
	lab.Contains(t, seen["device: capacity"], "physical block length=16384")
	lab.Contains(t, seen["image: reservations"], "Key=0xa1", "Reservation holder")
	lab.Contains(t, seen[offline+": readiness"], "not ready")
	s.expectKeptOut(today)
	refusal, _ := lab.Try(t, "srptd", "upgrade", "--socket", s.daemon.Socket)
	lab.Contains(t, refusal, "first release", "restart")
	h.stop()

	t.Log("today's")
	s.start(today, s.disks...)
	h = s.login()
	h.expect(seen)
	s.expectKeptOut(released)
	s.expectPeer(released)
	h.stop()

	// Today's srptd writes every kind of state, and makes a disk of its own.
	s.start(today, append(s.disks, "added")...)
	s.command("disk", "online", offline)
	s.command("disk", "offline", offline)
	s.command("unblock", "banned")
	s.command("disconnect", "--block", "banned")
	h = s.login()
	h.change("b2")
	seen = h.look()
	lab.Contains(t, seen["added: reservations"], "Key=0xb2", "Reservation holder")
	h.stop()

	t.Log("the released srptd again")
	s.start(released, s.disks...)
	h = s.login()
	h.expect(seen)
	h.stop()

	s.goBackAfterAMove(released, today)
	s.goBackWithAManagedDisk(released, today)
}

// goBackAfterAMove requires that the released srptd serves a moved disk from its new place, or not at all.
func (s *site) goBackAfterAMove(released, today release) {
	s.Log("today's moves a disk")
	from, to := s.dir+"/added.img", s.dir+"/moved.img"
	s.start(today, s.disks...)
	s.command("disk", "move", "added", "--path", to)
	h := s.login()
	h.change("d4")
	seen := h.look()
	h.stop()

	s.Log("the released srptd, with the old path in its file")
	s.refused = "added"
	s.start(released, s.disks...)
	disks := s.status(s.daemon).Disks
	moved := disks[slices.IndexFunc(disks, func(d admin.Disk) bool { return d.Name == s.refused })]
	if moved.State != admin.DiskBadState || !strings.Contains(moved.Problem, "from a newer srptd") {
		s.Errorf("the disk that has moved is %s: %s", moved.State, moved.Problem)
	}
	s.daemon.Stop(s)

	s.Log("today's and then the released srptd, with the new path")
	s.refused, s.edit = "", strings.NewReplacer(from, to)
	for _, r := range []release{today, released} {
		s.start(r, s.disks...)
		h = s.login()
		h.expect(seen)
		h.stop()
	}
}

// A Ceph image is closed and opened again, and the other stores are passed on.
func TestHandOverWithEveryKindOfStore(t *testing.T) {
	s := newSite(t)
	program, err := exec.LookPath("srptd")
	lab.Must(t, err)
	link := filepath.Join(t.TempDir(), "srptd")
	lab.Must(t, os.Symlink(program, link))
	// The pipeline lasts as long as any process has its output.
	s.start(release{"env", "PATH=" + filepath.Dir(link) + ":" + os.Getenv("PATH"), "sh", "-c", `"$@" | cat`, "sh"}, "file", "device", "image")
	defer s.daemon.Kill(t)
	h := s.login()
	defer h.session.Logout(t)
	lab.Write(t, h.session.PortFile("reconnect_delay"), "1")
	h.change("c3")
	seen := h.look()

	lab.Run(t, "ln", "-sfn", lab.Rig(t, "released")+"/srptd", link)
	refusal, _ := lab.Try(t, "srptd", "upgrade", "--socket", s.daemon.Socket)
	lab.Contains(t, refusal, "nothing has changed", "first release")

	lab.Run(t, "ln", "-sfn", program, link)
	good := lab.Read(t, s.daemon.ConfigFile)
	lab.Write(t, s.daemon.ConfigFile, strings.Replace(good, s.cluster.Config, "/nowhere/ceph.conf", 1))
	refusal, _ = lab.Try(t, "srptd", "upgrade", "--socket", s.daemon.Socket)
	lab.Contains(t, refusal, "nothing has changed", "/nowhere/ceph.conf")

	lab.Write(t, s.daemon.ConfigFile, good)
	lab.Run(t, "srptd", "upgrade", "--socket", s.daemon.Socket)
	h.eachOnline(func(_ string, disk lab.Disk) { lab.Must(t, disk.ReadAt(make([]byte, 4*lab.KiB), 0)) })
	if got := h.look(); !maps.Equal(got, seen) {
		t.Errorf("before the upgrade the host saw\n%q\nand after it\n%q", seen, got)
	}
}
