package scsi

import (
	"bytes"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/srptd/srptd/scsi/internal/reserve"
)

var (
	takeoverPorts      = []uint16{1, 2, 257, 258}
	takeoverInitiators = []reserve.Nexus{{Initiator: "a"}, {Initiator: "b"}, {Initiator: "c", Origin: "x"}, {Initiator: "c", Origin: "y"}}
)

// randomReservations are made by commands, so they are ones that a disk can have. Each initiator keeps to one key.
func randomReservations(random *rand.Rand) *reserve.Document {
	doc := &reserve.Document{}
	for range random.IntN(10) {
		who := random.IntN(len(takeoverInitiators))
		from, key := takeoverInitiators[who], reserve.Key(who+1)
		from.Port = takeoverPorts[random.IntN(len(takeoverPorts))]
		next, _ := doc.Apply(func(c *reserve.Change) error {
			kind := []reserve.Type{1, 3, 5, 6, 7, 8}[random.IntN(6)]
			switch random.IntN(8) {
			case 0:
				return c.ReserveUnit(from)
			case 1:
				return c.Preempt(reserve.Request{From: from, Key: key, ActionKey: reserve.Key(1 + random.IntN(4)), Type: kind})
			case 2, 3, 4:
				return c.Reserve(reserve.Request{From: from, Key: key, Type: kind})
			}
			return c.RegisterAndIgnore(reserve.Request{From: from, ActionKey: key, Ports: []uint16{from.Port}})
		})
		if next != nil {
			doc = next
		}
	}
	return doc
}

func TestTakeoverKeepsEachInitiatorsRightsAndGivesNone(t *testing.T) {
	mayWrite := func(doc *reserve.Document, who reserve.Nexus, ports ...uint16) bool {
		return slices.ContainsFunc(ports, func(port uint16) bool {
			who.Port = port
			return doc.StandingOf(who) == reserve.Free || doc.StandingOf(who) == reserve.Reserving
		})
	}
	moved := 0
	for seed := range uint64(3000) {
		random := rand.New(rand.NewPCG(seed, 0))
		before := randomReservations(random)
		takeover := Takeover{Twin: func(p PortID) PortID { return p%256 + 256 }}
		for _, who := range takeoverInitiators {
			takeover.Present = append(takeover.Present, NexusID{Initiator: string(who.Initiator), Origin: who.Origin, Port: PortID(257 + random.IntN(2))})
		}
		data, err := takeover.Apply(before.Encode())
		if err != nil {
			t.Fatal(err)
		}
		after, err := reserve.Decode(data)
		if err != nil {
			t.Fatalf("seed %d: %v", seed, err)
		}
		for _, who := range takeoverInitiators {
			if was, is := mayWrite(before, who, takeoverPorts...), mayWrite(after, who, 257, 258); was != is {
				t.Fatalf("seed %d: whether %v may write changes from %t to %t:\n%s%s", seed, who, was, is, before.Encode(), data)
			}
		}
		if again, _ := takeover.Apply(data); !bytes.Equal(again, data) || len(after.Registrations) != len(before.Registrations) || after.Type != before.Type {
			t.Fatalf("seed %d:\n%s%s%s", seed, before.Encode(), data, again)
		}
		if !bytes.Equal(data, before.Encode()) {
			moved++
		}
	}
	if moved < 1000 {
		t.Errorf("only %d documents had anything to move", moved)
	}
}

func TestTakeoverGoesByWhereAHostIsLoggedIn(t *testing.T) {
	old := reserve.Nexus{Initiator: "a", Port: 1}
	twin := func(p PortID) PortID { return p%256 + 256 }
	apply := func(state reserve.State, present ...NexusID) *reserve.Document {
		data, err := Takeover{Twin: twin, Present: present}.Apply((&reserve.Document{State: state}).Encode())
		doc, decodeErr := reserve.Decode(data)
		if err != nil || decodeErr != nil {
			t.Fatal(err, decodeErr)
		}
		return doc
	}
	registered := reserve.State{Registrations: []reserve.Registration{{Nexus: old, Key: 1}}}
	if port := apply(registered, NexusID{Initiator: "a", Port: 259}).Registrations[0].Port; port != 259 {
		t.Errorf("the registration of a host at port 259 is at %d", port)
	}
	if port := apply(registered, NexusID{Initiator: "b", Port: 259}).Registrations[0].Port; port != 257 {
		t.Errorf("the registration of a host that is away is at %d", port)
	}
	replacedAdapter := reserve.State{Type: reserve.WriteExclusive, Registrations: []reserve.Registration{
		{Nexus: reserve.Nexus{Initiator: "a", Port: 257}, Key: 1}, {Nexus: old, Key: 1, Holder: true},
	}}
	if apply(replacedAdapter, NexusID{Initiator: "a", Port: 258}).StandingOf(reserve.Nexus{Initiator: "a", Port: 258}) != reserve.Free {
		t.Error("a registration at a port that the host does not use keeps it from writing")
	}
	if holder := apply(reserve.State{Reserver: &old}, NexusID{Initiator: "b", Port: 257}).Reserver; holder != nil {
		t.Errorf("the RESERVE of a host that is away is held by %v", holder)
	}
	twoKeys := reserve.State{Type: reserve.WriteExclusive, Registrations: []reserve.Registration{
		{Nexus: old, Key: 1, Holder: true}, {Nexus: reserve.Nexus{Initiator: "a", Port: 257}, Key: 2},
	}}
	if key := apply(twoKeys).HolderKey(); key != 1 {
		t.Errorf("the reservation has passed to key %d", key)
	}
}
