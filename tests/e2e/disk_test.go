//go:build guest

package e2e

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/srptd/srptd/tests/lab"
)

func TestBlockSizes(t *testing.T) {
	t.Run("4096", func(t *testing.T) {
		image := lab.Image(t, 8*lab.MiB)
		disk := serve(t, "--block-size", "4096", image).Login(t).Disk(t, 0)
		wantAttribute(t, disk, "queue/logical_block_size", "4096")
		lab.Contains(t, lab.Run(t, "sg_readcap", "--brief", disk.Generic), "0x800 0x1000")
		disk.Verify(t)
		roundTrip(t, disk, image, 8*lab.MiB-4096, pattern(1, 4096))
	})
	t.Run("a device with 4096", func(t *testing.T) {
		device := lab.NullBlock(t, 8*lab.MiB, "memory_backed=1", "blocksize=4096")
		disk := serve(t, device).Login(t).Disk(t, 0)
		wantAttribute(t, disk, "queue/physical_block_size", "4096")
		disk.Verify(t)
	})
}

func TestDiskAbove2TiB(t *testing.T) {
	const size = 3 * lab.TiB
	image := filepath.Join(t.TempDir(), "new.img")
	disk := serve(t, "--size", "3TiB", image).Login(t).Disk(t, 0)
	wantAttribute(t, disk, "size", fmt.Sprint(size/512))
	lab.Contains(t, lab.Run(t, "sg_raw", "-r", "8", disk.Generic, "25", "0", "0", "0", "0", "0", "0", "0", "0", "0"), "ff ff ff ff 00 00 02 00")

	roundTrip(t, disk, image, 2*lab.TiB-4096, pattern(1, 8192))
	roundTrip(t, disk, image, size-4096, pattern(2, 4096))
	// Where 32-bit block numbers would have put those writes.
	wantOnDisk(t, disk, 0, make([]byte, 4096))
	wantOnDisk(t, disk, lab.TiB-4096, make([]byte, 4096))

	readPastTheEnd := []string{"88", "0", "0", "0", "0", "1", "80", "0", "0", "0", "0", "0", "0", "1", "0", "0"}
	wantSense(t, "Illegal Request", "Logical block address out of range", "sg_raw", append([]string{"-r", "512", disk.Generic}, readPastTheEnd...)...)
}

// writeBlockZero makes sg_raw send a WRITE(10) of zeros, whatever the kernel
// thinks of the disk.
func writeBlockZero(disk lab.Disk) []string {
	return []string{"-s", "512", "-i", "/dev/zero", disk.Generic, "2a", "0", "0", "0", "0", "0", "0", "0", "1", "0"}
}

func TestReadOnly(t *testing.T) {
	image, data := lab.Image(t, 0), pattern(1, lab.MiB)
	lab.Must(t, os.WriteFile(image, data, 0o444))
	disk := serve(t, "--read-only", image).Login(t).Disk(t, 0)
	wantAttribute(t, disk, "ro", "1")
	wantSense(t, "Data Protect", "Write protected", "sg_raw", writeBlockZero(disk)...)
	wantOnDisk(t, disk, 0, data)
	wantInFile(t, image, 0, data)
}

func TestSparseLUNs(t *testing.T) {
	images := map[int]string{1: lab.Image(t, lab.MiB), 255: lab.Image(t, lab.MiB), 300: lab.Image(t, lab.MiB)}
	config := ""
	for lun, image := range images {
		config += fmt.Sprintf("[[disk]]\nname = \"d%d\"\npath = %q\n", lun, image)
	}
	config += fmt.Sprintf(`[[host]]
name = "guest"
allow = [%q]
luns = { 1 = "d1", 255 = "d255", 300 = "d300" }
`, lab.IPv4)
	session := lab.NewSrptd(t).Configure(t, config).Start(t).Login(t)
	if got := session.LUNs(t); !slices.Equal(got, []int{1, 255, 300}) {
		t.Fatalf("LUNs = %v, want 1, 255 and 300", got)
	}
	for lun, image := range images {
		roundTrip(t, session.Disk(t, lun), image, 0, pattern(byte(lun), 16*lab.KiB))
	}
}

