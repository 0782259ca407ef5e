#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <semaphore.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/eventfd.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/uio.h>
#include <time.h>
#include <unistd.h>

#include "crew.h"

enum {
	// A submitter starts this many threads. Only a thread that has finished a job
	// starts more, so a store that hangs does not grow its crew.
	FIRST_THREADS = 4,
	// Beyond those, a crew may have an eighth of what is left of this many in the process.
	ALL_THREADS = 4096,
	STACK_SIZE = 256 << 10,
	IDLE_SECONDS = 10,
};

// A sleeper is an idle thread.
struct sleeper {
	struct sleeper *next;
	sem_t bell;
};

struct crew {
	pthread_mutex_t lock;
	pthread_cond_t all_gone;
	struct job *oldest, *newest;
	// The last to fall idle is woken first, so that threads which are not needed time out.
	struct sleeper *sleepers;
	int queued;  // jobs that no thread has taken
	int coming;  // threads that have been started or woken, and have not yet looked for a job
	int threads, limit;
	bool closed;
};

static int all_threads;

static void *serve(void *crew);

// hire starts a thread. The lock is held.
static void hire(struct crew *c) {
	pthread_attr_t attr;
	pthread_attr_init(&attr);
	pthread_attr_setstacksize(&attr, STACK_SIZE);
	pthread_attr_setdetachstate(&attr, PTHREAD_CREATE_DETACHED);
	// The thread inherits this mask, which leaves all signals to Go's threads.
	sigset_t all, old;
	sigfillset(&all);
	pthread_sigmask(SIG_SETMASK, &all, &old);
	pthread_t thread;
	if (pthread_create(&thread, &attr, serve, c) == 0) {
		c->threads++;
		c->coming++;
		__atomic_add_fetch(&all_threads, 1, __ATOMIC_RELAXED);
	}
	pthread_sigmask(SIG_SETMASK, &old, NULL);
	pthread_attr_destroy(&attr);
}

static bool short_of_threads(struct crew *c) { return c->queued > c->coming && c->threads < c->limit; }

static bool may_grow(struct crew *c) { return c->threads < (ALL_THREADS - __atomic_load_n(&all_threads, __ATOMIC_RELAXED)) / 8; }

// rouse takes the newest sleeper off the list, for the caller to wake. The lock is held.
static struct sleeper *rouse(struct crew *c) {
	struct sleeper *s = c->sleepers;
	c->sleepers = s->next;
	c->coming++;
	return s;
}

// doze waits to be roused, and reports false if that took too long. The lock is held, except meanwhile.
static bool doze(struct crew *c, struct sleeper *self) {
	self->next = c->sleepers;
	c->sleepers = self;
	pthread_mutex_unlock(&c->lock);
	struct timespec until = {.tv_sec = time(NULL) + IDLE_SECONDS};
	bool rung = sem_timedwait(&self->bell, &until) == 0;
	pthread_mutex_lock(&c->lock);
	for (struct sleeper **s = &c->sleepers; !rung && *s; s = &(*s)->next) {
		if (*s == self) {
			*s = self->next;
			return false;
		}
	}
	while (!rung) // It was roused just as its time ran out.
		rung = sem_wait(&self->bell) == 0;
	c->coming--;
	return true;
}

static int64_t nanoseconds(clockid_t clock) {
	struct timespec t;
	clock_gettime(clock, &t);
	return t.tv_sec * 1000000000LL + t.tv_nsec;
}

static long sleeps(void) {
	struct rusage usage;
	getrusage(RUSAGE_THREAD, &usage);
	return usage.ru_nvcsw;
}

static int64_t call(struct job *j) {
	struct statx st;
	if (j->least_size && statx(j->fd, "", AT_EMPTY_PATH | AT_STATX_DONT_SYNC, STATX_TYPE | STATX_SIZE, &st) == 0 &&
	    S_ISREG(st.stx_mode) && (int64_t)st.stx_size < j->least_size) {
		j->least_size = st.stx_size;
		if (j->offset + j->length > st.stx_size)
			return 0;
	}
	struct iovec data = {(void *)j->address, j->length};
	ssize_t n = j->kind == JOB_READ    ? preadv2(j->fd, &data, 1, j->offset, j->flags)
		    : j->kind == JOB_WRITE ? pwritev2(j->fd, &data, 1, j->offset, j->flags)
					   : fdatasync(j->fd);
	return n < 0 ? -errno : n;
}

