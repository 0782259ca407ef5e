package scsi

import "github.com/srptd/srptd/scsi/internal/sense"

const (
	pageSize = 4096
	// maxScratch is the room that a task has beside its data-out, and so the
	// most that a long command reads or writes at once.
	maxScratch = MaxBuffer - MaxTransfer
)

// receive gets out bytes of data-out at the start of t.buffer, with room for size
// bytes in all, and runs next. A task gets one buffer in its life, so that none
// waits for memory while it holds some.
func (t *Task) receive(out, size int, next stage) {
	if out > t.OutLength {
		t.Result.OutOverflow = out - t.OutLength
		t.failWith(sense.InvalidFieldInIU)
		return
	}
	t.Result.Received = out
	if size == 0 || size == out && out <= len(t.Immediate) {
		t.buffer = t.Immediate[:size]
		next(t)
		return
	}
	// It must not wait for memory while it is at the store: the tasks that hold the memory may be waiting for it.
	if t.stamp[beforeStore] != notArrived {
		t.leave()
	}
	t.size, t.cost, t.onBuffer = size, costOf(size), next
	t.takeQuota()
}

// borrow gets a buffer of size bytes, which may hold anything, and runs next.
func (t *Task) borrow(size int, next stage) { t.receive(0, size, next) }

// receiveWithScratch is receive, with scratch space of that many bytes, up to maxScratch.
func (t *Task) receiveWithScratch(out int, scratch int64, next stage) {
	t.shape |= withScratch
	t.receive(out, pageAligned(out)+int(min(scratch, maxScratch)), next)
}

func (t *Task) dataOut() []byte { return t.buffer[:t.Result.Received] }
func (t *Task) scratch() []byte { return t.buffer[pageAligned(t.Result.Received):t.size] }

func pageAligned(n int) int { return (n + pageSize - 1) &^ (pageSize - 1) }

// acquire asks the transport for the buffer, once the task has its quota.
func (t *Task) acquire() {
	t.wait(phaseTransfer, t.onBuffer)
	if buffer := t.Transport.Acquire(t.size, t.Result.Received); buffer != nil {
		t.Resume(buffer)
	}
}

// Resume completes an Acquire. A nil buffer says that it failed, and aborts the task.
func (t *Task) Resume(buffer []byte) {
	if buffer == nil {
		t.aborted = max(t.aborted, abortWithStatus)
	}
	t.buffer = buffer
	if t.Result.Received > 0 {
		t.charge(SpentOnFabric)
	} else {
		t.charge(SpentWaiting)
	}
	t.run()
}

// Fetching tells the task, between Acquire and Resume, that the transport has
// the buffer and now waits for the initiator's data.
func (t *Task) Fetching() { t.charge(SpentWaiting) }

// reply ends the command with as much of data as the CDB's allocation length and
// the initiator's buffer allow.
func (t *Task) reply(data []byte, allocation int) {
	data = data[:min(len(data), allocation, t.InLength, MaxTransfer)]
	t.borrow(len(data), func(t *Task) {
		t.Result.Data = t.buffer[:copy(t.buffer, data)]
		t.succeed()
	})
}