func TestFullFileSystem(t *testing.T) {
	dir, _ := lab.Mount(t, "tmpfs", "tmpfs", "size=1m")
	image, ballast := filepath.Join(dir, "disk.img"), filepath.Join(dir, "ballast")
	disk := serve(t, "--size", "16MiB", image).Login(t).Disk(t, 0)
	kept := pattern(1, 64*lab.KiB)
	roundTrip(t, disk, image, lab.MiB, kept)
	if err := os.WriteFile(ballast, make([]byte, lab.MiB), 0o644); !errors.Is(err, syscall.ENOSPC) {
		t.Fatalf("filling the file system: %v", err)
	}

	lab.Eventually(t, "the host to be warned", func() bool {
		lab.Try(t, "sg_turs", disk.Generic)
		return strings.Contains(lab.Watch(t).String(), "soft threshold")
	})
	wantSense(t, "Data Protect", "Space allocation failed write protect", "sg_raw", writeBlockZero(disk)...)
	if err := disk.WriteAt(kept, 0); !errors.Is(err, syscall.ENOSPC) {
		t.Errorf("a write to the full disk gave %v, want ENOSPC", err)
	}
	wantOnDisk(t, disk, lab.MiB, kept)

	lab.Must(t, os.Remove(ballast))
	roundTrip(t, disk, image, 0, pattern(2, 64*lab.KiB))
}

func TestSCSIUtilities(t *testing.T) {
	sg := serve(t, lab.Image(t, 8*lab.MiB)).Login(t).Disk(t, 0).Generic
	for _, c := range []struct {
		command []string
		want    string
	}{
		{[]string{"sg_inq"}, "Peripheral device type: disk"},
		{[]string{"sg_vpd", "--page=sn"}, "Unit serial number"},
		{[]string{"sg_vpd", "--page=di"}, "designator type: NAA"},
		{[]string{"sg_vpd", "--page=bl"}, "Maximum transfer length"},
		{[]string{"sg_vpd", "--page=bdc"}, "Non-rotating medium"},
		{[]string{"sg_readcap", "--long"}, "Number of logical blocks=16384"},
		{[]string{"sg_luns"}, "Lun list length = 8"},
		{[]string{"sg_modes", "--all"}, "Caching"},
		{[]string{"sg_modes", "--six", "--all"}, "Control"},
		{[]string{"sg_requests"}, "No Sense"},
		{[]string{"sg_turs"}, ""},
		{[]string{"sg_sync"}, ""},
		{[]string{"sg_sync", "--16"}, ""},
		{[]string{"sg_start", "--start"}, ""},
	} {
		lab.Contains(t, lab.Run(t, c.command[0], append(c.command[1:], sg)...), c.want)
	}
	wantSense(t, "Illegal Request", "Invalid command operation code", "sg_raw", sg, "0d", "0", "0", "0", "0", "0")
}

func TestIdentityOutlastsARestart(t *testing.T) {
	first, second := lab.Image(t, lab.MiB), lab.Image(t, lab.MiB)
	daemon := lab.NewSrptd(t)
	// Each start has a host of its own, since the first would not be shown swapped LUNs.
	identify := func(host string, images ...string) (target string, disks map[string]string) {
		daemon.Args = append([]string{"--allow", "any"}, images...)
		session := daemon.Start(t).Login(t, "initiator_ext="+host)
		disks = map[string]string{}
		for lun, image := range images {
			disk := session.Disk(t, lun)
			disks[image] = fmt.Sprintf("%s %q", lab.Read(t, disk.Sysfs+"/wwid"), lab.Read(t, disk.Sysfs+"/vpd_pg80"))
		}
		session.Logout(t)
		daemon.Stop(t)
		return daemon.Target(t, lab.IPv4), disks
	}
	target, before := identify("1", first, second)
	again, after := identify("2", second, first) // the identity follows the disk, not the LUN
	if again != target {
		t.Errorf("the target changed from %s to %s", target, again)
	}
	if before[first] == before[second] {
		t.Errorf("two disks are both %s", before[first])
	}
	for image := range before {
		if after[image] != before[image] {
			t.Errorf("%s changed from %s to %s", image, before[image], after[image])
		}
	}
}
