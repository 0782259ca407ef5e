//go:build guest

package conformance

import (
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	"github.com/srptd/srptd/tests/lab"
)

// makeISO returns an image whose one file, label, holds its name.
func makeISO(t *testing.T, name string) string {
	t.Helper()
	content, image := t.TempDir(), filepath.Join(t.TempDir(), name+".iso")
	lab.Write(t, filepath.Join(content, "label"), name)
	lab.Run(t, "genisoimage", "-quiet", "-R", "-V", name, "-o", image, content)
	return image
}

const drivesConfig = `
[[disk]]
name = "cd"
type = "cdrom"
path = %q

[[disk]]
name = "stick"
path = %q
removable = true

[[host]]
name = "all"
allow = ["any"]
luns = { 0 = "cd", 1 = "stick" }
`

func TestHostMountsEjectsAndSeesTheNextMedium(t *testing.T) {
	lab.LoadModule(t, "sr_mod")
	lab.LoadModule(t, "isofs")
	first, second := makeISO(t, "first"), makeISO(t, "second")
	const dvdSize = 4500 * lab.MiB
	lab.Must(t, os.Truncate(second, dvdSize))
	daemon := lab.NewSrptd(t).Configure(t, fmt.Sprintf(drivesConfig, first, lab.Image(t, 8*lab.MiB))).Start(t)
	session := daemon.Login(t)
	cd, stick := session.Disk(t, 0), session.Disk(t, 1)
	operator := func(wantStatus int, args ...string) string {
		t.Helper()
		output, status := lab.Try(t, "srptd", append([]string{"disk", "--socket", daemon.Socket}, args...)...)
		if status != wantStatus {
			t.Fatalf("srptd disk %v exits with %d: %s", args, status, output)
		}
		return output
	}
	mount := func(want string) (unmount func()) {
		t.Helper()
		dir := t.TempDir()
		lab.Run(t, "mount", "-t", "iso9660", "-o", "ro", cd.Block, dir)
		t.Cleanup(func() { lab.Try(t, "umount", dir) })
		if got := lab.Read(t, filepath.Join(dir, "label")); got != want {
			t.Fatalf("the disc is %q, want %q", got, want)
		}
		return func() { lab.Run(t, "umount", dir) }
	}
	wantNoMedium := func(disk lab.Disk) {
		t.Helper()
		output, _ := lab.Try(t, "sg_turs", "-v", disk.Generic)
		lab.Contains(t, output, "Medium not present")
	}
	identify := func() string { return lab.Run(t, "/lib/udev/cdrom_id", cd.Block) }

	lab.Contains(t, identify(), "ID_CDROM_DVD=1", "ID_CDROM_MEDIA_CD=1", "ID_CDROM_MEDIA_TRACK_COUNT_DATA=1", "ID_CDROM_MEDIA_SESSION_COUNT=1")
	lab.Contains(t, lab.Run(t, "sg_get_config", cd.Generic), "Current profile: CD-ROM", "Loading mechanism: Tray type")
	unmount := mount("first")
	lab.Contains(t, operator(2, "insert", "cd", second), "locked in by host all")
	unmount()

	lab.Run(t, "eject", cd.Block)
	wantNoMedium(cd)
	lab.Run(t, "eject", "--trayclose", cd.Block)
	mount("first")()
	lab.Run(t, "eject", cd.Block)
	operator(0, "insert", "cd", second)
	mount("second")()
	lab.Contains(t, identify(), "ID_CDROM_MEDIA_DVD=1", "ID_CDROM_MEDIA_STATE=complete")
	if got := cd.Attribute(t, "size"); got != strconv.Itoa(dvdSize/512) {
		t.Errorf("the DVD has %s sectors", got)
	}
	lab.Must(t, cd.ReadAt(make([]byte, 4096), dvdSize-4096))

	// The host never sees the drive empty here, and must still drop what it has cached.
	operator(0, "insert", "cd", first)
	unmount = mount("first")
	operator(0, "eject", "cd", "--force")
	wantNoMedium(cd)
	unmount()
	if file, err := os.Open(cd.Block); err == nil {
		lab.Must(t, file.Close())
		t.Error("the empty drive can be opened")
	}

	want := fmt.Appendf(nil, "%4096s", "on the stick")
	lab.Must(t, stick.WriteAt(want, 0))
	lab.Run(t, "eject", stick.Block)
	wantNoMedium(stick)
	operator(0, "insert", "cd")
	if output := lab.Run(t, "srptd", "rescan"); strings.Contains(output, "warning") {
		t.Errorf("a rescan says %s", output)
	}
	operator(0, "insert", "stick")
	got := make([]byte, len(want))
	lab.Must(t, stick.ReadAt(got, 0))
	if string(got) != string(want) || stick.Attribute(t, "removable") != "1" {
		t.Errorf("the removable disk has come back with %q", got[len(got)-12:])
	}
}
