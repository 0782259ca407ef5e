//go:build guest

package power

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"testing"

	"github.com/srptd/srptd/internal/admin"
	"github.com/srptd/srptd/internal/host/initiator"
	"github.com/srptd/srptd/internal/testing/scsitest"
	"github.com/srptd/srptd/scsi"
	"github.com/srptd/srptd/tests/internal/rig"
	"github.com/srptd/srptd/tests/internal/workload"
	"github.com/srptd/srptd/tests/lab"
)

// modes has a disk for each way of writing.
var modes = []struct {
	writeback bool
	keys      string
}{
	{false, "direct = 'off'"},
	{false, "direct = 'on'"},
	{true, "direct = 'off'\ncache = 'writeback'"},
	{true, "direct = 'on'\ncache = 'writeback'"},
}

const (
	diskPages  = 64
	diskSize   = lab.MiB
	volumeSize = 12 * lab.MiB
)

// layouts are the things to put on a logged volume, by the order of the guest's disks.
var layouts = []string{"ext4", "raw"}

// recorder works a daemon on a logged volume, and marks the log at each promise.
type recorder struct {
	*testing.T
	history
	ctx     context.Context
	random  *rand.Rand
	volume  rig.Mapped
	daemon  *lab.Srptd
	channel *initiator.Channel
	onFiles bool
}

func record(t *testing.T) {
	for i, layout := range layouts {
		t.Run(layout, func(t *testing.T) {
			r := &recorder{T: t, ctx: t.Context(), random: rand.New(rand.NewPCG(1, uint64(i))), onFiles: layout == "ext4"}
			r.volume = rig.Map(t, "logged", fmt.Sprintf("0 %d log-writes %s /dev/vd%c", volumeSize/512, lab.RAMDisk(t, volumeSize), 'a'+i))
			r.start()
			defer r.channel.Close()
			for round := range *rounds {
				for disk := range modes {
					r.writeBatch(disk)
					r.writeBatch(disk)
					if r.onFiles {
						r.changeState(round, disk)
					}
				}
			}
			text, err := json.Marshal(r.history)
			lab.Must(t, errors.Join(err, os.WriteFile(share+"/"+layout, text, 0o644)))
		})
	}
}

func (r *recorder) start() {
	r.daemon = lab.NewSrptd(r)
	var dir string
	if r.onFiles {
		dir = rig.Ext4(r, r.volume.Path)
		r.daemon.StateDir = dir + "/state"
	}
	r.promise() // The volume is ready.
	var disks []rig.Disk
	for lun, mode := range modes {
		disk := rig.Disk{Path: dir + "/" + rig.Name(lun), Keys: fmt.Sprintf("size = %d\n%s", diskSize, mode.keys)}
		if !r.onFiles {
			disk.Path = rig.Map(r, rig.Name(lun), rig.Linear(r.volume.Path, lun*diskSize, diskSize)).Path
		}
		disks = append(disks, disk)
	}
	r.daemon.Configure(r, rig.Tables(disks...)).Start(r)
	r.channel = rig.Connect(r, r.daemon.Target(r, "dest="+lab.IPv4), initiator.Options{})
	status := rig.Status(r, r.daemon)
	shown := []*span{r.fact("guid", status.IOCGUID), r.fact("blocked", "[]")}
	for lun, disk := range status.Disks {
		lab.Must(r, r.channel.Ready(r.ctx, initiator.LUN(lun)))
		shown = append(shown, r.fact(disk.Name+" identity", identityText(disk.Serial, disk.NAA, disk.Size)),
			r.fact(disk.Name+" reservation", reservationText("", 0)), r.fact(disk.Name+" offline", "false"))
	}
	r.promise(shown...)
}

func identityText(serial, naa string, size int64) string {
	return fmt.Sprint(serial, " ", naa, " ", size)
}
func reservationText(kind string, key uint64) string { return fmt.Sprintf("%s, key %d", kind, key) }

func (r *recorder) fact(name, value string) *span {
	f := &fact{span{Sent: r.Marks}, name, value}
	r.Facts = append(r.Facts, f)
	return &f.span
}

