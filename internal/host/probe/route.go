package probe

import (
	"context"
	"fmt"
	"io/fs"
	"net/netip"
	"path"
	"strings"

	"github.com/srptd/srptd/config"
	"github.com/srptd/srptd/internal/host/addtarget"
	"github.com/srptd/srptd/internal/host/initiator"
	"github.com/srptd/srptd/srp"
	"github.com/srptd/srptd/srp/rdma"
	"github.com/srptd/srptd/srp/wire"
)

// ParseTarget reads a whole add_target line, or an address, whose line has no IDs yet.
func ParseTarget(text string) (line addtarget.Line, whole bool, err error) {
	text = strings.TrimSpace(text)
	if strings.Contains(text, "=") {
		line, err = addtarget.Parse(text)
		return line, true, err
	}
	dest, err := netip.ParseAddrPort(text)
	if addr, bare := netip.ParseAddr(strings.TrimSuffix(strings.TrimPrefix(text, "["), "]")); err != nil && bare == nil {
		dest, err = netip.AddrPortFrom(addr, config.DefaultPort), nil
	}
	if err != nil || dest.Port() == 0 || dest.Addr().IsUnspecified() {
		return line, false, fmt.Errorf("%q is not a target; give an IP address and port, such as 192.0.2.1:5555 or "+
			"[2001:db8::1]:5555, or a line that srptd serve or srptd discover prints", text)
	}
	return addtarget.Line{Dest: netip.AddrPortFrom(dest.Addr().Unmap(), dest.Port())}, false, nil
}

// Dialer reaches a line's target through this machine's adapters.
func Dialer(line addtarget.Line) initiator.Dialer {
	return func(ctx context.Context, deliver func(srp.Event)) (_ initiator.Link, err error) {
		var link *rdma.Link
		if line.Native() {
			link, err = rdma.DialNative(ctx, rdma.Service{GID: line.DGID, PKey: line.PKey, ID: line.ServiceID}, deliver)
		} else {
			link, err = rdma.DialIP(ctx, line.Dest, deliver)
		}
		if err != nil {
			return nil, err
		}
		return link, nil
	}
}

// AdapterGUID returns the node GUID of the adapter that dial goes through. A
// kernel target on the same machine takes it for both of its IDs.
func AdapterGUID(ctx context.Context, dial initiator.Dialer) (uint64, error) {
	link, err := dial(ctx, func(srp.Event) {})
	if err != nil {
		return 0, err
	}
	device := link.Device()
	defer device.Close()
	defer link.Close()
	return uint64(device.Info().GUID), nil
}

// HostLoggedIn reports whether sys, which is /sys, shows a login to the line's target.
func HostLoggedIn(sys fs.FS, line addtarget.Line) bool {
	holds := func(name string, want uint64) bool {
		text, _ := fs.ReadFile(sys, name)
		return strings.TrimSpace(string(text)) == fmt.Sprintf("0x%016x", want)
	}
	files, _ := fs.Glob(sys, "class/scsi_host/*/id_ext")
	for _, file := range files {
		if holds(file, line.IDExt) && holds(path.Join(path.Dir(file), "ioc_guid"), line.IOCGUID) {
			return true
		}
	}
	return false
}

// watchedDialer remembers its latest link.
type watchedDialer struct {
	dial initiator.Dialer
	link initiator.Link
}

func (w *watchedDialer) Dial(ctx context.Context, deliver func(srp.Event)) (_ initiator.Link, err error) {
	w.link, err = w.dial(ctx, deliver)
	return w.link, err
}

func (w *watchedDialer) layout() wire.Layout {
	if w.link.Native() {
		return wire.LayoutNative
	}
	return wire.LayoutRDMACM
}

// depths returns what goes on the wire: over IP, no more than the local adapter allows.
func (w *watchedDialer) depths(wanted srp.Depths) srp.Depths {
	if w.link.Native() {
		return wanted
	}
	limit := w.link.Device().Info().Depths
	return srp.Depths{Incoming: min(wanted.Incoming, limit.Incoming), Outgoing: min(wanted.Outgoing, limit.Outgoing)}
}
