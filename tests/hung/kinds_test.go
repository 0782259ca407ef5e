//go:build guest

package hung

import (
	"errors"
	"fmt"
	"os"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/srptd/srptd/tests/internal/rig"
	"github.com/srptd/srptd/tests/lab"
)

// need is what a command cannot do without.
type need uint8

const (
	needsRead      need = 1 << iota // it reads a page that is in no cache
	needsChange                     // it changes blocks, and is answered only once that is durable
	needsFlush                      // it makes an earlier change durable
	needsWriteback                  // as needsFlush, for a change that is still in the page cache
	needsMap                        // as needsChange, but a change to the map of a file or pool may be all that it takes

	// A cgroup throttles bytes, and so not a flush that carries none.
	needsBytes  = needsRead | needsChange | needsWriteback
	needsMedium = needsBytes | needsFlush
)

// way is a way to hang, and the needs that it is sure to deny.
type way struct {
	name   string
	hang   hang
	denies need
}

// stores are of one kind, and hang together.
type stores struct {
	paths []string
	ways  []way
	// chill empties every cache between the daemon and the medium.
	chill func(*testing.T)
	keys  string // more lines for [target]
}

// kind makes so many stores.
type kind struct {
	name string
	make func(t *testing.T, count int) stores
	// directs are the values of the key "direct" that apply.
	directs []string
}

var (
	onAndOff = []string{"on", "off"}
	kinds    = append([]kind{
		{"ext4", ext4Files, onAndOff},
		{"xfs", xfsFiles, onAndOff},
		{"btrfs", btrfsFiles, onAndOff},
		{"nfs", nfsFiles, onAndOff},
		{"fuse", fuseFiles, onAndOff},
		{"dm", linearDevices, onAndOff},
		{"md", mirrorPartitions, onAndOff},
		{"thin", thinDevices, onAndOff},
		{"loop", loopPartitions, onAndOff},
		{"tmpfs", swappedFiles, []string{"off"}},
	}, cephKinds...)
)

// roomFor is the size of a device that holds so many stores, and a file system around them.
func roomFor(count int) int { return (count + 32) * storeSize }

func evicting(paths []string, below ...string) func(*testing.T) {
	return func(t *testing.T) {
		evict(t, paths...)
		evict(t, below...)
	}
}

func filesOn(t *testing.T, v rig.Mapped, dir string, count int) stores {
	paths := files(t, dir, count)
	return stores{paths: paths, chill: evicting(paths), ways: []way{
		{"suspended", suspended(v.Name), needsMedium | needsMap},
		{"frozen", frozen(dir), needsChange | needsMap},
		{"throttled", throttled(v.Path), needsBytes},
	}}
}

func ext4Volume(t *testing.T, count int) (v rig.Mapped, dir string) {
	lab.LoadModule(t, "ext4")
	v = volume(t, "ext4", roomFor(count))
	return v, rig.Ext4(t, v.Path)
}

func ext4Files(t *testing.T, count int) stores {
	v, dir := ext4Volume(t, count)
	return filesOn(t, v, dir, count)
}

func xfsFiles(t *testing.T, count int) stores { return filesIn(t, "xfs", "", count) }

// btrfsFiles are never committed in the background, which would leave a flush nothing to do.
func btrfsFiles(t *testing.T, count int) stores { return filesIn(t, "btrfs", "commit=300", count) }

// filesIn uses the smallest device that mkfs.xfs takes.
func filesIn(t *testing.T, fileSystem, options string, count int) stores {
	lab.LoadModule(t, fileSystem)
	v := volume(t, fileSystem, 300*lab.MiB)
	lab.Run(t, "mkfs."+fileSystem, "-q", "-K", v.Path)
	dir, _ := lab.Mount(t, v.Path, fileSystem, options)
	return filesOn(t, v, dir, count)
}

// nfsFiles are served on the guest's loopback by its own kernel, and hang there.
func nfsFiles(t *testing.T, count int) stores {
	v, exported := ext4Volume(t, count)
	behind := files(t, exported, count)
	export(t, exported)
	lab.LoadModule(t, "nfsv4")
	dir, _ := lab.Mount(t, "127.0.0.1:/", "nfs4", "vers=4.2,addr=127.0.0.1,clientaddr=127.0.0.1,sec=sys")
	var paths []string
	for _, path := range behind {
		paths = append(paths, dir+strings.TrimPrefix(path, exported))
	}
	return stores{paths: paths, chill: evicting(paths, behind...), ways: []way{
		{"suspended", suspended(v.Name), needsRead | needsChange | needsMap}, // A direct write leaves nothing to flush.
		{"frozen", frozen(exported), needsChange | needsMap},
	}}
}

// export tells the kernel's NFS server what mountd would, whose package starts services wherever it is installed.
func export(t *testing.T, dir string) {
	const (
		forever = "2147483647"
		flags   = 0x2000 | 0x0400 | 0x0002 // fsid is given; no subtree check; any source port
	)
	lab.LoadModule(t, "nfsd")
	control, _ := lab.Mount(t, "nfsd", "nfsd", "")
	lab.Write(t, control+"/versions", "-3 +4\n")
	lab.Write(t, control+"/nfsv4gracetime", "10\n")
	lab.Write(t, control+"/portlist", "tcp 2049\n")
	lab.Write(t, control+"/threads", "8\n")
	t.Cleanup(func() { lab.Write(t, control+"/threads", "0\n") })
	for _, entry := range [][2]string{
		{"auth.unix.ip", "nfsd 127.0.0.1 " + forever + " lab"},
		{"nfsd.export", fmt.Sprintf("lab %s %s %d 65534 65534 0", dir, forever, flags)},
		{"nfsd.fh", fmt.Sprintf(`lab 1 \x00000000 %s %s`, forever, dir)},
	} {
		lab.Write(t, "/proc/net/rpc/"+entry[0]+"/channel", entry[1]+"\n")
	}
}

