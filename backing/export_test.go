package backing

import (
	"github.com/srptd/srptd/backing/internal/regular"
	"github.com/srptd/srptd/backing/internal/sys"
)

// TransferThreads is the number of one store's I/O threads for transfers.
const TransferThreads = transferThreads

// Descriptor returns a file store's I/O descriptor, for a test to replace.
func Descriptor(s Store) int { return fileOf(s).fd }

func fileOf(s Store) *file {
	f, _ := As[*file](s)
	return f
}

// AsRemote has a store treat its file as one on NFS, and returns its second descriptor.
func AsRemote(s Store) int {
	f := fileOf(s).regular
	f.Volume.Kind = regular.Other
	return f.SideFD
}

// SetSyncsDirect says whether a flag makes a file's direct writes durable, whatever it is on.
func SetSyncsDirect(s Store, syncs bool) {
	if f := fileOf(s).regular; f != nil {
		f.Volume.SyncsDirect = syncs
	}
}

// BeforeWork has a file store's I/O threads call hook before each transfer or flush.
func BeforeWork(s Store, hook func(flush bool)) {
	f := fileOf(s)
	f.transfers.Run = func(r *Request) {
		hook(r.stage == stageSync)
		f.runBlocking(r)
	}
}

// AroundCalls has hook stand in for each system call that a poller makes in place on a file store.
func AroundCalls(s Store, hook func(call sys.Call) sys.Result) { fileOf(s).makeCall = hook }

// Workers returns the number of a file store's worker threads.
func Workers(s Store) (n int) {
	for kind := range sys.Kinds {
		n += fileOf(s).paths[kind].workers.Size()
	}
	return n
}

// SlowFlushes has a file store take its flushes for ones that wait.
func SlowFlushes(s Store) { fileOf(s).paths[sys.Flush].pace.Stuck() }
