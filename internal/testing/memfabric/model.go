package memfabric

import "github.com/srptd/srptd/srp"

// Model is a kind of adapter: what it advertises and how it really behaves.
type Model struct {
	Name  string
	Link  srp.LinkKind
	Ports int
	// Depth is the limit on RDMA READs in each direction.
	Depth                  int
	MaxWork, MaxCQ, MaxSRQ int
	// RealSRQ, unless 0, is the size above which creating an SRQ fails.
	RealSRQ int
	// LastReceives is how often EventLastReceive is sent for a failed pair.
	LastReceives int
	// LosesReceives makes an SRQ buffer vanish if its connection fails while it
	// is being filled. Other adapters flush it.
	LosesReceives bool
	// NotifiesLate lets a completion that has already been polled use up the next
	// Arm, as when a device shows it first and looks at the arming a moment later.
	NotifiesLate bool
	// ReportsWrites gives every RDMA WRITE a completion, as the fabric does on Soft-iWARP.
	ReportsWrites bool
	// HidesDepths puts the adapter's own limit in a connection request, in place of the peer's read depths.
	HidesDepths bool
	// FragileDestroy makes it a violation to destroy a pair that has completions unpolled or
	// still to come, or to poll its completion queue meanwhile. The real driver would crash.
	FragileDestroy bool
}

// Generous is a modern InfiniBand adapter.
func Generous() Model {
	return Model{
		Name: "generous", Link: srp.InfiniBand, Ports: 2, Depth: 16,
		MaxWork: 32768, MaxCQ: 1<<22 - 1, MaxSRQ: 32767, LastReceives: 1,
	}
}

// Mthca is an old InfiniBand adapter with a read depth of 4, which refuses SRQs
// far below the size that it advertises.
func Mthca() Model {
	return Model{
		Name: "mthca", Link: srp.InfiniBand, Ports: 2, Depth: 4,
		MaxWork: 16384, MaxCQ: 131071, MaxSRQ: 65535, RealSRQ: 1023, LastReceives: 1,
	}
}

// NoSRQ is an InfiniBand adapter with short queues and no shared ones.
func NoSRQ() Model {
	return Model{Name: "nosrq", Link: srp.InfiniBand, Ports: 1, Depth: 8, MaxWork: 256, MaxCQ: 4095}
}

// SoftRoCE is rxe in Linux 6.12: it repeats EventLastReceive, loses receives and notifies late.
func SoftRoCE() Model {
	return Model{
		Name: "softroce", Link: srp.RoCE, Ports: 1, Depth: 128,
		MaxWork: 1 << 20, MaxCQ: 32767, MaxSRQ: 1 << 20, LastReceives: 2, LosesReceives: true, NotifiesLate: true,
	}
}

// IWARP is an iWARP adapter. Its hosts have no GID, private data is not padded,
// there is no EventLastReceive, a message without a buffer ends the connection,
// and only AccessData memory can take the answer to a READ.
func IWARP() Model {
	return Model{Name: "iwarp", Link: srp.IWARP, Ports: 1, Depth: 128, MaxWork: 32768, MaxCQ: 3276800, ReportsWrites: true}
}

// QuirkyIWARP has the faults of the drivers of real iWARP adapters: irdma's and erdma's
// read depths, and the ways in which qedr and cxgb4 destroy a queue pair.
func QuirkyIWARP() Model {
	model := IWARP()
	model.Name, model.HidesDepths, model.FragileDestroy = "quirky", true, true
	return model
}

// Models lists the presets that every test can use.
func Models() []Model { return []Model{Generous(), Mthca(), NoSRQ(), SoftRoCE(), IWARP()} }
