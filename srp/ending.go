package srp

import "github.com/srptd/srptd/srp/wire"

// ending says why a channel ends, and whether the host is told.
type ending struct {
	cause      error
	sendLogout bool
	reason     wire.LogoutReason
	served     bool // the host had sent a request; the poller sets this
}

func logout(reason wire.LogoutReason, cause error) ending {
	return ending{cause: cause, sendLogout: true, reason: reason}
}
