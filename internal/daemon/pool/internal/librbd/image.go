//go:build rbd

package librbd

/*
#include <errno.h>
#include <stdlib.h>
#include <rbd/librbd.h>

struct extent { int64_t offset, length; };
struct extents { struct extent *items; size_t count, room; };

static int collect(uint64_t offset, size_t length, int exists, void *arg) {
	struct extents *list = arg;
	if (list->count == list->room) {
		size_t room = 2 * list->room + 64;
		struct extent *items = realloc(list->items, room * sizeof *items);
		if (items == NULL)
			return -ENOMEM;
		list->items = items;
		list->room = room;
	}
	list->items[list->count++] = (struct extent){offset, length};
	return 0;
}

static int changes(rbd_image_t image, const char *since, uint64_t size, struct extents *list) {
	return rbd_diff_iterate2(image, since, 0, size, 1, 0, collect, list);
}

static int no_progress(uint64_t done, uint64_t total, void *arg) { return 0; }

static int grow(rbd_image_t image, uint64_t size) { return rbd_resize2(image, size, false, no_progress, NULL); }

static int snapshot(rbd_image_t image, const char *name) {
	return rbd_snap_create2(image, name, RBD_SNAP_CREATE_SKIP_QUIESCE, no_progress, NULL);
}
*/
import "C"

import (
	"errors"
	"syscall"
	"unsafe"

	"github.com/srptd/srptd/internal/daemon/stream"
)

// Image is an open image, or one of its snapshots.
type Image struct{ image C.rbd_image_t }

func optional(s string) *C.char {
	if s == "" {
		return nil
	}
	return text(s)
}

// Open opens an image for changes, or a snapshot if one is named. It watches the image until it is closed.
func (p *Pool) Open(name, snapshot string) (Image, error) {
	var image C.rbd_image_t
	err := errorOf(C.rbd_open(p.io, text(name), &image, optional(snapshot)))
	return Image{image}, err
}

// Peek opens an image read-only and without a watch, so that it holds nobody up, and hears of no change.
func (p *Pool) Peek(name, snapshot string) (Image, error) {
	var image C.rbd_image_t
	err := errorOf(C.rbd_open_read_only(p.io, text(name), &image, optional(snapshot)))
	return Image{image}, err
}

func (i Image) Close() error { return errorOf(C.rbd_close(i.image)) }

func (i Image) ID() (string, error) {
	id := make([]byte, 256)
	err := errorOf(C.rbd_get_id(i.image, bytesOf(id), C.size_t(len(id))))
	return C.GoString(bytesOf(id)), err
}

func (i Image) Size() (int64, error) {
	var size C.uint64_t
	err := errorOf(C.rbd_get_size(i.image, &size))
	return int64(size), err
}

// Grow refuses to shrink the image.
func (i Image) Grow(size int64) error {
	return errorOf(C.grow(i.image, C.uint64_t(size)))
}

// Metadata returns "" for a key that is not set.
func (i Image) Metadata(key string) (string, error) {
	value, err := list(func(first *C.char, count *C.size_t) C.int {
		return C.rbd_metadata_get(i.image, text(key), first, count)
	})
	if errors.Is(err, syscall.ENOENT) {
		return "", nil
	}
	return C.GoString(unsafe.SliceData(value)), err
}

func (i Image) SetMetadata(key, value string) error {
	return errorOf(C.rbd_metadata_set(i.image, text(key), text(value)))
}

func (i Image) RemoveMetadata(key string) error {
	return errorOf(C.rbd_metadata_remove(i.image, text(key)))
}

// Watchers returns the addresses of the clients that have the image open.
func (i Image) Watchers() (addresses []string, _ error) {
	watchers, err := list(func(first *C.rbd_image_watcher_t, count *C.size_t) C.int {
		return C.rbd_watchers_list(i.image, first, count)
	})
	for _, watcher := range watchers {
		addresses = append(addresses, C.GoString(watcher.addr))
	}
	C.rbd_watchers_list_cleanup(unsafe.SliceData(watchers), C.size_t(len(watchers)))
	return addresses, err
}

// Snapshots returns the size of each snapshot by its name, without those that are deleted and kept for a clone.
func (i Image) Snapshots() (map[string]int64, error) {
	snapshots, err := list(func(first *C.rbd_snap_info_t, count *C.size_t) C.int {
		room := C.int(*count)
		rc := C.rbd_snap_list(i.image, first, &room)
		*count = C.size_t(room)
		if rc >= 0 {
			*count = C.size_t(rc)
		}
		return rc
	})
	if err != nil {
		return nil, err
	}
	defer C.rbd_snap_list_end(unsafe.SliceData(snapshots))
	sizes := map[string]int64{}
	for _, s := range snapshots {
		var kind C.rbd_snap_namespace_type_t
		if err := errorOf(C.rbd_snap_get_namespace_type(i.image, s.id, &kind)); err != nil {
			return nil, err
		}
		if kind != C.RBD_SNAP_NAMESPACE_TYPE_TRASH {
			sizes[C.GoString(s.name)] = int64(s.size)
		}
	}
	return sizes, nil
}

// CreateSnapshot relies on its caller to hold the writes of all gateways. Ceph's own quiesce
// would keep them held for half a minute if one gateway fell silent.
func (i Image) CreateSnapshot(name string) error {
	return errorOf(C.snapshot(i.image, text(name)))
}

func (i Image) RemoveSnapshot(name string) error {
	return errorOf(C.rbd_snap_remove(i.image, text(name)))
}

func (i Image) Rollback(name string) error { return errorOf(C.rbd_snap_rollback(i.image, text(name))) }

// Read reads less than p holds only at the end of the image.
func (i Image) Read(p []byte, offset int64) (int, error) {
	n := C.rbd_read(i.image, C.uint64_t(offset), C.size_t(len(p)), bytesOf(p))
	if n < 0 {
		return 0, syscall.Errno(-n)
	}
	return int(n), nil
}

// Changes lists what was written or discarded since a snapshot, or with "" all data, a parent's too.
func (i Image) Changes(since string, size int64) (extents []stream.Extent, _ error) {
	var found C.struct_extents
	err := errorOf(C.changes(i.image, optional(since), C.uint64_t(size), &found))
	defer C.free(unsafe.Pointer(found.items))
	for _, e := range unsafe.Slice(found.items, found.count) {
		extents = append(extents, stream.Extent{Offset: int64(e.offset), Length: int64(e.length)})
	}
	return extents, err
}

// HasClones looks at the image with an ID, which may be in the trash.
func (p *Pool) HasClones(id string) (bool, error) {
	var image C.rbd_image_t
	if err := errorOf(C.rbd_open_by_id_read_only(p.io, text(id), &image, nil)); err != nil {
		return false, err
	}
	defer C.rbd_close(image)
	clones, err := list(func(first *C.rbd_linked_image_spec_t, count *C.size_t) C.int {
		return C.rbd_list_children3(image, first, count)
	})
	C.rbd_linked_image_spec_list_cleanup(unsafe.SliceData(clones), C.size_t(len(clones)))
	return len(clones) > 0, err
}
