package initiator

import (
	"encoding/binary"
	"fmt"
	"strings"

	"github.com/srptd/srptd/srp"
	"github.com/srptd/srptd/srp/wire"
)

const (
	// indirectBase is the length of an indirect command without its descriptors.
	// Linux also puts immediate data there.
	indirectBase = 68
	pageSize     = 4096
)

// Profile is the behaviour of one kind of initiator, as read from its source.
type Profile struct {
	Name string

	// The login.
	Depths     srp.Depths
	Formats    wire.Formats
	MaxRequest int
	Immediate  bool
	LoginTag   wire.Tag
	// Attempts is how often Login tries before it reports a reject.
	Attempts int
	// NodePortID makes the port ID of the target's extension and the adapter's
	// node GUID, rather than of Options.Extension and the port's GUID.
	NodePortID bool

	// PlainRequest, unless 0, is the IU length used without immediate data. Such
	// an initiator ignores the target's limit, so a lower one is a fault.
	PlainRequest int
	// Depth is the most commands outstanding.
	Depth int
	// Reserve is the number of credits that commands leave unspent.
	Reserve     int
	MaxTransfer int
	// PieceSize, unless 0, makes every buffer an indirect list of such pieces.
	PieceSize int
	// Functions are the task management functions that it can send.
	Functions []wire.Function
	// LocalReset makes a LUN reset forget the commands without telling the target.
	LocalReset bool
	// Miniport has the limits of Windows's driver: LUNs end at 255, every message
	// is taken for a response, an overflow spoils a good status, sense data must
	// be in fixed format, and a communication failure forces a reconnect.
	Miniport bool
}

// Linux is ib_srp with its default settings. It is given every task management
// function, though the driver sends only AbortTask and ResetLUN.
func Linux() Profile {
	return Profile{
		Name: "linux", Depths: srp.Depths{Incoming: 4}, Formats: wire.FormatsDirect | wire.FormatsIndirect,
		MaxRequest: 8260, Immediate: true, Attempts: 1,
		PlainRequest: 276, Depth: 62, Reserve: 1, MaxTransfer: 512 << 10,
		Functions: []wire.Function{wire.AbortTask, wire.AbortTaskSet, wire.ClearTaskSet, wire.ResetLUN, wire.ClearACA},
	}
}

// Windows is the SRP miniport of OFED for Windows.
func Windows() Profile {
	return Profile{
		Name: "windows", Depths: srp.Depths{Incoming: 16, Outgoing: 15}, Formats: wire.FormatsDirect | wire.FormatsIndirect,
		MaxRequest: 4196, Attempts: 3, NodePortID: true,
		Depth: 998, Reserve: 2, MaxTransfer: 1 << 20, PieceSize: pageSize,
		Functions: []wire.Function{wire.AbortTask}, LocalReset: true, Miniport: true,
	}
}

// IPXE is the boot firmware's initiator.
func IPXE() Profile {
	return Profile{
		Name: "ipxe", Depths: srp.Depths{Incoming: 1, Outgoing: 1}, Formats: wire.FormatsDirect,
		MaxRequest: 80, LoginTag: 0x69505845_00000001, Attempts: 1,
		Depth: 1, MaxTransfer: 1 << 20,
	}
}

// Profiles lists the profiles.
func Profiles() []Profile { return []Profile{Linux(), Windows(), IPXE()} }

// ProfileNamed finds a profile by its name, in any letter case.
func ProfileNamed(name string) (Profile, error) {
	var names []string
	for _, p := range Profiles() {
		if strings.EqualFold(p.Name, strings.TrimSpace(name)) {
			return p, nil
		}
		names = append(names, p.Name)
	}
	return Profile{}, fmt.Errorf("unknown initiator profile %q: choose one of %s", name, strings.Join(names, ", "))
}

// Options describe one channel.
type Options struct {
	// Profile is Linux if it has no name.
	Profile Profile
	Target  wire.PortID
	// Extension is the high half of the initiator port ID: Linux's initiator_ext.
	Extension uint64
	// KeepChannels adds the channel to its nexus rather than replacing the others.
	KeepChannels bool
	// Depth, unless 0, replaces the profile's.
	Depth int
	// Tolerant accepts what the standard allows but srptd never does: credits
	// that rise above the login's grant, or that fall to nothing for a while.
	Tolerant bool

	// ReuseTags gives a freed tag to the next request, as Linux does. Otherwise
	// no tag is used twice, so that a late response is always noticed.
	ReuseTags bool
	// StaticKeys gives the target each task's region key, even if it is an Exposer.
	StaticKeys bool
	// EditLogin, if set, may change or replace the encoded login request.
	EditLogin func(private []byte) []byte
}

func (o *Options) portID(link Link) wire.PortID {
	if o.Profile.NodePortID {
		extension, _ := o.Target.Halves()
		return wire.NewPortID(extension, uint64(link.Device().Info().GUID))
	}
	gid := link.GID()
	return wire.NewPortID(o.Extension, binary.BigEndian.Uint64(gid[8:]))
}

func (o *Options) loginRequest(link Link) []byte {
	p := &o.Profile
	request := wire.LoginRequest{
		Tag: p.LoginTag, Initiator: o.portID(link), Target: o.Target,
		MaxRequest: uint32(p.MaxRequest), Formats: p.Formats, Immediate: p.Immediate,
	}
	if p.Immediate {
		request.ImmediateOffset = indirectBase
	}
	if o.KeepChannels {
		request.Action = wire.KeepChannels
	}
	layout := wire.LayoutRDMACM
	if link.Native() {
		layout = wire.LayoutNative
	}
	private := request.Append(nil, layout)
	if o.EditLogin != nil {
		return o.EditLogin(private)
	}
	return private
}
