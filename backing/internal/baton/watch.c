#include <stdbool.h>
#include <stdlib.h>
#include <time.h>

#include "watch.h"

#define LOAD(word) __atomic_load_n(&(word), __ATOMIC_SEQ_CST)

// The watcher parks after this many ticks without a call.
enum { QUIET_TICKS = 4 };

struct watch *watch_new(void) {
	enum { CACHE_LINES = 128 };
	struct watch *w = aligned_alloc(CACHE_LINES, CACHE_LINES);
	if (w) {
		*w = (struct watch){0};
		sem_init(&w->bell, 0, 0);
	}
	return w;
}

// park writes before it reads, as the loop does, so that one of the two sees the other.
static void park(struct watch *w, uint64_t seen) {
	__atomic_store_n(&w->parked, 1, __ATOMIC_SEQ_CST);
	if ((LOAD(w->call) != seen || LOAD(w->ended)) && __atomic_exchange_n(&w->parked, 0, __ATOMIC_SEQ_CST))
		return;
	while (sem_wait(&w->bell) != 0)
		continue;
}

// watch_wait returns 1 when it has taken the baton from a call that lasted a whole tick, and 0 when the loop has ended.
int watch_wait(struct watch *w, long tick_ns) {
	for (int quiet = 0; !LOAD(w->ended);) {
		uint64_t seen = LOAD(w->call);
		for (struct timespec left = {.tv_nsec = tick_ns}; nanosleep(&left, &left) != 0;)
			continue;
		__atomic_add_fetch(&w->ticks, 1, __ATOMIC_RELAXED);
		if (LOAD(w->call) != seen) {
			quiet = 0;
		} else if (seen & 1) {
			if (__atomic_compare_exchange_n(&w->call, &seen, seen + 1, false, __ATOMIC_SEQ_CST, __ATOMIC_SEQ_CST))
				return 1;
		} else if (++quiet >= QUIET_TICKS) {
			park(w, seen);
		}
	}
	return 0;
}
