package doctor

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/srptd/srptd/config"
	"github.com/srptd/srptd/internal/admin"
	"github.com/srptd/srptd/internal/daemon/disk/format"
)

const (
	nodes     = "/dev/infiniband"
	readWrite = unix.R_OK | unix.W_OK
)

func (e *exam) checkPermissions() {
	before := len(e.Findings)
	e.checkNodes()
	if e.Daemon == nil { // A daemon that is running has evidently been able to use both.
		if e.standsBy() {
			e.checkDirectory("the machine's own directory", e.Config.Pair.LocalDir)
		} else {
			e.checkDirectory("the state directory", e.Config.StateDir)
		}
		e.checkDirectory("the socket's directory", filepath.Dir(e.Config.Socket))
	}
	if len(e.Findings) == before {
		e.ok("nothing bars the device nodes, the state directory or the socket")
	}
}

func (e *exam) checkNodes() {
	if e.exists(manager) {
		e.checkNode(manager)
	}
	classes := []string{verbsClass}
	if e.answersDiscovery() {
		classes = append(classes, madClass)
	}
	for _, class := range classes {
		for _, name := range e.list(class) {
			if name != "abi_version" && !strings.HasPrefix(name, "issm") {
				e.checkNode(filepath.Join(class, name))
			}
		}
	}
}

// checkNode takes a device's directory in sysfs.
func (e *exam) checkNode(device string) {
	node := filepath.Join(nodes, filepath.Base(device))
	switch err := e.Access(e.path(node), readWrite); {
	case errors.Is(err, fs.ErrNotExist):
		number := strings.Replace(cmp.Or(e.read(device, "dev"), "MAJOR:MINOR"), ":", " ", 1)
		e.add(Failure, fmt.Sprintf("mkdir -p %s && mknod -m 600 %s c %s  # for a container: --device %[1]s", nodes, quote(node), number), "%s is missing", node)
	case err != nil:
		e.add(Failure, e.grant("rw", node), "user %d may not open %s", e.UID, node)
	}
}

// grantDirectory is careful, since the right to write to /run or /srv is the right to replace what others keep there.
func (e *exam) grantDirectory(dir string) string {
	return fmt.Sprintf("setfacl -m u:%d:rwx %s  # only if nothing else uses it; otherwise give srptd a directory of its own", e.UID, quote(dir))
}

func (e *exam) grant(rights, path string) string {
	return fmt.Sprintf("setfacl -m u:%d:%s %s  # or run srptd as root", e.UID, rights, quote(path))
}

// checkDirectory requires that dir can be written, or made.
func (e *exam) checkDirectory(what, dir string) {
	nearest := dir
	for !e.exists(nearest) && nearest != filepath.Dir(nearest) {
		nearest = filepath.Dir(nearest)
	}
	if info, err := os.Stat(e.path(nearest)); err == nil && !info.IsDir() {
		e.add(Failure, e.editConfig(), "%s cannot be %s, since %s is a file", what, dir, nearest)
		return
	}
	switch err := e.Access(e.path(nearest), unix.W_OK|unix.X_OK); {
	case err == nil:
	case errors.Is(err, unix.EROFS):
		e.add(Failure, remount(nearest), "%s %s is on a read-only file system", what, dir)
	case nearest == dir:
		e.add(Failure, e.grantDirectory(dir), "user %d may not write to %s %s", e.UID, what, dir)
	default:
		e.add(Failure, fmt.Sprintf("install -d -o %d %s  # or run srptd as root", e.UID, quote(dir)), "user %d may not create %s %s", e.UID, what, dir)
	}
}

func remount(path string) string {
	return `mount -o remount,rw "$(findmnt -no TARGET -T ` + quote(path) + `)"  # unless dmesg says that errors made it read-only; then repair it first`
}

