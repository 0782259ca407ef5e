//go:build rbd

#include "glue.h"
#include "../internal/callback/callback.h"

#include <errno.h>
#include <string.h>
#include <unistd.h>

static void send_event(int pipe, const void *event, size_t size) {
	while (write(pipe, event, size) < 0 && errno == EINTR)
		;
}

static void post(uintptr_t tag, int32_t result) {
	int32_t event[2] = {(int32_t)(uint32_t)tag, result};
	send_event((int)(tag >> 32), event, sizeof event);
}

static int32_t take_result(rbd_completion_t completion) {
	int32_t result = rbd_aio_get_return_value(completion);
	rbd_aio_release(completion);
	return result;
}

static void answer_tray(rbd_completion_t completion, void *callback) { callback_post(callback, take_result(completion)); }
static void answer_pipe(rbd_completion_t completion, void *tag) { post((uintptr_t)tag, take_result(completion)); }

static int start(rbd_image_t image, enum glue_op op, uint64_t offset, size_t length,
                 char *data, size_t data_length, uint64_t *mismatch, rbd_callback_t answer, uintptr_t arg) {
	rbd_completion_t c;
	int rc = rbd_aio_create_completion((void *)arg, answer, &c);
	if (rc < 0)
		return rc;
	switch (op) {
	case GLUE_READ:    rc = rbd_aio_read(image, offset, length, data, c); break;
	case GLUE_WRITE:   rc = rbd_aio_write(image, offset, length, data, c); break;
	case GLUE_FLUSH:   rc = rbd_aio_flush(image, c); break;
	case GLUE_DISCARD: rc = rbd_aio_write_zeroes(image, offset, length, c, 0, 0); break;
	case GLUE_ZERO:    rc = rbd_aio_write_zeroes(image, offset, length, c, RBD_WRITE_ZEROES_FLAG_THICK_PROVISION, 0); break;
	case GLUE_SAME:    rc = rbd_aio_writesame(image, offset, length, data, data_length, c, 0); break;
	case GLUE_COMPARE: rc = rbd_aio_compare_and_write(image, offset, length, data, data + length, c, mismatch, 0); break;
	}
	if (rc < 0)
		rbd_aio_release(c);
	return rc;
}

void glue_submit(rbd_image_t image, enum glue_op op, uint64_t offset, size_t length,
                 char *data, size_t data_length, uint64_t *mismatch, uintptr_t callback, uintptr_t tag) {
	int rc = start(image, op, offset, length, data, data_length, mismatch, callback ? answer_tray : answer_pipe, callback ? callback : tag);
	if (rc < 0 && callback)
		callback_post((struct callback *)callback, rc);
	else if (rc < 0)
		post(tag, rc);
}

// A clone reports its parent's extents and its own, so they come in any order.
static int extend(uint64_t offset, size_t length, int exists, void *arg) {
	struct glue_run *run = arg;
	uint64_t end = offset + length;
	if (!exists || length == 0)
		return 0;
	if (run->end == 0 || end < run->start) {
		*run = (struct glue_run){offset, end};
	} else if (offset <= run->end) {
		run->start = offset < run->start ? offset : run->start;
		run->end = end > run->end ? end : run->end;
	}
	return 0;
}

int glue_first_run(rbd_image_t image, uint64_t offset, uint64_t length, struct glue_run *run) {
	return rbd_diff_iterate2(image, NULL, offset, length, 1, 0, extend, run);
}

static void notified(void *arg, uint64_t id, uint64_t cookie, uint64_t notifier, void *data, size_t length) {
	struct glue_watch *watch = arg;
	rados_notify_ack(watch->io, watch->object, id, cookie, NULL, 0);
	post(watch->tag, 0);
}

static void watch_failed(void *arg, uint64_t cookie, int err) {
	post(((struct glue_watch *)arg)->tag, err);
}

int glue_watch(struct glue_watch *watch) {
	return rados_watch2(watch->io, watch->object, &watch->cookie, notified, watch_failed, watch);
}

static void notice_came(void *pipe, uint64_t id, uint64_t cookie, uint64_t notifier, void *data, size_t length) {
	struct glue_notice notice = {id, cookie};
	if (length != 0)
		memcpy(notice.data, data, length < sizeof notice.data ? length : sizeof notice.data);
	send_event((uintptr_t)pipe, &notice, sizeof notice);
}

static void notices_failed(void *pipe, uint64_t cookie, int err) {
	struct glue_notice notice = {0, cookie, err};
	send_event((uintptr_t)pipe, &notice, sizeof notice);
}

int glue_watch_notices(rados_ioctx_t io, const char *object, uintptr_t pipe, uint64_t *cookie) {
	return rados_watch2(io, object, cookie, notice_came, notices_failed, (void *)pipe);
}

int glue_notify_librbd(rados_t cluster, rados_ioctx_t io, const char *object, uint64_t cookie, uint64_t timeout_ms) {
	char *reply = NULL;
	size_t length = 0, ack_count, silent_count;
	struct notify_ack_t *acks;
	struct notify_timeout_t *silent;
	int rc = rados_notify2(io, object, NULL, 0, timeout_ms, &reply, &length);
	if (rc == 0)
		rc = -ETIMEDOUT;
	if (rc == -ETIMEDOUT && length != 0 &&
	    rados_decode_notify_response(reply, length, &acks, &ack_count, &silent, &silent_count) == 0) {
		for (size_t i = 0; i < ack_count; i++)
			if (acks[i].notifier_id == rados_get_instance_id(cluster) && acks[i].cookie != cookie)
				rc = 0;
		rados_free_notify_response(acks, ack_count, silent);
	}
	rados_buffer_free(reply);
	return rc;
}
