// Package boot is the contract between the host and the guest's init.
package boot

// Names that both sides use.
const (
	// PlanFile holds the Plan, as JSON, in the initramfs.
	PlanFile = "plan.json"
	// RootTag, LayerTag and ShareTag name the 9p exports.
	RootTag  = "root"
	LayerTag = "layer"
	ShareTag = "share"
	// ShareDir is where the guest mounts the writable export.
	ShareDir = "/run/share"
	// StatusFile, in the writable export, receives the command's exit status.
	StatusFile = ".status"
)

// Plan tells init what to set up and run.
type Plan struct {
	Modules    []string // files in the initramfs, in load order
	Release    string   // the kernel's release
	ModuleTree string   // becomes /lib/modules/Release
	Host       uint8    // the last part of the guest's addresses
	Cabled     bool     // the fabric is on a virtio NIC, not on a dummy link
	Layered    bool     // the export LayerTag lies over the host's files

	Command []string
	Dir     string
	Env     []string
	AsInit  bool // the command replaces init

	Interactive bool
	Rows, Cols  uint16
}
