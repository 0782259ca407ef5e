//go:build guest

// Package conformance runs other people's SCSI tools against srptd, through the kernel's SRP initiator.
package conformance

import (
	"fmt"
	"slices"
	"testing"

	"github.com/srptd/srptd/tests/internal/testcu"
	"github.com/srptd/srptd/tests/lab"
)

// twoPaths logs in as two initiator ports.
func twoPaths(t *testing.T, daemon *lab.Srptd) (a, b *lab.Session) {
	t.Helper()
	return daemon.Login(t, "initiator_ext=a"), daemon.Login(t, "initiator_ext=b")
}

const libiscsiConfig = `
[[disk]]
name = "ram"
path = "ram:"
size = "%[1]dMiB"

[[disk]]
name = "file"
path = %[2]q

[[disk]]
name = "sealed"
path = %[3]q
read_only = true

[[disk]]
name = "stick"
path = "ram:"
size = "16MiB"
removable = true

[[disk]]
name = "atomic"
path = %[4]q

[[host]]
name = "all"
allow = ["any"]
luns = { 0 = "ram", 1 = "file", 2 = "sealed", 3 = "stick", 4 = "atomic" }
`

// A file's physical block is 4 KiB, and logical blocks of that size would make the
// tool's transfers too large for /dev/sg. So most tests run on a RAM disk.
func TestLibiscsi(t *testing.T) {
	// The tool writes every multiple of the granularity up to 256 blocks, and Linux takes only powers of two.
	atomic := atomicDisk(t, 128, 256)
	config := fmt.Sprintf(libiscsiConfig, testcu.DiskSize/lab.MiB, lab.Image(t, testcu.DiskSize), lab.Image(t, testcu.DiskSize), atomic.Block)
	a, b := twoPaths(t, lab.NewSrptd(t).Configure(t, config).Start(t))
	run := func(pattern string, lun int) testcu.Results {
		return testcu.Run(t, pattern, a.Disk(t, lun).Generic, b.Disk(t, lun).Generic)
	}
	results := run("SCSI", 0)
	// This test zeroes 256 blocks and expects 257 to be zero. Over /dev/sg the last still
	// has data from ExtendedCopy.Simple, so it must pass on a disk that is yet unused.
	const offByOne = "MultipathIO.CompareAndWrite"
	results[slices.IndexFunc(results, func(r testcu.Result) bool { return r.Name == offByOne })] = run("SCSI."+offByOne, 1)[0]
	results = results.With(testcu.Run(t, testcu.RemovableTests, a.Disk(t, 3).Generic)).With(run("SCSI.WriteAtomic16", 4))
	results.With(run(testcu.PhysicalBlockTests, 1)).With(run("SCSI.ReadOnly", 2)).Check(t, testcu.Expectation{
		AtLeast: 167,
		List:    "testdata/passing.txt",
		MayFail: []string{"ExtendedCopy.Simple"}, // the tool cannot read 1 MiB back through /dev/sg
	})
}
