package disk

import (
	"fmt"

	"github.com/srptd/srptd/backing"
	"github.com/srptd/srptd/config"
)

// checkAtomic says why a store cannot give hosts the atomic writes that an entry asks for, if it asks for any.
func checkAtomic(entry config.Disk, blockSize int, info backing.Info) error {
	size, least := entry.AtomicWriteSize, max(info.AtomicMin, blockSize)
	switch {
	case size == 0 || entry.ReadOnly || info.ReadOnly:
	case !info.Features.Has(backing.CanWriteAtomic):
		return fmt.Errorf("atomic_write_size is %s, but the store has no atomic writes; they need direct I/O, and a device and a kernel that promise them", config.Size(size))
	case size < least || size > info.AtomicMax:
		return fmt.Errorf("atomic_write_size is %s, but the store's atomic writes are from %s to %s", config.Size(size), config.Size(least), config.Size(info.AtomicMax))
	}
	return nil
}
