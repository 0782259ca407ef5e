package remote

import (
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"

	logtest "github.com/sirupsen/logrus/hooks/test"
	"pgregory.net/rapid"

	"github.com/srptd/srptd/internal/api"
	"github.com/srptd/srptd/internal/api/rest"
	"github.com/srptd/srptd/internal/daemon/state"
	"github.com/srptd/srptd/internal/testing/fakeapi"
)

var (
	root     = api.Caller{Name: "uid 0"}
	readOnly = api.Grant{ReadOnly: true}
)

// rig is a keeper and its gate, for a target with the pools p and q and the host h.
type rig struct {
	*testing.T
	*Keeper
	path   string
	open   *state.Dir
	logged *logtest.Hook
	gate   http.Handler
	// served is called for each request that the gate lets through.
	served func(api.Caller)
}

func newRig(t *testing.T) *rig {
	path, err := os.MkdirTemp("/dev/shm", "srptd") //nolint:usetesting // On a disk, the syncs would take most of the time.
	r := &rig{T: t, path: path, served: func(api.Caller) {}}
	r.must(err)
	log, logged := logtest.NewNullLogger()
	service := &fakeapi.Service{Answer: func(method string) any {
		if method == "Pools" {
			return []api.Pool{{Name: "p"}, {Name: "q"}}
		}
		return []api.Host{{Name: "h"}}
	}}
	r.Keeper, r.logged = NewKeeper(func() (*state.Dir, error) { return r.open, nil }, service, log), logged
	r.gate = Gate(r.Keeper, func(_ http.ResponseWriter, _ *http.Request, by api.Caller) { r.served(by) }, log)
	r.reopen()
	t.Cleanup(func() { r.must(errors.Join(r.open.Close(), os.RemoveAll(path))) })
	return r
}

func (r *rig) must(err error) {
	r.Helper()
	if err != nil {
		r.Fatal(err)
	}
}

// reopen is a restart, or a failover and back.
func (r *rig) reopen() {
	if r.open != nil {
		r.must(r.open.Close())
	}
	var err error
	r.open, err = state.Open(r.path)
	r.must(err)
}

func (r *rig) create(name string) (secret string) {
	r.Helper()
	made, err := r.CreateToken(r.Context(), root, api.CreateToken{Name: name, Grant: readOnly})
	r.must(err)
	return made.Secret
}

func (r *rig) ask(from, secret string) *httptest.ResponseRecorder {
	w, request := httptest.NewRecorder(), httptest.NewRequest(http.MethodGet, "/v1/disks", nil)
	request.RemoteAddr = from
	request.Header.Set("Authorization", "Bearer "+secret)
	r.gate.ServeHTTP(w, request)
	return w
}

// grantOf returns nil for a secret that is refused.
func (r *rig) grantOf(secret string) (grant *api.Grant) {
	r.served = func(by api.Caller) { grant = by.Grant }
	r.ask("192.0.2.7:1", secret)
	return grant
}

func (r *rig) lines() (all string) {
	for _, entry := range r.logged.AllEntries() {
		all += fmt.Sprintln(entry.Message, entry.Data)
	}
	return all
}

func TestOnlyLiveSecretsWorkAndOwnersAreNeverReused(t *testing.T) {
	type live struct {
		secret string
		owner  api.Owner
		quota  int64
	}
	rapid.Check(t, func(rt *rapid.T) {
		r, model, owners := newRig(t), map[string]live{}, map[api.Owner]bool{"": true}
		var dead []string
		revoked := map[string]bool{}
		for range 8 {
			name, quota := rapid.SampledFrom([]string{"a", "b"}).Draw(rt, "name"), rapid.Int64Range(1, 2).Draw(rt, "quota")
			grant := api.Grant{Pools: []string{"Q", "p", "q"}, Quota: quota}
			was, exists := model[name]
			var got api.TokenOutcome
			var err error
			var fails, changes bool
			switch rapid.SampledFrom([]string{"create", "create", "update", "rotate", "revoke", "restart"}).Draw(rt, "step") {
			case "create":
				got, err = r.CreateToken(t.Context(), root, api.CreateToken{Name: strings.ToUpper(name), Grant: grant})
				fails, changes = exists && was.quota != quota, !exists
				if changes && !owners[got.Token.Owner] {
					owners[got.Token.Owner], model[name] = true, live{got.Secret, got.Token.Owner, quota}
				} else if changes || got.Secret != "" {
					rt.Fatalf("got %+v", got)
				}
			case "update":
				got, err = r.UpdateToken(t.Context(), root, name, grant)
				fails, changes = !exists, exists && was.quota != quota
				if exists {
					model[name] = live{was.secret, was.owner, quota}
				}
			case "rotate":
				got, err = r.RotateToken(t.Context(), root, name)
				fails, changes, dead = !exists, exists, append(dead, was.secret)
				if exists {
					model[name] = live{got.Secret, was.owner, was.quota}
				}
			case "revoke":
				got.Outcome, err = r.RevokeToken(t.Context(), root, name)
				revoked[name] = revoked[name] || exists
				fails, changes, dead = !revoked[name], exists, append(dead, was.secret)
				delete(model, name)
			default:
				r.reopen()
			}
			if (err != nil) != fails || got.Changed != changes {
				rt.Fatalf("got %+v, %v", got, err)
			}
			for _, want := range model {
				if g := r.grantOf(want.secret); g == nil || g.Owner != want.owner || g.Quota != want.quota || strings.Join(g.Pools, " ") != "p q" {
					rt.Fatalf("%+v has the grant %+v", want, g)
				}
			}
			for _, secret := range dead {
				if r.grantOf(secret) != nil {
					rt.Fatalf("%q still works", secret)
				}
			}
		}
	})
}

