package srp

import (
	"errors"
	"fmt"
	"slices"

	"github.com/sirupsen/logrus"

	"github.com/srptd/srptd/scsi"
	"github.com/srptd/srptd/srp/wire"
)

const (
	// MaxRequest is the longest IU that a host may send: Linux's default, which
	// has room for 8 KiB of immediate data.
	MaxRequest = immediateOffset + 8192
	// Windows asks for IUs of windowsRequest bytes, a length that Linux cannot ask for, and sizes
	// its transfers by the grant. It counts their pieces in 8 bits and drops the rest, so the
	// grant has room for only 255.
	windowsRequest, windowsGrant = 4196, 68 + 255*wire.DescriptorSize
	// minRequest holds a command with one direct descriptor.
	minRequest = 64
	// maxResponse sizes the host's receive buffers. It must never grow, because
	// Linux keeps its buffers across reconnects.
	maxResponse = 256

	supportedFormats = wire.FormatsDirect | wire.FormatsIndirect

	deviceClosing = "the device is closing"
)

var errReplaced = errors.New("a new login replaced it")

// login answers a connection request: with a reject, or with an accept when
// the channel's receives are posted and the channels that it replaces have stopped.
func (t *Target) login(conn Conn) {
	t.lastSerial++
	c := &connection{conn: conn, request: conn.Request(), serial: t.lastSerial}
	c.request.Asked = askedDepths(c.request)
	if why := t.vet(c); why != nil {
		t.refuseLogin(c, why)
	} else {
		t.hold(c)
	}
}

// answer admits or refuses a vetted login, unless it must wait for buffers.
func (t *Target) answer(c *connection) (answered bool) {
	host, why := t.policy.hostFor(c.peer) // The policy may have changed while it waited.
	if why == nil {
		answered, why = t.admit(c, host)
	}
	if why != nil {
		t.refuseLogin(c, why)
	}
	return answered || why != nil
}

func (t *Target) refuseLogin(c *connection, why *refusal) {
	t.reject(c, why)
	c.conn.Close()
}

// identify decodes the login, and notes who it is from.
func (t *Target) identify(c *connection) (swapped bool, err error) {
	layout := wire.LayoutRDMACM
	if c.request.Native {
		layout = wire.LayoutNative
	}
	err = c.login.Decode(c.request.Private, layout)
	// The old I/O class swaps the halves of both port IDs.
	askedExt, askedGUID := c.login.Target.Halves()
	swapped = !slices.Contains(t.ids, c.login.Target) && slices.Contains(t.ids, wire.NewPortID(askedGUID, askedExt))
	extension, guid := c.login.Initiator.Halves()
	if swapped {
		guid = extension
	}
	c.peer = Peer{Initiator: c.login.Initiator, GUID: GUID(guid), SourceGID: c.request.SourceGID}
	if !c.request.Native {
		c.peer.Source = c.request.Source.Unmap().WithZone("")
	}
	return swapped, err
}

// vet checks all that needs no resources.
func (t *Target) vet(c *connection) *refusal {
	swapped, err := t.identify(c)
	idExt, iocGUID := t.ids[0].Halves()
	switch {
	case !t.peers.of(c.peer, t.policy.LoginRate).logins.AllowN(t.now(), 1):
		return refuse(CauseRate, wire.RejectNoResources, "more than %d logins a second; see login_rate", t.policy.LoginRate)
	case err != nil:
		return refuse(CauseProtocol, wire.RejectUnspecified, "not an SRP login: %v", err)
	case !slices.Contains(t.ids, c.login.Target) && !swapped:
		askedExt, askedGUID := c.login.Target.Halves()
		return refuse(CauseWrongTarget, wire.RejectNexus, "the host asked for id_ext=%016x,ioc_guid=%016x, but this target is id_ext=%016x,ioc_guid=%016x",
			askedExt, askedGUID, idExt, iocGUID)
	}
	if _, why := t.policy.hostFor(c.peer); why != nil {
		return why
	}
	return c.negotiate()
}

// negotiate settles the terms of the channel, all but its credits.
func (c *connection) negotiate() *refusal {
	login, allowed := &c.login, c.request.Device.Info().Depths
	c.depths = clampDepths(c.request.Asked, allowed)
	// A login that wants more immediate data than fits is accepted without any. Its IUs are
	// then far shorter than it asked, and Linux would not try again after a reject.
	c.immediate = login.Immediate && login.MaxRequest <= MaxRequest &&
		login.ImmediateOffset > 0 && uint32(login.ImmediateOffset) < login.MaxRequest
	c.maxRequest = int(min(login.MaxRequest, MaxRequest))
	if c.maxRequest == windowsRequest && !login.Immediate {
		c.maxRequest = windowsGrant
	}
	switch {
	case login.Formats&^supportedFormats != 0:
		return refuse(CauseProtocol, wire.RejectFormat, "the host requires descriptor formats %#04x; only direct and indirect exist", uint16(login.Formats))
	case login.Action > wire.KeepChannels:
		return refuse(CauseProtocol, wire.RejectNoMultichannel, "multichannel action %d is reserved", login.Action)
	case login.MaxRequest > MaxRequest && !login.Immediate:
		return refuse(CauseProtocol, wire.RejectIUTooLarge, "the host wants to send IUs of %d bytes; the limit is %d", login.MaxRequest, MaxRequest)
	case login.MaxRequest < minRequest:
		return refuse(CauseProtocol, wire.RejectUnspecified, "IUs of %d bytes cannot hold a command with data; the least is %d", login.MaxRequest, minRequest)
	case c.depths.Outgoing < 1:
		return refuse(CauseNoRead, wire.RejectUnspecified, "no RDMA READ is possible, so no write could be served: the host allows a depth of %d and the adapter %d",
			c.request.Asked.Outgoing, allowed.Outgoing)
	}
	return nil
}

