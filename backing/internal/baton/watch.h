#include <semaphore.h>
#include <stdint.h>

// A watch is what a loop and its watcher share.
struct watch {
	// call is odd while the baton is down, and grows each time that it is put down or taken up.
	uint64_t call;
	uint32_t ticks;
	// parked is 1 while the watcher waits on bell. Whoever resets it rings the bell.
	uint32_t parked;
	uint32_t ended;
	sem_t bell;
};

struct watch *watch_new(void);
int watch_wait(struct watch *w, long tick_ns);
