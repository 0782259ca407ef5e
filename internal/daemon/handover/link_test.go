package handover

import (
	"context"
	"errors"
	"flag"
	"io"
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/srptd/srptd/config"
	"github.com/srptd/srptd/internal/daemon/disk"
	"github.com/srptd/srptd/internal/daemon/state"
	"github.com/srptd/srptd/scsi"
)

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// receiveFrom returns a link on which data arrives, and then the end.
func receiveFrom(t *testing.T, data []byte) *Link {
	link, far, err := Pair()
	must(t, err)
	t.Cleanup(link.Close)
	go func() {
		_, _ = far.Write(data) // The reader may stop early.
		_ = far.Close()
	}()
	return link
}

func TestManyDescriptorsArriveInOrder(t *testing.T) {
	from, far, err := Pair()
	must(t, err)
	defer from.Close()
	to, err := NewLink(far)
	must(t, err)
	defer to.Close()
	var sent []int
	for size := range 2*batch + 1 {
		fd, err := unix.MemfdCreate("test", unix.MFD_CLOEXEC)
		must(t, errors.Join(err, unix.Ftruncate(fd, int64(size))))
		sent = append(sent, fd)
	}
	defer CloseAll(sent)
	go func() { _ = from.Send(t.Context(), Message{Step: StepOffer}, sent...) }()
	m, got, err := to.Receive(t.Context())
	must(t, err)
	defer CloseAll(got)
	if m.Step != StepOffer || len(got) != len(sent) {
		t.Fatalf("got %q with %d descriptors", m.Step, len(got))
	}
	for size, fd := range got {
		var st unix.Stat_t
		flags, err := unix.FcntlInt(uintptr(fd), unix.F_GETFD, 0)
		must(t, errors.Join(err, unix.Fstat(fd, &st)))
		if st.Size != int64(size) || flags&unix.FD_CLOEXEC == 0 {
			t.Fatalf("descriptor %d is file %d, with flags %#x", size, st.Size, flags)
		}
	}
}

func TestANewerFormatIsRefused(t *testing.T) {
	_, _, err := receiveFrom(t, []byte{3: Format + 1, 11: 0}).Receive(t.Context())
	if err == nil || !strings.Contains(err.Error(), "format 2") {
		t.Errorf("got %v", err)
	}
}

var record = flag.Bool("record", false, "write the messages of a new format to testdata")

const recorded = "testdata/format-1"

// Renaming a field of any type in a message would make it arrive as zero from an older release.
func TestRecordedMessagesAreRead(t *testing.T) {
	entry := config.Disk{
		Name: "a", Kind: config.StorePath, Path: "/srv/\xff.img", Size: 1, BlockSize: 512, PhysicalBlockSize: 4096, ReadOnly: true,
		Cache: config.WriteBack, Direct: config.On, KeepReservations: true,
	}
	want := []Message{
		{Step: StepOffer, Offer: &Offer{
			PID: 1, Version: "1", IDExt: 2, GUID: 3, FirstPath: "first", InUse: []string{"first"},
			Config: &config.Config{StateDir: "/state", Socket: "/socket", Metrics: ":1", Disks: []config.Disk{entry}},
			Disks: []disk.Bequest{{
				Name: "a", Online: true, BlockSize: 512, HasReservations: true, HasStore: true, Deleted: true, OpenedAs: entry,
				Identity: scsi.Identity{Vendor: "v", Model: "m", Serial: "s", NAA: []byte{1}, EUI64: []byte{2}, T10: "t"},
				Origin:   state.Store{Fingerprint: "f", Volume: "v", Path: "p", Size: 1, LogicalBlock: 512, Standing: state.Displaced},
			}},
		}},
		{Step: StepChecked, PID: 2, Version: "2"},
		{Step: StepSnapshot, Snapshot: &Snapshot{
			Target: []byte("t"), Reservations: map[string]scsi.ReservationDocument{"a": {Revision: 1, Data: []byte("d"), AfterRestart: []byte("r")}},
		}},
		{Step: StepFailed, Error: "e", Rejected: true},
	}
	if *record {
		link, far, err := Pair()
		must(t, err)
		for _, m := range want {
			must(t, link.Send(t.Context(), m))
		}
		link.Close()
		data, err := io.ReadAll(far)
		must(t, errors.Join(err, os.WriteFile(recorded, data, 0o644)))
	}
	data, err := os.ReadFile(recorded)
	must(t, err)
	link := receiveFrom(t, data)
	for _, m := range want {
		got, _, err := link.Receive(t.Context())
		if err != nil || !reflect.DeepEqual(got, m) {
			t.Errorf("got %+v, %v; want %+v", got, err, m)
		}
	}
	if _, _, err := link.Receive(t.Context()); !errors.Is(err, ErrGone) {
		t.Errorf("the end is reported as %v", err)
	}
}

func FuzzReceive(f *testing.F) {
	data, _ := os.ReadFile(recorded) // The other test misses it.
	f.Add(data)
	f.Add([]byte{3: Format, 7: 1, 11: 1, 13: 0})
	f.Fuzz(func(t *testing.T, data []byte) {
		if _, descriptors, _ := receiveFrom(t, data).Receive(context.Background()); len(descriptors) > 0 {
			t.Error("descriptors came from nowhere")
		}
	})
}

func TestAProgramThatDoesNotStartIsExplained(t *testing.T) {
	for script, want := range map[string]string{
		"echo 'libx.so.1: cannot open' >&2; exit 127":         "exit status 127: libx.so.1: cannot open",
		"echo 'srptd: unknown flag: --take-over' >&2; exit 2": "first release",
		"kill -SEGV $$": "segmentation fault",
	} {
		path := filepath.Join(t.TempDir(), "srptd")
		must(t, os.WriteFile(path, []byte("#!/bin/sh\n"+script), 0o755))
		successor, err := Program{Path: path}.Start()
		must(t, err)
		_, err = successor.Expect(t.Context(), StepChecked)
		if fate := successor.Abandon(); !errors.Is(err, ErrGone) || !strings.Contains(fate, want) {
			t.Errorf("%s: got %v and %q, want %q", script, err, fate, want)
		}
	}
	if _, err := (Program{Path: t.TempDir() + "/gone"}).Start(); !errors.Is(err, os.ErrNotExist) {
		t.Errorf("a missing program gives %v", err)
	}
}
