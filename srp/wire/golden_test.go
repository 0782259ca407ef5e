package wire_test

import (
	"bytes"
	"encoding/hex"
	"errors"
	"reflect"
	"strings"
	"testing"

	"github.com/srptd/srptd/internal/testing/allocs"
	"github.com/srptd/srptd/srp/wire"
)

// The bytes in this file are written out from the layouts in Linux's
// include/scsi/srp.h, not produced by this package.

func unhex(s string) []byte {
	b, err := hex.DecodeString(strings.Join(strings.Fields(s), ""))
	if err != nil {
		panic(err)
	}
	return b
}

func list(descriptors ...wire.Descriptor) wire.Descriptors {
	l := wire.Descriptors{}
	for _, d := range descriptors {
		l = l.Append(d)
	}
	return l
}

const (
	tag       = 0x0102030405060708
	tagHex    = " 0102030405060708 "
	portsHex  = " 1111111111111111 2222222222222222 3333333333333333 4444444444444444 "
	cdbHex    = " 2a000000100000000800000000000000 "
	firstHex  = " 00007f0000001000 aabbccdd 00000200 "
	secondHex = " 00007f0000005000 aabbccde 00000e00 "
)

var (
	first  = wire.Descriptor{Addr: 0x7f0000001000, Key: 0xaabbccdd, Length: 0x200}
	second = wire.Descriptor{Addr: 0x7f0000005000, Key: 0xaabbccde, Length: 0xe00}
)

// commandHex is a command to LUN 1, given its bytes 5 to 7 and what follows the CDB.
func commandHex(formats, rest string) string {
	return "02 00 000000" + formats + tagHex + "00000000 0001000000000000 00 00 00 00" + cdbHex + rest
}

func checkGolden[T any](t *testing.T, value T, golden string, encode func(*T, []byte) []byte, decode func(*T, []byte) error) {
	t.Helper()
	want := unhex(golden)
	// A dirty buffer shows that reserved bytes are cleared.
	if got := encode(&value, bytes.Repeat([]byte{0xEE}, 512)[:0]); !bytes.Equal(got, want) {
		t.Errorf("encoded\n%x, want\n%x", got, want)
	}
	for _, padding := range []int{0, 140} {
		var got T
		if err := decode(&got, append(want[:len(want):len(want)], make([]byte, padding)...)); err != nil || !reflect.DeepEqual(got, value) {
			t.Errorf("decoded\n%+v (%v), want\n%+v", got, err, value)
		}
	}
	for n := range want {
		var malformed *wire.Error
		if err := decode(new(T), want[:n]); !errors.As(err, &malformed) {
			t.Errorf("the first %d of %d bytes gave %v", n, len(want), err)
		}
	}
}

func TestGoldenLogins(t *testing.T) {
	request := wire.LoginRequest{
		Tag: tag, Initiator: wire.NewPortID(0x1111111111111111, 0x2222222222222222),
		Target: wire.NewPortID(0x3333333333333333, 0x4444444444444444), MaxRequest: 8260,
		Formats: wire.FormatsDirect | wire.FormatsIndirect, Action: wire.KeepChannels,
		SolicitLogout: true, Immediate: true, ImmediateOffset: 68,
	}
	for layout, golden := range map[wire.Layout]string{
		wire.LayoutNative: "00 00000000000000" + tagHex + "00002044 00000000 0006 91 00 0044 0000" + portsHex,
		wire.LayoutRDMACM: tagHex + "0006 91 00 00002044" + portsHex + "0044 000000000000",
	} {
		checkGolden(t, request, golden,
			func(r *wire.LoginRequest, b []byte) []byte { return r.Append(b, layout) },
			func(r *wire.LoginRequest, b []byte) error { return r.Decode(b, layout) })
	}
	checkGolden(t, wire.LoginResponse{Tag: tag, Credits: 128, MaxRequest: 8276, MaxResponse: 512, Formats: 6, Result: wire.ChannelsKept, Immediate: true},
		"c0 000000 00000080"+tagHex+"00002054 00000200 0006 82"+strings.Repeat("00", 25),
		(*wire.LoginResponse).Append, (*wire.LoginResponse).Decode)
	checkGolden(t, wire.LoginReject{Tag: tag, Reason: wire.RejectChannelLimit, Formats: 6},
		"c2 000000 00010006"+tagHex+"0000000000000000 0006 000000000000",
		(*wire.LoginReject).Append, (*wire.LoginReject).Decode)
}

func TestLoginOfTheWrongKind(t *testing.T) {
	for name, c := range map[string]struct {
		layout wire.Layout
		at     int
	}{"native type": {wire.LayoutNative, 0}, "IP header at the native listener": {wire.LayoutNative, 1}, "RDMA/CM type": {wire.LayoutRDMACM, 11}} {
		private := make([]byte, 92)
		private[c.at] = 0x40
		if new(wire.LoginRequest).Decode(private, c.layout) == nil {
			t.Errorf("%s: accepted", name)
		}
	}
}

