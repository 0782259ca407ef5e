package reserve

import (
	"bytes"
	"testing"

	"pgregory.net/rapid"
)

var actions = []func(*Change, Request) error{
	(*Change).Register, (*Change).RegisterAndIgnore, (*Change).Reserve, (*Change).Release, (*Change).Clear,
	(*Change).Preempt, (*Change).PreemptAndAbort, (*Change).RegisterAndMove,
	func(c *Change, r Request) error { return c.ReserveUnit(r.From) },
	func(c *Change, r Request) error { return c.ReleaseUnit(r.From) },
}

// step applies an action, and checks that d is left alone and that a restart or
// another gateway can read the result.
func step(t interface{ Fatalf(string, ...any) }, d *Document, action func(*Change, Request) error, r Request) *Document {
	before := d.Encode()
	next, _ := d.Apply(func(c *Change) error { return action(c, r) })
	if !bytes.Equal(d.Encode(), before) {
		t.Fatalf("%s was changed in place", before)
	}
	if next == nil {
		return d
	}
	for _, data := range [][]byte{next.Encode(), next.AfterRestart(false).Encode(), next.AfterRestart(true).Encode()} {
		read, err := Decode(data)
		if err != nil || data != nil && !bytes.Equal(read.Encode(), data) {
			t.Fatalf("%s was read as %s: %v", data, read.Encode(), err)
		}
	}
	return next
}

func TestEveryReachableDocumentIsValid(t *testing.T) {
	nexus := rapid.Custom(func(t *rapid.T) Nexus {
		return Nexus{Initiator: rapid.SampledFrom([]TransportID{"\xff", "b"}).Draw(t, "id"), Port: rapid.Uint16Range(1, 2).Draw(t, "port")}
	})
	rapid.Check(t, func(t *rapid.T) {
		d := &Document{}
		for range 60 {
			r := Request{
				From:       nexus.Draw(t, "from"),
				ActionKey:  Key(rapid.IntRange(0, 2).Draw(t, "action key")),
				Type:       Type(rapid.IntRange(1, 8).Draw(t, "type")),
				Persist:    rapid.Bool().Draw(t, "persist"),
				Unregister: rapid.Bool().Draw(t, "unregister"),
				Others:     []Nexus{nexus.Draw(t, "other")},
			}
			r.Ports = []uint16{r.From.Port}
			if own := d.Find(r.From); own != nil {
				r.Key = own.Key
			}
			d = step(t, d, actions[rapid.IntRange(0, len(actions)-1).Draw(t, "action")], r)
		}
	})
}

// FuzzDecode checks that whatever is accepted can be worked with.
func FuzzDecode(f *testing.F) {
	f.Add([]byte(`{"version":1,"aptpl":true,"type":1,"registrations":[{"initiator":"61","port":1,"key":"1","holder":true}]}`))
	f.Add([]byte(`{"version":1,"reserver":{"initiator":"62"},"cache_off":true,"recent":[{"reset":true}]}`))
	f.Add([]byte(`{"version":1,"type":7}`))
	f.Fuzz(func(t *testing.T, data []byte) {
		d, err := Decode(data)
		if err != nil {
			return
		}
		r := Request{From: Nexus{Initiator: "a", Port: 1}, Key: 1, Type: WriteExclusive, Ports: []uint16{1}, Others: []Nexus{{Initiator: "b"}}}
		r.ActionKey = d.HolderKey()
		for _, action := range actions {
			step(t, d, action, r)
		}
	})
}
