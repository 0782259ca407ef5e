package main

const (
	inGuest    = "run ./tests/cmd/guest -cpus 1 ./tests/crash -- -test.run="
	powerTests = "test -vet=off -count=1 -tags guest ./tests/crash/power -run "
	soak       = "test -vet=off -count=1 ./tests/soak -duration 1s -keep=false"
)

// crashMutants are for the tests on real kernels and real files.
var crashMutants = []mutant{
	{
		name: "crash: no fdatasync, replayed", command: powerTests + "Replay", says: `crash point .*lost write.*`,
		file: "backing/file_flush.go", old: "if f.inMemory {", new: "if true {",
	},
	{
		name: "crash: direct writes are not durable", command: powerTests + "Replay", says: `crash point .*lost write.*`,
		file: "backing/file.go", old: "return unix.RWF_DSYNC", new: "return unix.RWF_NOAPPEND",
	},
	{
		name: "crash: no fsync of the state directory", command: powerTests + "Replay", says: `crash point .*lost state.*`,
		file: "internal/daemon/state/file.go", old: "errors.Join(fsync(dir), dir.Close())", new: "dir.Close()",
	},
	{
		name: "crash: no fsync of a state file", command: powerTests + "Replay", says: `crash point .*torn state`,
		file: "internal/daemon/state/file.go", old: "err = fsync(out)", new: "",
	},
	{
		name: "crash: no fdatasync, with the power cut", command: powerTests + "PowerCuts", says: `lost write.*`,
		file: "backing/file_flush.go", old: "if f.inMemory {", new: "if true {",
	},
	{
		name: "crash: a restart wipes a file", command: inGuest + "Kills", says: `verify: bad .*`,
		file: "backing/open.go", old: "f := newFile(path, fd, opts)",
		new: "f := newFile(path, fd, opts); const zeroRange = 0x10; _ = syscall.Fallocate(fd, zeroRange, 0, st.Size())",
	},
	{
		name: "crash: a standby's ports get other numbers", command: inGuest + "Standby", says: `ended with RESERVATION CONFLICT, want good`,
		file: "internal/daemon/state/ports.go", old: "e.Machine == machine", new: "true",
	},
	{
		name: "crash: a restart forgets a failed flush", command: inGuest + "FlushFails", says: `want the sense .*Internal target failure`,
		file: "internal/daemon/disk/local/path.go", old: "FlushFailed: r.FlushFailed,", new: "",
	},
	{
		name: "crash: a poller waits for a store", command: inGuest + "Hangs$", says: `wait for the target|gave up waiting`,
		file: "backing/file.go", old: "case f.inMemory && r.queue.baton == nil:", new: "case r.Op == OpWrite:",
	},
	{
		name: "crash: a hung disk keeps a removed one open", command: inGuest + "AcrossReloads", says: `gave up waiting for the healthy disk`,
		file: "internal/daemon/reload.go", old: "err := k.Retire()", new: "<-drained; err := k.Retire()",
	},
	{
		name: "crash: a poller leaks a descriptor", command: inGuest + "Logins/alone", says: `leak: the daemon went`,
		file: "backing/queue.go", old: "q.waking.Wait()", new: "q.waking.Wait(); q.bell = -1; q.openBell(); q.bell = -1",
	},
	{
		name: "crash: a login leaks a goroutine", command: inGuest + "Logins/beside", says: `leak: the daemon went`,
		file: "internal/daemon/ports.go", old: "id != 0 {", new: "id != 0 { go func() { select {} }()",
	},
	{
		name: "a dropped host loses its LUNs before its channels", test: "TestHostThatLosesAccessSeesNoMissingLUN",
		file: "srp/control_nexus.go", old: "c.state < connStopped", new: "false",
	},
	{
		name: "soak: a failed write is reported as good", command: soak, says: `lost write.*`,
		file: "backing/file_transfer.go", old: "r.Err = f.ioError(errno)\n\tcase n == 0", new: "\tcase n == 0",
	},
	{
		name: "soak: a closed store leaks a descriptor", command: soak, says: `leak: the process holds .*`,
		file: "backing/file.go", old: "sideErr = f.regular.CloseSide()", new: "",
	},
}