func TestGoldenCommands(t *testing.T) {
	table := wire.Descriptor{Addr: 0x9000, Key: 7, Length: 32}
	const tableHex = "0000000000009000 00000007 00000020 00001000"
	direct := wire.Buffer{Format: wire.FormatDirect, Length: 0x200, List: list(first)}
	for name, c := range map[string]struct {
		out, in wire.Buffer
		golden  string
	}{
		"no data":   {golden: commandHex("00 00 00", "")},
		"direct in": {in: direct, golden: commandHex("01 00 01", firstHex)},
		"indirect out": {
			out:    wire.Buffer{Format: wire.FormatIndirect, Length: 0x1000, Table: table, List: list(first, second)},
			golden: commandHex("20 02 00", tableHex+firstHex+secondHex),
		},
		"partial out, direct in": {
			out: wire.Buffer{Format: wire.FormatIndirect, Length: 0x1000, Table: table, List: list(second)}, in: direct,
			golden: commandHex("21 01 01", tableHex+secondHex+firstHex),
		},
		"immediate": {
			out:    wire.Buffer{Format: wire.FormatImmediate, Length: 3, Data: []byte("abc")},
			golden: commandHex("30 00 00", "00000003"+strings.Repeat("00", 16)+"616263"),
		},
	} {
		t.Run(name, func(t *testing.T) {
			checkCommand(t, wire.Command{Tag: tag, LUN: 1 << 48, CDB: unhex(cdbHex), Out: c.out, In: c.in}, c.golden)
		})
	}
	t.Run("long CDB", func(t *testing.T) {
		checkCommand(t, wire.Command{Tag: tag, Notify: wire.NotifyOnFailure, Attribute: wire.Ordered, CDB: unhex(cdbHex + cdbHex), In: direct},
			"02 04 000000 01 00 01"+tagHex+"00000000 0000000000000000 00 02 00 10"+cdbHex+cdbHex+firstHex)
	})
}

func checkCommand(t *testing.T, c wire.Command, golden string) {
	t.Helper()
	checkGolden(t, c, golden,
		func(c *wire.Command, b []byte) []byte { return c.Append(b, 68) },
		func(c *wire.Command, b []byte) error { return c.Decode(b, 68) })
}

func TestDirectDescriptorIgnoresItsCount(t *testing.T) {
	for _, count := range []string{"00", "01", "ff"} {
		var c wire.Command
		if err := c.Decode(unhex(commandHex("10"+count+"00", firstHex)), 0); err != nil || c.Out.List.Len() != 1 || c.Out.List.At(0) != first {
			t.Errorf("count %s: %+v, %v", count, c.Out, err)
		}
	}
}

func TestWrappedCount(t *testing.T) {
	all := wire.Descriptors(bytes.Repeat(list(first), 257))
	sent := wire.Command{In: wire.Buffer{Format: wire.FormatIndirect, Length: 257 * 0x200, List: all, Table: wire.Descriptor{Length: 257 * 16}}}
	iu := sent.Append(nil, 0)
	for size, listed := range map[int]int{len(iu): 257, len(iu) - 16: 1, 68 + 16: 1} {
		var got wire.Command
		if err := got.Decode(iu[:size], 0); err != nil || got.In.List.Len() != listed || got.In.Partial() != (listed < 257) {
			t.Errorf("an IU of %d bytes lists %d descriptors (%v), want %d", size, got.In.List.Len(), err, listed)
		}
	}
}

func TestMalformedCommandsNameTheirLogoutReason(t *testing.T) {
	const table = "0000000000009000 00000007"
	for name, c := range map[string]struct {
		iu     string
		offset int
		want   wire.LogoutReason
	}{
		"wrong type":                 {"01" + commandHex("000000", "")[2:], 0, wire.LogoutBadType},
		"short":                      {"02" + tagHex, 0, wire.LogoutUnspecified},
		"out format":                 {commandHex("400000", firstHex), 0, wire.LogoutBadOutFormat},
		"in format":                  {commandHex("0f0000", firstHex), 0, wire.LogoutBadInFormat},
		"immediate not granted":      {commandHex("300000", "00000000"), 0, wire.LogoutBadOutFormat},
		"immediate in":               {commandHex("030000", "00000000"), 52, wire.LogoutBadInFormat},
		"immediate overruns":         {commandHex("300000", "ffffffff 00"), 52, wire.LogoutBadOutCount},
		"immediate beyond the end":   {commandHex("300000", "00000000"), 68, wire.LogoutBadOutCount},
		"immediate over the CDB":     {commandHex("300000", "00000004"), 40, wire.LogoutBadOutCount},
		"count above the IU":         {commandHex("020002", table+"00000020 00000200"+firstHex), 0, wire.LogoutBadInCount},
		"count above the table":      {commandHex("200200", table+"00000010 00000200"+firstHex+secondHex), 0, wire.LogoutBadOutCount},
		"ragged table":               {commandHex("200100", table+"00000018 00000200"+firstHex), 0, wire.LogoutBadOutCount},
		"list shorter than the data": {commandHex("020001", table+"00000010 00000201"+firstHex), 0, wire.LogoutBadInCount},
	} {
		var malformed *wire.Error
		if err := new(wire.Command).Decode(unhex(c.iu), c.offset); !errors.As(err, &malformed) || malformed.Reason() != c.want {
			t.Errorf("%s: got %v, want reason %q", name, err, c.want)
		}
	}
}

