//go:build rbd

package rbd

// #include "glue.h"
import "C"

import (
	"encoding/binary"
	"errors"
	"fmt"
	"syscall"
)

// ErrMoved is matched by the errors of CheckName for a name that no longer leads to the open image.
var ErrMoved = errors.New("the name no longer leads to the image that is being served")

// CheckName finds out whether the image has been renamed, put in the trash or removed
// since it was opened. librbd goes by the image's ID, so requests do not notice.
// It blocks while the cluster does not answer.
func (s *Store) CheckName() error {
	pool, named := C.rados_ioctx_get_id(s.client.io), C.rados_pool_lookup(s.client.cluster, text(s.opts.Pool))
	if named < 0 && named != -C.int64_t(syscall.ENOENT) {
		return s.explain(fmt.Errorf("looking up its pool: %w", syscall.Errno(-named)))
	}
	if named != pool {
		return s.explain(fmt.Errorf("%w, since its pool was renamed or removed; `ceph osd pool ls detail` shows whether pool %d is still there",
			ErrMoved, pool))
	}
	id, err := s.idByName()
	if id == s.id {
		return nil
	}
	if err != nil && !errors.Is(err, syscall.ENOENT) {
		return s.explain(fmt.Errorf("looking up its name: %w", err))
	}
	// Nothing can be put back under a name that another image has.
	first := ""
	if err == nil {
		first = "rename the other image that has the name, and "
	}
	var entry C.rbd_trash_image_info_t
	if C.rbd_trash_get(s.client.io, text(s.id), &entry) == 0 {
		C.rbd_trash_get_cleanup(&entry)
		return s.explain(fmt.Errorf("%w, which is in the trash; before that is purged, %srun `rbd trash restore %s`",
			ErrMoved, first, word(s.opts.poolSpec()+"/"+s.id)))
	}
	name, err := s.nameByID()
	switch {
	case errors.Is(err, syscall.ENOENT):
		return s.explain(fmt.Errorf("%w, which has been removed; look for a copy with `rbd ls %s`", ErrMoved, word(s.opts.poolSpec())))
	case err != nil:
		return s.explain(fmt.Errorf("%w: %w", ErrMoved, err))
	}
	return s.explain(fmt.Errorf("%w, which was renamed; put the new name in every gateway's configuration, or %srun `rbd rename %s %s`",
		ErrMoved, first, word(s.opts.poolSpec()+"/"+name), word(s.opts.spec())))
}

// idByName and nameByID ask the OSDs what librbd asks when it opens an image. It has no call for that alone.
func (s *Store) idByName() (string, error) { return s.lookUp("rbd_id."+s.opts.Image, "get_id", nil) }

func (s *Store) nameByID() (string, error) {
	return s.lookUp("rbd_directory", "dir_get_name", append(binary.LittleEndian.AppendUint32(nil, uint32(len(s.id))), s.id...))
}

// lookUp calls a method of Ceph's class "rbd" that returns a string. Ceph puts a 32-bit length before each string.
func (s *Store) lookUp(object, method string, argument []byte) (string, error) {
	const lengthSize = 4
	reply := make([]byte, 8192)
	n := C.rados_exec(s.client.io, text(object), text("rbd"), text(method), bytesOf(argument), C.size_t(len(argument)), bytesOf(reply), C.size_t(len(reply)))
	if err := errorOf(n); err != nil {
		return "", err
	}
	return string(reply[min(lengthSize, n):n]), nil
}
