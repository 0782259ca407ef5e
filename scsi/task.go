package scsi

import (
	"time"

	"github.com/srptd/srptd/backing"
	"github.com/srptd/srptd/internal/fifo"
	"github.com/srptd/srptd/internal/lend"
	"github.com/srptd/srptd/scsi/internal/sense"
)

// Limits on what a task asks of its transport.
const (
	// MaxTransfer is the most data, in bytes, that one command moves.
	MaxTransfer = 2 << 20
	// MaxBuffer is the largest buffer asked for: a transfer and room to work.
	MaxBuffer = 3 << 20
)

// Status is the status byte that ends a command.
type Status uint8

// The statuses that the server returns (SAM-5 5.3.1).
const (
	StatusGood                Status = 0x00
	StatusCheckCondition      Status = 0x02
	StatusBusy                Status = 0x08
	StatusReservationConflict Status = 0x18
	StatusTaskAborted         Status = 0x40
)

// MaxSense is the greatest length of sense data.
const MaxSense = 48

// Tag names a task among those of its session.
type Tag uint64

// Attribute is a task attribute (SAM-5 8.4).
type Attribute uint8

// The task attributes. Any other value, ACA included, is refused.
const (
	Simple Attribute = iota
	HeadOfQueue
	Ordered
)

// Transport moves the data and status of one task. The lane calls it on its own thread.
type Transport interface {
	// Acquire asks, at most once, for a page-aligned buffer of size bytes whose
	// first out bytes are the command's data-out. It returns the buffer, or nil
	// and later calls Task.Resume. The buffer is the task's until Task.End.
	Acquire(size, out int) []byte
	// Withdraw asks to give up an Acquire that returned nil. If it returns true,
	// Resume will not be called.
	Withdraw() bool
	// Respond says that Task.Result is final. The transport delivers it, and
	// calls Task.End once it has arrived or never will.
	Respond()
}

// Result is the outcome of a task.
type Result struct {
	// Silent says that nothing at all may be sent for the task.
	Silent bool
	Status Status
	Sense  []byte
	// Data is the data-in: the start of the buffer that Acquire gave. The transport of package
	// srp can also send a RAM store's own memory.
	Data []byte
	// Received is how many bytes of data-out the command took.
	Received int
	// InOverflow and OutOverflow are the bytes by which the initiator's buffer
	// fell short. They are only set on a command that failed for that reason.
	InOverflow, OutOverflow int
}

// Task is one command. The transport fills in the fields above Result, submits
// it, and may reuse it after End. It must not be copied.
type Task struct {
	Transport Transport
	Tag       Tag
	LUN       LUN
	Attribute Attribute
	// CDB is padded with zeros. No longer command is supported.
	CDB [16]byte
	// InLength and OutLength are the sizes of the initiator's buffers.
	InLength, OutLength int
	// Immediate is the whole data-out, if it came with the command. It is the task's until Respond.
	Immediate []byte

	Result Result

	// What Submit and admit have found out.
	lane    *Lane
	session *Session
	unit    *unit      // nil if the LUN is not mapped
	state   *diskState // as the task was admitted
	flow    *flow
	spec    *spec // nil if the command is not known

	// Where it stands; see phase.go.
	phase     phase
	next      stage // runs when the wait ends
	aborted   abortKind
	committed bool            // past the point where an abort can stop it
	index     int             // in lane.tasks
	link      fifo.Link[Task] // in lane.ready, a stand or its flow's queue, as phase says
	throttled *throttleWait   // set in phaseThrottled

	// Its dealings with barriers; see barrier.go.
	stamp   [checkpoints]barrierSeq // the last barrier before it came to each checkpoint
	heldBy  *barrier                // in phaseHeld
	owned   []*barrier              // that it has raised and not yet released
	awaited [milestones][]*laneWait // to tell when it reaches each milestone

	// Its one buffer; see buffer.go.
	buffer   []byte
	size     int // that was asked for
	cost     int // of that size to the pool
	shape    shape
	grant    grant
	pieces   pieces
	onBuffer stage // runs once the buffer and any data-out are there

	// Its access to the store; see access.go.
	extent    extent
	onAccess  stage   // runs once it has passed the checkpoint before the store
	accessing bool    // it has, and so may touch its extent
	target    *extent // of the request: the task's own, or a copy's source
	request   backing.Request
	borrower  lend.Transport // set while it sends from the store's memory; see lend.go

	copy *copier // nil except while an EXTENDED COPY runs
	call *call   // nil except while it is in the line of a pass-through device; see relay.go

	started, marked time.Duration // when it arrived, and until when its time has been counted
	senseData       [MaxSense]byte
}

func (t *Task) succeed() {
	if t.pieces.left != 0 {
		t.nextBlocks()
		return
	}
	t.finish(StatusGood)
}

func (t *Task) fail(problem sense.Data) {
	t.setSense(problem)
	t.finish(StatusCheckCondition)
}

func (t *Task) failWith(code sense.Code) { t.fail(sense.Data{Code: code}) }

func (t *Task) setSense(problem sense.Data) {
	descriptors := t.unit != nil && t.unit.descriptorSense.Load() && !problem.Code.AlwaysFixed()
	t.Result.Sense = problem.AppendTo(t.senseData[:0], descriptors)
}

// finish is the end of every command. It lets go of the store and of the task's
// barriers, and has the transport send the answer.
func (t *Task) finish(status Status) {
	if t.copy != nil {
		status, t.copy = t.copy.end(t, status), nil
	}
	if t.borrower == nil {
		t.leave()
	}
	if len(t.owned) != 0 {
		t.releaseOwned(beforeAdmit)
		t.releaseOwned(noCheckpoint)
	}
	t.Result.Status = status
	t.Result.Silent = t.aborted == abortSilently
	if status != StatusGood || t.Result.Silent {
		if t.call != nil { // A tape drive returns data with CHECK CONDITION.
			t.endCall(status)
		} else {
			t.Result.Data = nil
		}
		t.noteFailure()
	}
	t.setPhase(phaseAnswered)
	t.Transport.Respond()
}

// End returns the task and its buffer to the transport.
func (t *Task) End() { t.EndSince(0) }

// EndSince is End for a task whose answer arrived some time ago, which is not counted as its latency.
func (t *Task) EndSince(ago time.Duration) {
	t.setPhase(phaseIdle)
	if t.borrower != nil {
		t.borrower = nil
		t.leave()
	}
	if t.flow != nil {
		t.count(ago)
		t.returnQuotas()
	}
	if t.lane.tap.On() {
		t.trace(ago)
	}
	t.lane.remove(t)
	t.reach(ended)
	t.session, t.unit, t.state, t.flow, t.buffer = nil, nil, nil, nil, nil
}
