package importer

import (
	"fmt"
	"io/fs"
	"path"
	"strconv"
	"syscall"

	"golang.org/x/sys/unix"
)

// devicePhysicalBlock is for a disk whose old target passed on the physical block
// of its device. It returns nothing, with a note, if that cannot be found.
func (p *plan) devicePhysicalBlock(d oldDisk) string {
	size := p.opts.physicalBlock(d.path)
	if size == 0 {
		p.notef("the physical block of disk %q cannot be seen from here; if hosts saw more than 4096 bytes, set physical_block_size", d.name)
		return ""
	}
	logical, _ := strconv.Atoi(d.blockSize)
	return strconv.Itoa(max(size, logical))
}

// physicalBlock returns the physical block size of a block device, or zero.
func (o Options) physicalBlock(device string) int {
	if o.Stat == nil || o.Sys == nil {
		return 0
	}
	info, err := o.Stat(device)
	if err != nil || info.Mode().Type() != fs.ModeDevice {
		return 0
	}
	stat, ok := info.Sys().(*syscall.Stat_t)
	if !ok {
		return 0
	}
	link, err := fs.ReadLink(o.Sys, fmt.Sprintf("dev/block/%d:%d", unix.Major(stat.Rdev), unix.Minor(stat.Rdev)))
	if err != nil {
		return 0
	}
	// A partition has no queue; its directory is inside that of its disk.
	for _, queue := range []string{"queue", "../queue"} {
		if size, err := strconv.Atoi(o.sysText(path.Join("dev/block", link, queue, "physical_block_size"))); err == nil {
			return size
		}
	}
	return 0
}
