package guest

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/srptd/srptd/tests/guest/internal/boot"
)

// The descriptors that QEMU inherits.
const (
	outputFD = 3
	cableFD  = 4
)

// Files in a guest's scratch folder.
const (
	initramfsFile = "initramfs"
	consoleFile   = "console"
	rigFolder     = "rigs"
)

var virtualizationFlag = regexp.MustCompile(`\b(vmx|svm)\b`)

// hasKVM also asks the CPU: /dev/kvm can exist where it cannot run a guest.
func hasKVM() bool {
	info, _ := os.ReadFile("/proc/cpuinfo")
	return virtualizationFlag.Match(info) && unix.Access("/dev/kvm", unix.R_OK|unix.W_OK) == nil
}

func (c *Config) processorArgs() []string {
	switch {
	case c.CountInstructions:
		// A "rep movsb" would count once for every byte that it copies.
		return []string{"-accel", "tcg", "-smp", "1", "-cpu", "max,-erms,-fsrm", "-icount", "shift=3,sleep=off"}
	case c.Unhurried && !hasKVM():
		return []string{"-accel", "tcg", "-smp", "1", "-cpu", "qemu64", "-icount", "shift=2,sleep=on"}
	case hasKVM():
		return []string{"-accel", "kvm", "-smp", strconv.Itoa(c.CPUs), "-cpu", "host"}
	}
	// One thread runs all CPUs: with more, QEMU 7.2 can keep a breakpoint that the
	// kernel has patched away, and the guest spins on it for ever.
	// Five-level paging makes every emulated TLB miss longer, and Soft-RoCE's
	// checksum is faster from tables than from an emulated PCLMULQDQ. QEMU 7.2
	// is suspected of corrupting the flags after a CMPXCHG16B.
	return []string{"-accel", "tcg,thread=single", "-smp", strconv.Itoa(c.CPUs), "-cpu", "max,-erms,-fsrm,-la57,-pclmulqdq,-cx16"}
}

// machine returns the emulator with its choice of hardware, and the name of the serial console there.
func (c *Config) machine() (command []string, console string) {
	if c.Kernel.powerPrograms != "" {
		// x-vof replaces the firmware, which takes long to emulate. TCG has none of the cap- mitigations.
		return []string{
			"qemu-system-ppc64", "-accel", "tcg,thread=single", "-smp", strconv.Itoa(c.CPUs), "-cpu", "power9", "-machine",
			"pseries,x-vof=on,cap-cfpc=broken,cap-sbbc=broken,cap-ibs=broken,cap-ccf-assist=off",
		}, "hvc0"
	}
	return append([]string{"qemu-system-x86_64", "-machine", "q35,sata=off,smbus=off,i8042=off,smm=off"}, c.processorArgs()...), "ttyS0"
}

func (c *Config) kernelCommandLine(console string) string {
	words := []string{
		"console=" + console + " loglevel=5 panic=-1 oops=panic reboot=t log_buf_len=4M printk.devkmsg=on",
		"cryptomgr.notests no_timer_check tsc=reliable nowatchdog rcupdate.rcu_cpu_stall_suppress=1",
		"audit=0 apparmor=0 rcupdate.rcu_expedited=1 scsi_mod.scan=sync",
	}
	if !c.CountInstructions { // A measurement pays for the hardening that real systems have.
		words = append(words, "mitigations=off init_on_alloc=0")
	}
	return strings.Join(append(words, c.KernelArgs...), " ")
}

// option escapes a path for a QEMU option list.
func option(path string) string { return strings.ReplaceAll(path, ",", ",,") }

func (c *Config) qemuCommand(scratch string) []string {
	args, console := c.machine()
	args = append(args,
		"-m", strconv.Itoa(c.MemoryMiB),
		"-nodefaults", "-no-user-config", "-no-reboot", "-display", "none", "-nic", "none",
		"-kernel", c.Kernel.image(), "-initrd", filepath.Join(scratch, initramfsFile), "-append", c.kernelCommandLine(console),
		"-serial", "file:"+filepath.Join(scratch, consoleFile),
		"-virtfs", "local,path=/,readonly=on,security_model=none,multidevs=remap,mount_tag="+boot.RootTag,
		"-virtfs", "local,security_model=none,mount_tag="+boot.ShareTag+",path="+option(c.Share),
		"-device", "virtio-serial-pci,max_ports=2",
	)
	if c.Layer != "" {
		args = append(args, "-virtfs", "local,readonly=on,security_model=none,mount_tag="+boot.LayerTag+",path="+option(c.Layer))
	}
	if c.Interactive {
		args = append(args, "-chardev", "stdio,id=out,signal=off", "-device", "virtconsole,chardev=out")
	} else {
		args = append(args, "-chardev", fmt.Sprint("socket,id=out,fd=", outputFD), "-device", "virtserialport,chardev=out,nr=1")
	}
	for _, disk := range c.Disks {
		args = append(args, "-drive", "if=virtio,format=raw,discard=unmap,file="+option(disk))
	}
	if c.Cable != nil {
		args = append(args, "-netdev", fmt.Sprint("socket,id=cable,fd=", cableFD), "-device", "virtio-net-pci,netdev=cable,romfile=")
	}
	return args
}
