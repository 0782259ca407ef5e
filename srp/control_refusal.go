package srp

import (
	"fmt"
	"net/netip"
	"slices"

	"github.com/sirupsen/logrus"
	"golang.org/x/time/rate"

	"github.com/srptd/srptd/srp/wire"
)

const keptRefusals = 32

func (t *Target) reject(c *connection, why *refusal) {
	reply := wire.LoginReject{Tag: c.login.Tag, Reason: why.reason, Formats: supportedFormats}
	fields := logrus.Fields{"reason": why.detail}
	if err := c.conn.Reject(reply.Append(nil)); err != nil {
		fields["unsent"] = err.Error()
	}
	t.logAbout(c, logrus.WarnLevel, "login refused", fields)
	t.history.refused[why.cause]++

	record := &Refusal{Peer: c.peer, Cause: why.cause}
	if i := slices.IndexFunc(t.refusals, func(r *Refusal) bool { return r.Peer == c.peer && r.Cause == why.cause }); i >= 0 {
		record = t.refusals[i]
		t.refusals = slices.Delete(t.refusals, i, i+1)
	}
	record.Reason, record.Detail, record.Last = why.reason, why.detail, t.now()
	record.Count++
	t.refusals = slices.Insert(t.refusals[:min(len(t.refusals), keptRefusals-1)], 0, record)
}

// peerLimit paces what one address can make the target do.
type peerLimit struct {
	logins, lines *rate.Limiter
	unlogged      int
}

type peerAddress struct {
	ip  netip.Addr
	gid GID
}

type peerLimits map[peerAddress]*peerLimit

const (
	trackedPeers = 4096
	// A peer may fill this many log lines at once, and then one a second.
	logBurst = 200
)

func (limits *peerLimits) of(p Peer, loginRate int) *peerLimit {
	address := peerAddress{p.Source, p.SourceGID}
	limit := (*limits)[address]
	if limit == nil {
		if *limits == nil || len(*limits) >= trackedPeers {
			*limits = peerLimits{}
		}
		limit = &peerLimit{lines: rate.NewLimiter(1, logBurst)}
		(*limits)[address] = limit
	}
	if limit.logins == nil || limit.logins.Burst() != loginRate {
		limit.logins = rate.NewLimiter(rate.Limit(loginRate), loginRate)
	}
	return limit
}

// logAbout writes one line about a connection, unless its peer has had too many.
func (t *Target) logAbout(c *connection, level logrus.Level, message string, fields logrus.Fields) {
	limit := t.peers.of(c.peer, t.policy.LoginRate)
	if !limit.lines.AllowN(t.now(), 1) {
		limit.unlogged++
		return
	}
	if limit.unlogged > 0 {
		fields["lines_suppressed"], limit.unlogged = limit.unlogged, 0
	}
	fields["initiator"] = c.peer.Initiator.String()
	fields["port"] = fmt.Sprintf("%s/%d", c.request.Device.Info().Name, c.request.Port)
	if c.request.Native {
		fields["source_gid"] = netip.AddrFrom16(c.peer.SourceGID).StringExpanded()
	} else {
		fields["source"] = c.peer.Source.String()
	}
	if c.nexus != nil {
		fields["host"], fields["channel"] = c.nexus.host, c.serial
	}
	t.opts.Log.WithFields(fields).Log(level, message)
}
