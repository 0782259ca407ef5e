package figure

import (
	"slices"
	"strings"
)

// Place is where a row is measured.
type Place string

// The places. Those on the host are packages with a benchmark named BenchmarkRows.
const (
	Guest   Place = "./tests/bench"
	Target  Place = "./srp"
	Backing Place = "./backing"
	Daemon  Place = "./internal/daemon"
)

// Row is one subject of measurement, which has a figure for each of its jobs.
type Row struct {
	Name  string
	Place Place
	// About names the subject and then, if there is one, its peer.
	About string
	goal  func(job string) Goal
}

// Rows lists every row, in the order of the table.
func Rows() []Row {
	return []Row{
		{"tmpfs", Guest, "File on tmpfs, write-through, beside LIO fileio", fileGoal},
		{"tmpfs-writeback", Guest, "File on tmpfs, write-back, beside LIO fileio", fileGoal},
		{"ext4", Guest, "Cached file on ext4, write-through, beside LIO fileio", fileGoal},
		{"ext4-writeback", Guest, "Cached file on ext4, write-back, beside LIO fileio", fileGoal},
		{"xfs", Guest, "Cached file on XFS, write-through, beside LIO fileio", fileGoal},
		{"xfs-writeback", Guest, "Cached file on XFS, write-back, beside LIO fileio", fileGoal},
		{"ram", Guest, "RAM disk beside LIO fileio on tmpfs", ramGoal},
		{"block", Guest, "Block device beside LIO iblock", blockGoal},
		{"block-no-uring", Guest, "Block device with io_uring forbidden beside the same with it", always(atLeast(0.95))},
		{"cold-block", Guest, "Disk with 5 ms latency and a slow flush beside LIO", coldGoal},
		{"cold-file", Guest, "File on a disk with 5 ms latency and a slow flush beside LIO", coldGoal},
		{"slow-block", Guest, "Block device with 20 ms latency beside local fio", always(atLeast(0.95))},
		{"slow-file", Guest, "File on a disk with 20 ms latency beside local fio", always(atLeast(0.95))},
		{"managed", Guest, "Disk in a pool beside one from the configuration file", always(atLeast(0.98))},
		{"noise", Guest, "LIO beside itself: the error of the method", always(Goal{})},
		{"idle", Guest, "An idle daemon with one disk and one host", idleGoal},
		{"cost", Target, "Our own cost of a 4 KiB command", costGoal(atMost(250))},
		{"reserved", Target, "Under a reservation beside without", costGoal(atLeast(0.95))},
		{"limited", Target, "With rate limits far above the load beside without", costGoal(Goal{})},
		{"traced", Target, "With a trace running beside without", costGoal(atLeast(0.9))},
		{"recorded", Target, "With every command recorded for a trace beside without", costGoal(atLeast(0.9))},
		{"pollers", Target, "Two pollers on one disk beside one", always(atLeast(1.8))},
		{"channels", Target, "256 channels beside 4", channelGoal},
		{"neighbour", Target, "Latency during another's flood beside alone (lower is better)", always(atMost(2))},
		{"catalog", Daemon, "Creating and mapping the 5,000th disk beside the 500th (lower is better)", costGoal(atMost(2))},
		{"store-cached", Backing, "File store, cached, beside fio with io_uring", always(atLeast(0.9))},
		{"store-direct", Backing, "File store, direct, beside fio with io_uring", always(atLeast(0.9))},
		{"store-block", Backing, "Block store beside fio with io_uring", always(atLeast(0.9))},
	}
}

// Index is a row's position in Rows, or -1.
func Index(row string) int {
	return slices.IndexFunc(Rows(), func(r Row) bool { return r.Name == row })
}

func always(goal Goal) func(string) Goal { return func(string) Goal { return goal } }

func fileGoal(job string) Goal {
	switch {
	case strings.HasSuffix(job, "depth1"):
		return atLeast(0.95)
	case strings.Contains(job, "read"):
		return atLeast(1.03)
	case strings.Contains(job, "512k"):
		return atLeast(0.97)
	}
	return atLeast(1)
}

func ramGoal(job string) Goal {
	switch {
	case strings.HasSuffix(job, "depth1"):
		return Goal{}
	case strings.Contains(job, "write"):
		return atLeast(1.05)
	case strings.Contains(job, "-512k"):
		return atLeast(1.12)
	case strings.Contains(job, "-64k"):
		return atLeast(1.10)
	}
	return atLeast(1.07)
}

func blockGoal(job string) Goal {
	switch {
	case strings.HasSuffix(job, "depth1"):
		return atLeast(0.97)
	case !strings.HasSuffix(job, "depth32"):
		return Goal{}
	case strings.Contains(job, "write"):
		return atLeast(0.98)
	}
	return atLeast(1)
}

// coldGoal is set against LIO's best mode. The figures beside its default mode only inform.
func coldGoal(job string) Goal {
	if strings.HasSuffix(job, "-default") {
		return Goal{}
	}
	return atLeast(1)
}

func idleGoal(job string) Goal {
	if job == "cpu" {
		return atMost(1)
	}
	return atMost(100)
}

func costGoal(speed Goal) func(string) Goal {
	return func(job string) Goal {
		if job == "allocations" {
			return atMost(0)
		}
		return speed
	}
}

func channelGoal(job string) Goal {
	if job == "idle-memory" {
		return atMost(64)
	}
	return atLeast(0.85)
}
