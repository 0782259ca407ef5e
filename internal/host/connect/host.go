// Package connect logs a Linux host in to SRP targets through the kernel's
// ib_srp driver, and keeps it logged in.
package connect

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/srptd/srptd/internal/host/addtarget"
)

// A Host is the initiator side of this machine. It is for one goroutine.
type Host struct {
	// OnLogin, if set, is called by Watch for each login that it has made or found.
	OnLogin func(addtarget.Line, Session)

	class string // /sys/class
	only  string // the local port that the user chose, or a device, or nothing
	route func(addtarget.Line) (netdev, error)
	write func(path, text string) error

	// claims holds the line behind each login, since sysfs shows neither its
	// dest nor its initiator_ext.
	claims map[claim]addtarget.Line
}

// A claim is what the kernel requires to be unique among logins.
type claim struct {
	port                         string
	idExt, iocGUID, initiatorExt uint64
}

// NewHost returns a Host that chooses the local port for each line. A port such
// as "mlx5_0:1", or a device, confines it to that.
func NewHost(port string) *Host {
	return &Host{class: "/sys/class", only: port, route: routeTo, write: writeAddTarget, claims: map[claim]addtarget.Line{}}
}

// A Session is a login that the kernel holds.
type Session struct {
	Port string // the local port, as "mlx5_0:1"
	// Existed says that the login was there before.
	Existed bool
	// SCSIHosts names the login's SCSI host, as "host7". For one that existed
	// it lists each that it may be.
	SCSIHosts []string

	folders []os.FileInfo // of SCSIHosts, in sysfs
}

var (
	errLeaving  = errors.New("an earlier login with these IDs is still being removed; try again in a moment")
	errLostScan = errors.New("the connection was lost while the host looked for disks; see the target's log")
)

// Login makes sure that the host is logged in as the line says. If ctx ends it
// returns at once, though the kernel may still finish the login.
func (h *Host) Login(ctx context.Context, line addtarget.Line) (Session, error) {
	ports, err := h.choosePorts(line)
	if err != nil {
		return Session{}, err
	}
	var errs []error
	for _, p := range ports {
		session, err := h.loginThrough(ctx, p, line)
		if err == nil || ctx.Err() != nil {
			return session, err
		}
		errs = append(errs, fmt.Errorf("through %s: %w", p, err))
		if errors.Is(err, errLeaving) {
			break
		}
	}
	return Session{}, errors.Join(errs...)
}

func (h *Host) loginThrough(ctx context.Context, p port, line addtarget.Line) (Session, error) {
	key := claim{p.String(), line.IDExt, line.IOCGUID, line.InitiatorExt}
	before := h.scsiHosts(p, line)
	if len(before) == 0 && !p.active() {
		return Session{}, errors.New("the port is down; check the link and, on InfiniBand, the subnet manager")
	}
	written := make(chan error, 1)
	go func() { written <- h.write(filepath.Join(p.srpDir, "add_target"), line.String()) }()
	var err error
	select {
	case err = <-written:
	case <-ctx.Done():
		return Session{}, context.Cause(ctx)
	}
	session := Session{Port: p.String(), Existed: errors.Is(err, unix.EEXIST), SCSIHosts: h.scsiHosts(p, line)}
	switch {
	case session.Existed:
		err = h.checkExisting(key, p, line)
	case err != nil:
		err = explain(err, line)
	default:
		// The write succeeds even if the first scan fails and removes the host.
		session.SCSIHosts = slices.DeleteFunc(session.SCSIHosts, func(s string) bool { return slices.Contains(before, s) })
		if len(session.SCSIHosts) == 0 {
			err = errLostScan
		}
	}
	if err != nil {
		return Session{}, err
	}
	h.claims[key] = line
	for _, name := range session.SCSIHosts {
		folder, _ := os.Stat(filepath.Join(h.class, "scsi_host", name)) // If it has gone, holds says so.
		session.folders = append(session.folders, folder)
	}
	return session, nil
}

// checkExisting judges the kernel's EEXIST, which it also gives for the same
// IDs with another destination, and while a login is being removed.
func (h *Host) checkExisting(key claim, p port, line addtarget.Line) error {
	other, claimed := h.claims[key]
	sameIDs := h.scsiHostsWith(p, map[string]string{"id_ext": hex64(line.IDExt), "ioc_guid": hex64(line.IOCGUID)})
	switch {
	case len(sameIDs) == 0:
		return errLeaving
	case len(h.scsiHosts(p, line)) == 0, claimed && other.Path() != line.Path():
		return fmt.Errorf("these IDs are logged in by another path, and Linux takes them once for each port; "+
			"for a second path to the same disks, which needs multipath, add initiator_ext=%016x to this line", line.Distinct().InitiatorExt)
	}
	return nil
}

// scsiHosts returns the SCSI hosts on a port that may be the line's.
func (h *Host) scsiHosts(p port, line addtarget.Line) []string {
	want := map[string]string{
		"id_ext": hex64(line.IDExt), "ioc_guid": hex64(line.IOCGUID),
		"orig_dgid": "", // unreadable for a login through RDMA/CM
	}
	if line.Native() {
		want["orig_dgid"], want["service_id"] = formatGID(line.DGID), hex64(line.ServiceID)
	}
	return h.scsiHostsWith(p, want)
}

func (h *Host) scsiHostsWith(p port, attributes map[string]string) []string {
	attributes["local_ib_device"], attributes["local_ib_port"] = p.device, strconv.Itoa(p.number)
	return slices.DeleteFunc(list(h.class, "scsi_host"), func(name string) bool {
		for file, want := range attributes {
			if read(h.class, "scsi_host", name, file) != want {
				return true
			}
		}
		return false
	})
}

// holds reports whether all of a session's SCSI hosts are still there. The kernel removes
// one when an outage outlasts dev_loss_tmo, and may give its number to the next login.
func (h *Host) holds(s Session) bool {
	for i, name := range s.SCSIHosts {
		folder, err := os.Stat(filepath.Join(h.class, "scsi_host", name))
		if err != nil || !os.SameFile(folder, s.folders[i]) {
			return false
		}
	}
	return len(s.SCSIHosts) > 0
}

// Candidates returns the SCSI hosts that fit a line in all that sysfs shows.
func (h *Host) Candidates(line addtarget.Line) (names []string, err error) {
	ports, err := h.allowedPorts()
	for _, p := range ports {
		names = append(names, h.scsiHosts(p, line)...)
	}
	return names, err
}

func hex64(n uint64) string { return fmt.Sprintf("0x%016x", n) }

// read returns a sysfs attribute, or nothing if it cannot be read.
func read(path ...string) string {
	text, _ := os.ReadFile(filepath.Join(path...))
	return strings.TrimSpace(string(text))
}

func list(path ...string) []string {
	entries, _ := os.ReadDir(filepath.Join(path...))
	names := make([]string, len(entries))
	for i, entry := range entries {
		names[i] = entry.Name()
	}
	return names
}