func TestGoldenTaskManagementAndLogouts(t *testing.T) {
	checkGolden(t, wire.TaskManagement{Tag: tag, LUN: 2 << 48, Notify: wire.NotifyOnSuccess, Function: wire.ResetLUN, Task: 9},
		"01 02 000000000000"+tagHex+"00000000 0002000000000000 0000 08 00 0000000000000009 0000000000000000",
		(*wire.TaskManagement).Append, (*wire.TaskManagement).Decode)
	checkGolden(t, wire.TargetLogout{Tag: tag, Reason: wire.LogoutReplaced, Solicited: true}, "80 01 0000 00000004"+tagHex,
		(*wire.TargetLogout).Append, (*wire.TargetLogout).Decode)

	logout := unhex("03 00000000000000" + tagHex)
	if got := wire.AppendHeader(nil, wire.TypeInitiatorLogout, tag); !bytes.Equal(got, logout) {
		t.Errorf("encoded %x", got)
	}
	if kind, got, err := wire.Header(logout); kind != wire.TypeInitiatorLogout || got != tag || err != nil {
		t.Errorf("decoded %v, %#x, %v", kind, got, err)
	}
	if got := wire.CreditDelta(unhex("81 000000 fffffffe" + tagHex)); got != -2 {
		t.Errorf("SRP_CRED_REQ gives %d credits", got)
	}
	if got := wire.CreditDelta(unhex("80 000000 00000004" + tagHex)); got != 0 {
		t.Errorf("SRP_T_LOGOUT gives %d credits", got)
	}
}

func TestGoldenResponses(t *testing.T) {
	for golden, r := range map[string]wire.Response{
		"c1 00 0000 00000001" + tagHex + "0000 00 00 00000000 00000000 00000000 00000000":               {Tag: tag, Credits: 1},
		"c1 01 0000 00000002" + tagHex + "0000 24 00 00000005 00000006 00000000 00000000":               {Tag: tag, Credits: 2, Solicited: true, Out: -5, In: 6},
		"c1 00 0000 00000001" + tagHex + "0000 1a 02 00000005 00000006 00000003 00000000 700005":        {Tag: tag, Credits: 1, Status: 2, Out: 5, In: -6, Sense: unhex("700005")},
		"c1 00 0000 ffffffff" + tagHex + "0000 03 00 00000000 00000000 00000002 00000004 00000004 7000": {Tag: tag, Credits: -1, HasCode: true, Code: wire.FunctionUnsupported, Sense: unhex("7000")},
	} {
		checkGolden(t, r, golden, (*wire.Response).Append, (*wire.Response).Decode)
	}
}

func TestHugeResidualsSaturate(t *testing.T) {
	var got wire.Response
	sent := wire.Response{Out: -1 << 63, In: 1 << 32}
	if err := got.Decode(sent.Append(nil)); err != nil || got.Out != -(1<<32-1) || got.In != 1<<32-1 {
		t.Fatalf("%+v, %v", got, err)
	}
}

func TestNames(t *testing.T) {
	for got, want := range map[string]string{
		wire.RejectIUTooLarge.String():       "the requested IU length is too large",
		wire.RejectReason(7).String():        "unknown reject reason 0x7",
		wire.LogoutReplaced.String():         "a new login replaced the channel",
		wire.TypeCreditRequest.String():      "SRP_CRED_REQ",
		wire.ResetLUN.String():               "logical unit reset",
		wire.FunctionFailed.String():         "the function failed",
		wire.NewPortID(1, 0xabcdef).String(): "0x00000000000000010000000000abcdef",
	} {
		if got != want {
			t.Errorf("got %q, want %q", got, want)
		}
	}
}

func TestCommandPathDoesNotAllocate(t *testing.T) {
	good, bad := unhex(commandHex("01 00 01", firstHex)), unhex(commandHex("01 00 01", ""))
	buffer, sense := make([]byte, 0, 64), make([]byte, 18)
	allocations := allocs.Steady(100, func() {
		var c wire.Command
		if c.Decode(good, 0) != nil || c.Decode(bad, 0) == nil {
			t.Fatal("wrong verdict")
		}
		r := wire.Response{Tag: c.Tag, HasCode: true, Sense: sense}
		buffer = r.Append(buffer[:0])
	})
	if allocations != 0 {
		t.Errorf("%v allocations", allocations)
	}
}
