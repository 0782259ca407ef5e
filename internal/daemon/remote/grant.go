package remote

import (
	"context"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/srptd/srptd/config"
	"github.com/srptd/srptd/internal/api"
	"github.com/srptd/srptd/internal/daemon/state"
)

var nameForm = regexp.MustCompile(`^[A-Za-z0-9][A-Za-z0-9._-]{0,63}$`)

// checkName returns a token's name in lower case.
func checkName(name string) (string, error) {
	if !nameForm.MatchString(name) {
		return "", api.Invalid.Errorf("%.70q is not a token's name; use 1 to 64 ASCII letters, digits and . _ -, and start with a letter or digit", name)
	}
	return strings.ToLower(name), nil
}

// checkGrant returns a grant with its names in lower case and in order.
func (k *Keeper) checkGrant(ctx context.Context, by api.Caller, grant api.Grant) (api.Grant, error) {
	switch {
	case grant.ReadOnly && (len(grant.Pools) > 0 || grant.Quota != 0 || len(grant.Hosts) > 0):
		return grant, api.Invalid.Errorf("a read-only token sees everything, so it takes no pools, quota or hosts")
	case grant.ReadOnly:
		return grant, nil
	case len(grant.Pools) == 0 || grant.Quota <= 0:
		return grant, api.Invalid.Errorf("a token is read-only, or else has pools and a quota above zero")
	}
	pools, err := k.service.Pools(ctx, by)
	if err != nil {
		return grant, err
	}
	grant.Pools, err = among(pools, func(p api.Pool) string { return p.Name }, grant.Pools, "pool")
	if err != nil {
		return grant, err
	}
	hosts, err := k.service.Hosts(ctx, by)
	if err != nil {
		return grant, err
	}
	grant.Hosts, err = among(hosts, func(h api.Host) string { return h.Name }, grant.Hosts, "host")
	return grant, err
}

// among refuses a name that nothing has: a misspelt one would grant whatever takes it later.
func among[T api.Pool | api.Host](all []T, nameOf func(T) string, wanted []string, what string) (names []string, err error) {
	exists := map[string]bool{}
	for _, item := range all {
		exists[nameOf(item)] = true
	}
	for _, name := range wanted {
		name = strings.ToLower(strings.TrimSpace(name))
		if !exists[name] {
			return nil, api.NotFound.Errorf("there is no %s %.70q; `srptd %[1]s list` shows them", what, name)
		}
		names = append(names, name)
	}
	slices.Sort(names)
	return slices.Compact(names), nil
}

func grantOf(t state.Token) api.Grant {
	return api.Grant{Owner: api.Owner(t.Owner), ReadOnly: t.ReadOnly, Pools: slices.Clone(t.Pools), Quota: t.Quota, Hosts: slices.Clone(t.Hosts)}
}

func withGrant(t state.Token, g api.Grant) state.Token {
	t.ReadOnly, t.Pools, t.Quota, t.Hosts = g.ReadOnly, g.Pools, g.Quota, g.Hosts
	return t
}

func hasGrant(t state.Token, g api.Grant) bool {
	return t.ReadOnly == g.ReadOnly && t.Quota == g.Quota && slices.Equal(t.Pools, g.Pools) && slices.Equal(t.Hosts, g.Hosts)
}

func describe(t state.Token) api.Token {
	return api.Token{Name: t.Name, Grant: grantOf(t), Created: t.Created, CreatedBy: t.CreatedBy, Rotated: t.Rotated}
}

func inWords(t state.Token) string {
	if t.ReadOnly {
		return "read-only"
	}
	words := fmt.Sprintf("%s in %s", config.Size(t.Quota), strings.Join(t.Pools, ", "))
	if len(t.Hosts) > 0 {
		words += " for " + strings.Join(t.Hosts, ", ")
	}
	return words
}
