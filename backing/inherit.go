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
// it was. The descriptor stays the caller's, so a failure loses nothing.
func Inherit(fd int, path string, opts Options) (Store, error) {
	var st unix.Stat_t
	flags, err := unix.FcntlInt(uintptr(fd), unix.F_GETFL, 0)
	if err == nil {
		err = unix.Fstat(fd, &st)
	}
	if err == nil {
		fd, err = duplicate(fd)
	}
	if err != nil {
		return nil, openError(path, err)
	}
	opts.ReadOnly = flags&unix.O_ACCMODE == unix.O_RDONLY
	f := newFile(path, fd, opts)
	f.disowned = true // A failure must leave the locks to the caller's descriptor.
	if err := f.ready(st.Mode&unix.S_IFMT == unix.S_IFBLK, opts); err != nil {
		return nil, err
	}
	f.disowned = false
	return f, nil
}

func duplicate(fd int) (int, error) { return unix.FcntlInt(uintptr(fd), unix.F_DUPFD_CLOEXEC, 0) }

// InheritRAM is Inherit for a store that NewRAM has returned for that size.
func InheritRAM(fd int, size int64) (Store, error) {
	var memory *ram.Memory
	fd, err := duplicate(fd)
	if err == nil {
		memory, err = ram.Map(fd, sys.RoundDown(size, sys.Sector))
	}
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
