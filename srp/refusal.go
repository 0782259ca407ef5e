package srp

import (
	"fmt"
	"time"

	"github.com/srptd/srptd/srp/wire"
)

// Cause sorts refused logins.
type Cause string

// The causes of a refusal.
const (
	CauseNotAllowed  Cause = "not_allowed"
	CauseAmbiguous   Cause = "ambiguous"
	CauseBlocked     Cause = "blocked"
	CauseWrongTarget Cause = "wrong_target"
	CauseProtocol    Cause = "protocol"
	CauseNoRead      Cause = "no_rdma_read"
	CauseLimit       Cause = "limit"
	CauseRate        Cause = "rate"
	CauseResources   Cause = "resources"
)

var causes = []Cause{
	CauseNotAllowed, CauseAmbiguous, CauseBlocked, CauseWrongTarget, CauseProtocol, CauseNoRead, CauseLimit, CauseRate, CauseResources,
}

// Refusal records the logins of one peer that were refused for one cause.
type Refusal struct {
	Peer  Peer
	Cause Cause
	// Reason is what the peer was told, and Detail what the operator should know.
	Reason wire.RejectReason
	Detail string
	Count  int
	Last   time.Time
}

type refusal struct {
	cause  Cause
	reason wire.RejectReason
	detail string
}

func refuse(cause Cause, reason wire.RejectReason, format string, args ...any) *refusal {
	return &refusal{cause: cause, reason: reason, detail: fmt.Sprintf(format, args...)}
}
