package ledger_test

import (
	"errors"
	"net/netip"
	"testing"

	logtest "github.com/sirupsen/logrus/hooks/test"

	"github.com/srptd/srptd/internal/daemon/ledger"
	"github.com/srptd/srptd/internal/daemon/state"
	"github.com/srptd/srptd/srp"
	"github.com/srptd/srptd/srp/wire"
)

var diskA, diskB = ledger.Offer{0: {ID: "1", Name: "a"}}, ledger.Offer{0: {ID: "2", Name: "b"}}

func open(t *testing.T) *ledger.Ledger {
	t.Helper()
	dir, err := state.Open(t.TempDir())
	if err != nil {
		t.Fatal(err)
	}
	log, _ := logtest.NewNullLogger()
	l, err := ledger.Open(dir, log)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		if err := errors.Join(l.Close(), dir.Close()); err != nil {
			t.Error(err)
		}
	})
	return l
}

func peer(guid uint64, address string) srp.Peer {
	return srp.Peer{Initiator: wire.NewPortID(0, guid), GUID: srp.GUID(guid), Source: netip.MustParseAddr(address)}
}

func TestAddressCountsOnlyWithoutAGUID(t *testing.T) {
	for guid, want := range map[uint64]int{7: 1, 0: 0} {
		l := open(t)
		l.Show(peer(guid, "192.0.2.1"), "h", diskA)
		if got := l.Show(peer(guid, "192.0.2.2"), "h", diskB); len(got) != want {
			t.Errorf("GUID %d from a new address: %v withheld", guid, got)
		}
	}
}

func TestFullLedgerForgetsTheLongestAway(t *testing.T) {
	l := open(t)
	for guid := range uint64(ledger.MaxInitiators) {
		l.Show(peer(1+guid, "192.0.2.1"), "h", diskA)
	}
	l.Show(peer(1, "192.0.2.1"), "h", diskA)
	l.Show(peer(1<<40, "192.0.2.1"), "h", diskA)
	if back, away := l.Show(peer(1, "192.0.2.1"), "h", diskB), l.Show(peer(2, "192.0.2.1"), "h", diskB); len(back) != 1 || len(away) != 0 {
		t.Errorf("withheld from the one that came back: %v; from the oldest: %v", back, away)
	}
}
