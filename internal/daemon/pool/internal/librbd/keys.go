//go:build rbd

package librbd

/*
#include <stdlib.h>
#include <rados/librados.h>

static int read_key(rados_ioctx_t io, const char *object, const char *key, rados_omap_iter_t *found) {
	int result = 0;
	rados_read_op_t op = rados_create_read_op();
	rados_read_op_omap_get_vals_by_keys(op, &key, 1, found, &result);
	int rc = rados_read_op_operate(op, io, object, 0);
	rados_release_read_op(op);
	return rc < 0 ? rc : result;
}

static int read_keys(rados_ioctx_t io, const char *object, const char *after, rados_omap_iter_t *found, unsigned char *more) {
	int result = 0;
	rados_read_op_t op = rados_create_read_op();
	rados_read_op_omap_get_vals2(op, after, "", 1024, found, more, &result);
	int rc = rados_read_op_operate(op, io, object, 0);
	rados_release_read_op(op);
	return rc < 0 ? rc : result;
}

static void replace_key(rados_write_op_t op, const char *key, const char *value, size_t length) {
	if (length == 0)
		rados_write_op_omap_rm_keys(op, &key, 1);
	else
		rados_write_op_omap_set(op, &key, &value, &length, 1);
}
*/
import "C"

import (
	"errors"
	"syscall"
	"unsafe"
)

// These treat a RADOS object as a table of keys with some attributes. An object that does
// not exist is an empty table, and an empty value is the same as none.

// Key returns the value of one key.
func (p *Pool) Key(object, key string) ([]byte, error) {
	var found C.rados_omap_iter_t
	result := C.read_key(p.io, text(object), text(key), &found)
	values := map[string][]byte{}
	_, err := collectKeys(found, result, values)
	return values[key], err
}

// Keys returns the whole table. A large one is read in parts, which are not of one instant.
func (p *Pool) Keys(object string) (values map[string][]byte, err error) {
	values = map[string][]byte{}
	for last := ""; ; {
		var found C.rados_omap_iter_t
		var more C.uchar
		result := C.read_keys(p.io, text(object), text(last), &found, &more)
		last, err = collectKeys(found, result, values)
		if err != nil || more == 0 || last == "" {
			return values, err
		}
	}
}

// collectKeys frees the iterator, and returns its last key.
func collectKeys(found C.rados_omap_iter_t, result C.int, into map[string][]byte) (last string, err error) {
	defer C.rados_omap_get_end(found)
	if result == -C.int(syscall.ENOENT) {
		return "", nil
	}
	for err = errorOf(result); err == nil; {
		var key, value *C.char
		var length C.size_t
		err = errorOf(C.rados_omap_get_next(found, &key, &value, &length))
		if err != nil || key == nil {
			break
		}
		last = C.GoString(key)
		into[last] = C.GoBytes(unsafe.Pointer(value), C.int(length))
	}
	return last, err
}

// SwapKey replaces a key's value and sets an attribute, if the key still has the old value. It reports whether it did.
func (p *Pool) SwapKey(object, key string, old, value []byte, attribute, to string) (bool, error) {
	err := p.write(object, attribute, to, func(op C.rados_write_op_t) {
		C.rados_write_op_omap_cmp(op, text(key), C.LIBRADOS_CMPXATTR_OP_EQ, text(string(old)), C.size_t(len(old)), nil)
		C.replace_key(op, text(key), bytesOf(value), C.size_t(len(value)))
	})
	if errors.Is(err, syscall.ECANCELED) {
		return false, nil
	}
	return err == nil, err
}

// SetAttribute sets one that Attribute can read.
func (p *Pool) SetAttribute(object, attribute, to string) error {
	return p.write(object, attribute, to, func(C.rados_write_op_t) {})
}

// write also works in a full pool, where disks must still be mapped and deleted.
func (p *Pool) write(object, attribute, to string, add func(C.rados_write_op_t)) error {
	op := C.rados_create_write_op()
	defer C.rados_release_write_op(op)
	C.rados_write_op_create(op, C.LIBRADOS_CREATE_IDEMPOTENT, nil)
	add(op)
	C.rados_write_op_setxattr(op, text(attribute), text(to), C.size_t(len(to)))
	return errorOf(C.rados_write_op_operate(op, p.io, text(object), nil, C.LIBRADOS_OPERATION_FULL_FORCE))
}

// Attribute returns one of at most 256 bytes, or "" if it is not set.
func (p *Pool) Attribute(object, attribute string) (string, error) {
	value := make([]byte, 256)
	n := C.rados_getxattr(p.io, text(object), text(attribute), bytesOf(value), C.size_t(len(value)))
	if n == -C.int(syscall.ENODATA) || n == -C.int(syscall.ENOENT) {
		return "", nil
	}
	return string(value[:max(n, 0)]), errorOf(n)
}
