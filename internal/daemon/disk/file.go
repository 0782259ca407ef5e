package disk

// FileID tells a regular file from all others on the machine.
type FileID struct{ Device, Inode uint64 }

// Filer is a Provider whose store may be a regular file.
type Filer interface {
	// File describes the open store. It is called under the disk's lock.
	File() (id FileID, regular bool)
}

// File is a regular file that a disk serves.
type File struct {
	FileID
	Path     string
	Size     int64
	ReadOnly bool
}

// File returns the file that the disk serves, if it is online and has one.
func (d *Disk) File() (File, bool) {
	v := d.view.Load()
	return File{FileID: v.file, Path: v.openedAs.Path, Size: v.size, ReadOnly: v.readOnly}, v.file != FileID{}
}

// openFile is zero unless the open store is a regular file.
func (d *Disk) openFile() FileID {
	if filer, ok := d.provider.(Filer); ok {
		if id, regular := filer.File(); regular {
			return id
		}
	}
	return FileID{}
}

// hasKnownSpace reports whether the open store takes its blocks from a place that srptd measures.
func (d *Disk) hasKnownSpace() bool {
	return d.openFile() != FileID{} || d.env.InPool != nil && d.env.InPool(d.openedAs.Path)
}

// Path returns where the disk is served from, or is to be.
func (d *Disk) Path() string { return d.wanted().Path }
