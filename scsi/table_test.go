package scsi_test

import (
	"bytes"
	"fmt"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/srptd/srptd/internal/testing/scsitest"
	"github.com/srptd/srptd/scsi"
)

// example is a valid use of a command.
type example struct {
	scsitest.Request
	// fences has an x where the command conflicts, for a nexus left out of a write
	// exclusive reservation, of an exclusive access one, and of a RESERVE.
	fences string
	// allocation is where the CDB's allocation length starts and ends.
	allocation [2]int
}

// examples has a row for each command, with the conflicts as SPC-4, SBC-3 and SPC-2 list them.
func examples() map[string]example {
	const never, underReserve, likeRead, likeWrite = "...", "..x", ".xx", "xxx"
	block := sector.Fill(0, 1)
	plain := func(fences string, r scsitest.Request) example { return example{Request: r, fences: fences} }
	sized := func(fences, cdb string, from, to int) example { return example{ask(cdb), fences, [2]int{from, to}} }
	own := func(action scsitest.ReserveAction) example {
		return plain(likeWrite, scsitest.ReserveOut(action, scsitest.WriteExclusive, 9, 1))
	}
	return map[string]example{
		"TEST UNIT READY":                   plain(underReserve, ask("00 00000000 00")),
		"REQUEST SENSE":                     sized(never, "03 000000 ff 00", 4, 5),
		"INQUIRY":                           sized(never, "12 0000 00ff 00", 3, 5),
		"MODE SELECT(6)":                    plain(likeWrite, selecting(controlDefault)),
		"MODE SELECT(10)":                   plain(likeWrite, tell("55 10 0000000000 0014 00", "0000000000000000"+controlDefault)),
		"MODE SENSE(6)":                     sized(likeRead, "1a 00 3f00 ff 00", 4, 5),
		"MODE SENSE(10)":                    sized(likeRead, "5a 10 3f00 000000 00ff 00", 7, 9),
		"SEND DIAGNOSTIC":                   plain(likeWrite, ask("1d 04 000000 00")),
		"LOG SENSE":                         sized(never, "4d 00 4300 00 0000 00ff 00", 7, 9),
		"EXTENDED COPY(LID1)":               plain(likeWrite, copyWithin(scsitest.Segment{From: 0, To: 8, Blocks: 1})),
		"RECEIVE COPY STATUS(LID1)":         sized(likeWrite, "84 00 07 00000000000000 000000ff 0000", 10, 14),
		"RECEIVE COPY OPERATING PARAMETERS": sized(likeWrite, "84 03 00 00000000000000 000000ff 0000", 10, 14),
		"REPORT LUNS":                       sized(never, "a0 0000000000 000000ff 0000", 6, 10),
		"REPORT TARGET PORT GROUPS":         sized(never, "a3 0a 00000000 000000ff 0000", 6, 10),
		"REPORT SUPPORTED OPERATION CODES":  sized(likeRead, "a3 0c 00000000 00001000 0000", 6, 10),

		"REPORT SUPPORTED TASK MANAGEMENT FUNCTIONS": sized(likeRead, "a3 0d 80000000 000000ff 0000", 6, 10),

		"READ(6)":                      plain(likeRead, ask("08 000000 01 00")),
		"READ(10)":                     plain(likeRead, ask("28 00 00000000 00 0001 00")),
		"READ(12)":                     plain(likeRead, ask("a8 00 00000000 00000001 0000")),
		"READ(16)":                     plain(likeRead, sector.Read(0, 1)),
		"WRITE(6)":                     plain(likeWrite, carrying("0a 000000 01 00", block)),
		"WRITE(10)":                    plain(likeWrite, carrying("2a 00 00000000 00 0001 00", block)),
		"WRITE(12)":                    plain(likeWrite, carrying("aa 00 00000000 00000001 0000", block)),
		"WRITE(16)":                    plain(likeWrite, sector.Write(0, block)),
		"WRITE AND VERIFY(10)":         plain(likeWrite, carrying("2e 02 00000000 00 0001 00", block)),
		"WRITE AND VERIFY(12)":         plain(likeWrite, carrying("ae 00 00000000 00000001 0000", block)),
		"WRITE AND VERIFY(16)":         plain(likeWrite, carrying("8e 02 0000000000000000 00000001 0000", block)),
		"VERIFY(10)":                   plain(likeRead, ask("2f 00 00000000 00 0001 00")),
		"VERIFY(12)":                   plain(likeRead, carrying("af 06 00000000 00000002 0000", block)),
		"VERIFY(16)":                   plain(likeRead, sector.Verify(0, block)),
		"PRE-FETCH(10)":                plain(likeRead, ask("34 00 00000000 00 0001 00")),
		"PRE-FETCH(16)":                plain(likeRead, ask("90 00 0000000000000000 00000000 0000")),
		"SYNCHRONIZE CACHE(10)":        plain(likeWrite, scsitest.SynchronizeCache()),
		"SYNCHRONIZE CACHE(16)":        plain(likeWrite, ask("91 00 0000000000000000 00000000 0000")),
		"START STOP UNIT":              plain(likeWrite, ask("1b 000000 00 00")),
		"PREVENT ALLOW MEDIUM REMOVAL": plain(likeWrite, ask("1e 000000 01 00")),
		"READ CAPACITY(10)":            plain(never, ask("25 0000000000000000 00")),
		"READ CAPACITY(16)":            sized(never, "9e 10 0000000000000000 000000ff 0000", 10, 14),
		"GET LBA STATUS":               sized(likeRead, "9e 12 0000000000000000 000000ff 0000", 10, 14),
		"READ DEFECT DATA(10)":         sized(likeRead, "37 00 18 00000000 00ff 00", 7, 9),
		"READ DEFECT DATA(12)":         sized(likeRead, "b7 18 00000000 000000ff 0000", 6, 10),
		"WRITE SAME(10)":               plain(likeWrite, carrying("41 00 00000000 00 0002 00", block)),
		"WRITE SAME(16)":               plain(likeWrite, scsitest.WriteSame(0, 2, block, true)),
		"UNMAP":                        plain(likeWrite, scsitest.Unmap(scsitest.Range{Blocks: 1})),
		"COMPARE AND WRITE":            plain(likeWrite, sector.CompareAndWrite(0, block, block)),
		"ORWRITE(16)":                  plain(likeWrite, sector.ORWrite(0, block)),

		"RESERVE(6)":  plain(likeWrite, ask("16 00000000 00")),
		"RESERVE(10)": plain(likeWrite, ask("56 0000000000000000 00")),
		"RELEASE(6)":  plain("xx.", ask("17 00000000 00")),
		"RELEASE(10)": plain("xx.", ask("57 0000000000000000 00")),

		"PERSISTENT RESERVE IN: READ KEYS":           sized(underReserve, "5e 00 0000000000 00ff 00", 7, 9),
		"PERSISTENT RESERVE IN: READ RESERVATION":    sized(underReserve, "5e 01 0000000000 00ff 00", 7, 9),
		"PERSISTENT RESERVE IN: REPORT CAPABILITIES": sized(underReserve, "5e 02 0000000000 00ff 00", 7, 9),
		"PERSISTENT RESERVE IN: READ FULL STATUS":    sized(underReserve, "5e 03 0000000000 00ff 00", 7, 9),

		"PERSISTENT RESERVE OUT: REGISTER":                         plain(underReserve, registerWith(9, "x")),
		"PERSISTENT RESERVE OUT: REGISTER AND IGNORE EXISTING KEY": plain(underReserve, register(9)),
		"PERSISTENT RESERVE OUT: RESERVE":                          own(scsitest.Reserve),
		"PERSISTENT RESERVE OUT: RELEASE":                          own(scsitest.Release),
		"PERSISTENT RESERVE OUT: CLEAR":                            own(scsitest.Clear),
		"PERSISTENT RESERVE OUT: PREEMPT":                          own(scsitest.Preempt),
		"PERSISTENT RESERVE OUT: PREEMPT AND ABORT":                own(scsitest.PreemptAndAbort),
		"PERSISTENT RESERVE OUT: REGISTER AND MOVE":                plain(likeWrite, moveTo("x", 9, 1)),
	}
}