func (e *exam) checkDisks() {
	if e.standsBy() {
		e.ok("a standby leaves the stores alone; run doctor on the active machine too")
		return
	}
	var served []admin.Disk
	if e.Daemon != nil {
		served = e.Daemon.Disks
	}
	for _, disk := range served {
		fix := "srptd status"
		if disk.Problem == "" && disk.State != admin.DiskOnline {
			disk.Problem = "it is " + string(disk.State)
		}
		if use := e.useOf(disk.Path); use != nil {
			fix, disk.Problem = use.fix, strings.TrimSuffix(use.text+"; "+disk.Problem, "; ")
		}
		if disk.Problem != "" {
			e.add(Failure, fix, "%s: %s", disk.Name, disk.Problem)
		} else if disk.Path == "" {
			e.ok("%s: the drive is being served, and is empty", disk.Name)
		} else {
			e.ok("%s: %s is being served", disk.Name, disk.Path)
		}
		e.checkCeph(disk)
	}
	for _, disk := range e.Config.Disks {
		switch {
		case slices.ContainsFunc(served, func(d admin.Disk) bool { return d.Path == disk.Path || e.sameStore(d.Path, disk.Path) }):
		case disk.Path == "":
			e.ok("%s: the drive has no ISO file of its own", disk.Name)
		case disk.Type == config.TypePassthrough:
			e.checkPassthrough(disk)
		case disk.Kind == config.StorePath:
			e.checkDisk(disk)
		case disk.Kind == config.StoreRBD:
			e.checkImage(disk)
		}
	}
}

func (e *exam) checkDisk(disk config.Disk) {
	fail := func(fix, problem string) { e.add(Failure, fix, "%s: %s", disk.Name, problem) }
	mode, rights := uint32(readWrite), "rw"
	if disk.ReadOnly {
		mode, rights = unix.R_OK, "r"
	}
	info, err := os.Stat(e.path(disk.Path))
	if err == nil {
		err = e.Access(e.path(disk.Path), mode)
	}
	use := e.useOf(disk.Path)
	switch {
	case errors.Is(err, fs.ErrNotExist):
		e.checkMissingDisk(disk)
	case errors.Is(err, fs.ErrPermission) && use != nil: // Nobody should be given access to a disk that is in use.
		fail(use.fix, fmt.Sprintf("%s, and user %d may not open %s", use.text, e.UID, disk.Path))
	case errors.Is(err, fs.ErrPermission) && info == nil:
		fail("namei -l "+quote(disk.Path), fmt.Sprintf("user %d may not enter a directory on the way to %s", e.UID, disk.Path))
	case errors.Is(err, unix.EROFS):
		fail(remount(disk.Path), disk.Path+" is on a read-only file system")
	case errors.Is(err, fs.ErrPermission):
		fail(e.grant(rights, disk.Path), fmt.Sprintf("user %d may not open %s", e.UID, disk.Path))
	case err != nil:
		fail("ls -l "+quote(disk.Path), err.Error())
	case !info.Mode().IsRegular() && info.Mode().Type() != fs.ModeDevice:
		fail(e.editConfig(), disk.Path+" is not a regular file or block device")
	case info.Mode().IsRegular() && max(info.Size(), int64(disk.Size)) < int64(cmp.Or(disk.BlockSize, 512)):
		fail("truncate --size '>SIZE' "+quote(disk.Path)+"  # for a new disk; if it held data, restore it instead", disk.Path+" is smaller than one block")
	case use != nil:
		fail(use.fix, use.text)
	default:
		e.checkFormat(disk)
	}
}

// checkFormat only warns, since a disk that has been served is not refused for what it holds.
func (e *exam) checkFormat(disk config.Disk) {
	if file, err := os.Open(e.path(disk.Path)); err == nil {
		defer file.Close()
		size, _ := file.Seek(0, io.SeekEnd) // A store that cannot be read is for the daemon to report.
		if container, _ := format.Detect(file, size); container != nil && !disk.Raw {
			e.add(Warning, "qemu-img info "+quote(disk.Path), "%s: %s holds a %s container, and is refused unless it has been served before", disk.Name, disk.Path, container.Name)
			return
		}
	}
	e.ok("%s: %s may be opened, and the kernel does not use it", disk.Name, disk.Path)
}

func (e *exam) checkMissingDisk(disk config.Disk) {
	dir := filepath.Dir(disk.Path)
	switch {
	case strings.HasPrefix(disk.Path, "/dev/") && !strings.HasPrefix(disk.Path, "/dev/shm/"):
		e.add(Failure, "lsblk --paths", "%s: there is no device %s", disk.Name, disk.Path)
	case disk.Size == 0 || !e.exists(dir):
		e.add(Failure, "findmnt --fstab  # then mount its volume; for a new file, make its directory and give it a size",
			"%s: %s is missing", disk.Name, disk.Path)
	case e.Access(e.path(dir), unix.W_OK|unix.X_OK) != nil:
		e.add(Failure, e.grantDirectory(dir), "%s: user %d may not create %s", disk.Name, e.UID, disk.Path)
	default:
		e.add(Warning, "findmnt --fstab  # if it should exist, mount its volume",
			"%s: %s is missing; it will be created blank, unless it has been served before", disk.Name, disk.Path)
	}
}
