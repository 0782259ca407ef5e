package doctor

import (
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/srptd/srptd/config"
	"github.com/srptd/srptd/internal/memlock"
)

const (
	deviceClass = "/sys/class/infiniband"
	verbsClass  = "/sys/class/infiniband_verbs"
	madClass    = "/sys/class/infiniband_mad"
	manager     = "/sys/class/misc/rdma_cm"
)

// answersDiscovery reports whether srptd would register for Device Management.
func (e *exam) answersDiscovery() bool {
	return e.Config.Target.Native != config.Off && slices.ContainsFunc(e.ports, func(p port) bool { return p.used && p.infiniBand })
}

// checkModules looks in sysfs for what each module provides, and not in /proc/modules,
// which lacks those that are built into the kernel.
func (e *exam) checkModules() {
	var loaded []string
	need := func(module, sign, without string) {
		if e.exists(sign) {
			loaded = append(loaded, module)
		} else {
			e.add(Failure, "modprobe "+module, "%s is not loaded, so %s", module, without)
		}
	}
	need("ib_uverbs", verbsClass, "no program can use an adapter")
	need("rdma_ucm", manager, "no program can accept a login")
	if e.answersDiscovery() {
		need("ib_umad", madClass, "hosts cannot discover the target")
	}
	if len(loaded) > 0 {
		e.ok("loaded: %s", strings.Join(loaded, ", "))
	}
}

func (e *exam) checkDevices() {
	devices := e.list(deviceClass)
	if len(devices) == 0 {
		e.add(Failure, "modprobe DRIVER  # or, for Soft-RoCE: rdma link add rxe0 type rxe netdev INTERFACE",
			"there is no RDMA device; load the adapter's driver, such as mlx5_ib, mlx4_ib, ib_mthca or irdma")
		return
	}
	if !e.exists(verbsClass) { // libibverbs would load ib_uverbs, and doctor changes nothing.
		e.ok("the kernel has %s", strings.Join(devices, ", "))
		return
	}
	usable, err := e.Usable()
	if err != nil {
		e.add(Failure, "ibv_devices", "libibverbs cannot list the devices: %v", err)
		return
	}
	for _, device := range devices {
		switch {
		case slices.Contains(usable, device):
			e.ok("%s, node GUID %s", device, e.read(deviceClass, device, "node_guid"))
		case e.exists(nodes): // Without /dev/infiniband no device is usable, and checkPermissions says so.
			e.add(failureIf(len(usable) == 0), "apt-get install ibverbs-providers  # or: dnf install libibverbs",
				"libibverbs has no driver for %s", device)
		}
	}
}

func (e *exam) checkMemlock() {
	const fix = "ulimit -l unlimited  # under systemd: LimitMEMLOCK=infinity"
	wanted := e.Config.Target.MemoryLimit
	if e.Daemon != nil { // Its limit counts, and not this shell's.
		if has := config.Size(e.Daemon.Memory.Limit); has < wanted {
			e.add(Warning, fix, "the daemon may register only %s, and memory_limit is %s; restart it with a higher limit", has, wanted)
		} else {
			e.ok("the daemon may register %s", has)
		}
		return
	}
	switch lockable, err := e.Lockable(); {
	case err != nil:
		e.add(Failure, fix, "%v", err)
	case lockable < memlock.Least:
		e.add(Failure, fix, "only %s may be locked, and RDMA buffers need at least %s", config.Size(lockable), config.Size(memlock.Least))
	case lockable < int64(wanted):
		e.add(Warning, fix, "only %s may be locked, and memory_limit is %s, so few hosts will fit", config.Size(lockable), wanted)
	default:
		e.ok("the %s of memory_limit may be locked", wanted)
	}
}

func (e *exam) checkAIO() {
	const slower = "so direct I/O is done by threads, which costs more CPU"
	const perPoller = 512
	used, _ := strconv.Atoi(e.read("/proc/sys/fs/aio-nr"))
	most, unknown := strconv.Atoi(e.read("/proc/sys/fs/aio-max-nr"))
	switch err := e.AIO(); {
	case err == nil && (unknown != nil || used+perPoller <= most):
		e.ok("not needed: direct I/O uses Linux AIO, which is available")
	case err == nil:
		e.add(Warning, "sysctl fs.aio-max-nr=1048576", "not needed, but the machine's allowance of Linux AIO is used up, %s", slower)
	case errors.Is(err, unix.ENOSYS):
		e.add(Warning, "grep CONFIG_AIO= /boot/config-*  # boot one of these", "not needed, but the kernel lacks Linux AIO or a sandbox hides it, %s", slower)
	default:
		e.add(Warning, "systemctl edit srptd  # SystemCallFilter=@aio; in a container, allow io_setup and io_submit in its seccomp profile",
			"not needed, but a sandbox forbids Linux AIO (%v), %s", err, slower)
	}
}

// checkRival looks for LIO's or SCST's SRP target. Both modules are named ib_srpt.
func (e *exam) checkRival() {
	const fix = "modprobe -r ib_srpt  # once its hosts are logged out and its service is stopped; srptd import converts its configuration"
	defer e.checkRivalAtBoot()
	if !e.exists("/sys/module/ib_srpt") {
		e.ok("the kernel's SRP target is not loaded")
		return
	}
	var clashes []string
	for _, file := range []string{"/sys/kernel/config/target/srpt/discovery_auth/rdma_cm_port", "/sys/module/ib_srpt/parameters/rdma_cm_port"} {
		number, _ := strconv.Atoi(e.read(file)) // SCST shows a port above 32767 as negative; uint16 undoes that.
		if len(e.Config.Target.Listen) > 0 && slices.Contains(e.Config.Target.NativePorts(), uint16(number)) {
			clashes = append(clashes, fmt.Sprint("listens on port ", uint16(number)))
		}
	}
	if e.answersDiscovery() {
		clashes = append(clashes, "answers discovery in srptd's place")
	}
	if len(clashes) > 0 {
		e.add(Failure, fix, "the kernel's SRP target %s", strings.Join(clashes, ", and "))
	} else {
		e.add(Warning, fix, "the kernel's SRP target is loaded; it must not be given srptd's port or disks")
	}
}
