// The C half of package crew; crew.go says what it is for.

#include <stdbool.h>
#include <stdint.h>

enum job_kind { JOB_READ, JOB_WRITE, JOB_FLUSH };

// A job is one system call.
struct job {
	struct job *next;
	struct outbox *outbox;
	uint32_t slot;
	enum job_kind kind;
	int fd, flags;
	uintptr_t address;
	uint64_t length;
	int64_t offset;
	// If the file is shorter than least_size, that becomes its size, and a write beyond it is not made.
	int64_t least_size;
	bool timed;

	int64_t result; // a count, or a negated errno
	// These are set if the job is timed, in nanoseconds.
	int64_t took, computed;
	bool slept;
};

// An outbox collects the finished jobs of one poller.
struct outbox {
	struct job *newest;
	int bell;    // an eventfd, rung when newest stops being NULL
	int posting; // threads that may still touch the outbox or its bell
};

struct crew *crew_new(int limit);
bool crew_submit(struct crew *crew, struct job *job);
int crew_size(struct crew *crew);
void crew_free(struct crew *crew);
