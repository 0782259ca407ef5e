package doctor

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/srptd/srptd/verbs"
)

// files lists the files that match the patterns under dir, each with its text. Only
// files that are named here enter a bundle: the kernel's command line, for one, can hold passwords.
func (e *exam) files(dir string, patterns ...string) string {
	var out strings.Builder
	for _, pattern := range patterns {
		paths, _ := filepath.Glob(e.path(dir, pattern))
		for _, path := range paths {
			name, _ := filepath.Rel(e.Root, path)
			if text := e.read(name); text != "" {
				fmt.Fprintf(&out, "/%s: %s\n", name, strings.ReplaceAll(text, "\n", "\n    "))
			}
		}
	}
	return out.String()
}

// linkedLibrary matches the files of the libraries that srptd uses, whose names carry their versions.
var linkedLibrary = regexp.MustCompile(`(?m)/lib(ibverbs|rdmacm|ibumad|rbd|rados)\.so\S*$`)

func (e *exam) describeSystem(context.Context) (string, error) {
	libraries := slices.Compact(linkedLibrary.FindAllString(e.read("/proc/self/maps"), -1))
	return fmt.Sprintf("page size: %d\nlibraries: %s\n", os.Getpagesize(), strings.ReplaceAll(strings.Join(libraries, " "), "/", "")) +
		e.files("/", "etc/os-release", "proc/version", "proc/uptime", "proc/loadavg", "proc/meminfo") +
		e.files("/proc/sys", "kernel/tainted", "fs/aio-nr", "fs/aio-max-nr") +
		e.files("/sys", "devices/system/cpu/online", "devices/system/node/online", "class/dmi/id/sys_vendor", "class/dmi/id/product_name",
			"module/ib_core/version", "module/ib_srp/parameters/*"), nil
}

func (e *exam) describeAdapters(context.Context) (string, error) {
	if len(e.list(deviceClass)) == 0 {
		return "", errors.New("there is no RDMA device")
	}
	return e.files(deviceClass+"/*", "fw_ver", "hca_type", "hw_rev", "board_id", "node_type", "node_guid") +
		e.files(deviceClass+"/*/device", "uevent", "driver/module/version", "numa_node", "current_link_*", "sriov_numvfs", "net/*/mtu") +
		e.files(deviceClass+"/*/ports/*", "link_layer", "state", "phys_state", "rate", "cap_mask", "lid", "sm_lid", "gids/0",
			"counters/*", "hw_counters/*"), nil
}

// describeLimits asks the adapters themselves, so that it needs no daemon.
func (e *exam) describeLimits(context.Context) (string, error) {
	if !e.exists(verbsClass) { // libibverbs would load it.
		return "", errors.New("ib_uverbs is not loaded")
	}
	devices, err := verbs.List()
	var out strings.Builder
	for _, id := range devices {
		device, openErr := verbs.Open(id, func(verbs.Event) {})
		if openErr != nil {
			err = errors.Join(err, openErr)
			continue
		}
		fmt.Fprintf(&out, "%s: %+v\n", id.Name, device.Limits())
		device.Close()
	}
	return out.String(), err
}

// describeProcesses shows every other srptd's limits, and where its threads wait,
// which is all that a hung one can tell.
func (e *exam) describeProcesses(context.Context) (string, error) {
	var out strings.Builder
	for _, pid := range e.list("/proc") {
		if n, err := strconv.Atoi(pid); err != nil || n == os.Getpid() || e.read("/proc", pid, "comm") != "srptd" {
			continue
		}
		out.WriteString(e.files("/proc/"+pid, "status", "limits"))
		waits := map[string]int{}
		for _, thread := range e.list("/proc", pid, "task") {
			waits[e.read("/proc", pid, "task", thread, "wchan")]++
		}
		for _, place := range slices.Sorted(maps.Keys(waits)) {
			fmt.Fprintf(&out, "threads of %s that wait in %q: %d\n", pid, place, waits[place])
		}
	}
	if out.Len() == 0 {
		return "", errors.New("no other srptd process is visible")
	}
	return out.String(), nil
}
