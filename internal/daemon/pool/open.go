package pool

import "golang.org/x/sys/unix"

// HelperSocket is where the packages' units listen.
const HelperSocket = "/run/srptd-pool-helper.sock"

// Open returns a pool as the daemon should reach it: through the helper at helperSocket, which is usually
// HelperSocket, if its tools need rights that this process lacks, and else directly. An empty helperSocket
// always means directly. Like New it touches nothing, and the caller keeps one Pool for each place.
func Open(spec Spec, helperSocket string, opts Options) (Pool, error) {
	if spec.kind.NeedsHelper() && helperSocket != "" && !mayRunTools() {
		return Dial(helperSocket, spec, opts.Timeout), nil
	}
	return New(spec, opts)
}

// mayRunTools reports whether a child of this process would have the capability that device-mapper and ZFS ask for.
func mayRunTools() bool {
	bounded, err := unix.PrctlRetInt(unix.PR_CAPBSET_READ, unix.CAP_SYS_ADMIN, 0, 0, 0)
	return unix.Geteuid() == 0 && err == nil && bounded == 1
}
