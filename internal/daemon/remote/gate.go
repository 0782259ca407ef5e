package remote

import (
	"maps"
	"net/http"
	"net/netip"
	"strings"
	"sync"
	"time"

	"github.com/sirupsen/logrus"
	"golang.org/x/time/rate"

	"github.com/srptd/srptd/internal/api"
	"github.com/srptd/srptd/internal/api/rest"
)

// The limits that docs/api.md states.
const (
	tokenRate, tokenBurst = 50, 200 // requests a second, and at once after a rest
	// maxRunning leaves half of the listener's connections to other tokens.
	maxRunning = 32

	failureRate, failureBurst = 1, 10 // for each address
	// maxBuckets bounds memory. Callers beyond it share one bucket.
	maxBuckets = 4096
)

// gate lets a request through if it has a token that is within its limits.
type gate struct {
	keeper *Keeper
	serve  func(http.ResponseWriter, *http.Request, api.Caller)
	log    logrus.FieldLogger
	// lines bounds what callers without a token can make the daemon log.
	lines *rate.Limiter

	mu       sync.Mutex
	requests buckets[api.Owner]
	running  map[api.Owner]int
	failures buckets[netip.Prefix]
}

// Gate returns the handler of the TCP listener. It calls serve only for a caller with a grant.
func Gate(keeper *Keeper, serve func(http.ResponseWriter, *http.Request, api.Caller), log logrus.FieldLogger) http.Handler {
	return &gate{
		keeper: keeper, serve: serve, log: log, lines: rate.NewLimiter(1, 20), running: map[api.Owner]int{},
		requests: newBuckets[api.Owner](tokenRate, tokenBurst), failures: newBuckets[netip.Prefix](failureRate, failureBurst),
	}
}

func (g *gate) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	by, err := g.identify(r)
	if err == nil {
		err = g.enter(by)
	}
	if err != nil {
		rest.Fail(w, err)
		return
	}
	defer g.leave(by.Grant.Owner)
	g.serve(w, r, by)
}

// identify admits a good token even from an address that has failed too often. Secrets
// cannot be guessed at any rate, and one stale client must not lock its neighbors out.
func (g *gate) identify(r *http.Request) (api.Caller, error) {
	set, err := g.keeper.current()
	if err != nil {
		if failure := rest.ErrorOf(err); failure.Code == api.Unavailable {
			return api.Caller{}, failure
		}
		// The cause names a path, which is not for strangers.
		g.warn(r, err.Error())
		return api.Caller{}, api.Unavailable.Errorf("srptd cannot read its tokens; its log says why")
	}
	scheme, secret, _ := strings.Cut(r.Header.Get("Authorization"), " ")
	reason := "the request needs the header Authorization: Bearer SECRET"
	if strings.EqualFold(scheme, "Bearer") {
		if token := set.withSecret(strings.TrimSpace(secret)); token != nil {
			return api.Caller{Name: "token " + token.Name, Grant: new(grantOf(*token))}, nil
		}
		reason = "the token is wrong, or has been revoked or rotated"
	}
	g.mu.Lock()
	allowed := g.failures.allow(networkOf(r.RemoteAddr))
	g.mu.Unlock()
	if !allowed {
		return api.Caller{}, api.TooMany.Errorf("too many requests without a good token have come from this address")
	}
	g.warn(r, reason)
	return api.Caller{}, api.Unauthorized.Errorf("%s", reason)
}

func (g *gate) warn(r *http.Request, reason string) {
	if g.lines.Allow() {
		g.log.WithFields(logrus.Fields{"source": r.RemoteAddr, "reason": reason}).Warn("API request refused")
	}
}

// networkOf returns an IPv4 address, or the /64 of an IPv6 one, all of which one machine may have.
func networkOf(remote string) netip.Prefix {
	end, _ := netip.ParseAddrPort(remote) // Any that are not IP share the zero value.
	addr := end.Addr().Unmap()
	network, _ := addr.Prefix(min(addr.BitLen(), 64))
	return network
}

func (g *gate) enter(by api.Caller) error {
	g.mu.Lock()
	defer g.mu.Unlock()
	switch owner := by.Grant.Owner; {
	case g.running[owner] >= maxRunning:
		return api.TooMany.Errorf("%s has %d requests running, which is the limit; try again when one has ended", by.Name, maxRunning)
	case !g.requests.allow(owner):
		return api.TooMany.Errorf("%s is past its limit of %d requests a second; try again in a second", by.Name, tokenRate)
	default:
		g.running[owner]++
		return nil
	}
}

func (g *gate) leave(owner api.Owner) {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.running[owner]--
	if g.running[owner] == 0 {
		delete(g.running, owner)
	}
}

// buckets gives each key a rate of its own.
type buckets[Key comparable] struct {
	each   map[Key]*rate.Limiter
	shared *rate.Limiter
	swept  time.Time
}

func newBuckets[Key comparable](perSecond rate.Limit, burst int) buckets[Key] {
	return buckets[Key]{each: map[Key]*rate.Limiter{}, shared: rate.NewLimiter(perSecond, burst)}
}

func (b *buckets[Key]) allow(key Key) bool {
	if time.Since(b.swept) > time.Minute {
		// A full bucket is as good as none.
		maps.DeleteFunc(b.each, func(_ Key, l *rate.Limiter) bool { return l.Tokens() >= float64(l.Burst()) })
		b.swept = time.Now()
	}
	if b.each[key] == nil {
		if len(b.each) >= maxBuckets {
			return b.shared.Allow()
		}
		b.each[key] = rate.NewLimiter(b.shared.Limit(), b.shared.Burst())
	}
	return b.each[key].Allow()
}
