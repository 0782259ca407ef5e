package remote

import (
	"cmp"
	"context"
	"crypto/rand"
	"crypto/sha256"
	"crypto/subtle"
	"encoding/hex"
	"fmt"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/sirupsen/logrus"

	"github.com/srptd/srptd/internal/api"
	"github.com/srptd/srptd/internal/daemon/state"
)

const maxTokens = 256

// Keeper keeps the tokens. It implements api.Tokens.
type Keeper struct {
	dir     func() (*state.Dir, error)
	service api.Service
	log     logrus.FieldLogger

	// mu is held to read or write the file. A request that only shows a token does not need it.
	mu    sync.Mutex
	known atomic.Pointer[tokenSet]
	// unsaved has the names of the tokens whose revocation could not be saved.
	unsaved []string
}

// tokenSet is the tokens in force, and where they are saved. It is immutable.
type tokenSet struct {
	dir    *state.Dir
	tokens []state.Token
}

// NewKeeper returns a keeper of the tokens in the directory that dir returns at the time, which in a
// pair is another after each promotion. The service tells which pools and hosts can be granted.
func NewKeeper(dir func() (*state.Dir, error), service api.Service, log logrus.FieldLogger) *Keeper {
	return &Keeper{dir: dir, service: service, log: log}
}

func (k *Keeper) current() (*tokenSet, error) {
	dir, err := k.dir()
	if err != nil {
		return nil, err
	}
	if set := k.known.Load(); set != nil && set.dir == dir {
		return set, nil
	}
	k.mu.Lock()
	defer k.mu.Unlock()
	return k.currentLocked()
}

func (k *Keeper) currentLocked() (*tokenSet, error) {
	dir, err := k.dir()
	if err != nil {
		return nil, err
	}
	if set := k.known.Load(); set != nil && set.dir == dir {
		return set, nil
	}
	tokens, err := dir.Tokens()
	if err != nil {
		return nil, err
	}
	k.known.Store(&tokenSet{dir, tokens})
	return k.known.Load(), nil
}

// newSecret has 256 random bits, so a plain hash is enough to keep it.
func newSecret() (secret, hash string) {
	var random [32]byte
	_, _ = rand.Read(random[:]) // It never fails.
	secret = "srptd_" + hex.EncodeToString(random[:])
	return secret, hashOf(secret)
}

func hashOf(secret string) string {
	sum := sha256.Sum256([]byte(secret))
	return hex.EncodeToString(sum[:])
}

// withSecret returns nil if no token has it.
func (s *tokenSet) withSecret(secret string) *state.Token {
	hash := []byte(hashOf(secret))
	for i := range s.tokens {
		if subtle.ConstantTimeCompare(hash, []byte(s.tokens[i].SHA256)) == 1 {
			return &s.tokens[i]
		}
	}
	return nil
}

func (s *tokenSet) named(name string) (token state.Token, found bool) {
	i := slices.IndexFunc(s.tokens, func(t state.Token) bool { return t.Name == name })
	if i < 0 {
		return token, false
	}
	return s.tokens[i], true
}

func (s *tokenSet) without(name string) *tokenSet {
	return &tokenSet{s.dir, slices.DeleteFunc(slices.Clone(s.tokens), func(t state.Token) bool { return t.Name == name })}
}

// Tokens implements api.Tokens.
func (k *Keeper) Tokens(_ context.Context, by api.Caller) ([]api.Token, error) {
	if by.Grant != nil {
		return nil, errSocketOnly
	}
	set, err := k.current()
	if err != nil {
		return nil, err
	}
	var list []api.Token
	for _, t := range set.tokens {
		list = append(list, describe(t))
	}
	return list, nil
}

var errSocketOnly = api.Forbidden.Errorf("tokens are managed only on the admin socket")

// change calls edit with the tokens and the name's usual spelling, while nothing else changes them.
func change[Outcome api.Outcome | api.TokenOutcome](k *Keeper, by api.Caller, name string, edit func(*tokenSet, string) (Outcome, error)) (none Outcome, err error) {
	if by.Grant != nil {
		return none, errSocketOnly
	}
	name, err = checkName(name)
	if err != nil {
		return none, err
	}
	k.mu.Lock()
	defer k.mu.Unlock()
	set, err := k.currentLocked()
	if err != nil {
		return none, err
	}
	return edit(set, name)
}

