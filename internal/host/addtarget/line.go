// Package addtarget parses and formats the lines that a Linux host writes to
// /sys/class/infiniband_srp/*/add_target to log in to an SRP target.
package addtarget

import (
	"crypto/sha256"
	"encoding/binary"
	"fmt"
	"net/netip"
	"strings"
)

// A Line is one login. It goes through RDMA/CM if Dest is set, and through the
// native InfiniBand CM otherwise. Lines are comparable.
type Line struct {
	IDExt        uint64
	IOCGUID      uint64
	InitiatorExt uint64 // zero is the kernel's default and is not printed

	Dest netip.AddrPort
	Src  netip.AddrPort // optional, and so is its port

	DGID      [16]byte
	PKey      uint16
	ServiceID uint64

	// Options holds the tuning parameters as the kernel takes them, such as
	// "max_sect=2048,queue_size=128".
	Options string
}

// Native reports whether l logs in through the native InfiniBand CM.
func (l Line) Native() bool { return !l.Dest.IsValid() }

// String returns the text that the kernel accepts, without a newline.
func (l Line) String() string {
	var b strings.Builder
	fmt.Fprintf(&b, "id_ext=%016x,ioc_guid=%016x,%s", l.IDExt, l.IOCGUID, l.Path())
	if l.InitiatorExt != 0 {
		fmt.Fprintf(&b, ",initiator_ext=%016x", l.InitiatorExt)
	}
	if l.Options != "" {
		b.WriteString("," + l.Options)
	}
	return b.String()
}

// Path returns the parameters that say how the target is reached.
func (l Line) Path() string {
	if l.Native() {
		return fmt.Sprintf("dgid=%x,pkey=%04x,service_id=%016x", l.DGID, l.PKey, l.ServiceID)
	}
	dest := "dest=" + unmap(l.Dest).String()
	if !l.Src.IsValid() {
		return dest
	}
	src := unmap(l.Src).String()
	if l.Src.Port() == 0 {
		src = strings.TrimSuffix(src, ":0")
	}
	return dest + ",src=" + src
}

func unmap(a netip.AddrPort) netip.AddrPort {
	return netip.AddrPortFrom(a.Addr().Unmap(), a.Port())
}

// Distinct returns l with an initiator_ext that depends on its path alone, so
// that it is the same after a restart and differs from every other path's.
func (l Line) Distinct() Line {
	sum := sha256.Sum256([]byte(l.Path()))
	l.InitiatorExt = max(binary.BigEndian.Uint64(sum[:]), 1)
	return l
}

// Distinguish returns lines without repeats, and with every path to a target
// but the first made [Line.Distinct]: Linux refuses the same IDs twice on one
// local port, even when the destinations differ.
func Distinguish(lines []Line) []Line {
	type target struct{ idExt, iocGUID uint64 }
	var (
		out     []Line
		seen    = map[Line]bool{}
		reached = map[target]bool{}
	)
	for _, l := range lines {
		if seen[l] {
			continue
		}
		seen[l] = true
		t := target{l.IDExt, l.IOCGUID}
		if reached[t] {
			l = l.Distinct()
		}
		reached[t] = true
		out = append(out, l)
	}
	return out
}