func (r *recorder) promise(changes ...*span) {
	r.Marks++
	r.volume.Message(r, fmt.Sprint("mark ", r.Marks))
	for _, change := range changes {
		if change.Promised == 0 {
			change.Promised = r.Marks
		}
	}
}

func (r *recorder) do(disk int, request scsitest.Request) {
	r.Helper()
	_, err := workload.Do(r.ctx, r.channel, request.On(scsi.LUN(disk)))
	lab.Must(r, err)
}

// writeBatch has several writes in flight, and marks each that is promised as soon as it is.
func (r *recorder) writeBatch(disk int) {
	const slots, slotPages = 8, diskPages / 8
	durable := map[*initiator.Task]*span{}
	batch := r.random.Perm(slots)[:1+r.random.IntN(4)]
	for _, slot := range batch {
		pages, fua := 1+r.random.IntN(3), r.random.IntN(3) == 0
		extent := workload.Extent{Disk: disk, First: slot*slotPages + r.random.IntN(slotPages-pages+1), Pages: pages}
		w := &write{span{Sent: r.Marks}, extent, workload.Version(len(r.Writes) + 1)}
		if r.onFiles && r.random.IntN(8) == 0 { // A device does not promise zeros after a discard.
			w.Version, fua = workload.Zeros, false
		}
		r.Writes = append(r.Writes, w)
		command, err := workload.Start(r.ctx, r.channel, extent.Write(w.Version, fua))
		lab.Must(r, err)
		if fua || !modes[disk].writeback {
			durable[command.Task] = &w.span
		}
	}
	for range batch {
		if change := durable[r.next()]; change != nil {
			r.promise(change)
		}
	}
	if modes[disk].writeback && r.random.IntN(2) == 0 {
		r.do(disk, scsitest.SynchronizeCache())
		r.promiseAll(disk)
	}
}

// next returns the next command to end, which must succeed.
func (r *recorder) next() (task *initiator.Task) {
	for task = r.channel.Poll(); task == nil; task = r.channel.Poll() {
		r.channel.Wait(rig.Patience)
	}
	lab.Must(r, task.Result.Err())
	return task
}

func (r *recorder) promiseAll(disk int, more ...*span) {
	for _, w := range r.Writes {
		if w.Extent.Disk == disk {
			more = append(more, &w.span)
		}
	}
	r.promise(more...)
}

// changeState has the daemon replace, make or remove a state file.
func (r *recorder) changeState(round, disk int) {
	name, client := rig.Name(disk), admin.NewClient(r.daemon.Socket)
	must := func(_ admin.Report, err error) { lab.Must(r, err) }
	change := func(name, value string, act func()) {
		changed := r.fact(name, value)
		act()
		r.promise(changed)
	}
	reserve := func(kind string, key uint64, request scsitest.Request) {
		change(name+" reservation", reservationText(kind, key), func() { r.do(disk, request) })
	}
	switch key := uint64(round + 1); (round + disk) % 4 {
	case 0, 2:
		reserve("", key, workload.Persistent(scsitest.ReserveOut(scsitest.RegisterAndIgnore, 0, 0, key)))
		reserve("write exclusive", key, scsitest.ReserveOut(scsitest.Reserve, scsitest.WriteExclusive, key, 0))
		reserve("", 0, scsitest.ReserveOut(scsitest.Register, 0, key, 0))
	case 1:
		offline := r.fact(name+" offline", "true")
		must(client.Disk(r.ctx, admin.DiskRequest{Name: name, Action: admin.TakeOffline}))
		r.promiseAll(disk, offline)
		change(name+" offline", "false", func() { must(client.Disk(r.ctx, admin.DiskRequest{Name: name, Action: admin.PutOnline})) })
		lab.Must(r, r.channel.Ready(r.ctx, initiator.LUN(disk)))
	case 3:
		const stranger = "198.51.100.7"
		change("blocked", "["+stranger+"]", func() { must(client.Disconnect(r.ctx, admin.DisconnectRequest{Host: stranger, Block: true})) })
		change("blocked", "[]", func() { must(client.Unblock(r.ctx, admin.UnblockRequest{Host: stranger})) })
	}
}
