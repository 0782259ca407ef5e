package gateway_test

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"testing"
	"testing/synctest"

	"github.com/sirupsen/logrus"

	"github.com/srptd/srptd/internal/gateway"
	"github.com/srptd/srptd/scsi"
)

// visit joins, calls f if that has succeeded, and resigns.
func (w *world) visit(number int, claim gateway.Claim, f func(*gateway.Member)) error {
	w.mu.Lock()
	c := &client{world: w, address: fmt.Sprint(number, "/", len(w.clients)), nudged: make(chan struct{}, 1)}
	w.clients = append(w.clients, c)
	w.mu.Unlock()
	log := logrus.New()
	log.SetOutput(io.Discard)
	foreseen := gateway.CheckClaim(c, number, claim)
	m, err := gateway.Join(w.Context(), c, gateway.Options{
		Number: number, Lease: lease, Log: log, Claim: claim, Ports: func() []scsi.PortID { return nil }, Pulse: func() {},
	})
	if fmt.Sprint(foreseen) != fmt.Sprint(err) {
		w.Errorf("the check gives %v, and joining %v", foreseen, err)
	}
	if err == nil {
		f(m)
	}
	return errors.Join(err, m.Resign())
}

func TestAnImageIsNotServedWhileItsDiskIsElsewhere(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w := newWorld(t, 1, 0)
		must := func(err error) {
			t.Helper()
			if err != nil {
				t.Fatal(err)
			}
		}
		look, leave := func(*gateway.Member) {}, func(m *gateway.Member) { must(m.MarkElsewhere("/new")) }
		expect := func(when string, marked bool) {
			t.Helper()
			if bytes.HasPrefix(w.record, []byte(`{"format":2,`)) != marked {
				t.Fatalf("%s the record is %s", when, w.record)
			}
			for _, err := range []error{w.visit(2, gateway.Claim{}, look), w.visit(2, gateway.Claim{Recorded: true}, look), w.visit(1, gateway.Claim{}, look)} {
				if errors.Is(err, gateway.ErrElsewhere) != marked || !marked && err != nil {
					t.Fatalf("%s joining gives %v", when, err)
				}
			}
		}

		must(w.visit(1, gateway.Claim{MovingFrom: "/old"}, func(m *gateway.Member) { must(m.Unmark("/another")) }))
		expect("after a move to it has failed", true)
		must(w.visit(1, gateway.Claim{MovingFrom: "/old"}, func(m *gateway.Member) { must(m.Unmark("/old")) }))
		expect("after a move to it", false)
		must(w.visit(1, gateway.Claim{}, leave))
		expect("after a move away", true)
		must(w.visit(1, gateway.Claim{Recorded: true}, look))
		expect("after a start that finds the disk still there", false)
		must(w.visit(1, gateway.Claim{}, leave))
		must(w.visit(2, gateway.Claim{Adopted: true}, look))
		expect("after an adoption", false)

		must(w.visit(2, gateway.Claim{}, func(*gateway.Member) {
			must(w.visit(1, gateway.Claim{MovingFrom: "/old"}, func(m *gateway.Member) {
				if m.MarkElsewhere("/new") == nil {
					t.Error("a disk may leave an image that another gateway serves")
				}
			}))
		}))
		expect("after moves that were refused", false)
	})
}
