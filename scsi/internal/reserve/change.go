package reserve

import (
	"errors"
	"fmt"
	"slices"
)

// The ways in which a change is refused.
var (
	// ErrConflict is RESERVATION CONFLICT.
	ErrConflict = errors.New("reservation conflict")
	// ErrType is a reservation asked for with an unknown scope or type.
	ErrType = errors.New("unknown reservation type")
	// ErrRelease is a holder's release of another type than it holds.
	ErrRelease = errors.New("invalid release")
	// ErrZeroKey is a service action key of 0 where that means nothing.
	ErrZeroKey = errors.New("zero service action key")
	// ErrRegistered is SPEC_I_PT from a nexus that is registered already.
	ErrRegistered = errors.New("already registered")
	// ErrFull is a registration beyond MaxRegistrations.
	ErrFull = errors.New("too many registrations")
)

// OtherError is the index of a nexus in Request.Others that cannot be used.
type OtherError int

func (e OtherError) Error() string { return fmt.Sprintf("initiator %d cannot be used", int(e)) }

// Effects is what one change does to hosts, besides changing the state.
type Effects struct {
	// Reset is a LOGICAL UNIT RESET.
	Reset bool `json:"reset,omitempty"`
	// ModesBy changed the modes, of which every other nexus is told.
	ModesBy *Nexus `json:"modes_by,omitempty"`
	// These are told RESERVATIONS RELEASED, RESERVATIONS PREEMPTED and REGISTRATIONS PREEMPTED.
	Released  []Nexus `json:"released,omitempty"`
	Cleared   []Nexus `json:"cleared,omitempty"`
	Preempted []Nexus `json:"preempted,omitempty"`
	// Aborted lose their commands.
	Aborted []Nexus `json:"aborted,omitempty"`
	// Account is only for the log. The first release neither writes nor keeps it.
	Account *Account `json:"account,omitempty"`
}

// Account says who made a change, and what came of it, so that every gateway can log it.
type Account struct {
	Action string `json:"action"`
	// By is nil, and Host may be empty, if no host asked for the change.
	By   *Nexus `json:"by,omitempty"`
	Host string `json:"host,omitempty"`
	// Key and ActionKey are those of a PERSISTENT RESERVE OUT.
	Key       Key `json:"key,omitempty"`
	ActionKey Key `json:"action_key,omitempty"`

	// Apply fills in the rest. Held says that registrations or reservations have changed; the others are the state after.
	Held          bool  `json:"held,omitempty"`
	Type          Type  `json:"type,omitempty"`
	Reserved      bool  `json:"reserved,omitempty"`
	Registrations int   `json:"registrations,omitempty"`
	Modes         Modes `json:"modes,omitzero"`
}

// Change is a copy of a state, being changed. After any error it must be dropped.
type Change struct {
	State
	// Account, if it has an action, is recorded with the change. It is no change by itself.
	Account Account
	effects Effects
	touched bool
}

// Request is a PERSISTENT RESERVE OUT command.
type Request struct {
	From           Nexus
	Key, ActionKey Key
	Type           Type
	Persist        bool
	// Unregister is the UNREG bit of a move.
	Unregister bool
	// Ports are the target ports on which to register, From's among them.
	Ports []uint16
	// Others are the initiators of SPEC_I_PT, or the one nexus to move to.
	Others []Nexus
}

// Register is SPC-4 5.13.7.
func (c *Change) Register(r Request) error {
	own := c.Find(r.From)
	if own == nil && r.Key != 0 {
		return ErrConflict
	}
	for _, port := range r.Ports {
		if known := c.Find(r.From.at(port)); known != nil && known.Key != r.Key {
			return ErrConflict
		}
	}
	if own != nil && len(r.Others) != 0 {
		return ErrRegistered
	}
	return c.RegisterAndIgnore(r)
}

// RegisterAndIgnore is Register, whatever keys are there.
func (c *Change) RegisterAndIgnore(r Request) error {
	if c.Reserver != nil {
		return ErrConflict
	}
	if r.ActionKey == 0 {
		gone := c.remove(func(known Registration) bool {
			return known.at(r.From.Port) == r.From && slices.Contains(r.Ports, known.Port)
		})
		if len(gone) == 0 {
			return nil
		}
	} else if err := c.registerAll(r); err != nil {
		return err
	}
	c.Persist = r.Persist
	c.Generation++
	return nil
}

func (c *Change) registerAll(r Request) error {
	for _, port := range r.Ports {
		if err := c.setKey(r.From.at(port), r.ActionKey); err != nil {
			return err
		}
		for i, other := range r.Others {
			if c.Find(other.at(port)) != nil {
				return OtherError(i)
			}
			if err := c.setKey(other.at(port), r.ActionKey); err != nil {
				return err
			}
		}
	}
	return nil
}

func (n Nexus) at(port uint16) Nexus {
	n.Port = port
	return n
}

func (c *Change) setKey(n Nexus, key Key) error {
	switch known := c.Find(n); {
	case known != nil:
		known.Key = key
	case len(c.Registrations) == MaxRegistrations:
		return ErrFull
	default:
		c.Registrations = append(c.Registrations, Registration{Nexus: n, Key: key, Holder: c.Type.heldByAll()})
	}
	return nil
}

// remove drops registrations, and the reservation with its last holder (SPC-4 5.13.11.3).
func (c *Change) remove(such func(Registration) bool) []Nexus {
	gone := c.nexuses(such)
	c.Registrations = slices.DeleteFunc(c.Registrations, such)
	if c.Type != None && c.holder() == nil {
		if c.Type.admitsRegistrants() {
			c.effects.Released = c.nexuses(func(Registration) bool { return true })
		}
		c.Type = None
	}
	return gone
}

