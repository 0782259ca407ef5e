// The C half of package callback; callback.go says what it is for. Other packages' C includes it.

#include <stdint.h>
#include <sys/eventfd.h>

// A callback is one call that a library has yet to answer.
struct callback {
	struct callback *next;
	struct callback_tray *tray;
	uint32_t slot;
	int32_t result;
};

// A callback_tray collects the answers for one poller.
struct callback_tray {
	struct callback *newest;
	int32_t bell;    // an eventfd
	int32_t asleep;  // the poller wants the bell rung for the next answer
	int32_t posting; // threads that may still touch the tray or its bell
};

// callback_post answers a call, from any thread. It never blocks.
static inline void callback_post(struct callback *c, int32_t result) {
	struct callback_tray *tray = c->tray;
	__atomic_add_fetch(&tray->posting, 1, __ATOMIC_SEQ_CST);
	c->result = result;
	c->next = __atomic_load_n(&tray->newest, __ATOMIC_RELAXED);
	while (!__atomic_compare_exchange_n(&tray->newest, &c->next, c, 1, __ATOMIC_SEQ_CST, __ATOMIC_RELAXED))
		;
	if (__atomic_exchange_n(&tray->asleep, 0, __ATOMIC_SEQ_CST))
		eventfd_write(tray->bell, 1);
	__atomic_sub_fetch(&tray->posting, 1, __ATOMIC_SEQ_CST);
}
