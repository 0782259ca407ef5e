//go:build rbd

package librbd

/*
#cgo LDFLAGS: -lrbd -lrados
#include <stdlib.h>
#include <rbd/librbd.h>

// shared_options are for an image that several gateways can write, whatever the cluster's defaults are.
static rbd_image_options_t shared_options(void) {
	rbd_image_options_t options;
	rbd_image_options_create(&options);
	rbd_image_options_set_uint64(options, RBD_IMAGE_OPTION_FORMAT, 2);
	rbd_image_options_set_uint64(options, RBD_IMAGE_OPTION_FEATURES, RBD_FEATURE_LAYERING);
	rbd_image_options_set_uint64(options, RBD_IMAGE_OPTION_CLONE_FORMAT, 2);
	return options;
}

static int create(rados_ioctx_t io, const char *name, uint64_t size) {
	rbd_image_options_t options = shared_options();
	rbd_image_options_unset(options, RBD_IMAGE_OPTION_CLONE_FORMAT);
	int rc = rbd_create4(io, name, size, options);
	rbd_image_options_destroy(options);
	return rc;
}

static int clone_snapshot(rados_ioctx_t io, const char *parent, const char *snapshot, const char *name) {
	rbd_image_options_t options = shared_options();
	int rc = rbd_clone3(io, parent, snapshot, io, name, options);
	rbd_image_options_destroy(options);
	return rc;
}

static int ask(rados_t cluster, const char *json, char **out, size_t *length) {
	return rados_mon_command(cluster, &json, 1, NULL, 0, out, length, NULL, NULL);
}
*/
import "C"

import (
	"errors"
	"fmt"
	"syscall"
	"unsafe"
)

// text gives C a string for the length of one call.
func text(s string) *C.char { return bytesOf(append([]byte(s), 0)) }

func bytesOf(b []byte) *C.char { return (*C.char)(unsafe.Pointer(unsafe.SliceData(b))) }

func errorOf(result C.int) error {
	if result < 0 {
		return syscall.Errno(-result)
	}
	return nil
}

// list calls a function that fills an array, and that asks for more room with ERANGE.
func list[T any](fill func(first *T, count *C.size_t) C.int) ([]T, error) {
	for count := C.size_t(16); ; count += 16 {
		items := make([]T, count)
		err := errorOf(fill(&items[0], &count))
		if err == nil {
			return items[:count], nil
		}
		if !errors.Is(err, syscall.ERANGE) {
			return nil, err
		}
	}
}

// Login says how to reach a pool.
type Login struct {
	Config, User, Pool, Namespace string
	Settings                      map[string]string // override the configuration file
}

// Pool is a connection to one pool. It is safe for concurrent use.
type Pool struct {
	cluster C.rados_t
	io      C.rados_ioctx_t
}

// Connect returns a pool that the caller must close.
func Connect(login Login) (*Pool, error) {
	var cluster C.rados_t
	if err := errorOf(C.rados_create(&cluster, text(login.User))); err != nil {
		return nil, fmt.Errorf("start a Ceph client: %w", err)
	}
	io, err := logIn(cluster, login)
	if err != nil {
		C.rados_shutdown(cluster)
		return nil, err
	}
	return &Pool{cluster, io}, nil
}

func logIn(cluster C.rados_t, login Login) (io C.rados_ioctx_t, _ error) {
	for key, value := range login.Settings {
		if err := errorOf(C.rados_conf_set(cluster, text(key), text(value))); err != nil {
			return nil, fmt.Errorf("set Ceph's %s: %w", key, err)
		}
	}
	if err := errorOf(C.rados_conf_read_file(cluster, text(login.Config))); err != nil {
		return nil, fmt.Errorf("read Ceph's configuration %q: %w", login.Config, err)
	}
	if err := errorOf(C.rados_connect(cluster)); err != nil {
		return nil, fmt.Errorf("log in to Ceph as client.%s, by %q: %w", login.User, login.Config, err)
	}
	if err := errorOf(C.rados_ioctx_create(cluster, text(login.Pool), &io)); err != nil {
		return nil, fmt.Errorf("open the Ceph pool %q: %w", login.Pool, err)
	}
	C.rados_ioctx_set_namespace(io, text(login.Namespace))
	C.rados_set_pool_full_try(io) // A full pool then fails writes, where it would hold them for ever.
	return io, nil
}

// Close comes after that of every image.
func (p *Pool) Close() {
	C.rados_ioctx_destroy(p.io)
	C.rados_shutdown(p.cluster)
}

// Ask sends the monitors a command in JSON, and returns their answer.
func (p *Pool) Ask(json string) ([]byte, error) {
	var out *C.char
	var length C.size_t
	err := errorOf(C.ask(p.cluster, text(json), &out, &length))
	defer C.rados_buffer_free(out)
	return C.GoBytes(unsafe.Pointer(out), C.int(length)), err
}

// Names lists the images, with those whose removal was cut short.
func (p *Pool) Names() (names []string, _ error) {
	images, err := list(func(first *C.rbd_image_spec_t, count *C.size_t) C.int { return C.rbd_list2(p.io, first, count) })
	for _, image := range images {
		names = append(names, C.GoString(image.name))
	}
	C.rbd_image_spec_list_cleanup(unsafe.SliceData(images), C.size_t(len(images)))
	return names, err
}

// TrashedParents returns, by ID, the names of the images that Remove has put in the trash because they had clones.
func (p *Pool) TrashedParents() (map[string]string, error) {
	entries, err := list(func(first *C.rbd_trash_image_info_t, count *C.size_t) C.int {
		return C.rbd_trash_list(p.io, first, count)
	})
	names := map[string]string{}
	for _, entry := range entries {
		if entry.source == C.RBD_TRASH_IMAGE_SOURCE_USER_PARENT {
			names[C.GoString(entry.id)] = C.GoString(entry.name)
		}
	}
	C.rbd_trash_list_cleanup(unsafe.SliceData(entries), C.size_t(len(entries)))
	return names, err
}

func (p *Pool) Create(name string, size int64) error {
	return errorOf(C.create(p.io, text(name), C.uint64_t(size)))
}

// Clone makes a clone of format 2, which needs no protected snapshot.
func (p *Pool) Clone(parent, snapshot, name string) error {
	return errorOf(C.clone_snapshot(p.io, text(parent), text(snapshot), text(name)))
}

func (p *Pool) Rename(from, to string) error {
	return errorOf(C.rbd_rename(p.io, text(from), text(to)))
}
func (p *Pool) Remove(name string) error { return errorOf(C.rbd_remove(p.io, text(name))) }

// RemoveFromTrash fails for an image that has clones.
func (p *Pool) RemoveFromTrash(id string) error {
	return errorOf(C.rbd_trash_remove(p.io, text(id), false))
}

// RemoveObject removes a RADOS object.
func (p *Pool) RemoveObject(name string) error { return errorOf(C.rados_remove(p.io, text(name))) }
