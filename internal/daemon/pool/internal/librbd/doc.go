// Package librbd is the glue to the calls of librados and librbd that manage images.
// It builds with the tag "rbd". Ceph's errors come back as a syscall.Errno.
package librbd
