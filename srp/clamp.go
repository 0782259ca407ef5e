package srp

import "fmt"

// clampDepths gives the RDMA READ depths of a connection: what the peer asked,
// held to what the device allows. Both sides adopt the accept's numbers unchecked,
// and adapters refuse a queue pair above their limit, so the same result must go
// into the queue pair and into the accept.
func clampDepths(asked, allowed Depths) Depths {
	const most = 254 // librdmacm takes 255 to mean "the maximum"
	return Depths{
		Incoming: min(asked.Incoming, allowed.Incoming, most),
		Outgoing: min(asked.Outgoing, allowed.Outgoing, most),
	}
}

// askedDepths gives the depths that a request asks for. On iWARP, irdma, erdma and cxgb4 may report
// their own limits in place of the peer's. The only initiator there is Linux, which allows 4 READs,
// and whose adapter may itself make one to end the handshake.
func askedDepths(request ConnRequest) Depths {
	if request.Link == IWARP {
		return clampDepths(request.Asked, Depths{Incoming: 1, Outgoing: 4})
	}
	return request.Asked
}

// String returns "incoming/outgoing".
func (d Depths) String() string { return fmt.Sprintf("%d/%d", d.Incoming, d.Outgoing) }