// namedCopy leaves the status that the example of RECEIVE COPY STATUS asks for.
func namedCopy() scsitest.Request {
	return patched(copyWithin(scsitest.Segment{From: 100, To: 200, Blocks: 3}), 0, "07 00")
}

func forEachCommand(t *testing.T, test func(t *testing.T, row scsi.TableRow, e example)) {
	all := examples()
	for _, row := range scsi.Table() {
		t.Run(row.Name, func(t *testing.T) {
			e, found := all[row.Name]
			if !found || len(e.CDB) != len(row.Usage) || e.CDB[0] != row.Usage[0] {
				t.Fatal("the command has no example")
			}
			test(t, row, e)
		})
	}
}

func TestEveryCommandOnAnAbsentLUN(t *testing.T) {
	r := newRig(t)
	answers := map[string]string{"INQUIRY": "7f", "REQUEST SENSE": "70 00 05 00000000 0a 00000000 2500", "REPORT LUNS": "00000008"}
	forEachCommand(t, func(t *testing.T, row scsi.TableRow, e example) {
		got := r.a.Do(e.On(5))
		if start, answered := answers[row.Name]; answered && !bytes.HasPrefix(got.Data, unhex(start)) ||
			!answered && summary(got) != "052500" || r.changes != 0 {
			t.Errorf("got %s with %x, and %d changes", summary(got), got.Data, r.changes)
		}
	})
}

