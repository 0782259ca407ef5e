package remote

import (
	"fmt"
	"net/http"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/srptd/srptd/internal/api"
)

// count returns how many requests in a row get this status, before one is told to wait.
func (r *rig) count(status int, from, secret string) (n int) {
	for ; n < 1000; n++ {
		w := r.ask(from, secret)
		if w.Code == http.StatusTooManyRequests && w.Header().Get("Retry-After") == "1" {
			return n
		}
		if w.Code != status {
			r.Fatalf("got %d %s", w.Code, w.Body)
		}
	}
	return n
}

func TestEachTokenAndAddressHasItsOwnRate(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t)
		a, b := r.create("a"), r.create("b")
		round := func() string {
			return fmt.Sprint(
				r.count(401, "192.0.2.7:1", "wrong"), r.count(401, "192.0.2.7:2", ""), r.count(401, "192.0.2.8:1", ""),
				r.count(401, "[2001:db8::1]:1", ""), r.count(401, "[2001:db8::2]:1", ""),
				r.count(200, "192.0.2.7:1", a), r.count(200, "192.0.2.9:1", a), r.count(200, "192.0.2.7:1", b))
		}
		if got := round(); got != "10 0 10 10 0 200 0 200" {
			t.Errorf("at first, %s pass", got)
		}
		time.Sleep(time.Second)
		if got := round(); got != "1 0 1 1 0 50 0 50" {
			t.Errorf("a second later, %s pass", got)
		}
	})
}

func TestManyAddressesCostLittleMemoryAndFewLines(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t)
		for i := range 2 * maxBuckets {
			r.ask(fmt.Sprintf("[2001:db8:%x::1]:1", i), "")
		}
		failures := &r.gate.(*gate).failures
		if lines := strings.Count(r.lines(), "\n"); len(failures.each) != maxBuckets || lines != 20 {
			t.Errorf("there are %d buckets and %d lines", len(failures.each), lines)
		}
		time.Sleep(2 * time.Minute)
		if r.ask("192.0.2.7:1", "").Code != http.StatusUnauthorized || len(failures.each) != 1 {
			t.Errorf("later there are %d buckets", len(failures.each))
		}
	})
}

func TestATokenCannotTakeEveryConnection(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r, hung := newRig(t), make(chan struct{})
		a, b := r.create("a"), r.create("b")
		r.served = func(by api.Caller) {
			if by.Name == "token a" {
				<-hung
			}
		}
		for range maxRunning {
			go r.ask("192.0.2.7:1", a)
		}
		synctest.Wait()
		meanwhile := fmt.Sprint(r.ask("192.0.2.7:1", a).Code, r.ask("192.0.2.7:1", b).Code)
		close(hung)
		synctest.Wait()
		if after := r.ask("192.0.2.7:1", a).Code; meanwhile != "429 200" || after != http.StatusOK {
			t.Errorf("got %s, and then %d", meanwhile, after)
		}
	})
}
