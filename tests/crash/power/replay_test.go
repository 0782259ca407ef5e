//go:build guest

package power

import (
	"context"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/srptd/srptd/internal/daemon/state"
	"github.com/srptd/srptd/scsi"
	"github.com/srptd/srptd/tests/guest"
	"github.com/srptd/srptd/tests/internal/rig"
	"github.com/srptd/srptd/tests/internal/workload"
	"github.com/srptd/srptd/tests/lab"
)

func TestReplayToEveryFlush(t *testing.T) {
	if role(t, record) {
		return
	}
	config := guestConfig(t, fmt.Sprint("-rounds=", *rounds))
	for range layouts {
		config.Disks = append(config.Disks, blankImage(t, 4*lab.GiB))
	}
	ctx, cancel := context.WithTimeout(t.Context(), 10*time.Minute+time.Duration(*rounds)*20*time.Second)
	defer cancel()
	if status, err := guest.Run(ctx, config); status != 0 || err != nil {
		t.Fatalf("the recording ended with status %d: %v", status, err)
	}
	for i, layout := range layouts {
		t.Run(layout, func(t *testing.T) {
			var past history
			text, err := os.ReadFile(filepath.Join(config.Share, layout))
			lab.Must(t, errors.Join(err, json.Unmarshal(text, &past)))
			checkLog(t, config.Disks[i], &past, map[string]checker{"ext4": checkFileSystem, "raw": checkDevices}[layout])
		})
	}
}

// A checker judges what a power cut after so many marks left of the volume.
type checker func(image []byte, past *history, marks int) error

func checkLog(t *testing.T, path string, past *history, check checker) {
	log, err := os.Open(path)
	lab.Must(t, err)
	defer log.Close()
	image, points, seen := make([]byte, volumeSize), 0, 0
	lab.Must(t, replay(log, image, func(marks int) {
		seen = marks
		if marks == 0 { // The volume is still being made.
			return
		}
		points++
		if err := check(image, past, marks); err != nil {
			t.Fatalf("crash point %d, after mark %d: %v", points, marks, err)
		}
	}))
	if seen < past.Marks || points < *rounds*len(modes) {
		t.Errorf("the log has %d of %d marks, and %d crash points", seen, past.Marks, points)
	}
	t.Logf("%d crash points, %d writes, %d promises", points, len(past.Writes), past.Marks)
}

func checkDisk(book *workload.Book, disk int, data []byte) error {
	return book.Check(workload.Extent{Disk: disk, Pages: diskPages}, data[:diskPages*workload.PageSize])
}

func checkDevices(image []byte, past *history, marks int) (err error) {
	book := past.book(marks)
	for disk := range modes {
		err = errors.Join(err, checkDisk(book, disk, image[disk*diskSize:]))
	}
	return err
}

func checkFileSystem(image []byte, past *history, marks int) error {
	dir, err := os.MkdirTemp("/dev/shm", "replay")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)
	if err := recoverFiles(image, dir); err != nil {
		return err
	}
	book := past.book(marks)
	for disk := range modes {
		data, err := os.ReadFile(filepath.Join(dir, rig.Name(disk)))
		const shownToHosts = 2 // the mark
		if marks < shownToHosts && (len(data) == 0 || errors.Is(err, fs.ErrNotExist)) {
			continue
		}
		if len(data) != diskSize {
			return errors.Join(fmt.Errorf("lost write: disk %d has %d bytes", disk, len(data)), err)
		}
		if err := checkDisk(book, disk, data); err != nil {
			return err
		}
	}
	facts, err := readState(filepath.Join(dir, "state"))
	if err != nil {
		return fmt.Errorf("torn state: %w", err)
	}
	return past.checkFacts(marks, facts)
}

// recoverFiles replays the journal, as a mount would, and copies the files out.
func recoverFiles(image []byte, dir string) error {
	volume := filepath.Join(dir, "volume")
	if err := os.WriteFile(volume, image, 0o600); err != nil {
		return err
	}
	for _, command := range [][]string{{"e2fsck", "-p", "-E", "journal_only", volume}, {"debugfs", "-R", "rdump / " + dir, volume}} {
		if out, err := tool(command[0], command[1:]...).CombinedOutput(); err != nil {
			return fmt.Errorf("%s: %w\n%s", command[0], err, out)
		}
	}
	return nil
}

// readState reads the state directory with the daemon's own code.
func readState(path string) (map[string]string, error) {
	dir, err := state.Open(path)
	if err != nil {
		return nil, err
	}
	defer dir.Close()
	guid, guidErr := dir.TargetGUID()
	blocked, blockedErr := dir.Blocked()
	_, portsErr := dir.PortID(1, 1)
	err = errors.Join(guidErr, blockedErr, portsErr)
	facts := map[string]string{"guid": fmt.Sprintf("%016x", guid), "blocked": fmt.Sprint(blocked)}
	for lun := range modes {
		name := rig.Name(lun)
		disk, _, diskErr := dir.Lookup(state.NameKey(name))
		reservation, reservationErr := readReservation(dir.Reservations(state.NameKey(name)))
		err = errors.Join(err, diskErr, reservationErr)
		facts[name+" identity"] = identityText(disk.Serial, hex.EncodeToString(disk.NAA), disk.Store.Size)
		facts[name+" offline"], facts[name+" reservation"] = fmt.Sprint(disk.Offline), reservation
	}
	return facts, err
}

func readReservation(file *state.Reservations) (string, error) {
	store, err := scsi.NewLocalReservations(file.Load, file.Save)
	if err != nil {
		return "", err
	}
	disk, err := scsi.NewServer().NewDisk("disk", scsi.DiskConfig{
		Identity: scsi.Identity{Vendor: "V", Model: "M", Serial: "S"}, BlockSize: 512, Reservations: store,
	})
	if err != nil {
		return "", err
	}
	held, key := disk.Reservations(), uint64(0)
	for _, registration := range held.Registrations {
		key += registration.Key
	}
	return reservationText(held.Type, key), nil
}
