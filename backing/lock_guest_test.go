//go:build guest

package backing_test

import (
	"fmt"
	"os"
	"path/filepath"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/srptd/srptd/backing"
	"github.com/srptd/srptd/tests/lab"
)

func TestDeviceLocks(t *testing.T) {
	device := lab.Loop(t, lab.Image(t, mib))
	testLocksWithQEMU(t, device)

	// The first release claims a device, and if it cannot, tries the lock to learn why.
	s := open(t, device, backing.Options{})
	_, err := holdAsFirstRelease(device, os.O_RDWR|os.O_EXCL, unix.LOCK_EX)
	wantError(t, err, syscall.EBUSY)
	_, err = holdAsFirstRelease(device, os.O_RDONLY, unix.LOCK_EX)
	wantError(t, err, syscall.EWOULDBLOCK)
	must(t, s.Close())
	for _, how := range []int{unix.LOCK_EX, unix.LOCK_SH} {
		letGo, err := holdAsFirstRelease(device, os.O_RDONLY|os.O_EXCL, how)
		must(t, err)
		refused(t, device, backing.Options{}, backing.ErrLocked)
		letGo()
	}
}

func TestUdevGoesOn(t *testing.T) {
	device := scsiDisk(t).path()
	s := open(t, device, backing.Options{})
	udevd := lab.Start(t, nil, "/lib/systemd/systemd-udevd")
	lab.Eventually(t, "udev to start", func() bool {
		_, status := lab.Try(t, "udevadm", "control", "--ping")
		return status == 0
	})
	defer func() {
		must(t, s.Close()) // udev does not exit while an event waits for a lock.
		lab.Run(t, "udevadm", "control", "--exit")
		udevd.Wait(t)
	}()
	lab.Run(t, "udevadm", "trigger", "--action=add", device)
	lab.Run(t, "udevadm", "settle", "--timeout=45")
	lab.Contains(t, lab.Run(t, "udevadm", "info", device), "ID_MODEL=scsi_debug")
}

// mountNFS serves a folder with the kernel's server on loopback, and mounts it. It
// tells the kernel what mountd would, so that the tests need no NFS package.
func mountNFS(t *testing.T) string {
	const forever = "2147483647"
	lab.LoadModule(t, "nfsd")
	lab.LoadModule(t, "nfsv4")
	export := t.TempDir()
	must(t, unix.Mount("tmpfs", export, "tmpfs", 0, ""))
	t.Cleanup(func() { must(t, unix.Unmount(export, unix.MNT_DETACH)) }) // The server's caches hold it for a while.
	control, _ := lab.Mount(t, "nfsd", "nfsd", "")
	lab.Write(t, control+"/versions", "-3 +4\n")
	lab.Write(t, control+"/nfsv4gracetime", "10\n") // the least; the first open waits for it
	lab.Write(t, control+"/portlist", "tcp 2049\n")
	lab.Write(t, control+"/threads", "1\n")
	t.Cleanup(func() { lab.Write(t, control+"/threads", "0\n") })
	const noSubtreeCheck, byFSID = 0x400, 0x2000
	for _, entry := range [][2]string{
		{"auth.unix.ip", "nfsd 127.0.0.1 " + forever + " lab"},
		{"nfsd.export", fmt.Sprintf("lab %s %s %d 0 0 0", export, forever, noSubtreeCheck|byFSID)},
		{"nfsd.fh", `lab 1 \x00000000 ` + forever + " " + export},
	} {
		lab.Write(t, filepath.Join("/proc/net/rpc", entry[0], "channel"), entry[1]+"\n")
	}
	dir, _ := lab.Mount(t, "127.0.0.1:/", "nfs4", "vers=4.2,addr=127.0.0.1,clientaddr=127.0.0.1")
	return dir
}

// On NFS an flock is a lock on all bytes, which meets QEMU's locks and our own.
func TestLocksOnNFS(t *testing.T) {
	path := image(t, mountNFS(t), mib)
	testLocksWithQEMU(t, path)
	testLocksWithFirstRelease(t, path)
	open(t, path, readOnly)
	open(t, path, readOnly)
	refused(t, path, backing.Options{}, backing.ErrLocked)
}
