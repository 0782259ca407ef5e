// Package reserve is the state that all hosts of a disk share: persistent
// reservations (SPC-4 5.13), the older RESERVE (SPC-2 5.5.1) and two mode bits.
// It does no I/O and knows no wire format but that of its own document.
package reserve

import (
	"reflect"
	"slices"
)

// MaxRegistrations is the most nexuses that one disk registers.
const MaxRegistrations = 1024

// Key is a reservation key. No registration has the key 0.
type Key uint64

// Nexus names an I_T nexus.
type Nexus struct {
	Initiator TransportID `json:"initiator"`
	Origin    string      `json:"origin,omitempty"`
	Port      uint16      `json:"port"`
}

// TransportID is the raw name of an initiator port.
type TransportID string

// Type is the SCOPE and TYPE byte of a persistent reservation. The only scope is 0.
type Type uint8

// The types of SPC-4 6.15.3.4.
const (
	None                           Type = 0
	WriteExclusive                 Type = 1
	ExclusiveAccess                Type = 3
	WriteExclusiveRegistrantsOnly  Type = 5
	ExclusiveAccessRegistrantsOnly Type = 6
	WriteExclusiveAllRegistrants   Type = 7
	ExclusiveAccessAllRegistrants  Type = 8
)

var typeNames = map[Type]string{
	WriteExclusive:                 "write exclusive",
	ExclusiveAccess:                "exclusive access",
	WriteExclusiveRegistrantsOnly:  "write exclusive, registrants only",
	ExclusiveAccessRegistrantsOnly: "exclusive access, registrants only",
	WriteExclusiveAllRegistrants:   "write exclusive, all registrants",
	ExclusiveAccessAllRegistrants:  "exclusive access, all registrants",
}

// String returns the standard's name, or nothing if no reservation has that type.
func (t Type) String() string { return typeNames[t] }

func (t Type) valid() bool { return typeNames[t] != "" }

func (t Type) admitsRegistrants() bool { return t >= WriteExclusiveRegistrantsOnly }

func (t Type) heldByAll() bool { return t >= WriteExclusiveAllRegistrants }

func (t Type) admitsReaders() bool {
	return t == WriteExclusive || t == WriteExclusiveRegistrantsOnly || t == WriteExclusiveAllRegistrants
}

// Registration is a nexus's key.
type Registration struct {
	Nexus
	Key Key `json:"key"`
	// Holder is set on one registration, or on all for an all registrants type,
	// or on none if there is no reservation.
	Holder bool `json:"holder,omitempty"`
}

// Modes are the mode parameters that a host may set for all.
type Modes struct {
	WriteProtect bool `json:"write_protect,omitempty"`
	CacheOff     bool `json:"cache_off,omitempty"`
}

// State is all that is shared. The zero value is a disk just powered on.
type State struct {
	Generation uint32 `json:"generation"`
	// Persist is the last valid APTPL bit.
	Persist       bool           `json:"aptpl"`
	Type          Type           `json:"type"`
	Registrations []Registration `json:"registrations,omitempty"`
	// Reserver holds a RESERVE, which never coexists with registrations.
	Reserver *Nexus `json:"reserver,omitempty"`
	Modes
}

// Find returns the registration of n, or nil.
func (s *State) Find(n Nexus) *Registration {
	return s.first(func(r Registration) bool { return r.Nexus == n })
}

func (s *State) holder() *Registration {
	return s.first(func(r Registration) bool { return r.Holder })
}

func (s *State) first(such func(Registration) bool) *Registration {
	if at := slices.IndexFunc(s.Registrations, such); at >= 0 {
		return &s.Registrations[at]
	}
	return nil
}

// HolderKey returns the key that READ RESERVATION reports.
func (s *State) HolderKey() Key {
	if s.Type == None || s.Type.heldByAll() {
		return 0
	}
	return s.holder().Key
}

// HeldAs reports whether s has the registrations and reservations of other.
func (s *State) HeldAs(other *State) bool {
	return s.Type == other.Type && slices.Equal(s.Registrations, other.Registrations) && reflect.DeepEqual(s.Reserver, other.Reserver)
}

// Standing is how the reservations treat one nexus.
type Standing uint8

// The standings, which are the columns of the standards' conflict tables.
const (
	// Free is any nexus of an unreserved disk, and one that a persistent reservation admits.
	Free Standing = iota
	// Reader is left out of a write exclusive type.
	Reader
	// Excluded is left out of an exclusive access type.
	Excluded
	// Reserving holds a RESERVE.
	Reserving
	// ShutOut is any other nexus under a RESERVE.
	ShutOut
)

// Reserved reports whether any nexus may be less than Free.
func (s *State) Reserved() bool { return s.Type != None || s.Reserver != nil }

// StandingOf returns the standing of n.
func (s *State) StandingOf(n Nexus) Standing {
	switch {
	case s.Reserver != nil && *s.Reserver == n:
		return Reserving
	case s.Reserver != nil:
		return ShutOut
	case s.Type == None || s.admits(n):
		return Free
	case s.Type.admitsReaders():
		return Reader
	default:
		return Excluded
	}
}

// admits reports whether there is a persistent reservation that gives n full access.
func (s *State) admits(n Nexus) bool {
	r := s.Find(n)
	return r != nil && (r.Holder || s.Type.admitsRegistrants())
}
