// Package pools runs one suite on every kind of pool, with the real tools, and reads and
// writes the volumes through the stores that srptd serves. Directories, LVM and ZFS need
// a guest. Ceph needs the build tag rbd, and runs with or without one.
package pools