func TestEveryCommandWithoutAStore(t *testing.T) {
	forEachCommand(t, func(t *testing.T, row scsi.TableRow, e example) {
		r := newRig(t, func(c *scsi.DiskConfig) { c.Store = nil })
		needsBlocks := regexp.MustCompile(`^(READ|WRITE|VERIFY|PRE-|SYNC|START|TEST|SEND|GET|UNMAP|COMPARE|ORWRITE|EXTENDED)`)
		if got := summary(r.a.Do(e.Request)); (got == "020403") != needsBlocks.MatchString(row.Name) {
			t.Errorf("got %s", got)
		}
	})
}

func TestEveryAllocationLength(t *testing.T) {
	r := newRig(t)
	forEachCommand(t, func(t *testing.T, _ scsi.TableRow, e example) {
		from, to := e.allocation[0], e.allocation[1]
		if to == 0 {
			return
		}
		prepare := func() {
			if e.CDB[0] == 0x84 {
				r.a.Must(namedCopy())
			}
		}
		prepare()
		whole := r.a.Must(e.Request)
		if len(whole) < 4 {
			t.Fatalf("the whole answer is %x", whole)
		}
		for length := range len(whole) + 2 {
			prepare()
			short, small := e.Request, e.Request
			short.CDB, small.In = slices.Clone(e.CDB), length
			for i := from; i < to; i++ {
				short.CDB[i] = byte(length >> (8 * (to - 1 - i)))
			}
			want := whole[:min(length, len(whole))]
			if got := r.a.Must(short); !bytes.Equal(got, want) {
				t.Fatalf("allocation length %d: got %x, want %x", length, got, want)
			}
			prepare()
			if got := r.a.Must(small); !bytes.Equal(got, want) {
				t.Fatalf("buffer of %d bytes: got %x, want %x", length, got, want)
			}
		}
	})
}

func TestEveryBitOutsideTheUsageDataIsRefused(t *testing.T) {
	r := newRig(t)
	forEachCommand(t, func(t *testing.T, row scsi.TableRow, e example) {
		for i := 8; i < 8*len(row.Usage); i++ {
			offset, bit := i/8, i%8
			isAction, isVendors := row.HasAction && offset == 1 && bit < 5, offset == len(row.Usage)-1 && bit > 5
			if row.Usage[offset]>>bit&1 != 0 || isAction || isVendors {
				continue
			}
			bad := e.Request
			bad.CDB = slices.Clone(e.CDB)
			bad.CDB[offset] |= 1 << bit
			got := scsitest.ParseSense(r.a.Do(bad).Sense)
			if got.Code != 0x052400 || !got.InCDB || got.Byte != offset || got.Bit < bit || r.changes != 0 {
				t.Errorf("byte %d, bit %d: got %+v and %d changes", offset, bit, got, r.changes)
			}
		}
	})
}

func TestEveryCommandUnderEveryReservation(t *testing.T) {
	const free, reader, excluded, shutOut = -1, 0, 1, 2
	cases := []struct {
		kind                 scsitest.ReserveType // 0 is RESERVE(6)
		stranger, registered int
	}{
		{scsitest.WriteExclusive, reader, reader},
		{scsitest.ExclusiveAccess, excluded, excluded},
		{scsitest.WriteExclusiveRegistrants, reader, free},
		{scsitest.ExclusiveAccessRegistrants, excluded, free},
		{scsitest.WriteExclusiveAll, reader, free},
		{scsitest.ExclusiveAccessAll, excluded, free},
		{0, shutOut, shutOut},
	}
	forEachCommand(t, func(t *testing.T, row scsi.TableRow, e example) {
		for _, c := range cases {
			r := newRig(t)
			check := func(who string, conn *scsitest.Conn, column int) {
				before := r.changes
				got := summary(conn.Do(e.Request))
				if want := column != free && e.fences[column] == 'x'; (got == statusConflict) != want || want && r.changes != before {
					t.Errorf("type %d, %s: got %s", c.kind, who, got)
				}
			}
			stranger := r.onPort("c", 1)
			if c.kind == 0 {
				r.a.Must(ask("16 00000000 00"))
			} else {
				r.a.Must(register(1))
				r.b.Must(register(2))
				r.a.Must(reserveAs(c.kind, 1))
			}
			check("stranger", stranger, c.stranger)
			if !strings.HasPrefix(row.Name, "PERSISTENT RESERVE") {
				check("registrant", r.b, c.registered)
				check("holder", r.a, free)
			} else if c.kind == 0 {
				check("holder", r.a, shutOut)
			}
		}
	})
}

