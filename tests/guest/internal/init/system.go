package main

import (
	"errors"
	"fmt"
	"os"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/srptd/srptd/tests/guest/internal/boot"
)

func loadModules(plan *boot.Plan) error {
	for _, name := range plan.Modules {
		image, err := os.ReadFile(name)
		if err != nil {
			return err
		}
		// ENODEV is an accelerated checksum that this CPU cannot run.
		if err := unix.InitModule(image, ""); err != nil && !errors.Is(err, unix.ENODEV) {
			return fmt.Errorf("load %s: %w", name, err)
		}
	}
	return nil
}

type mount struct{ source, dir, kind, options string }

func mountAll(mounts ...mount) error {
	for _, m := range mounts {
		if err := os.MkdirAll(m.dir, 0o755); err != nil {
			return err
		}
		if err := unix.Mount(m.source, m.dir, m.kind, unix.MS_NOATIME, m.options); err != nil {
			return fmt.Errorf("mount %s: %w", m.dir, err)
		}
	}
	return nil
}

// switchRoot makes the root a memory overlay on the host's read-only files.
// Kernel threads share process 1's root, so modules then load on demand.
func switchRoot(plan *boot.Plan) error {
	const nineP = "trans=virtio,version=9p2000.L,msize=512000"
	lower := "/host"
	if plan.Layered {
		lower = "/layer:/host"
		if err := mountAll(mount{boot.LayerTag, "/layer", "9p", nineP + ",cache=loose"}); err != nil {
			return err
		}
	}
	err := errors.Join(
		mountAll(mount{boot.RootTag, "/host", "9p", nineP + ",cache=loose"}, mount{"tmpfs", "/changes", "tmpfs", ""}),
		os.Mkdir("/changes/upper", 0o755),
		os.Mkdir("/changes/work", 0o755),
		mountAll(mount{"overlay", "/new", "overlay", "lowerdir=" + lower + ",upperdir=/changes/upper,workdir=/changes/work"}),
	)
	if err != nil {
		return err
	}
	if err := errors.Join(os.Chdir("/new"), unix.Mount(".", "/", "", unix.MS_MOVE, ""), unix.Chroot("."), os.Chdir("/")); err != nil {
		return fmt.Errorf("switch root: %w", err)
	}
	return mountAll(
		mount{"proc", "/proc", "proc", ""},
		mount{"sysfs", "/sys", "sysfs", ""},
		mount{"configfs", "/sys/kernel/config", "configfs", ""},
		mount{"devtmpfs", "/dev", "devtmpfs", ""},
		mount{"devpts", "/dev/pts", "devpts", ""},
		mount{"tmpfs", "/dev/shm", "tmpfs", ""},
		mount{"tmpfs", "/run", "tmpfs", "mode=755"},
		mount{"tmpfs", "/run/tmp", "tmpfs", "size=90%"},
		mount{"tmpfs", "/lib/modules", "tmpfs", ""},
		mount{boot.ShareTag, boot.ShareDir, "9p", nineP},
	)
}

func prepareSystem(plan *boot.Plan) error {
	errs := []error{
		unix.Sethostname([]byte(fmt.Sprint("guest", plan.Host))),
		unix.Setrlimit(unix.RLIMIT_MEMLOCK, &unix.Rlimit{Cur: unix.RLIM_INFINITY, Max: unix.RLIM_INFINITY}),
		os.Symlink(plan.ModuleTree, "/lib/modules/"+plan.Release),
		os.Symlink("/proc/self/fd", "/dev/fd"),
		os.Symlink("fd/0", "/dev/stdin"),
		os.Symlink("fd/1", "/dev/stdout"),
		os.Symlink("fd/2", "/dev/stderr"),
		os.WriteFile("/proc/sys/net/ipv6/conf/default/accept_dad", []byte("0"), 0),
	}
	for _, entry := range plan.Env {
		name, value, _ := strings.Cut(entry, "=")
		errs = append(errs, os.Setenv(name, value))
	}
	return errors.Join(errs...)
}
