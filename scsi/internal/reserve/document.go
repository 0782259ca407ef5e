package reserve

import (
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"strconv"
)

const (
	formatVersion = 1
	// keptEffects is how many changes a gateway may miss and still tell its hosts exactly.
	keptEffects = 8
)

// Document is a state and how it came about. Once shared it is never changed.
type Document struct {
	Version int `json:"version"`
	State
	// Recent are the effects of the last changes, oldest first.
	Recent []Effects `json:"recent,omitempty"`
}

// Apply returns the document that follows d by edit, or nil if edit fails or does nothing.
func (d *Document) Apply(edit func(*Change) error) (*Document, error) {
	c := Change{State: d.State}
	c.Registrations = slices.Clone(c.Registrations)
	if err := edit(&c); err != nil || reflect.DeepEqual(c, Change{State: d.State, Account: c.Account}) {
		return nil, err
	}
	if a := c.Account; a.Action != "" {
		a.Held, a.Type, a.Reserved, a.Registrations, a.Modes = !c.HeldAs(&d.State), c.Type, c.Reserver != nil, len(c.Registrations), c.Modes
		c.effects.Account = &a
	}
	kept := d.Recent[max(0, len(d.Recent)-keptEffects+1):]
	return &Document{State: c.State, Recent: append(slices.Clone(kept), c.effects)}, nil
}

// Last returns the effects of the last n changes. Any that are forgotten count as one reset.
func (d *Document) Last(n uint64) []Effects {
	if kept := uint64(len(d.Recent)); n <= kept {
		return d.Recent[kept-n:]
	}
	return append([]Effects{{Reset: true}}, d.Recent...)
}

// AfterRestart returns what a power cycle leaves of d (SPC-4 5.13.5), or nil for
// nothing. With keep, registrations are left even without APTPL.
func (d *Document) AfterRestart(keep bool) *Document {
	if !d.Persist && (!keep || len(d.Registrations) == 0) {
		return nil
	}
	return &Document{State: State{Persist: d.Persist, Type: d.Type, Registrations: d.Registrations}}
}

// Encode returns d as JSON, or nil if d is nil.
func (d *Document) Encode() []byte {
	if d == nil {
		return nil
	}
	versioned := *d
	versioned.Version = formatVersion
	data, err := json.Marshal(versioned)
	if err != nil {
		panic(err)
	}
	return append(data, '\n')
}

// Decode is the inverse of Encode. Nil gives the document of a new disk.
func Decode(data []byte) (*Document, error) {
	d := &Document{}
	if data == nil {
		return d, nil
	}
	err := json.Unmarshal(data, d)
	if d.Version > formatVersion {
		return nil, fmt.Errorf("the reservation document has format %d, and this program reads format %d; upgrade it",
			d.Version, formatVersion)
	}
	if err == nil {
		err = d.check()
	}
	if err != nil {
		return nil, fmt.Errorf("the reservation document is damaged (%w); restore it, or remove it to drop the reservations, after which a fenced host can write again", err)
	}
	return d, nil
}

func (d *Document) check() error {
	holders, seen := 0, map[Nexus]bool{}
	for _, r := range d.Registrations {
		if r.Key == 0 || seen[r.Nexus] {
			return errors.New("a registration is repeated or has no key")
		}
		seen[r.Nexus] = true
		if r.Holder {
			holders++
		}
	}
	switch {
	case d.Version != formatVersion:
		return errors.New("no format version")
	case len(seen) > MaxRegistrations:
		return ErrFull
	case d.Type != None && !d.Type.valid():
		return ErrType
	case holders != d.holdersDue():
		return errors.New("the holders do not fit the type")
	case d.Reserver != nil && len(seen) != 0:
		return errors.New("two kinds of reservation at once")
	}
	return nil
}

func (s *State) holdersDue() int {
	switch {
	case s.Type == None:
		return 0
	case s.Type.heldByAll():
		return max(len(s.Registrations), 1)
	default:
		return 1
	}
}

// MarshalText writes k in hex, since many JSON readers cannot hold 64 bits in a number.
func (k Key) MarshalText() ([]byte, error) { return fmt.Appendf(nil, "%016x", uint64(k)), nil }

// UnmarshalText is the inverse of MarshalText.
func (k *Key) UnmarshalText(text []byte) error {
	n, err := strconv.ParseUint(string(text), 16, 64)
	*k = Key(n)
	return err
}

// MarshalText writes id in hex.
func (id TransportID) MarshalText() ([]byte, error) { return hex.AppendEncode(nil, []byte(id)), nil }

// UnmarshalText is the inverse of MarshalText.
func (id *TransportID) UnmarshalText(text []byte) error {
	raw, err := hex.AppendDecode(nil, text)
	*id = TransportID(raw)
	return err
}
