package srp

// queueSet is a completion queue and, where the device has them, a shared receive
// queue. Adapters cannot resize either, so a poller gets another set when one is
// fully promised. A set is closed with its last channel.
type queueSet struct {
	// These do not change once the poller has the set.
	cq  CQ
	srq SRQ // may be nil

	// These belong to the control loop.
	capacity promise
	promised promise
	slabs    []memory
	buffers  int // in slabs
	missing  int // buffers that dying queue pairs may have taken for good; see receiver
	users    int // connections
	broken   bool

	// These belong to the poller.
	receiver *receiver // of srq
	armed    bool
}

// promise is what channels may count on from a queue set.
type promise struct {
	buffers     int // posted to the SRQ, or held by a command
	completions int // room in the CQ, beyond that kept for the SRQ's buffers
}