func fuseFiles(t *testing.T, count int) stores {
	v, dir := volume(t, "fuse", roomFor(count)), t.TempDir()
	lab.Run(t, "mkfs.ext4", "-q", "-b", "4096", "-O", "^has_journal", "-E", "nodiscard", v.Path)
	server := lab.Start(t, nil, "fuse2fs", v.Path, dir, "-f")
	lab.Eventually(t, "the FUSE mount", func() bool {
		var fs unix.Statfs_t
		return !server.Running() || unix.Statfs(dir, &fs) == nil && fs.Type == unix.FUSE_SUPER_MAGIC
	})
	t.Cleanup(func() {
		lab.Must(t, unix.Unmount(dir, 0))
		server.Wait(t)
	})
	paths := files(t, dir, count)
	return stores{paths: paths, chill: evicting(paths, v.Path), ways: []way{
		{"suspended", suspended(v.Name), needsMedium | needsMap},
		{"stopped", stopped(server.PID()), needsMedium | needsMap},
	}}
}

func linearDevices(t *testing.T, count int) stores {
	disk := memoryDisk(t, int64(roomFor(count)))
	var tables []string
	for n := range count {
		tables = append(tables, rig.Linear(disk, n*storeSize, storeSize))
	}
	names, paths := mapAll(t, "linear", tables)
	return stores{paths: paths, chill: evicting(paths), ways: []way{
		{"suspended", suspended(names...), needsMedium | needsMap},
		{"throttled", throttled(paths...), needsBytes},
	}}
}

// mirrorPartitions are on a RAID1 that reads from the member which hangs.
func mirrorPartitions(t *testing.T, count int) stores {
	const array = "/dev/md0"
	lab.LoadModule(t, "raid1")
	sick, sound := volume(t, "member", roomFor(count)), volume(t, "sound", roomFor(count))
	lab.Run(t, "env", "MDADM_NO_UDEV=1", "mdadm", "--create", array, "--quiet", "--run", "--level=1", "--raid-devices=2", "--assume-clean", "--metadata=1.2",
		sick.Path, "--write-mostly", sound.Path)
	t.Cleanup(func() { lab.Run(t, "env", "MDADM_NO_UDEV=1", "mdadm", "--stop", array) })
	paths := partitions(t, array, count)
	return stores{paths: paths, chill: evicting(paths), ways: []way{
		{"suspended", suspended(sick.Name), needsMedium | needsMap},
		{"throttled", throttled(array), needsBytes},
	}}
}

func thinDevices(t *testing.T, count int) stores {
	const chunkSectors = 128
	lab.LoadModule(t, "dm_thin_pool")
	data, metadata := volume(t, "data", roomFor(count)), volume(t, "metadata", 8*lab.MiB)
	pool := rig.Map(t, "pool", fmt.Sprintf("0 %d thin-pool %s %s %d 0", roomFor(count)/512, metadata.Path, data.Path, chunkSectors))
	var tables []string
	for n := range count {
		pool.Message(t, fmt.Sprint("create_thin ", n))
		tables = append(tables, fmt.Sprintf("0 %d thin %s %d", storeSize/512, pool.Path, n))
	}
	_, paths := mapAll(t, "thin", tables)
	return stores{paths: paths, chill: evicting(paths), ways: []way{
		{"suspended", suspended(data.Name, metadata.Name), needsMedium},
		{"throttled", throttled(paths...), needsBytes},
	}}
}

// loopPartitions are on a loop device whose file is on ext4.
func loopPartitions(t *testing.T, count int) stores {
	v, dir := ext4Volume(t, count)
	file := sparse(t, dir+"/loop.img", int64(count+1)*storeSize)
	loop := lab.Loop(t, file, "--partscan")
	paths := partitions(t, loop, count)
	return stores{paths: paths, chill: evicting(paths, file), ways: []way{
		{"suspended", suspended(v.Name), needsMedium | needsMap},
		{"frozen", frozen(dir), needsChange | needsMap},
		{"throttled", throttled(loop), needsBytes},
	}}
}

// swappedFiles are on tmpfs, with their pages on a swap device.
func swappedFiles(t *testing.T, count int) stores {
	// A page leaves memory at once only if its write ends at once, as it does on brd.
	v := rig.Map(t, "swap", rig.Linear(lab.RAMDisk(t, int64(roomFor(count))), 0, roomFor(count)))
	lab.Run(t, "mkswap", v.Path)
	lab.Run(t, "swapon", v.Path)
	t.Cleanup(func() { lab.Run(t, "swapoff", v.Path) })
	lab.Set(t, "/proc/sys/vm/page-cluster", "0") // One store's read must not fetch another's page.
	paths := files(t, t.TempDir(), count)
	return stores{
		paths: paths,
		ways:  []way{{"suspended", suspended(v.Name), needsRead}, {"throttled", throttled(v.Path), needsRead}},
		chill: func(t *testing.T) {
			for _, path := range paths {
				pageOut(t, path)
			}
		},
	}
}

// pageOut sends the page that the tests read to swap.
func pageOut(t *testing.T, path string) {
	f, err := os.Open(path)
	lab.Must(t, err)
	defer f.Close()
	page, err := unix.Mmap(int(f.Fd()), subjectPage*4096, 4096, unix.PROT_READ, unix.MAP_SHARED|unix.MAP_POPULATE)
	lab.Must(t, err)
	lab.Must(t, errors.Join(unix.Madvise(page, unix.MADV_PAGEOUT), unix.Munmap(page)))
}
