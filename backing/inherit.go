package backing

import (
	"fmt"

	"golang.org/x/sys/unix"

	"github.com/srptd/srptd/backing/internal/ram"
	"github.com/srptd/srptd/backing/internal/sys"
)

// Transferable is a store that another process can go on with, given its descriptor. Its locks
// belong to that descriptor, so no third program can get in between. The stores of Open and
// NewRAM are Transferable.
type Transferable interface {
	// Descriptor is valid until Close, and stays the store's.
	Descriptor() int
	// Disown makes Close leave the store to the other process: it neither flushes, unlocks nor frees it.
	Disown()
}

// Inherit returns the store on the Descriptor of one that Open has returned, in any process. No
// request may be in flight there, or follow. The path is for messages, and opts.Direct must be as
// it was. Inherit takes the descriptor over, and closes it if it fails.
func Inherit(fd int, path string, opts Options) (Store, error) {
	var st unix.Stat_t
	flags, err := unix.FcntlInt(uintptr(fd), unix.F_GETFL, 0)
	if err == nil {
		err = unix.Fstat(fd, &st)
	}
	if err != nil {
		_ = unix.Close(fd)
		return nil, openError(path, err)
	}
	opts.ReadOnly = flags&unix.O_ACCMODE == unix.O_RDONLY
	return storeOn(fd, path, st.Mode&unix.S_IFMT == unix.S_IFBLK, opts)
}

// InheritRAM is Inherit for a store that NewRAM has returned for that size.
func InheritRAM(fd int, size int64) (Store, error) {
	memory, err := ram.Map(fd, sys.RoundDown(size, sys.Sector))
	if err != nil {
		return nil, fmt.Errorf("map a RAM disk of %d bytes: %w", size, err)
	}
	return ramStoreOn(memory), nil
}

func (f *file) Descriptor() int { return f.fd }

func (f *file) Disown() {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.disowned = true
}

func (s *ramStore) Descriptor() int { return s.memory.Descriptor() }
func (s *ramStore) Disown()         { s.memory.Disown() }
