package scsi_test

import (
	"encoding/binary"
	"fmt"
	"slices"
	"testing"

	"github.com/srptd/srptd/internal/testing/scsitest"
)

// copyOfList is EXTENDED COPY with any list.
func copyOfList(parts ...[]byte) scsitest.Request {
	r := carrying("83 00 0000000000000000 00000000 0000", slices.Concat(parts...))
	binary.BigEndian.PutUint32(r.CDB[10:], uint32(len(r.Out)))
	return r
}

func TestRefusalsNameTheFieldAndChangeNothing(t *testing.T) {
	block, first := sector.Fill(1, 1), scsitest.Range{Blocks: 1}
	segment := scsitest.Segment{From: 0, To: 8, Blocks: 1}
	// Its targets are at 16 and 48, and its segments at 80 and 108.
	copying := copyWithin(segment, segment)
	header, target := copying.Out[:16], copying.Out[16:48]
	keys := func(action scsitest.ReserveAction, kind scsitest.ReserveType, actionKey uint64) scsitest.Request {
		return scsitest.ReserveOut(action, kind, 1, actionKey)
	}
	cases := []struct {
		name    string
		request scsitest.Request
		want    string
	}{
		{"operation code", ask("04 00000000 00"), "052000 cdb 0"},
		{"service action", ask("9e 1f 0000000000000000 000000ff 0000"), "052400 cdb 1.4"},
		{"NACA", ask("00 00000000 04"), "052400 cdb 5.2"},
		{"RDPROTECT", ask("28 20 00000000 00 0001 00"), "052400 cdb 1.7"},
		{"page without EVPD", ask("12 00 80 00ff 00"), "052400 cdb 2"},
		{"VPD page", ask("12 01 99 00ff 00"), "052400 cdb 2"},
		{"SELECT REPORT", ask("a0 00 09 000000 000000ff 0000"), "052400 cdb 2"},
		{"capacity at an LBA", ask("25 00 00000001 0000 00 00"), "052400 cdb 2"},
		{"long capacity at an LBA", ask("9e 10 0000000000000001 000000ff 0000"), "052400 cdb 2"},
		{"eject", ask("1b 000000 02 00"), "052400 cdb 4.1"},
		{"power condition", ask("1b 000000 50 00"), "052400 cdb 4.7"},
		{"read past the end", sector.Read(rigBlocks-1, 2), "052100"},
		{"read that wraps", sector.Read(1<<64-1, 2), "052100"},
		{"long read", sector.Read(0, 4097), "052400 cdb 10"},
		{"write without its data", carrying("2a 00 00000000 00 0002 00", block), "050e03"},
		{"flush past the end", ask("35 00 00020001 00 0000 00"), "052100"},
		{"prefetch past the end", ask("34 00 00020000 00 0001 00"), "052100"},
		{"BYTCHK", ask("2f 04 00000000 00 0001 00"), "052400 cdb 1.2"},
		{"long verify", ask("2f 00 00000000 00 1001 00"), "052400 cdb 7"},
		{"compare with too much data", carrying("89 00 0000000000000000 00000001 0000", sector.Fill(0, 4)), "052400 cdb 13"},
		{"miscompare", sector.CompareAndWrite(0, append(make([]byte, 700), block[:324]...), sector.Fill(1, 2)), "0e1d00 at 700"},
		{"defect format", ask("37 00 07 00000000 00ff 00"), "052400 cdb 2.2"},
		{"self-test code", ask("1d 20 000000 00"), "052400 cdb 1.7"},
		{"log page", ask("4d 00 4d00 00 0000 00ff 00"), "052400 cdb 2.5"},
		{"log subpage", ask("4d 00 4201 00 0000 00ff 00"), "052400 cdb 3"},
		{"log parameter", ask("4d 00 4200 00 0007 00ff 00"), "052400 cdb 5"},
		{"opcode that has actions", ask("a3 0c 01 9e 0000 000000ff 0000"), "052400 cdb 2.2"},
		{"opcode that has none", ask("a3 0c 02 28 0000 000000ff 0000"), "052400 cdb 2.2"},
		{"reporting option", ask("a3 0c 04 28 0000 000000ff 0000"), "052400 cdb 2.2"},
		{"port group format", ask("a3 4a 00000000 000000ff 0000"), "052400 cdb 1.7"},

		{"mode page", ask("1a 00 0200 ff 00"), "052400 cdb 2.5"},
		{"mode subpage", ask("1a 00 0a01 ff 00"), "052400 cdb 3"},
		{"saved values", ask("1a 00 ca00 ff 00"), "053900 cdb 2.7"},
		{"no PF", tell("15 00 0000 10 00", "00000000"+controlProtected), "052400 cdb 1.4"},
		{"cut mode header", tell("55 10 0000000000 0004 00", "00000000"), "051a00 cdb 7"},
		{"cut mode page", selecting(controlProtected + "0812 00"), "051a00 cdb 4"},
		{"cut block descriptor", tell("15 10 0000 08 00", "00000008 00000000"), "051a00 cdb 4"},
		{"medium type", patched(selecting(controlProtected), 1, "01"), "052600 list 1"},
		{"descriptor length", patched(selecting(controlProtected), 3, "04"), "052600 list 3"},
		{"new capacity", tell("15 10 0000 0c 00", "00000008 00000005 00000200"), "052600 list 4"},
		{"new block length", tell("15 10 0000 0c 00", "00000008 00000000 00001000"), "052600 list 9"},
		{"unknown page", selecting(controlProtected + "0202 0000"), "052600 list 16.5"},
		{"subpage", selecting("4a01 0000"), "052600 list 4.6"},
		{"page length", selecting("0a02 0000"), "052600 list 5"},
		{"fixed bit", patched(selecting(controlProtected), 9, "00"), "052600 list 9.6"},
		{"cache that is not allowed", selecting(controlDescriptor + cachingOn), "052600 list 18.2"},

		{"cut unmap header", tell("42 00 00000000 00 0004 00", "00000000"), "051a00 cdb 7"},
		{"cut unmap list", patched(scsitest.Unmap(first), 0, "0026 0020"), "051a00 cdb 7"},
		{"unmap lengths", patched(scsitest.Unmap(first), 0, "0006"), "052600 list 0"},
		{"unmap past the end", scsitest.Unmap(first, scsitest.Range{LBA: rigBlocks, Blocks: 1}), "052100"},
		{"unmap descriptors", scsitest.Unmap(slices.Repeat([]scsitest.Range{first}, 257)...), "052600 list 2"},
		{"unmap blocks", scsitest.Unmap(append(slices.Repeat([]scsitest.Range{{Blocks: rigBlocks}}, 8), first)...), "052600 list 144"},
		{"status past the end", scsitest.GetLBAStatus(rigBlocks, 1), "052100"},
		{"no same blocks", scsitest.WriteSame(0, 0, block, false), "052400 cdb 10"},
		{"many same blocks", scsitest.WriteSame(0, 32769, block, false), "052400 cdb 10"},
		{"same past the end", scsitest.WriteSame(rigBlocks, 1, block, false), "052100"},
		{"two same blocks", scsitest.WriteSame(0, 2, sector.Fill(1, 2), false), "050e03"},
		{"ANCHOR", carrying("41 18 00000000 00 0001 00", block), "052400 cdb 1.7"},

		{"cut copy header", copyOfList(header[:15]), "051a00 cdb 10"},
		{"cut copy list", copyOfList(copying.Out[:135]), "051a00 cdb 10"},
		{"long copy list", copyOfList(copying.Out, make([]byte, 2304)), "051a00 cdb 10"},
		{"list usage", patched(copying, 1, "08"), "052600 list 1.4"},
		{"name of an unnamed list", patched(copying, 0, "01 18"), "052600 list 0"},
		{"inline data", patched(copying, 12, "00000004"), "05260b list 12"},
		{"many targets", patched(copyOfList(header, slices.Repeat(target, 17)), 2, "0220 00000000 00000000"), "052606 list 2"},
		{"many segments", copyWithin(slices.Repeat([]scsitest.Segment{segment}, 65)...), "052608 list 8"},
		{"target type", patched(copying, 48, "e0"), "052607 list 48"},
		{"tape", patched(copying, 49, "01"), "052600 list 49.4"},
		{"designator length", patched(copying, 55, "15"), "052600 list 55"},
		{"block length", patched(copying, 77, "001000"), "052600 list 77"},
		{"segment type", patched(copying, 108, "00"), "052609 list 108"},
		{"segment length", patched(copying, 110, "0014"), "052600 list 110"},
		{"target index", patched(copying, 114, "0002"), "0a0804 list 114"},
		{"unknown disk", patched(copying, 60, "ffff"), "0a0d02 list 48"},
		{"null device", patched(copying, 17, "20"), "0a0d02 list 16"},
		{"copy from past the end", patched(copying, 120, "ffffffffffffffff"), "0a0000 list 120"},
		{"copy to past the end", patched(copying, 128, "0000000000020000"), "0a0000 list 128"},
		{"status of no copy", ask("84 00 09 00000000000000 000000ff 0000"), "052400 cdb 2"},

		{"short keys", tell("5f 00 00 0000 00000008 00", "0000000000000001"), "051a00 cdb 5"},
		{"long keys", extended(register(5), make([]byte, 4)), "051a00 cdb 5"},
		{"huge keys", ask("5f 00 00 0000 ffffffff 00"), "051a00 cdb 5"},
		{"type", keys(scsitest.Reserve, 2, 0), "052400 cdb 2.3"},
		{"scope", keys(scsitest.Reserve, 0x21, 0), "052400 cdb 2.7"},
		{"type of a preemption", keys(scsitest.Preempt, 0, 1), "052400 cdb 2.3"},
		{"release of another type", keys(scsitest.Release, scsitest.ExclusiveAccess, 0), "052604"},
		{"preempting key 0", keys(scsitest.Preempt, scsitest.WriteExclusive, 0), "052600 list 8"},
		{"preempting nobody", keys(scsitest.PreemptAndAbort, scsitest.WriteExclusive, 7), statusConflict},
		{"wrong key", scsitest.ReserveOut(scsitest.Register, 0, 7, 8), statusConflict},
		{"second type", reserveAs(scsitest.ExclusiveAccess, 1), statusConflict},
		{"APTPL without storage", persisting(register(5)), "052600 list 20.0"},
		{"SPEC_I_PT elsewhere", patched(register(5), 20, "08"), "052600 list 20.3"},
		{"SPEC_I_PT when registered", patched(registerWith(5, "x"), 7, "01"), "052600 list 20.3"},
		{"cut TransportIDs", patched(registerWith(5, "x"), 24, "00000030"), "051a00 cdb 5"},
		{"half a TransportID", patched(registerWith(5, "x"), 24, "00000010"), "052600 list 24"},
		{"other protocol", patched(registerWith(5, "x", "y"), 52, "06"), "052600 list 52"},
		{"port identifier of zero", patched(moveTo("x", 1, 5), 32, fmt.Sprintf("%032x", 0)), "052600 list 24"},
		{"move to oneself", moveTo("a", 1, 5), "052600 list 24"},
		{"move to key 0", moveTo("x", 1, 0), "052600 list 8"},
		{"move to no port", patched(moveTo("x", 1, 5), 18, "0009"), "052600 list 18"},
		{"move to nobody", patched(moveTo("x", 1, 5), 20, "00000000"), "052600 list 20"},
	}
	r := newRig(t)
	r.a.Must(register(1))
	r.a.Must(reserveAs(scsitest.WriteExclusive, 1))
	observe := func() string {
		return fmt.Sprintf("%d %v %x", r.changes, r.disk.Reservations(), r.a.Must(ask("1a 00 3f00 ff 00")))
	}
	before := observe()
	for _, c := range cases {
		if got := summary(r.a.Do(c.request)); got != c.want {
			t.Errorf("%s: got %s, want %s", c.name, got, c.want)
		}
		if after := observe(); after != before {
			t.Fatalf("%s: %s became %s", c.name, before, after)
		}
	}
	r.wantAttentions(r.b)
}
