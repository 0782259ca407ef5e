// A preload for ibsrpdm and srp_daemon, ahead of libumad2sim, that supplies what the
// simulator lacks: two sysfs entries and a verbs device. It touches no MAD.
#define _GNU_SOURCE
#include <dirent.h>
#include <dlfcn.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>
#include <infiniband/umad.h>
#include <infiniband/verbs.h>

#undef ibv_query_port
#undef ibv_reg_mr

#define NEXT(function) ((typeof(&function))dlsym(RTLD_NEXT, #function))

int open(const char *path, int flags, ...)
{
	static const char layer[] = "InfiniBand\n";
	int ends[2];

	if (!strstr(path, "/link_layer"))
		return NEXT(open)(path, flags, 0644);
	if (pipe(ends) || write(ends[1], layer, strlen(layer)) < 0)
		return -1;
	close(ends[1]);
	return ends[0];
}

DIR *opendir(const char *path)
{
	return NEXT(opendir)(strcmp(path, "/sys/class/scsi_host/") ? path : ".");
}

// The kernel routes a reply by its transaction ID, the simulator by its class.
int umad_register(int fd, int class, int version, uint8_t rmpp, long methods[16 / sizeof(long)])
{
	enum { DEVICE_MANAGEMENT = 6 };
	int agent = NEXT(umad_register)(fd, class, version, rmpp, methods);

	NEXT(umad_register)(fd, DEVICE_MANAGEMENT, 1, 0, NULL);
	return agent;
}

static int succeed(void)
{
	return 0;
}

static struct ibv_device device, *devices[] = { &device, NULL };
static struct ibv_context context = {
	.ops = { .req_notify_cq = (void *)succeed, .post_recv = (void *)succeed },
};

// Every verbs object starts with its context.
static void *new_object(void)
{
	struct ibv_context **object = calloc(1, 512);

	*object = &context;
	return object;
}

#define STUB(name, body) void stub_##name(void) __asm__(#name) __attribute__((alias(#body)))

STUB(ibv_alloc_pd, new_object);
STUB(ibv_create_comp_channel, new_object);
STUB(ibv_create_cq, new_object);
STUB(ibv_create_qp, new_object);
STUB(ibv_reg_mr, new_object);
STUB(ibv_close_device, succeed);
STUB(ibv_dealloc_pd, succeed);
STUB(ibv_dereg_mr, succeed);
STUB(ibv_destroy_comp_channel, succeed);
STUB(ibv_destroy_cq, succeed);
STUB(ibv_destroy_qp, succeed);
STUB(ibv_free_device_list, succeed);
STUB(ibv_get_pkey_index, succeed);
STUB(ibv_modify_qp, succeed);

struct ibv_device **ibv_get_device_list(int *count)
{
	*count = 1;
	return devices;
}

const char *ibv_get_device_name(struct ibv_device *unused)
{
	return "ibsim0";
}

struct ibv_context *ibv_open_device(struct ibv_device *unused)
{
	return &context;
}

int ibv_query_pkey(struct ibv_context *unused, uint8_t port, int index, __be16 *pkey)
{
	*pkey = 0xffff;
	return index ? -1 : 0;
}

int ibv_query_port(struct ibv_context *unused, uint8_t number, struct _compat_ibv_port_attr *out)
{
	struct ibv_port_attr *attr = (void *)out;
	umad_port_t port;

	if (umad_get_port("ibsim0", number, &port))
		return 1;
	attr->lid = port.base_lid;
	attr->sm_lid = port.sm_lid;
	return umad_release_port(&port);
}
