// What cgo cannot reach in libibverbs: macros, unions, and a loop over a batch.
#ifndef SRPTD_VERBS_GLUE_H
#define SRPTD_VERBS_GLUE_H

#include <infiniband/verbs.h>
#include <stdbool.h>
#include <stdint.h>

// These three mirror Work, Receive and Completion in Go, field for field.
struct glue_work {
  uint64_t id, addr, remote_addr;
  uint32_t length, key, remote_key;
  uint8_t opcode;
  bool signaled, solicited;
};

struct glue_receive {
  uint64_t id, addr;
  uint32_t length, key;
};

struct glue_completion {
  uint64_t id;
  uint32_t qp, length;
  uint8_t status;
};

// What a queue pair does for all its work: the longest SEND to copy inline, flags to add, and how many SGEs empty work has.
struct glue_sending {
  uint32_t max_inline, send_flags, write_flags, empty_sges;
};

// The calls of the data path never wait, and all take this. It mirrors call in Go.
struct glue_call {
  void *queue, *batch;
  int count;
  struct glue_sending how;
};

typedef int glue_function(const struct glue_call *);

int glue_post_send(const struct glue_call *);       // a QP and its work
int glue_post_receive(const struct glue_call *);    // a QP and its receives
int glue_post_shared(const struct glue_call *);     // an SRQ and its receives
int glue_poll(const struct glue_call *);            // a CQ and room for completions
int glue_arm(const struct glue_call *);             // a CQ
int glue_take_cq_event(const struct glue_call *);   // a completion channel

// Calls f for ordinary cgo. The batch is no void pointer, since cgo would then check the whole Go object around it, and
// panic if that holds pointers.
int glue_run(glue_function *f, void *queue, char *batch, int count, struct glue_sending how);

struct ibv_cq *glue_create_cq(struct ibv_comp_channel *channel, int entries, int vector);
void glue_destroy_cq(struct ibv_cq *cq);

struct ibv_mr *glue_register(struct ibv_pd *pd, void *addr, size_t length, unsigned access);
int glue_query_port(struct ibv_context *context, uint8_t port, struct ibv_port_attr *attr);
void *glue_event_object(const struct ibv_async_event *event);
int glue_event_port(const struct ibv_async_event *event);

#endif