func TestChangesAreLoggedAndSecretsKeptNowhere(t *testing.T) {
	r := newRig(t)
	secret := r.create("a")
	r.grantOf(secret + "x")
	file, err := os.ReadFile(filepath.Join(r.path, "tokens"))
	r.must(err)
	_, err = r.RevokeToken(t.Context(), api.Caller{Name: "uid 7"}, "a")
	r.must(err)
	if strings.Contains(string(file)+r.lines(), secret[10:30]) || !strings.HasPrefix(string(file), "srptd tokens 1 ") || r.grantOf(hashOf(secret)) != nil {
		t.Errorf("the file is %s and the log %s", file, r.lines())
	}
	for _, want := range []string{"token created map[by:uid 0 grant:read-only token:a]", "token revoked map[by:uid 7 token:a]", "source:192.0.2.7:1"} {
		if !strings.Contains(r.lines(), want) {
			t.Errorf("the log lacks %q: %s", want, r.lines())
		}
	}
}

func TestBadTokensAreRefused(t *testing.T) {
	r, pools := newRig(t), []string{"p"}
	for want, request := range map[string]api.CreateToken{
		"is not a token's name":    {Name: "a\nb", Grant: readOnly},
		"1 to 64":                  {Name: strings.Repeat("a", 65), Grant: readOnly},
		"is read-only, or else":    {Name: "a"},
		"quota above zero":         {Name: "a", Grant: api.Grant{Pools: pools, Quota: -1}},
		"takes no pools":           {Name: "a", Grant: api.Grant{ReadOnly: true, Pools: pools}},
		`there is no pool "slow"`:  {Name: "a", Grant: api.Grant{Pools: []string{"slow"}, Quota: 1}},
		`there is no host "other"`: {Name: "a", Grant: api.Grant{Pools: pools, Quota: 1, Hosts: []string{"h", "other"}}},
	} {
		if _, err := r.CreateToken(t.Context(), root, request); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%+v gives %v, want %q", request, err, want)
		}
	}
	if _, err := r.CreateToken(t.Context(), api.Caller{Grant: &api.Grant{}}, api.CreateToken{Name: "a", Grant: readOnly}); !errors.Is(err, errSocketOnly) {
		t.Errorf("a token that makes a token gets %v", err)
	}
	var full []state.Token
	for i := range maxTokens {
		full = append(full, state.Token{Name: fmt.Sprint(i), Owner: "o", SHA256: "0"})
	}
	r.reopen()
	r.must(r.open.SetTokens(full))
	if _, err := r.CreateToken(t.Context(), root, api.CreateToken{Name: "a", Grant: readOnly}); err == nil || rest.ErrorOf(err).Code != api.Conflict {
		t.Errorf("one token too many gives %v", err)
	}
}

func TestARevocationThatCannotBeSavedHoldsAndSaysSo(t *testing.T) {
	r := newRig(t)
	secret, obstacle := r.create("a"), filepath.Join(r.path, "tokens.tmp")
	r.must(os.MkdirAll(filepath.Join(obstacle, "x"), 0o700))
	for range 2 {
		if _, err := r.RevokeToken(t.Context(), root, "a"); err == nil || !strings.Contains(err.Error(), "revoke it again") || r.grantOf(secret) != nil {
			t.Fatalf("got %v", err)
		}
	}
	r.must(os.RemoveAll(obstacle))
	_, err := r.RevokeToken(t.Context(), root, "a")
	r.must(err)
	r.reopen()
	if r.grantOf(secret) != nil {
		t.Error("the token is back")
	}
}

func TestRestoringARemovedFileBringsNoRevokedTokenBack(t *testing.T) {
	r := newRig(t)
	secret := r.create("a")
	r.must(os.Remove(filepath.Join(r.path, "tokens")))
	_, err := r.RevokeToken(t.Context(), root, "a")
	r.must(errors.Join(err, r.open.Restore()))
	r.reopen()
	if r.grantOf(secret) != nil {
		t.Error("the token is back")
	}
}

func TestADamagedFileAdmitsNobodyAndIsKept(t *testing.T) {
	r := newRig(t)
	secret := r.create("a")
	r.must(os.WriteFile(filepath.Join(r.path, "tokens"), []byte("damaged"), 0o600))
	r.reopen()
	if w := r.ask("192.0.2.7:1", secret); w.Code != http.StatusServiceUnavailable || strings.Contains(w.Body.String(), r.path) || !strings.Contains(r.lines(), r.path) {
		t.Errorf("got %d %s", w.Code, w.Body)
	}
	if _, err := r.CreateToken(t.Context(), root, api.CreateToken{Name: "b", Grant: readOnly}); !errors.Is(err, state.ErrDamaged) {
		t.Errorf("got %v", err)
	}
}

// The sample stays as its release wrote it.
func TestFormat1IsRead(t *testing.T) {
	r := newRig(t)
	sample, err := os.ReadFile("testdata/tokens")
	r.must(errors.Join(err, os.WriteFile(filepath.Join(r.path, "tokens"), sample, 0o600)))
	if got := fmt.Sprint(r.grantOf("srptd_sample")); got != "&{SAMPLEOWNER false [fast] 1048576 [db1]}" {
		t.Errorf("got %s", got)
	}
}
