// A preload that gives Soft-RoCE the quirks of real drivers that QUIRKS names:
//
//   bnxt      Broadcom's vendor ID, and no work request without an SGE
//   irdma     no listener on [::], as before Linux 6.3
//   no-guid   a node GUID of 0, for which librdmacm finds no device
//
// It also reports on stderr what only real adapters would act on.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <rdma/rdma_cma.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define REAL(function, version) ((typeof(&function))dlvsym(RTLD_NEXT, #function, version))

static int has(const char *quirk)
{
	const char *quirks = getenv("QUIRKS");

	return quirks && strstr(quirks, quirk);
}

static int (*real_post_send)(struct ibv_qp *, struct ibv_send_wr *, struct ibv_send_wr **);

static int bnxt_post_send(struct ibv_qp *qp, struct ibv_send_wr *first, struct ibv_send_wr **bad)
{
	for (struct ibv_send_wr *wr = first; wr; wr = wr->next) {
		if (!wr->num_sge)
			return EINVAL;
		if (!wr->sg_list->length)
			fprintf(stderr, "quirky: empty work\n");
	}
	return real_post_send(qp, first, bad);
}

int ibv_query_device(struct ibv_context *context, struct ibv_device_attr *attr)
{
	int err = REAL(ibv_query_device, "IBVERBS_1.1")(context, attr);

	fprintf(stderr, "quirky: destroy after a reset %d, single-threaded %d\n", !!getenv("RDMAV_ALLOW_DISASSOC_DESTROY"),
		!!getenv("MLX5_SINGLE_THREADED"));
	if (has("bnxt") && context->ops.post_send != bnxt_post_send) {
		attr->vendor_id = 0x14e4;
		real_post_send = context->ops.post_send;
		context->ops.post_send = bnxt_post_send;
	}
	return err;
}

struct ibv_mr *ibv_reg_mr_iova2(struct ibv_pd *pd, void *addr, size_t length, uint64_t iova, unsigned access)
{
	fprintf(stderr, "quirky: relaxed ordering %d\n", !!(access & IBV_ACCESS_RELAXED_ORDERING));
	return REAL(ibv_reg_mr_iova2, "IBVERBS_1.8")(pd, addr, length, iova, access);
}

// The kernel is asked what a queue pair was really left with.
int ibv_modify_qp(struct ibv_qp *qp, struct ibv_qp_attr *attr, int mask)
{
	int err = REAL(ibv_modify_qp, "IBVERBS_1.1")(qp, attr, mask);
	struct ibv_qp_init_attr init;
	struct ibv_qp_attr now;

	if (!err && attr->qp_state == IBV_QPS_RTS &&
	    !REAL(ibv_query_qp, "IBVERBS_1.1")(qp, &now, IBV_QP_AV | IBV_QP_MAX_QP_RD_ATOMIC, &init))
		fprintf(stderr, "quirky: traffic class %d, read depth %d\n", now.ah_attr.grh.traffic_class, now.max_rd_atomic);
	return err;
}

int rdma_listen(struct rdma_cm_id *id, int backlog)
{
	struct sockaddr_in6 *local = &id->route.addr.src_sin6;

	if (has("irdma") && local->sin6_family == AF_INET6 && IN6_IS_ADDR_UNSPECIFIED(&local->sin6_addr))
		return errno = ENOMEM, -1;
	return REAL(rdma_listen, "RDMACM_1.0")(id, backlog);
}

__be64 ibv_get_device_guid(struct ibv_device *device)
{
	return has("no-guid") ? 0 : REAL(ibv_get_device_guid, "IBVERBS_1.1")(device);
}

// The kernel's answer to librdmacm's query for an ID's address starts with the node GUID.
ssize_t write(int fd, const void *request, size_t size)
{
	enum { QUERY = 19, QUERY_ADDR = 0 };
	const struct {
		uint32_t command;
		uint16_t in, out;
		uint64_t response;
		uint32_t id, option;
	} *query = request;
	ssize_t written = ((typeof(&write))dlsym(RTLD_NEXT, "write"))(fd, request, size);

	if (written == sizeof *query && query->command == QUERY && query->option == QUERY_ADDR && has("no-guid"))
		*(uint64_t *)(uintptr_t)query->response = 0;
	return written;
}
