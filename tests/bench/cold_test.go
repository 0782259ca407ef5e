//go:build guest

package bench

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/srptd/srptd/tests/bench/figure"
	"github.com/srptd/srptd/tests/lab"
)

const (
	coldLatency = 5 * time.Millisecond
	coldFlush   = 50 * time.Millisecond // scsi_debug's own choice, once it has a latency
)

// coldJob is random 4 KiB I/O at depth 32.
type coldJob struct {
	name string
	job
}

var coldJobs = []coldJob{{"randread", job{"randread", 4, 32, 2000}}, {"durable-write", job{"randwrite", 4, 32, 2000}}}

// lioMode is a way for LIO to serve a store.
type lioMode struct {
	name, plugin, options string
}

// The first mode of each list is LIO's default. Asynchronous fileio syncs only the writes that have FUA,
// so it is durable only with fd_buffered_io, which makes it show hosts a write cache.
var (
	fileModes = []lioMode{
		{"fileio", "fileio", ""},
		{"fileio-buffered", "fileio", ",fd_buffered_io=1"},
		{"fileio-async", "fileio", ",fd_buffered_io=1,fd_async_io=1"},
	}
	blockModes = append([]lioMode{{"iblock", "iblock", ""}}, fileModes...)
)

func (m lioMode) target(path string) target {
	control := fmt.Sprint("fd_dev_name=", path, ",fd_dev_size=", slowSize, m.options)
	if m.plugin == "iblock" {
		control = "udev_path=" + path
	}
	return func(t *testing.T) string { return lab.ServeLIO(t, lab.LIODisk{Plugin: m.plugin, Control: control}) }
}

// TestCold has srptd and each of LIO's modes serve the same store in turn.
func TestCold(t *testing.T) {
	steady(t)
	jobs := slices.DeleteFunc(slices.Clone(coldJobs), func(j coldJob) bool { return !choice.Job(j.name) })
	row := func(name string, modes []lioMode, store func(t *testing.T, device string) string) {
		if choice.Row(name) && len(jobs) > 0 {
			t.Run(name, func(t *testing.T) {
				disk := newColdDisk(t)
				disk.store = fill(t, store(t, disk.Block), slowSize)
				disk.compare(t, name, jobs, modes)
			})
		}
	}
	row("cold-block", blockModes, func(_ *testing.T, device string) string { return device })
	row("cold-file", fileModes, func(t *testing.T, device string) string {
		path := filepath.Join(ext4(t, device), "disk.img")
		lab.Write(t, path, "")
		return path
	})
}

// coldDisk is a SCSI disk with a write cache. A write with FUA takes as long as any other.
type coldDisk struct {
	lab.Disk
	store string // the device itself, or a file on it
}

func newColdDisk(t *testing.T) coldDisk {
	lab.Run(t, "modprobe", "--first-time", "scsi_debug", fmt.Sprint("dev_size_mb=", (slowSize+diskSize)/lab.MiB), fmt.Sprint("ndelay=", coldLatency.Nanoseconds()))
	t.Cleanup(func() {
		lab.Eventually(t, "scsi_debug to be unused", func() bool { return unix.DeleteModule("scsi_debug", 0) == nil })
	})
	var disk coldDisk
	lab.Eventually(t, "the scsi_debug device", func() bool {
		found, err := filepath.Glob("/sys/bus/pseudo/drivers/scsi_debug/adapter0/host*/target*/*/block/*")
		lab.Must(t, err)
		if len(found) == 0 {
			return false
		}
		disk.Block = "/dev/" + filepath.Base(found[0])
		return disk.WriteAt(make([]byte, 4096), 0) == nil
	})
	f, err := os.Open(disk.Block)
	lab.Must(t, err)
	defer f.Close()
	start := time.Now()
	lab.Must(t, f.Sync())
	if took := time.Since(start); took < coldFlush*8/10 {
		t.Fatalf("a flush took only %v", took)
	}
	return disk
}

func (d coldDisk) compare(t *testing.T, row string, jobs []coldJob, modes []lioMode) {
	ours := d.measure(t, "srptd", srptd(func(*testing.T) string { return d.store }), jobs)
	theirs := make([][]float64, len(jobs))
	for _, mode := range modes {
		for i, rate := range d.measure(t, mode.name, mode.target(d.store), jobs) {
			theirs[i] = append(theirs[i], rate)
		}
	}
	for i, j := range jobs {
		for m, mode := range modes {
			fmt.Printf("%s %s: LIO %s reaches %s IOPS\n", row, j.name, mode.name, figure.Number(theirs[i][m]))
		}
		figure.Figure{Row: row, Job: j.name, Unit: "IOPS", Value: ours[i], Peer: slices.Max(theirs[i])}.Print()
		figure.Figure{Row: row, Job: j.name + "-default", Unit: "IOPS", Value: ours[i], Peer: theirs[i][0]}.Print()
	}
}

// measure returns each job's IOPS. With O_DSYNC the host sets FUA wherever a target shows a write cache, so
// every side's writes are durable. As in pair.compare, short runs come before each job and at the end; here
// they keep to the first part of the store, which leaves the rest cold.
func (d coldDisk) measure(t *testing.T, side string, start target, jobs []coldJob) (rates []float64) {
	const warmSize = slowSize / 8
	passed := t.Run(side, func(t *testing.T) {
		host := lab.Login(t, start(t)).Disk(t, 0).Block
		d.evict(t)
		warm := []string{fmt.Sprint("--size=", warmSize)}
		cold := []string{fmt.Sprint("--offset=", warmSize), fmt.Sprint("--size=", slowSize-warmSize)}
		// The limit in time ends the modes that serve one request after another.
		args := slices.Concat(commonArgs, []string{"--sync=dsync", fmt.Sprint("--runtime=", choice.Count(10, 2))})
		for _, j := range jobs {
			args = slices.Concat(args, j.args(host, 8), warm, j.args(host, 1), cold)
		}
		read, written := d.moved(t)
		results := lab.StartFio(t, slices.Concat(args, job{"read", 4, 1, 1}.args(host, 1), warm)...).Results(t)
		for i := range jobs {
			rates = append(rates, iops(results[2*i+1]))
			read, written = read+results[2*i+1].Read.Bytes, written+results[2*i+1].Write.Bytes
		}
		if r, w := d.moved(t); r < read || w < written {
			t.Fatalf("the disk has read %d bytes and written %d, not %d and %d: a cache answered", r, w, read, written)
		}
	})
	if !passed {
		t.FailNow()
	}
	return rates
}

func (d coldDisk) evict(t *testing.T) {
	f, err := os.Open(d.store)
	lab.Must(t, err)
	defer f.Close()
	lab.Must(t, f.Sync())
	lab.Must(t, unix.Fadvise(int(f.Fd()), 0, 0, unix.FADV_DONTNEED))
}

// moved counts the bytes that the disk has read and written.
func (d coldDisk) moved(t *testing.T) (read, written int64) {
	fields := strings.Fields(d.Attribute(t, "stat"))
	_, err := fmt.Sscan(fields[2]+" "+fields[6], &read, &written)
	lab.Must(t, err)
	return read * 512, written * 512
}
