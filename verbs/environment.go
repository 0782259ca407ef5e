package verbs

import "os"

// rdma-core takes these settings only from the environment, when it is first used.
func init() { //nolint:gochecknoinits // C's environment may change only while no other thread reads it.
	// After a reset of an mlx4 or mlx5 adapter the kernel fails every destroy. Without this,
	// the library then keeps the queues' memory and their completion channel's descriptor.
	_ = os.Setenv("RDMAV_ALLOW_DISASSOC_DESTROY", "1")
	// This would take away the lock that lets one thread destroy a queue pair while another polls.
	_ = os.Unsetenv("MLX5_SINGLE_THREADED")
}