func TestEveryCommandOnAProtectedDisk(t *testing.T) {
	writes := regexp.MustCompile(`WRITE|UNMAP|EXTENDED`)
	forEachCommand(t, func(t *testing.T, row scsi.TableRow, e example) {
		byOperator, byHost := newRig(t, func(c *scsi.DiskConfig) { c.ReadOnly = true }), newRig(t)
		byHost.a.Must(selecting(controlProtected))
		for want, r := range map[string]*rig{"072700": byOperator, "072702": byHost} {
			if got := summary(r.a.Do(e.Request)); (got == want) != writes.MatchString(row.Name) || r.changes != 0 {
				t.Errorf("got %s and %d changes", got, r.changes)
			}
		}
	})
}

func TestEveryCommandIsReported(t *testing.T) {
	r := newRig(t)
	list := r.a.Must(ask("a3 0c 00 00 0000 00001000 0000"))[4:]
	forEachCommand(t, func(t *testing.T, row scsi.TableRow, _ example) {
		r.t = t
		action, hasAction := byte(0), 0
		if row.HasAction {
			action, hasAction = row.Usage[1]&0x1f, 1
		}
		if want := []byte{row.Usage[0], 0, 0, action, 0, byte(hasAction), 0, byte(len(row.Usage))}; !bytes.HasPrefix(list, want) {
			t.Errorf("listed as %x, want %x", list[:8], want)
		}
		list = list[8:]
		r.wantData(r.a, ask(fmt.Sprintf("a3 0c 83 %02x 00%02x 00001000 0000", row.Usage[0], action)),
			fmt.Sprintf("00 83 00%02x %x 000a %020x", len(row.Usage), row.Usage, 0))
	})
	if len(list) != 0 {
		t.Errorf("the list goes on with %x", list)
	}
}

func TestTheManualListsEveryCommand(t *testing.T) {
	manual, err := os.ReadFile("../docs/scsi.md")
	if err != nil {
		t.Fatal(err)
	}
	_, section, _ := strings.Cut(string(manual), "## Commands\n")
	section, _, _ = strings.Cut(section, "\n## ")
	var listed, want []string
	for _, match := range regexp.MustCompile("`([^`]+)`").FindAllStringSubmatch(section, -1) {
		// `READ(6/10)` is two commands, and so is `PERSISTENT RESERVE IN: A, B`.
		if name, sizes, found := strings.Cut(match[1], "("); found {
			for size := range strings.SplitSeq(strings.TrimSuffix(sizes, ")"), "/") {
				listed = append(listed, name+"("+size+")")
			}
		} else if name, actions, found := strings.Cut(match[1], ": "); found {
			for action := range strings.SplitSeq(actions, ", ") {
				listed = append(listed, name+": "+action)
			}
		} else {
			listed = append(listed, match[1])
		}
	}
	for _, row := range scsi.Table() {
		want = append(want, row.Name)
	}
	slices.Sort(listed)
	slices.Sort(want)
	if !slices.Equal(listed, want) {
		t.Errorf("the manual lists\n%q\nand the table\n%q", listed, want)
	}
}

// FuzzCommand sends any CDB with any list. What is refused changes nothing, and the disk lives on.
func FuzzCommand(f *testing.F) {
	for _, e := range examples() {
		f.Add(e.CDB, e.Out, false)
		f.Add(e.CDB, e.Out, true)
	}
	f.Fuzz(func(t *testing.T, cdb, out []byte, holding bool) {
		r := newRig(t, withWriteback)
		if holding {
			r.a.Must(register(9))
			r.b.Must(register(1))
			r.a.Must(reserveAs(scsitest.WriteExclusive, 9))
		}
		observe := func() string {
			return fmt.Sprintf("%d %v %x", r.changes, r.disk.Reservations(), r.a.Do(ask("1a 00 3f00 ff 00")).Data)
		}
		before := observe()
		got := r.a.Do(scsitest.Request{CDB: cdb[:min(len(cdb), 16)], Out: out, In: 4096})
		if after := observe(); summary(got) == "" || len(got.Data) > 4096 || !got.Good() && after != before {
			t.Errorf("got %s with %d bytes, and %s became %s", summary(got), len(got.Data), before, after)
		}
		if reset := r.b.Manage(scsi.LogicalUnitReset, 0, 0).Await(); reset != scsi.FunctionComplete {
			t.Errorf("a reset then got %d", reset)
		}
	})
}