// save adds or replaces a token, and logs what was done to it.
func (k *Keeper) save(set *tokenSet, token state.Token, by api.Caller, done, secret string) (api.TokenOutcome, error) {
	next := set.without(token.Name)
	next.tokens = append(next.tokens, token)
	slices.SortFunc(next.tokens, func(a, b state.Token) int { return strings.Compare(a.Name, b.Name) })
	if err := next.dir.SetTokens(next.tokens); err != nil {
		return api.TokenOutcome{}, err
	}
	k.known.Store(next)
	k.log.WithFields(logrus.Fields{"token": token.Name, "grant": inWords(token), "by": by.Name}).Info("token " + done)
	outcome := api.Outcome{Changed: true, Message: fmt.Sprintf("token %s is %s", token.Name, done)}
	if secret != "" {
		outcome.Message += "; its secret is shown only this once"
	}
	return api.TokenOutcome{Outcome: outcome, Token: describe(token), Secret: secret}, nil
}

func unchanged(token state.Token, format string) api.TokenOutcome {
	return api.TokenOutcome{Outcome: api.Outcome{Message: fmt.Sprintf(format, token.Name)}, Token: describe(token)}
}

func noToken(name string) error {
	return api.NotFound.Errorf("there is no token %s; `srptd token list` shows them", name)
}

// CreateToken implements api.Tokens.
func (k *Keeper) CreateToken(ctx context.Context, by api.Caller, request api.CreateToken) (api.TokenOutcome, error) {
	grant, err := k.checkGrant(ctx, by, request.Grant)
	if err != nil {
		return api.TokenOutcome{}, err
	}
	return change(k, by, request.Name, func(set *tokenSet, name string) (api.TokenOutcome, error) {
		token, found := set.named(name)
		switch {
		case found && hasGrant(token, grant):
			return unchanged(token, "nothing changed: token %s exists; if its secret is lost, `srptd token rotate %[1]s` makes another"), nil
		case found:
			return api.TokenOutcome{}, api.Conflict.Errorf("token %s exists with another grant (%s); `srptd token update` changes that", name, inWords(token))
		case len(set.tokens) >= maxTokens:
			return api.TokenOutcome{}, api.Conflict.Errorf("there are %d tokens, which is the limit; revoke one first", maxTokens)
		}
		secret, hash := newSecret()
		token = state.Token{Name: name, Owner: rand.Text(), SHA256: hash, Created: now(), CreatedBy: by.Name}
		return k.save(set, withGrant(token, grant), by, "created", secret)
	})
}

func now() time.Time { return time.Now().UTC().Truncate(time.Second) }

// UpdateToken implements api.Tokens.
func (k *Keeper) UpdateToken(ctx context.Context, by api.Caller, name string, grant api.Grant) (api.TokenOutcome, error) {
	grant, err := k.checkGrant(ctx, by, grant)
	if err != nil {
		return api.TokenOutcome{}, err
	}
	return change(k, by, name, func(set *tokenSet, name string) (api.TokenOutcome, error) {
		token, found := set.named(name)
		switch {
		case !found:
			return api.TokenOutcome{}, noToken(name)
		case hasGrant(token, grant):
			return unchanged(token, "nothing changed: token %s has that grant"), nil
		}
		return k.save(set, withGrant(token, grant), by, "updated", "")
	})
}

// RotateToken implements api.Tokens.
func (k *Keeper) RotateToken(_ context.Context, by api.Caller, name string) (api.TokenOutcome, error) {
	return change(k, by, name, func(set *tokenSet, name string) (api.TokenOutcome, error) {
		token, found := set.named(name)
		if !found {
			return api.TokenOutcome{}, noToken(name)
		}
		secret, hash := newSecret()
		token.SHA256, token.Rotated = hash, now()
		return k.save(set, token, by, "rotated", secret)
	})
}

// RevokeToken implements api.Tokens. The token stops working even if the file cannot be written.
func (k *Keeper) RevokeToken(_ context.Context, by api.Caller, name string) (api.Outcome, error) {
	return change(k, by, name, func(set *tokenSet, name string) (api.Outcome, error) {
		token, found := set.named(name)
		if !found && !slices.Contains(k.unsaved, name) {
			if was, err := set.dir.WasRevoked(name); !was {
				return api.Outcome{}, cmp.Or(err, noToken(name))
			}
		}
		next := set.without(name)
		k.known.Store(next)
		if found {
			k.unsaved = append(k.unsaved, name)
			k.log.WithFields(logrus.Fields{"token": name, "by": by.Name}).Info("token revoked")
		}
		// This is saved even if it was not found, since it may be the repeat of a call that failed here.
		if err := next.dir.SetTokens(next.tokens, k.unsaved...); err != nil {
			return api.Outcome{}, fmt.Errorf("token %s is refused now, but may work again after a restart: %w; mend that, and revoke it again", name, err)
		}
		k.unsaved = nil
		switch {
		case !found:
			return api.Outcome{Message: "nothing changed: token " + name + " is revoked already"}, nil
		case token.ReadOnly:
			return api.Outcome{Changed: true, Message: "token " + name + " is revoked"}, nil
		}
		return api.Outcome{Changed: true, Message: "token " + name + " is revoked; what it made stays, and no other token can change it"}, nil
	})
}
