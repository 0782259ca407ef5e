package doctor

import (
	"path/filepath"
	"slices"
	"strings"

	"github.com/srptd/srptd/config"
)

// checkDriver looks for what a port's driver keeps from working, though the port looks well.
func (e *exam) checkDriver(p port) {
	if e.lacksGUID(p) {
		working := slices.ContainsFunc(e.ports, func(other port) bool { return other.serves() && !e.lacksGUID(other) })
		address := "mac MAC"
		if p.infiniBand {
			address = "node_guid GUID port_guid GUID"
		}
		e.add(failureIf(!working), "ip link set PARENT vf NUMBER "+address+"  # on the machine with the adapter; then bind the function's driver again",
			"%s has a node GUID of 0, as virtual functions do at first, and librdmacm takes no login through such a device", p)
	}
	if p.infiniBand && e.Config.Target.Native != config.Off && e.mlx4WithSRIOV(p.device) {
		e.add(Warning, "grep -r num_vfs /etc/modprobe.d  # on the machine with the adapter: remove it, if nothing uses the virtual functions, and reboot",
			"%s cannot be discovered, since mlx4 drops such requests while SR-IOV is on; Windows needs discovery, and Linux only the add_target line", p)
	}
}

func (e *exam) lacksGUID(p port) bool {
	return e.read(deviceClass, p.device, "node_guid") == "0000:0000:0000:0000"
}

// mlx4WithSRIOV knows a physical function by a folder that only mlx4 makes, and a virtual one by its PCI ID.
func (e *exam) mlx4WithSRIOV(device string) bool {
	id := e.read(deviceClass, device, "device/vendor") + ":" + e.read(deviceClass, device, "device/device")
	return e.exists(deviceClass, device, "iov") || id == "0x15b3:0x1002" || id == "0x15b3:0x1004"
}

// checkRivalAtBoot looks for lists of modules that name ib_srpt, as the RHEL family's does from the start.
func (e *exam) checkRivalAtBoot() {
	if !e.answersDiscovery() {
		return
	}
	for _, dir := range []string{"/etc/rdma/modules", "/etc/modules-load.d"} {
		for _, name := range e.list(dir) {
			file := filepath.Join(dir, name)
			names := func(line string) bool { return strings.ReplaceAll(strings.TrimSpace(line), "-", "_") == "ib_srpt" }
			if filepath.Ext(name) == ".conf" && slices.ContainsFunc(strings.Split(e.read(file), "\n"), names) {
				e.add(Warning, `sed -i --follow-symlinks 's/^\s*ib[_-]srpt\s*$/#&/' `+quote(file),
					"%s loads ib_srpt at each boot, which then answers discovery in srptd's place, even with no target set up", file)
			}
		}
	}
}
