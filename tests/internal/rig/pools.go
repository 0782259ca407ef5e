//go:build guest

package rig

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/srptd/srptd/tests/lab"
)

// PoolRules is where StartUdev puts srptd's rules.
const PoolRules = "/run/udev/rules.d/12-srptd-pools.rules"

// StartUdev runs udev, unless it runs, with srptd's rules and the distribution's rules for
// storage. The others only cost time. The caller's package must be directly under tests.
func StartUdev(t testing.TB) {
	if _, err := os.Stat(PoolRules); err == nil {
		return
	}
	lab.Must(t, os.MkdirAll(filepath.Dir(PoolRules), 0o755))
	kept := []string{"55-dm", "56-lvm", "60-persistent-storage", "60-persistent-storage-dm", "60-zvol", "69-lvm", "95-dm-notify"}
	rules, err := filepath.Glob("/lib/udev/rules.d/*.rules")
	lab.Must(t, err)
	for _, file := range rules {
		if name := filepath.Base(file); !slices.Contains(kept, strings.TrimSuffix(name, ".rules")) {
			lab.Must(t, os.Symlink(os.DevNull, filepath.Join(filepath.Dir(PoolRules), name)))
		}
	}
	lab.Write(t, PoolRules, lab.Read(t, "../../packaging/12-srptd-pools.rules")+"\n")
	udevd := lab.Start(t, nil, "/lib/systemd/systemd-udevd")
	lab.Eventually(t, "udev to start", func() bool {
		_, status := lab.Try(t, "udevadm", "control", "--ping")
		return status == 0
	})
	t.Cleanup(func() {
		lab.Run(t, "udevadm", "control", "--exit")
		udevd.Wait(t)
		lab.Must(t, os.RemoveAll("/run/udev"))
	})
}

// LoadZFS installs the rig zfs in the guest, unless its modules are loaded. Call it before StartUdev.
func LoadZFS(t testing.TB) {
	if _, err := os.Stat("/sys/module/zfs"); err == nil {
		return
	}
	built := lab.Rig(t, "zfs") + "/"
	lab.Run(t, "cp", "-a", built+"sbin/zfs", built+"sbin/zpool", "/sbin/")
	lab.Run(t, "cp", "-a", built+"lib/udev", built+"lib/x86_64-linux-gnu", "/lib/")
	for _, module := range []string{"spl", "znvpair", "zcommon", "zavl", "icp", "zlua", "zunicode", "zzstd", "zfs"} {
		file := built + "modules/" + module + ".ko"
		for needed := range strings.SplitSeq(lab.Run(t, "modinfo", "-F", "depends", file), ",") {
			if needed != "" {
				lab.LoadModule(t, needed)
			}
		}
		lab.Run(t, "insmod", file)
	}
}
