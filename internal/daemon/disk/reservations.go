package disk

import (
	"cmp"
	"fmt"

	"github.com/sirupsen/logrus"

	"github.com/srptd/srptd/internal/admin"
	"github.com/srptd/srptd/internal/daemon/state"
	"github.com/srptd/srptd/scsi"
)

// badReservationsError is for a reservation file that the device server cannot understand.
type badReservationsError struct{ error }

// loadReservations reads the saved reservations, once: from then on the disk's
// own are the truth. A disk is never served without them.
func (d *Disk) loadReservations() error {
	if d.reservations != nil {
		return nil
	}
	file := d.env.Dir.Reservations(d.key)
	store, err := readReservations(file)
	if err == nil && d.env.Pair != nil {
		store, err = d.env.Pair.Reservations(d.name, store.Load().Data, file.Save)
	}
	if err == nil {
		err = d.inheritReservations(store)
	}
	if err == nil {
		d.reservations = store
	}
	return err
}

func readReservations(file *state.Reservations) (scsi.ReservationStore, error) {
	document, err := file.Load()
	if err != nil {
		return nil, err
	}
	save := func(document []byte) error {
		if document == nil {
			return file.Clear()
		}
		return file.Save(document)
	}
	store, err := scsi.NewLocalReservations(func() ([]byte, error) { return document, nil }, save)
	if err != nil {
		return nil, badReservationsError{fmt.Errorf("%s: %w; restore the file from a backup, or move it away to start with no reservations, which lets fenced hosts write again", file.Path(), err)}
	}
	return store, nil
}

// keepReservations saves also those that no host has asked to be saved. It needs nothing of the
// store, which may hang. The first change after the next start drops them from the file again.
func (d *Disk) keepReservations() {
	held, shown := d.unit.Reservations(), d.view.Load()
	store := shown.unit.Reservations
	if d.disowned.Load() || d.env.Pair != nil || store == nil || shown.provider.Traits().Shared || held.Persistent || len(held.Registrations) == 0 {
		return
	}
	doc := store.Load()
	kept, err := doc.Kept()
	if err == nil {
		doc.AfterRestart = kept
		err = replaceDocument(store, doc.Revision, &doc)
	}
	if err != nil {
		d.log.WithFields(logrus.Fields{"reservation": held.Type, "registrations": len(held.Registrations), "reason": err.Error()}).
			Warn("reservations dropped, since they could not be saved; fenced hosts can write after the next start")
	}
}

func replaceDocument(store scsi.ReservationStore, revision uint64, next *scsi.ReservationDocument) error {
	result := make(chan error, 1)
	store.CompareAndSet(revision, next, func(_ scsi.ReservationDocument, err error) { result <- err })
	return <-result
}

func (d *Disk) clearReservations() error {
	if d.reservations == nil {
		return fmt.Errorf("its reservations have not been read: %s", d.Status().Problem)
	}
	result := make(chan error, 1)
	d.unit.ClearReservations(func(err error) { result <- err })
	return <-result
}

// DescribeReservations adds a unit's reservations to its status.
func DescribeReservations(unit *scsi.Disk, status *admin.Disk) {
	held := unit.Reservations()
	status.Reservation = held.Type
	status.Registrations = []admin.Registration{}
	for _, r := range held.Registrations {
		status.Registrations = append(status.Registrations, registration(r.Nexus, fmt.Sprintf("%#x", r.Key), r.Holder))
	}
	if held.ReservedBy != nil {
		status.Reservation = cmp.Or(held.Type, "RESERVE")
		status.Registrations = append(status.Registrations, registration(*held.ReservedBy, "", true))
	}
}

func registration(nexus scsi.NexusID, key string, holder bool) admin.Registration {
	const transportIDHeader = 8
	initiator := fmt.Sprintf("0x%x", nexus.Initiator[min(transportIDHeader, len(nexus.Initiator)):])
	if nexus.Origin != "" {
		initiator += "@" + nexus.Origin
	}
	return admin.Registration{Initiator: initiator, TargetPort: int(nexus.Port), Key: key, Holder: holder}
}
