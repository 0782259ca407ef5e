package main

var mutants = []mutant{
	{
		name: "a READ in place leaves the store before it is sent", checker: "atomic",
		file: "scsi/task.go", old: "if t.borrower == nil {", new: "if true {",
	},
	{
		name: "a dead host keeps a RAM disk's blocks", command: "test ./srp -run TestDeadHostHoldsNoChunkForLong", says: "FAIL: TestDeadHost",
		file: "scsi/lend.go", old: "t.borrower.Recall()", new: "",
	},
	{
		name: "a RAM disk keeps memory from logins", test: "TestRAMDiskCostsNoLoginItsCredits",
		file: "srp/control_loans.go", old: "len(t.parked) > 0 || t.recallIfShort()", new: "false",
	},
	{
		name: "no read-depth clamp", checker: "login",
		file: "srp/control_login.go", old: "clampDepths(c.request.Asked, allowed)", new: "c.request.Asked",
	},
	{
		name: "no sweep before a queue pair is destroyed", test: "TestBacklogOfAnEndedChannelKeepsItsBuffers",
		file: "srp/control_connection.go", old: "p.sweep(c.queues)", new: "",
	},
	{
		name: "a login is probed before its accept", test: "TestPatrolSparesALoginThatIsNotYetAccepted",
		file: "srp/control_connection.go", old: "if c.state == connOpen {", new: "if c.state <= connOpen {",
	},
	{
		name: "the first logins take all the memory", test: "TestThousandChannelsAndDisks",
		file: "srp/control_reserve.go", old: "return errUnfairShare", new: "",
	},
	{
		name: "a queue pair is destroyed before its receives have flushed", test: "TestQueuePairIsDestroyedAfterItsReceivesAreFlushed",
		file: "srp/control_connection.go", old: "c.flushed && c.lastReceive", new: "c.flushed",
	},
	{
		name: "a queue is polled during a destroy", test: "TestQueueIsNotPolledWhileItsQueuePairIsDestroyed",
		file: "srp/control_connection.go", old: "c.queues.withoutPolling(c.conn.Close)", new: "c.conn.Close()",
	},
	{
		name: "a reconnect does not wait for its old buffers", test: "TestSixtyFourPathsOfLargeHosts",
		file: "srp/control_credits.go", old: "t.opts.Clock() + holdTime", new: "0",
	},
	{
		name: "a hung write keeps all of its channel's credits", test: "TestReconnectKeepsItsCreditsBesideAHungWrite",
		file: "srp/control_credits.go", old: "min(c.promised.buffers, commands)", new: "c.promised.buffers",
	},
	{
		name: "a poller does not arm again", test: "TestEveryDescriptorForm",
		file: "srp/poller_loop.go", old: "s.armed = false", new: "_ = s",
	},
	{
		name: "a command is answered after its abort", checker: "once",
		file: "scsi/barrier.go", old: "t.session.nexus == requester && !t.session.closed", new: "false",
	},
	{
		name: "a reset does not wait for other hosts' writes", checker: "late",
		file: "scsi/barrier.go", old: "\t}\n\treturn awaitStore(t, b)\n", new: "\t}\n\treturn passed\n",
	},
	{
		name: "a write is not checked again at the store", checker: "fence",
		file: "scsi/access.go", old: "now != e.state && t.refused(", new: "false && t.refused(",
	},
	{
		name: "a new policy does not wait for the one before", checker: "fence",
		file: "srp/control_policy.go", old: "t.changes = append(t.changes, change)", new: "t.changes = slices.Insert(t.changes, 0, change)",
	},
	{
		name: "a new policy does not wait for the stores", checker: "fence",
		file: "srp/control_policy.go", old: "n.scsi.SetLUNs(t.policy.lunsOf(n.peer, host), done)", new: "n.scsi.SetLUNs(t.policy.lunsOf(n.peer, host), func() {}); done()",
	},
	{
		name: "a dead channel's writes hold nothing back", checker: "overtake",
		file: "scsi/session.go", old: "writes && overlaps(other)", new: "false && writes && overlaps(other)",
	},
	{
		name: "a login does not wait for the channel that it replaces", checker: "overtake",
		file: "srp/control_connection.go", old: "return c.state == connEnding", new: "return false",
	},
	{
		name: "ORDERED is taken for SIMPLE", checker: "order",
		file: "srp/poller_command.go", old: "wire.Ordered: scsi.Ordered", new: "wire.Ordered: scsi.Simple",
	},
	{
		name: "COMPARE AND WRITE takes no lock", checker: "atomic",
		file: "scsi/sbc_atomic.go", old: "t.lock(func(t *Task) {", new: "t.enter(func(t *Task) {",
	},
	{
		name: "a transfer in pieces loses its place", checker: "model",
		file: "srp/poller_sendqueue.go", old: "c.buffer.span(x.at, length)", new: "c.buffer.span(0, length)",
	},
	{
		name: "FUA is ignored", checker: "durable",
		file: "scsi/sbc_readwrite.go", old: "r.Durable || t.forceUnitAccess()", new: "r.Durable || false",
	},
	{
		name: "a failed read sends its buffer", checker: "isolation",
		file: "scsi/task.go", old: "status != StatusGood || t.Result.Silent", new: "t.Result.Silent",
	},
	{
		name: "a host keeps a disk that was taken from it", checker: "isolation",
		file: "srp/control_policy.go", old: "n.scsi.SetLUNs(t.policy.lunsOf(n.peer, host), done)", new: "done()",
	},
	{
		name: "an aborted command's credit is lost", checker: "credits",
		file: "srp/poller_sendqueue.go", old: "response.Credits = int32(ch.owed)", new: "response.Credits = 1",
	},
	{
		name: "a dead channel's data buffers are lost", checker: "buffers",
		file: "srp/poller_command.go", old: "p.freeBuffer(c)", new: "if !ch.stopped { p.freeBuffer(c) }",
	},
	{
		name: "the send queue is overfilled", checker: "fabric",
		file: "srp/poller_sendqueue.go", old: "q.posted.work-q.done.work < q.limit.work", new: "q.posted.work-q.done.work <= q.limit.work",
	},
	{
		name: "idle hosts are never probed", checker: "peer",
		file: "srp/poller_channel.go", old: "ch.postEmpty()", new: "",
	},
	{
		name: "a poller is not woken for its mail", checker: "quiet",
		file: "srp/control_device.go", old: "p.mail.Wake = waiter.Wake", new: "p.mail.Wake = func() {}",
	},
	{
		name: "copy: the store copies from the wrong place", checker: "copy",
		file: "scsi/copy_extended.go", old: "Store, c.source.offset", new: "Store, t.extent.offset",
	},
	{
		name: "copy: the store is to copy onto the source", checker: "copy",
		file: "scsi/copy_extended.go", old: "!overlaps && !c.declined", new: "(overlaps || !overlaps) && !c.declined",
	},
	{
		name: "copy: a segment that the store declines is skipped", checker: "model",
		file: "scsi/copy_extended.go", old: "t.nextPiece(c.next)\n\t\t} else {", new: "t.succeed()\n\t\t} else {",
	},
	{
		name: "copy: the source's reservation is ignored", checker: "fence",
		file: "scsi/copy_plan.go", old: "asked.From, needsRead)", new: "asked.From, needsReady)",
	},
	{
		name: "copy: only the disk that it is sent to waits for it", checker: "late",
		file: "scsi/access.go", old: "slices.ContainsFunc(t.copy.units, such)", new: "slices.ContainsFunc(t.copy.units[:0], such)",
	},
	{
		name: "stall: a disk waits for a copy that hangs on another", checker: "stall",
		file: "scsi/barrier.go", old: "t.extent.unit.disk != d", new: "false",
	},
	{
		name: "stall: a reset does not wait for a copy's write", checker: "late",
		file: "scsi/barrier.go", old: " && t.extent.unit.disk != d", new: "",
	},
	{
		name: "stall: nothing is kept for rations", command: "test -vet=off -count=1 ./srp -run HungDisksLeaveOthers", says: `FAIL: TestHungDisksLeaveOthers`,
		file: "scsi/quota.go", old: "l.opts.Pool/2 - l.budget.held", new: "l.opts.Pool - l.budget.held",
	},
	{
		name: "stall: each piece is written from the start of the host's buffer", checker: "model",
		file: "srp/poller_pieces.go", old: "cutFront(&c.request.Out, c.out)", new: "",
	},
	{
		name: "APTPL: a failed save counts as done", checker: "persist",
		file: "scsi/pr_store.go", old: "if bytes.Equal(next.AfterRestart, before) {", new: "if true {",
	},
	{
		name: "APTPL: a refused change is not taken out of the file", checker: "persist",
		file: "scsi/pr_store.go", old: "unsure = l.save(before) != nil", new: "unsure = false",
	},
	{
		name: "APTPL: that is tried only once", checker: "persist",
		file: "scsi/pr_store.go", old: "unsure = l.save(before) != nil", new: "_, unsure = l.save(before), false",
	},
	{
		name: "APTPL: a registration without it leaves it on", checker: "persist",
		file: "scsi/internal/reserve/change.go", old: "return err\n\t}\n\tc.Persist = r.Persist", new: "return err\n\t}\n\tc.Persist = c.Persist || r.Persist",
	},
	{
		name: "APTPL: keep_reservations keeps nothing", checker: "persist",
		file: "scsi/pr_shared.go", old: "edited.AfterRestart(keep)", new: "edited.AfterRestart(false)",
	},
	{
		name: "resize: hosts are not told", checker: "size",
		file: "scsi/attention.go", old: "changes = append(changes, attentionCapacity)", new: "",
	},
	{
		name: "resize: a waiting command outlives a shrink", checker: "size",
		file: "scsi/access.go", old: " && s.blocks >= old.blocks", new: "",
	},
	{
		name: "4096: an address is taken for a sector's", checker: "model",
		file: "scsi/access.go", old: "int64(lba<<t.state.shift)", new: "int64(lba<<9)",
	},
	{
		name: "4096: a copy counts the blocks of the wrong disk", checker: "model",
		file: "scsi/copy_plan.go", old: "counted = s.to.state", new: "",
	},
	{
		name: "a flag is renamed", command: "test -vet=off -count=1 ./tests/api", says: `gone or changed:\s+command srptd reload --dry-run`,
		file: "cmd/srptd/control.go", old: `"dry-run"`, new: `"dry"`,
	},
}
