// Package numa finds the CPUs that are nearest to an adapter.
package numa

import (
	"io/fs"
	"path"
	"strconv"
	"strings"
)

// CPUsNear returns the CPUs of an RDMA device's NUMA node, from the tree at /sys. It
// returns none on a machine with one node, or for a device that belongs to no node.
func CPUsNear(sys fs.FS, device string) (cpus []int) {
	const nodes = "devices/system/node/node"
	all, _ := fs.Glob(sys, nodes+"[0-9]*") // It fails only for a bad pattern.
	node, err := fs.ReadFile(sys, path.Join("class/infiniband", device, "device/numa_node"))
	if err != nil || len(all) < 2 {
		return nil
	}
	entries, _ := fs.ReadDir(sys, nodes+strings.TrimSpace(string(node))) // There is none for the node -1.
	for _, entry := range entries {
		if cpu, err := strconv.Atoi(strings.TrimPrefix(entry.Name(), "cpu")); err == nil {
			cpus = append(cpus, cpu)
		}
	}
	return cpus
}
