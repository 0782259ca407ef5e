// Package probe logs in to an SRP target as a host would, and reports what it
// was granted and which logical units it sees. It sends no command that writes,
// and its logins leave every other channel open.
package probe

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"strings"

	"github.com/srptd/srptd/internal/host/addtarget"
	"github.com/srptd/srptd/internal/host/initiator"
	"github.com/srptd/srptd/srp/wire"
)

// ownExtension is "srptdprb", the initiator_ext of a probe that must not share the kernel's port ID.
const ownExtension = 0x7372707464707262

// Options describe one probe.
type Options struct {
	Line    addtarget.Line
	Profile initiator.Profile
	Dial    initiator.Dialer
	// HostLoggedIn says that this machine's kernel uses the target. A probe under
	// the same port ID would take unit attentions that are meant for it.
	HostLoggedIn bool
}

// Run probes the target. The report is valid beside an error, as far as it got.
func Run(ctx context.Context, opts Options) (*Report, error) {
	if !opts.HostLoggedIn || opts.Profile.NodePortID {
		return attempt(ctx, opts, true)
	}
	aside := opts
	aside.Line.InitiatorExt = ownExtension
	report, err := attempt(ctx, aside, true)
	note := "This machine is logged in to the target, so the probe used an initiator_ext of its own."
	if report.Rejected != nil {
		report, err = attempt(ctx, opts, false)
		note = "This machine is logged in to the target, which refused another initiator_ext. The probe tried the host's own ID, " +
			"and left sizes out, since asking for them could take a unit attention from the host."
	}
	report.Notes = append(report.Notes, note)
	return report, err
}

func attempt(ctx context.Context, opts Options, withSizes bool) (*Report, error) {
	report := &Report{Target: opts.Line.String(), Profile: opts.Profile.Name, LUNs: []LUN{}, Notes: []string{}}
	channel, err := report.login(ctx, opts)
	if reject, ok := errors.AsType[*initiator.RejectError](err); ok {
		report.Rejected = &Rejection{Code: uint32(reject.Reason), Reason: reject.Reason.String(), Advice: advice[reject.Reason]}
	}
	if err != nil {
		return report, err
	}
	defer channel.Close()
	grant := channel.Grant()
	report.Granted = &Grant{
		Terms:   termsOf(grant.Depths, grant.MaxRequest, grant.Formats, grant.Immediate),
		Credits: int(grant.Credits), MaxResponse: grant.MaxResponse, QueueDepth: grant.Depth, MaxTransfer: grant.MaxTransfer,
	}
	luns, err := channel.ReportLUNs(ctx)
	if err != nil {
		return report, fmt.Errorf("REPORT LUNS: %w", err)
	}
	for _, lun := range luns {
		if described, present := describe(ctx, channel, lun, withSizes); present {
			report.LUNs = append(report.LUNs, described)
		}
		if err := errors.Join(context.Cause(ctx), channel.Err()); err != nil {
			return report, fmt.Errorf("LUN %d: %w", initiator.LUNNumber(lun), err)
		}
	}
	return report, nil
}

// login records what it asks for, since a refused login leaves no channel to ask.
func (r *Report) login(ctx context.Context, opts Options) (*initiator.Channel, error) {
	profile, swapped := r.applyOptions(opts.Line, opts.Profile)
	watched := &watchedDialer{dial: opts.Dial}
	return initiator.Login(ctx, watched.Dial, initiator.Options{
		Profile: profile, Target: wire.NewPortID(opts.Line.IDExt, opts.Line.IOCGUID), Extension: opts.Line.InitiatorExt,
		KeepChannels: true, Tolerant: true,
		EditLogin: func(private []byte) []byte {
			var request wire.LoginRequest
			if request.Decode(private, watched.layout()) != nil {
				return private
			}
			if swapped {
				request.Initiator, request.Target = swap(request.Initiator), swap(request.Target)
			}
			asked := termsOf(watched.depths(profile.Depths), request.MaxRequest, request.Formats, request.Immediate)
			r.Initiator, r.Adapter, r.Asked = request.Initiator.String(), watched.link.Device().Info().Name, &asked
			return request.Append(nil, watched.layout())
		},
	})
}

func swap(id wire.PortID) wire.PortID {
	high, low := id.Halves()
	return wire.NewPortID(low, high)
}

// applyOptions takes from a line the options that a target can see.
func (r *Report) applyOptions(line addtarget.Line, profile initiator.Profile) (_ initiator.Profile, swapped bool) {
	var ignored []string
	if line.Src.IsValid() {
		ignored = append(ignored, "src")
	}
	for option := range strings.SplitSeq(line.Options, ",") {
		switch name, value, _ := strings.Cut(option, "="); name {
		case "":
		case "io_class":
			swapped = value == "ff00"
		case "max_it_iu_size":
			if limit, _ := strconv.Atoi(value); limit > 0 {
				profile.MaxRequest = min(profile.MaxRequest, limit)
			}
		default:
			ignored = append(ignored, name)
		}
	}
	if len(ignored) > 0 {
		r.Notes = append(r.Notes, "The probe does not use "+strings.Join(ignored, ", ")+".")
	}
	return profile, swapped
}

// describe keeps a failure in the result, since one bad disk says nothing of the next.
func describe(ctx context.Context, channel *initiator.Channel, lun wire.LUN, withSize bool) (described LUN, present bool) {
	const deviceType, disk, noDevice = 0x1f, 0x00, 0x1f
	described.LUN = initiator.LUNNumber(lun)
	identity, err := channel.Inquiry(ctx, lun)
	if err != nil {
		described.Problem = err.Error()
		return described, true
	}
	if identity.Peripheral&deviceType == noDevice { // A target may list LUN 0 without a disk, so that it can answer REPORT LUNS there.
		return described, false
	}
	described.Vendor, described.Model = identity.Vendor, identity.Product
	described.Serial, _ = channel.Serial(ctx, lun) // The page is optional.
	switch kind := identity.Peripheral & deviceType; {
	case kind != disk:
		described.Problem = fmt.Sprintf("not a disk (device type 0x%02x)", kind)
	case withSize:
		capacity, err := channel.Capacity(ctx, lun)
		described.Blocks, described.BlockSize = capacity.Blocks, capacity.BlockSize
		if err != nil {
			described.Problem = err.Error()
		}
	}
	return described, true
}

// LIO and srptd do not use the reasons alike, so each text covers both.
var advice = map[wire.RejectReason]string{
	wire.RejectUnspecified:    "The target's log has the cause.",
	wire.RejectNoResources:    "The target may be short of memory or at a limit. LIO also says this when its port is not enabled.",
	wire.RejectIUTooLarge:     "Lower the length with max_it_iu_size= in the line.",
	wire.RejectNexus:          "Either id_ext and ioc_guid are not the target's, or it does not admit this initiator.",
	wire.RejectFormat:         "The target cannot serve this kind of host.",
	wire.RejectNoMultichannel: "A probe only ever adds a channel. A real host replaces its channels, and may get in.",
	wire.RejectChannelLimit:   "LIO also says this when it has no ACL for the initiator.",
}
