package claim

import "golang.org/x/sys/unix"

// qemuByte is a byte of an image whose shared lock has a meaning to QEMU
// (block/file-posix.c). Each user locks one byte for each thing that it does, and
// another for each that it forbids others. Then it checks that nobody holds the opposite bytes.
type qemuByte int64

const (
	reads, forbidsReads     qemuByte = 100, 200
	writes, forbidsWrites   qemuByte = 101, 201
	resizes, forbidsResizes qemuByte = 103, 203
)

// lockForQEMU says to QEMU what a virtual machine would, and heeds what QEMU has said.
func lockForQEMU(fd int, readOnly bool) error {
	var volume unix.Statfs_t
	if err := unix.Fstatfs(fd, &volume); err != nil {
		return err
	}
	// An SMB server enforces byte locks, so ours would fail our own writes to the
	// first block. There the flock covers these bytes.
	if magic := uint32(volume.Type); magic == unix.CIFS_SUPER_MAGIC || magic == unix.SMB2_SUPER_MAGIC {
		return nil
	}
	ours, opposite := []qemuByte{reads, forbidsWrites, forbidsResizes}, []qemuByte{forbidsReads, writes, resizes}
	if !readOnly {
		ours, opposite = append(ours, writes, resizes), append(opposite, forbidsWrites, forbidsResizes)
	}
	for _, b := range ours {
		if err := lockCall(fd, unix.F_OFD_SETLK, &unix.Flock_t{Type: unix.F_RDLCK, Start: int64(b), Len: 1}); err != nil {
			return lockError(err)
		}
	}
	for _, b := range opposite {
		holder := unix.Flock_t{Type: unix.F_WRLCK, Start: int64(b), Len: 1}
		if err := lockCall(fd, unix.F_OFD_GETLK, &holder); err != nil {
			return lockError(err)
		}
		// A shared lock on every byte is how another reader's flock looks on NFS.
		otherReader := holder.Type == unix.F_RDLCK && holder.Start == 0 && holder.Len == 0
		if holder.Type != unix.F_UNLCK && (!readOnly || !otherReader) {
			return ErrLocked
		}
	}
	return nil
}