// admit gives a vetted login its nexus and its resources, and hands it to a poller.
func (t *Target) admit(c *connection, host *Host) (answered bool, why *refusal) {
	d := t.deviceOf(c.request.Device)
	if d == nil || d.closing {
		return false, refuse(CauseResources, wire.RejectNoResources, deviceClosing)
	}
	port, err := t.opts.PortID(d.info.GUID, c.request.Port)
	if err != nil {
		return false, refuse(CauseResources, wire.RejectNoResources, "cannot number the target port: %v", err)
	}
	id := c.nexusID(port)
	n := t.nexuses.find(id, host.Name)
	var others, replaced []*connection
	if n != nil {
		others = n.live()
	}
	if t.capped(c, n, len(others)) {
		t.turnAway(c, len(others))
		return true, nil
	}
	if why := t.checkLimits(c, len(others)); why != nil {
		return false, why
	}
	if c.login.Action == wire.EndChannels {
		replaced = others
	} else if len(others) > 0 {
		c.result = wire.ChannelsKept
	}
	credits := t.creditsFor(replaced)
	if t.opts.Clock() < c.holdUntil && t.shouldWait(d, credits, replaced) {
		t.replace(c, replaced)
		return false, nil
	}
	// Where they can, resources come before the replacement, so that a refused login ends nothing.
	if err := t.reserve(c, d, credits); err != nil {
		return false, refuse(CauseResources, wire.RejectNoResources, "%v", err)
	}
	t.replace(c, replaced)
	t.join(c, n, id, host)
	t.joinRound(c)
	t.attach(c)
	return true, nil
}

func (t *Target) replace(c *connection, others []*connection) {
	for _, other := range others {
		c.result = wire.ChannelsEnded
		t.end(other, logout(wire.LogoutReplaced, errReplaced))
	}
}

func (t *Target) checkLimits(c *connection, others int) *refusal {
	replaces := c.login.Action == wire.EndChannels && others > 0
	switch {
	case replaces:
	case others >= maxNexusChannels:
		return refuse(CauseLimit, wire.RejectChannelLimit, "the nexus already has %d channels; lower the host's ch_count", others)
	case t.channels >= t.policy.MaxChannels:
		return refuse(CauseLimit, wire.RejectChannelLimit, "%d channels are open; see max_channels", t.channels)
	case others == 0 && t.nexuses.liveAtLeast(t.policy.MaxNexuses):
		return refuse(CauseLimit, wire.RejectNoResources, "%d nexuses are logged in; see max_hosts", t.policy.MaxNexuses)
	}
	return nil
}

// nexusID adds the source address where the port ID holds no GUID, as on iWARP.
func (c *connection) nexusID(port scsi.PortID) scsi.NexusID {
	const srpProtocol = 0x04
	id := scsi.NexusID{Initiator: string(slices.Concat([]byte{srpProtocol, 7: 0}, c.peer.Initiator[:])), Port: port}
	if _, low := c.peer.Initiator.Halves(); low == 0 {
		id.Origin = c.peer.Rule().String()
	}
	return id
}

func (t *Target) accept(c *connection) {
	response := wire.LoginResponse{
		Tag:         c.login.Tag,
		Credits:     int32(c.credits),
		MaxRequest:  uint32(c.maxRequest),
		MaxResponse: maxResponse,
		Formats:     supportedFormats,
		Result:      c.result,
		Immediate:   c.immediate,
	}
	if err := c.conn.Accept(response.Append(nil)); err != nil {
		t.end(c, ending{cause: fmt.Errorf("cannot accept: %w", err)})
		return
	}
	c.state, c.accepted, c.since = connOpen, true, t.now()
	t.nexuses.pathFound(c.nexus)
	t.history.logins++
	t.logAbout(c, logrus.InfoLevel, "login", logrus.Fields{
		"asked_depth":   c.request.Asked.String(),
		"allowed_depth": c.pollerRecord.device.info.Depths.String(),
		"granted_depth": c.depths.String(),
		"credits":       c.credits,
		"immediate":     c.immediate,
		"poller":        c.pollerRecord.index,
	})
}
