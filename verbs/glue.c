#include "glue.h"

#include <errno.h>
#include <stdatomic.h>
#include <stdlib.h>

// Requests are built on the thread's own stack, this many to a doorbell.
enum { CHUNK = 128 };

static inline int chunk(int count) { return count < CHUNK ? count : CHUNK; }

int glue_run(glue_function *f, void *queue, char *batch, int count, struct glue_sending how) {
  return f(&(struct glue_call){queue, batch, count, how});
}

int glue_post_send(const struct glue_call *call) {
  const struct glue_work *batch = call->batch;
  const struct glue_sending how = call->how;
  struct ibv_send_wr wr[CHUNK], *bad;
  struct ibv_sge sge[CHUNK];
  for (int n, count = call->count; count > 0; batch += n, count -= n) {
    n = chunk(count);
    for (int i = 0; i < n; i++) {
      const struct glue_work *w = &batch[i];
      unsigned flags = (w->signaled ? IBV_SEND_SIGNALED : 0) | (w->solicited ? IBV_SEND_SOLICITED : 0);
      if (w->opcode == IBV_WR_SEND && w->length && w->length <= how.max_inline) flags |= IBV_SEND_INLINE;
      if (w->opcode == IBV_WR_SEND) flags |= how.send_flags;
      if (w->opcode == IBV_WR_RDMA_WRITE) flags |= how.write_flags;
      sge[i] = (struct ibv_sge){.addr = w->addr, .length = w->length, .lkey = w->key};
      // Zeroing all 128 bytes would cost more than the rest; providers read only what the opcode needs.
      wr[i].wr_id = w->id;
      wr[i].next = &wr[i + 1];
      wr[i].sg_list = &sge[i];
      wr[i].num_sge = w->length ? 1 : how.empty_sges;
      wr[i].opcode = w->opcode;
      wr[i].send_flags = flags;
      wr[i].imm_data = 0;
      wr[i].wr.rdma.remote_addr = w->remote_addr;
      wr[i].wr.rdma.rkey = w->remote_key;
    }
    wr[n - 1].next = NULL;
    int err = ibv_post_send(call->queue, wr, &bad);
    if (err) return err;
  }
  return 0;
}

static int post_receives(struct ibv_qp *qp, struct ibv_srq *srq, const struct glue_receive *batch, int count) {
  struct ibv_recv_wr wr[CHUNK], *bad;
  struct ibv_sge sge[CHUNK];
  for (int n; count > 0; batch += n, count -= n) {
    n = chunk(count);
    for (int i = 0; i < n; i++) {
      sge[i] = (struct ibv_sge){.addr = batch[i].addr, .length = batch[i].length, .lkey = batch[i].key};
      wr[i] = (struct ibv_recv_wr){.wr_id = batch[i].id, .next = &wr[i + 1], .sg_list = &sge[i], .num_sge = 1};
    }
    wr[n - 1].next = NULL;
    int err = srq ? ibv_post_srq_recv(srq, wr, &bad) : ibv_post_recv(qp, wr, &bad);
    if (err) return err;
  }
  return 0;
}

int glue_post_receive(const struct glue_call *call) { return post_receives(call->queue, NULL, call->batch, call->count); }

int glue_post_shared(const struct glue_call *call) { return post_receives(NULL, call->queue, call->batch, call->count); }

int glue_poll(const struct glue_call *call) {
  struct glue_completion *into = call->batch;
  struct ibv_wc wc[CHUNK];
  int total = 0, room = call->count;
  while (total < room) {
    int n = ibv_poll_cq(call->queue, chunk(room - total), wc);
    if (n < 0) return total ? total : n;
    for (int i = 0; i < n; i++)
      into[total++] = (struct glue_completion){
          .id = wc[i].wr_id, .qp = wc[i].qp_num, .length = wc[i].byte_len, .status = wc[i].status};
    if (n < CHUNK) break;
  }
  return total;
}

int glue_arm(const struct glue_call *call) { return ibv_req_notify_cq(call->queue, 0); }

// Only ibv_destroy_cq looks at acknowledgements, so a queue's events are counted in its context and acknowledged in one
// batch when it is destroyed. The top bit marks that moment: an event read after it must be acknowledged by its reader.
static const uint64_t DESTROYING = 1ull << 63;

struct ibv_cq *glue_create_cq(struct ibv_comp_channel *channel, int entries, int vector) {
  _Atomic uint64_t *events = calloc(1, sizeof *events);
  if (!events) return NULL;
  struct ibv_cq *cq = ibv_create_cq(channel->context, entries, (void *)events, channel, vector);
  if (!cq) {
    int err = errno;
    free((void *)events);
    errno = err;
  }
  return cq;
}

int glue_take_cq_event(const struct glue_call *call) {
  struct ibv_cq *cq;
  void *events;
  if (ibv_get_cq_event(call->queue, &cq, &events)) return -1;
  if (atomic_fetch_add((_Atomic uint64_t *)events, 1) & DESTROYING) ibv_ack_cq_events(cq, 1);
  return 0;
}

void glue_destroy_cq(struct ibv_cq *cq) {
  _Atomic uint64_t *events = cq->cq_context;
  ibv_ack_cq_events(cq, (unsigned)atomic_fetch_or(events, DESTROYING));
  if (!ibv_destroy_cq(cq)) free((void *)events);
}

struct ibv_mr *glue_register(struct ibv_pd *pd, void *addr, size_t length, unsigned access) {
  // The bus may then reorder the adapter's writes, which is faster. No one reads a buffer before its completion, which stays
  // behind them. A kernel or device without the feature ignores the flag.
  return ibv_reg_mr(pd, addr, length, access | IBV_ACCESS_RELAXED_ORDERING);
}

int glue_query_port(struct ibv_context *context, uint8_t port, struct ibv_port_attr *attr) {
  return ibv_query_port(context, port, attr);
}

void *glue_event_object(const struct ibv_async_event *event) { return event->element.qp; }

int glue_event_port(const struct ibv_async_event *event) { return event->element.port_num; }
