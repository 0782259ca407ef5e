#include <stdint.h>
#include <stdlib.h>
#include <rados/librados.h>
#include <rbd/librbd.h>

// Ceph's threads never call into Go. They post a request's result to its poller's tray, or
// else write an event to a pipe. An event is two 32-bit words, a slot and a result. A tag is
// the pipe's descriptor << 32 | slot.

enum glue_op { GLUE_READ, GLUE_WRITE, GLUE_FLUSH, GLUE_DISCARD, GLUE_ZERO, GLUE_SAME, GLUE_COMPARE };

// A glue_run is the first run of data in a range. Its end is 0 if there is none.
struct glue_run { uint64_t start, end; };

// glue_submit answers once, also if it fails: to the struct callback if that is not 0, and otherwise to the tag.
void glue_submit(rbd_image_t image, enum glue_op op, uint64_t offset, size_t length,
                 char *data, size_t data_length, uint64_t *mismatch, uintptr_t callback, uintptr_t tag);
int glue_first_run(rbd_image_t image, uint64_t offset, uint64_t length, struct glue_run *run);

struct glue_watch { rados_ioctx_t io; char *object; uintptr_t tag; uint64_t cookie; };

int glue_watch(struct glue_watch *watch);

// A glue_notice is the start of a notice, filled up with zeros, or else the error that ended the watch.
struct glue_notice { uint64_t id, cookie; int32_t error; char data[36]; };

// glue_watch_notices writes an object's notices to a pipe, and leaves them unanswered.
int glue_watch_notices(rados_ioctx_t io, const char *object, uintptr_t pipe, uint64_t *cookie);

// glue_notify_librbd sends an empty notice to an object's watchers. It gives -ETIMEDOUT
// unless this client answers it through another watch than the one with that cookie.
int glue_notify_librbd(rados_t cluster, rados_ioctx_t io, const char *object, uint64_t cookie, uint64_t timeout_ms);
