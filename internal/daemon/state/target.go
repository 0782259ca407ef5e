package state

import (
	"encoding/binary"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"unicode/utf8"
)

// guid is written in hex, as operators know it.
type guid uint64

func (g guid) MarshalText() ([]byte, error) { return fmt.Appendf(nil, "%016x", uint64(g)), nil }

func (g *guid) UnmarshalText(text []byte) error {
	n, err := strconv.ParseUint(string(text), 16, 64)
	*g = guid(n)
	return err
}

type targetRecord struct {
	GUID guid `json:"guid"`
}

func (r *targetRecord) validate() error {
	if r.GUID == 0 {
		return errors.New("no GUID")
	}
	return nil
}

// TargetGUID returns the target's GUID, made at random by the first call. It is
// locally administered, so it never has a vendor's prefix, nor that vendor's quirks.
func (d *Dir) TargetGUID() (uint64, error) {
	var r targetRecord
	err := d.with("target", kindTarget, func(f file) error {
		return f.update(&r, func(found bool) error {
			if !found {
				const local, group = 0x02, 0x01
				b := random(8)
				b[0] = b[0]&^group | local
				r.GUID = guid(binary.BigEndian.Uint64(b))
			}
			return nil
		})
	})
	if err != nil {
		return 0, err
	}
	return uint64(r.GUID), nil
}

type blockedRecord struct {
	Hosts []string `json:"hosts,omitempty"`
}

func (r *blockedRecord) validate() error {
	if slices.ContainsFunc(r.Hosts, func(h string) bool { return h == "" || !utf8.ValidString(h) }) {
		return errors.New("a host's name is empty or not text")
	}
	return nil
}

// Blocked returns the hosts that an operator has blocked, in order.
func (d *Dir) Blocked() ([]string, error) {
	var r blockedRecord
	err := d.with("blocked", kindBlocked, func(f file) error {
		_, err := f.load(&r)
		return err
	})
	if err != nil {
		return nil, err
	}
	return r.Hosts, nil
}

// SetBlocked blocks or unblocks a host.
func (d *Dir) SetBlocked(host string, blocked bool) error {
	var r blockedRecord
	return d.with("blocked", kindBlocked, func(f file) error {
		return f.update(&r, func(bool) error {
			r.Hosts = slices.DeleteFunc(r.Hosts, func(h string) bool { return h == host })
			if blocked {
				r.Hosts = append(r.Hosts, host)
				slices.Sort(r.Hosts)
			}
			return nil
		})
	})
}