func (c *Change) nexuses(such func(Registration) bool) (list []Nexus) {
	for _, known := range c.Registrations {
		if such(known) {
			list = append(list, known.Nexus)
		}
	}
	return list
}

func (r Request) isOther(known Registration) bool { return known.Nexus != r.From }

// sender returns the registration that the request proves to be its own, or nil.
func (c *Change) sender(r Request) *Registration {
	if own := c.Find(r.From); own != nil && own.Key == r.Key {
		return own
	}
	return nil
}

// grant replaces the reservation.
func (c *Change) grant(kind Type, to Nexus) {
	c.Type = kind
	for i := range c.Registrations {
		known := &c.Registrations[i]
		known.Holder = kind.heldByAll() || kind != None && known.Nexus == to
	}
}

// Reserve is SPC-4 5.13.9.
func (c *Change) Reserve(r Request) error {
	switch own := c.sender(r); {
	case !r.Type.valid():
		return ErrType
	case own == nil, c.Type != None && (!own.Holder || c.Type != r.Type):
		return ErrConflict
	}
	c.grant(r.Type, r.From)
	return nil
}

// Release is SPC-4 5.13.11.2.
func (c *Change) Release(r Request) error {
	switch own := c.sender(r); {
	case own == nil:
		return ErrConflict
	case !own.Holder:
		return nil
	case c.Type != r.Type:
		return ErrRelease
	case c.Type.admitsRegistrants():
		c.effects.Released = c.nexuses(r.isOther)
	}
	c.grant(None, r.From)
	return nil
}

// Clear is SPC-4 5.13.11.6.
func (c *Change) Clear(r Request) error {
	if c.sender(r) == nil {
		return ErrConflict
	}
	c.effects.Cleared = c.nexuses(r.isOther)
	c.Type, c.Registrations = None, nil
	c.Generation++
	return nil
}

// Preempt is SPC-4 5.13.11.4.
func (c *Change) Preempt(r Request) error {
	takesOver := c.Type != None && r.ActionKey == c.HolderKey()
	victim := func(known Registration) bool { return known.Key == r.ActionKey || takesOver && r.ActionKey == 0 }
	switch {
	case c.sender(r) == nil:
		return ErrConflict
	case takesOver && !r.Type.valid():
		return ErrType
	case !takesOver && c.Type != None && r.ActionKey == 0:
		return ErrZeroKey
	case c.first(victim) == nil:
		return ErrConflict
	}
	c.effects.Preempted = c.nexuses(func(known Registration) bool { return victim(known) && r.isOther(known) })
	c.Generation++
	if !takesOver {
		c.remove(victim)
		return nil
	}
	was := c.Type
	c.grant(r.Type, r.From)
	c.remove(func(known Registration) bool { return victim(known) && r.isOther(known) })
	if was != r.Type {
		c.effects.Released = c.nexuses(r.isOther)
	}
	return nil
}

// PreemptAndAbort is SPC-4 5.13.11.5.
func (c *Change) PreemptAndAbort(r Request) error {
	err := c.Preempt(r)
	c.effects.Aborted = slices.Clone(c.effects.Preempted)
	if r.ActionKey == r.Key {
		c.effects.Aborted = append(c.effects.Aborted, r.From)
	}
	return err
}

// RegisterAndMove is SPC-4 5.13.8.
func (c *Change) RegisterAndMove(r Request) error {
	to := r.Others[0]
	switch own := c.sender(r); {
	case own == nil || !own.Holder || c.Type.heldByAll():
		return ErrConflict
	case r.ActionKey == 0:
		return ErrZeroKey
	case to.at(r.From.Port) == r.From:
		return OtherError(0)
	}
	if err := c.setKey(to, r.ActionKey); err != nil {
		return err
	}
	c.grant(c.Type, to)
	if r.Unregister {
		c.remove(func(known Registration) bool { return known.Nexus == r.From })
	}
	c.Persist = r.Persist
	c.Generation++
	return nil
}

// ReserveUnit is RESERVE, with the exceptions of SPC-4 5.13.3.
func (c *Change) ReserveUnit(from Nexus) error {
	switch {
	case c.admits(from):
		return nil
	case len(c.Registrations) != 0, c.StandingOf(from) == ShutOut:
		return ErrConflict
	}
	c.Reserver = &from
	return nil
}

// ReleaseUnit is RELEASE, with the same exceptions.
func (c *Change) ReleaseUnit(from Nexus) error {
	if len(c.Registrations) != 0 && !c.admits(from) {
		return ErrConflict
	}
	c.Lose(from)
	return nil
}

// Lose applies the loss of a nexus.
func (c *Change) Lose(n Nexus) {
	if c.StandingOf(n) == Reserving {
		c.Reserver = nil
	}
}

// Reset applies a LOGICAL UNIT RESET. It leaves the write cache off, because a
// host that has turned it off sends no flushes and does not look again.
func (c *Change) Reset() {
	c.Reserver, c.WriteProtect, c.effects.Reset = nil, false, true
}

// SetModes applies a MODE SELECT.
func (c *Change) SetModes(modes Modes, by Nexus) {
	if modes != c.Modes {
		c.Modes, c.effects.ModesBy = modes, &by
	}
}

// Wipe drops every reservation and registration, as CLEAR from nobody.
func (c *Change) Wipe() {
	c.effects.Cleared = c.nexuses(func(Registration) bool { return true })
	if len(c.Registrations) != 0 {
		c.Generation++
	}
	c.Type, c.Registrations, c.Reserver, c.Persist = None, nil, nil, false
}

// Touch makes a new document, to be saved, even if nothing else changes.
func (c *Change) Touch() { c.touched = true }
