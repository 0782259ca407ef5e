//go:build guest

// Package iscsi runs libiscsi's SCSI tests against the scsi package over loopback,
// where the tool can log in as a second initiator and send resets.
package iscsi

import (
	"path/filepath"
	"testing"

	"github.com/srptd/srptd/backing"
	"github.com/srptd/srptd/internal/testing/scsitest"
	"github.com/srptd/srptd/scsi"
	"github.com/srptd/srptd/tests/internal/testcu"
	"github.com/srptd/srptd/tests/iscsi/internal/frontend"
)

// serve returns two paths, on different lanes, to a disk on store.
func serve(t *testing.T, store backing.Store, readOnly bool) []string {
	t.Helper()
	return serveIn(t, scsi.Fixed, store, readOnly)
}

func serveIn(t *testing.T, drive scsi.Drive, store backing.Store, readOnly bool) []string {
	t.Helper()
	target := scsitest.New(t, scsitest.Options{Lanes: 2, Threads: true})
	cfg := scsitest.Config("disk", target.Own(store))
	cfg.ReadOnly, cfg.Writeback, cfg.Thresholds, cfg.Drive = readOnly, true, true, drive
	server, err := frontend.Listen(t.Context(), target, scsitest.LUNs(target.Disk("disk", cfg)))
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		if err := server.Close(); err != nil {
			t.Error(err)
		}
	})
	return server.URLs(0)
}

func file(t *testing.T) backing.Store {
	t.Helper()
	store, err := backing.Open(filepath.Join(t.TempDir(), "disk"), backing.Options{CreateSize: testcu.DiskSize})
	if err != nil {
		t.Fatal(err)
	}
	return store
}

func TestLibiscsi(t *testing.T) {
	ram, err := backing.NewRAM(testcu.DiskSize)
	if err != nil {
		t.Fatal(err)
	}
	testcu.Run(t, "SCSI", serve(t, ram, false)...).
		With(testcu.Run(t, testcu.PhysicalBlockTests, serve(t, file(t), false)...)).
		With(testcu.Run(t, "SCSI.ReadOnly", serve(t, file(t), true)...)).
		With(testcu.Run(t, testcu.RemovableTests, serveIn(t, scsi.Removable, file(t), false)[0])).
		Check(t, testcu.Expectation{AtLeast: 196, List: "testdata/passing.txt"})
}
