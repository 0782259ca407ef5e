//go:build guest

package ppc64el

import (
	"bytes"
	"fmt"
	"os"
	"regexp"
	"strings"
	"testing"

	"github.com/srptd/srptd/tests/lab"
)

const configuration = `
[[disk]]
name = "file"
path = %q
size = "16MiB"
direct = "off"
[[disk]]
name = "direct"
path = %q
size = "16MiB"
direct = "on"
[[disk]]
name = "block"
path = %q
[[disk]]
name = "ram"
path = "ram:"
size = "16MiB"
[[host]]
name = "self"
allow = ["any"]
luns = { 0 = "file", 1 = "direct", 2 = "block", 3 = "ram" }
`

var recovery = regexp.MustCompile(`SRP abort called|reconnect succeeded|failed (send|receive|RECV|SEND)|I/O error`)

func TestEveryStoreKeepsItsData(t *testing.T) {
	if size := os.Getpagesize(); size != 64*lab.KiB {
		t.Fatalf("pages have %d bytes here: run `make test-ppc64el`", size)
	}
	volume := lab.RAMDisk(t, 64*lab.MiB)
	lab.Run(t, "mkfs.ext4", "-q", "-b", "4096", volume)
	dir, _ := lab.Mount(t, volume, "ext4", "")
	stores := []string{dir + "/file.img", dir + "/direct.img", lab.Loop(t, lab.Image(t, 16*lab.MiB)), ""}
	daemon := lab.NewSrptd(t).Configure(t, fmt.Sprintf(configuration, stores[0], stores[1], stores[2])).Start(t)
	session := daemon.Login(t, "max_sect=2048")

	for lun, name := range []string{"file", "direct", "block", "ram"} {
		t.Run(name, func(t *testing.T) {
			disk := session.Disk(t, lun)
			lab.Write(t, disk.Sysfs+"/timeout", "150") // a deep queue drains slowly on a busy host
			lab.Verify(t, jobs(disk.Block)...)
			checkDiscardWithinPages(t, disk)
			if stores[lun] != "" { // Reading back through the target cannot show data stored in the wrong place.
				lab.Verify(t, append([]string{"--verify_only", "--direct=0", "--invalidate=1"}, jobs(stores[lun])...)...)
			}
		})
	}
	if event := recovery.FindString(lab.Watch(t).String()); event != "" {
		t.Errorf("the initiator logged %q", event)
	}
}

// jobs covers the disk's first 13 MiB with transfers below, around and above a page.
func jobs(path string) []string {
	return strings.Fields("--filename=" + path + `
		--name=small --bsrange=512-8k --size=1m
		--name=medium --stonewall --bsrange=512-128k --offset=1m --size=4m
		--name=large --stonewall --bs=1m --offset=5m --size=8m`)
}

// checkDiscardWithinPages unmaps a range that starts and ends inside a page.
func checkDiscardWithinPages(t *testing.T, disk lab.Disk) {
	const at, skip, length = 14 * lab.MiB, 4 * lab.KiB, 136 * lab.KiB
	want := bytes.Repeat([]byte{0xa5}, 256*lab.KiB)
	lab.Must(t, disk.WriteAt(want, at))
	lab.Run(t, "sg_write_same", "--16", "--unmap", fmt.Sprint("--lba=", (at+skip)/512), fmt.Sprint("--num=", length/512), disk.Generic)
	clear(want[skip:][:length])
	got := make([]byte, len(want))
	lab.Must(t, disk.ReadAt(got, at))
	if !bytes.Equal(got, want) {
		t.Error("WRITE SAME with UNMAP did not zero exactly its range")
	}
}
