//go:build rbd

package cephlab

/*
#include <stdlib.h>
#include <rados/librados.h>

static void ignore(void *arg, uint64_t id, uint64_t cookie, uint64_t notifier, void *data, size_t length) {}

struct silent { rados_t cluster; rados_ioctx_t io; uint64_t cookie; };

static int watch_silently(struct silent *s, const char *config, const char *pool, const char *object) {
	int rc = rados_create(&s->cluster, "admin");
	if (rc == 0 && (rc = rados_conf_read_file(s->cluster, config)) == 0 && (rc = rados_connect(s->cluster)) == 0 &&
	    (rc = rados_ioctx_create(s->cluster, pool, &s->io)) == 0)
		rc = rados_watch2(s->io, object, &s->cookie, ignore, NULL, NULL);
	return rc;
}
*/
import "C"

import (
	"sync"
	"syscall"
	"testing"
	"unsafe"
)

// SilentClient watches an image in Pool and answers nothing, so a snapshot waits for it until leave is called.
func (c *Cluster) SilentClient(t testing.TB, image string) (leave func()) {
	t.Helper()
	config, pool, object := C.CString(c.Config), C.CString(Pool), C.CString("rbd_header."+c.ID(t, image))
	defer C.free(unsafe.Pointer(config))
	defer C.free(unsafe.Pointer(pool))
	defer C.free(unsafe.Pointer(object))
	var s C.struct_silent
	if rc := C.watch_silently(&s, config, pool, object); rc < 0 {
		t.Fatal("watching the image:", syscall.Errno(-rc))
	}
	leave = sync.OnceFunc(func() {
		C.rados_unwatch2(s.io, s.cookie)
		C.rados_ioctx_destroy(s.io)
		C.rados_shutdown(s.cluster)
	})
	t.Cleanup(leave)
	return leave
}
