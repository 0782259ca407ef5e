//go:build guest

package conformance

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"

	"github.com/srptd/srptd/tests/lab"
)

// errConflict is how Linux reports RESERVATION CONFLICT.
const errConflict = syscall.EBADE

// persist runs sg_persist, after taking any unit attentions that would fail it.
func persist(t *testing.T, disk lab.Disk, args string) string {
	t.Helper()
	const unitAttention = 6 // the exit status of sg3_utils
	for range 4 {
		output, status := lab.Try(t, "sg_persist", append(strings.Fields("--no-inquiry "+args), disk.Generic)...)
		if status == 0 {
			return output
		}
		if status != unitAttention {
			t.Fatalf("sg_persist %s: status %d: %s", args, status, output)
		}
	}
	t.Fatalf("sg_persist %s meets only unit attentions", args)
	return ""
}

// slowDevice returns a device on image whose writes take a second to land.
func slowDevice(t *testing.T, image string, size int64) string {
	t.Helper()
	loop := lab.Loop(t, image)
	lab.LoadModule(t, "dm_delay")
	table := fmt.Sprintf("0 %d delay %[2]s 0 0 %[2]s 0 1000 %[2]s 0 0", size/512, loop)
	return mapped(t, "slow", "--table="+table)
}

// mapped makes a device-mapper device. The table is a file or a --table flag.
func mapped(t *testing.T, name, table string) string {
	t.Helper()
	lab.LoadModule(t, "dm_mod")
	lab.Run(t, "dmsetup", "create", name, "--noudevsync", table)
	t.Cleanup(func() { lab.Run(t, "dmsetup", "remove", name, "--noudevsync", "--retry") })
	return "/dev/" + lab.Run(t, "dmsetup", "info", "--columns", "--noheadings", "-o", "blkdevname", name)
}

// writeUntilRefused keeps writing a block, with new contents each time.
func writeUntilRefused(disk lab.Disk, index int, written *atomic.Int64) error {
	block := make([]byte, 4096)
	for count := uint64(1); ; count++ {
		binary.BigEndian.PutUint64(block, count)
		if err := disk.WriteAt(block, int64(2*index*len(block))); err != nil {
			return err
		}
		written.Add(1)
	}
}

// The store is slow, so that the fenced host has writes in it that would land
// well after a PREEMPT AND ABORT that did not wait for them.
func TestPreemptFencesAWritingHost(t *testing.T) {
	const size, writers = 4 * lab.MiB, 4
	image := lab.Image(t, size)
	daemon := lab.Serve(t, "--allow", "any", slowDevice(t, image, size))
	a, b := twoPaths(t, daemon)
	survivor, victim := a.Disk(t, 0), b.Disk(t, 0)
	persist(t, survivor, "--out --register --param-sark=a")
	persist(t, victim, "--out --register --param-sark=b")
	persist(t, victim, "--out --reserve --param-rk=b --prout-type=5")

	var written, refused atomic.Int64
	var hosts sync.WaitGroup
	for i := range writers {
		hosts.Go(func() {
			if err := writeUntilRefused(victim, i, &written); !errors.Is(err, errConflict) {
				t.Errorf("a write failed with %v, want a reservation conflict", err)
			}
			refused.Add(1)
		})
	}
	lab.Eventually(t, "the first writes", func() bool { return written.Load() >= writers || refused.Load() > 0 })
	if refused.Load() > 0 {
		t.Fatal("the reservation's holder cannot write")
	}
	persist(t, survivor, "--out --preempt-abort --param-rk=a --param-sark=b --prout-type=5")
	fenced := contents(t, image)
	lab.Eventually(t, "every writer to be refused", func() bool { return refused.Load() == writers })
	hosts.Wait()

	lab.Contains(t, persist(t, survivor, "--in --read-reservation"), "Key=0xa", "Write Exclusive, registrants only")
	last := bytes.Repeat([]byte{1}, 4096)
	lab.Must(t, survivor.WriteAt(last, int64(size-len(last))))
	copy(fenced[size-len(last):], last)
	a.Logout(t)
	b.Logout(t)
	daemon.Stop(t)
	if !bytes.Equal(contents(t, image), fenced) {
		t.Fatal("a write of the fenced host landed after PREEMPT AND ABORT")
	}
}

func TestOnlyAPTPLSurvivesARestart(t *testing.T) {
	dir := t.TempDir()
	daemon := lab.Serve(t, "--allow", "any", "--size", "4MiB", filepath.Join(dir, "kept"), filepath.Join(dir, "lost"))
	before := daemon.Login(t, "initiator_ext=a")
	for lun, flag := range []string{"--param-aptpl", ""} {
		persist(t, before.Disk(t, lun), "--out --register --param-sark=a "+flag)
		persist(t, before.Disk(t, lun), "--out --reserve --param-rk=a --prout-type=1")
	}
	before.Logout(t)
	daemon.Kill(t)

	holder, other := twoPaths(t, daemon.Start(t))
	lab.Contains(t, persist(t, other.Disk(t, 0), "--in --read-full-status"), "Key=0xa", "Reservation holder", "Write Exclusive", "RDMA initiator port")
	lab.Contains(t, persist(t, other.Disk(t, 1), "--in --read-keys"), "NO registered reservation keys")
	block := make([]byte, 4096)
	if err := other.Disk(t, 0).WriteAt(block, 0); !errors.Is(err, errConflict) {
		t.Errorf("another host's write: %v, want a reservation conflict", err)
	}
	lab.Must(t, holder.Disk(t, 0).WriteAt(block, 0))
	lab.Must(t, other.Disk(t, 1).WriteAt(block, 0))
}
