// A preload for ibsim, which hands requests only to a client that claims to be
// a subnet manager. The first port to claim that, opensm's, keeps the IsSM bit.
// Later ones lose it, since opensm's SMInfo query would crash their client, and
// with PORT_BIT=1 get IsDeviceManagementSupported instead. With PORT_BIT_FROM, the
// last of them has that bit whenever the named cap_mask file of a kernel does.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <infiniband/mad.h>

enum { IS_SM = 1 << 1, IS_DM = 1 << 19 };

static uint32_t kernel_bit(const char *path)
{
	FILE *file = fopen(path, "r");
	unsigned mask;

	if (!file || fscanf(file, "%x", &mask) != 1)
		abort();
	fclose(file);
	return mask & IS_DM;
}

void mad_set_field(void *port, int offset, enum MAD_FIELDS field, uint32_t value)
{
	static void (*next)(void *, int, enum MAD_FIELDS, uint32_t);
	static void *sm_port, *target_port;
	const char *from = getenv("PORT_BIT_FROM");

	if (!next)
		next = dlsym(RTLD_NEXT, "mad_set_field");
	if (field == IB_PORT_CAPMASK_F) {
		int claims = value & IS_SM;

		if (claims && !sm_port)
			sm_port = port;
		if (port != sm_port) {
			if (claims)
				target_port = port;
			value &= ~(IS_SM | IS_DM);
			if (claims && getenv("PORT_BIT"))
				value |= IS_DM;
		}
	}
	next(port, offset, field, value);
	// The simulator rewrites some of a port's fields before it answers any query for them.
	if (from && port == target_port)
		next(port, 0, IB_PORT_CAPMASK_F, (mad_get_field(port, 0, IB_PORT_CAPMASK_F) & ~IS_DM) | kernel_bit(from));
}
