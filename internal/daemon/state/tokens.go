package state

import (
	"errors"
	"slices"
	"time"
)

const kindTokens kind = "tokens"

// Token is a right to use the API over TCP.
type Token struct {
	Name string `json:"name"`
	// Owner marks what the token makes.
	Owner string `json:"owner"`
	// SHA256 is the hash of its secret, in hex.
	SHA256 string `json:"sha256"`

	ReadOnly bool     `json:"read_only,omitempty"`
	Pools    []string `json:"pools,omitempty"`
	Quota    int64    `json:"quota_bytes,omitempty"`
	Hosts    []string `json:"hosts,omitempty"`

	Created   time.Time `json:"created"`
	CreatedBy string    `json:"created_by"`
	Rotated   time.Time `json:"rotated,omitzero"`
}

type tokensRecord struct {
	Tokens []Token `json:"tokens,omitempty"`
	// Revoked has the names of the last tokens that were revoked, which tells a repeat from a slip.
	Revoked []string `json:"revoked,omitempty"`
}

func (r *tokensRecord) validate() error {
	for _, t := range r.Tokens {
		// Without an owner, a token would pass for the maker of all that was made on the socket.
		if t.Name == "" || t.Owner == "" || t.SHA256 == "" {
			return errors.New("a token lacks its name, owner or hash")
		}
	}
	return nil
}

// Tokens returns those that have not been revoked.
func (d *Dir) Tokens() ([]Token, error) {
	var r tokensRecord
	err := d.with("tokens", kindTokens, func(f file) error {
		_, err := f.load(&r)
		return err
	})
	if err != nil {
		return nil, err
	}
	return r.Tokens, nil
}

// WasRevoked reports whether SetTokens has lately been given a name.
func (d *Dir) WasRevoked(name string) (bool, error) {
	var r tokensRecord
	err := d.with("tokens", kindTokens, func(f file) error {
		_, err := f.load(&r)
		return err
	})
	return slices.Contains(r.Revoked, name), err
}

// SetTokens replaces all tokens, and remembers the names of those that have been revoked.
func (d *Dir) SetTokens(tokens []Token, revoked ...string) error {
	const remembered = 256
	var r tokensRecord
	return d.with("tokens", kindTokens, func(f file) error {
		return f.update(&r, func(found bool) error {
			if !found {
				f.known.holds(nil) // Restore must not bring revoked tokens back.
			}
			all := append(slices.DeleteFunc(r.Revoked, func(name string) bool { return slices.Contains(revoked, name) }), revoked...)
			r.Tokens, r.Revoked = tokens, all[max(0, len(all)-remembered):]
			return nil
		})
	})
}