static void work(struct job *j) {
	if (!j->timed) {
		j->result = call(j);
		j->slept = false;
		return;
	}
	long before = sleeps();
	int64_t computed = nanoseconds(CLOCK_THREAD_CPUTIME_ID), start = nanoseconds(CLOCK_MONOTONIC);
	j->result = call(j);
	j->took = nanoseconds(CLOCK_MONOTONIC) - start;
	j->computed = nanoseconds(CLOCK_THREAD_CPUTIME_ID) - computed;
	j->slept = sleeps() != before;
}

static void post(struct job *j) {
	struct outbox *o = j->outbox;
	__atomic_add_fetch(&o->posting, 1, __ATOMIC_SEQ_CST);
	struct job *newest = __atomic_load_n(&o->newest, __ATOMIC_RELAXED);
	do
		j->next = newest;
	while (!__atomic_compare_exchange_n(&o->newest, &newest, j, true, __ATOMIC_SEQ_CST, __ATOMIC_RELAXED));
	if (!newest)
		eventfd_write(o->bell, 1);
	__atomic_sub_fetch(&o->posting, 1, __ATOMIC_SEQ_CST);
}

static void *serve(void *crew) {
	struct crew *c = crew;
	struct sleeper self;
	sem_init(&self.bell, 0, 0);
	pthread_setname_np(pthread_self(), "srptd-worker");
	pthread_mutex_lock(&c->lock);
	c->coming--;
	for (bool proven = false; c->oldest || (!c->closed && doze(c, &self));) {
		struct job *j = c->oldest;
		if (!j)
			continue;
		c->oldest = j->next;
		c->queued--;
		// Each finished job may add two threads, so a crew triples with each round trip to its disk.
		for (int i = 0; i < 2 && proven && short_of_threads(c) && may_grow(c); i++)
			hire(c);
		pthread_mutex_unlock(&c->lock);
		work(j);
		post(j);
		proven = true;
		pthread_mutex_lock(&c->lock);
	}
	__atomic_sub_fetch(&all_threads, 1, __ATOMIC_RELAXED);
	if (--c->threads == 0)
		pthread_cond_signal(&c->all_gone);
	pthread_mutex_unlock(&c->lock);
	sem_destroy(&self.bell);
	return NULL;
}

struct crew *crew_new(int limit) {
	struct crew *c = malloc(sizeof *c);
	if (c)
		*c = (struct crew){.lock = PTHREAD_MUTEX_INITIALIZER, .all_gone = PTHREAD_COND_INITIALIZER, .limit = limit};
	return c;
}

bool crew_submit(struct crew *c, struct job *j) {
	pthread_mutex_lock(&c->lock);
	c->queued++;
	struct sleeper *s = c->sleepers && c->queued > c->coming ? rouse(c) : NULL;
	if (short_of_threads(c) && c->threads < FIRST_THREADS)
		hire(c);
	bool taken = c->threads > 0;
	if (taken) {
		j->next = NULL;
		*(c->oldest ? &c->newest->next : &c->oldest) = j;
		c->newest = j;
	} else {
		c->queued--;
	}
	pthread_mutex_unlock(&c->lock);
	if (s)
		sem_post(&s->bell);
	return taken;
}

int crew_size(struct crew *c) {
	pthread_mutex_lock(&c->lock);
	int threads = c->threads;
	pthread_mutex_unlock(&c->lock);
	return threads;
}

void crew_free(struct crew *c) {
	pthread_mutex_lock(&c->lock);
	c->closed = true;
	while (c->sleepers)
		sem_post(&rouse(c)->bell);
	while (c->threads > 0)
		pthread_cond_wait(&c->all_gone, &c->lock);
	pthread_mutex_unlock(&c->lock);
	free(c);
}
