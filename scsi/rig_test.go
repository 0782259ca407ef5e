package scsi_test

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"slices"
	"testing"

	"github.com/srptd/srptd/backing"
	"github.com/srptd/srptd/internal/testing/faultstore"
	"github.com/srptd/srptd/internal/testing/scsitest"
	"github.com/srptd/srptd/scsi"
)

const (
	sector    = scsitest.Sector
	rigBlocks = 1 << 17

	statusGood     = "GOOD"
	statusConflict = "CONFLICT"
	statusAborted  = "ABORTED"
)

var unhex = scsitest.Hex

// rig is a disk "d" over a store with faults, seen by hosts "a" and "b" on two lanes.
type rig struct {
	*scsitest.Target
	t       testing.TB
	config  scsi.DiskConfig
	disk    *scsi.Disk
	store   *faultstore.Store
	changes int // that have landed in the store
	a, b    *scsitest.Conn
}

func newRig(t testing.TB, options ...func(*scsi.DiskConfig)) *rig {
	r := &rig{Target: scsitest.New(t, scsitest.Options{Lanes: 2, NoRing: true}), t: t}
	r.store = faultstore.New(r.RAM(rigBlocks*512), 1)
	r.store.Observe(func(*backing.Request) { r.changes++ })
	t.Cleanup(r.store.Heal)
	r.config = scsitest.Config("d", r.store)
	for _, option := range options {
		option(&r.config)
	}
	r.disk = r.Disk("d", r.config)
	r.a, r.b = r.Host("a", r.disk).Connect(0, 1), r.Host("b", r.disk).Connect(1, 1)
	if r.config.Writeback {
		r.a.Must(senseCaching)
		r.b.Must(senseCaching)
	}
	return r
}

var senseCaching = ask("1a 08 0800 ff 00")

func (r *rig) reconfigure(change func(*scsi.DiskConfig)) {
	r.t.Helper()
	change(&r.config)
	done := make(chan struct{})
	if err := r.disk.Configure(r.config, func() { close(done) }); err != nil {
		r.t.Fatal(err)
	}
	r.Await(done, "the new configuration")
}

func withWriteback(c *scsi.DiskConfig) { c.Writeback, c.AlwaysWriteback = true, true }

func withReservations(store scsi.ReservationStore) func(*scsi.DiskConfig) {
	return func(c *scsi.DiskConfig) { c.Reservations = store }
}

// disguisedStore says other things of itself than its store does.
type disguisedStore struct {
	backing.Store
	edit func(*backing.Info)
}

func (s *disguisedStore) Info() backing.Info {
	info := s.Store.Info()
	s.edit(&info)
	return info
}

// withInfo disguises the store, unless edit is nil.
func withInfo(edit func(*backing.Info)) func(*scsi.DiskConfig) {
	return func(c *scsi.DiskConfig) {
		if edit != nil {
			c.Store = &disguisedStore{c.Store, edit}
		}
	}
}

func withFeatures(features backing.Features) func(*scsi.DiskConfig) {
	return withInfo(func(info *backing.Info) { info.Features = features })
}

// onPort connects the host called name through another target port.
func (r *rig) onPort(name string, port scsi.PortID) *scsitest.Conn {
	id := scsi.NexusID{Initiator: string(scsitest.TransportID(name)), Port: port}
	return r.HostWithID(id, name, scsitest.LUNs(r.disk)).Connect(1, 1)
}

// ask is a command with ample room for data-in.
func ask(cdb string) scsitest.Request { return scsitest.Request{CDB: unhex(cdb), In: 1 << 16} }

func tell(cdb, out string) scsitest.Request {
	return scsitest.Request{CDB: unhex(cdb), Out: unhex(out)}
}

func carrying(cdb string, out []byte) scsitest.Request {
	return scsitest.Request{CDB: unhex(cdb), Out: out}
}

// patched returns r with bytes of its data-out replaced.
func patched(r scsitest.Request, offset int, text string) scsitest.Request {
	r.Out = slices.Clone(r.Out)
	copy(r.Out[offset:], unhex(text))
	return r
}

// summary writes a result as "GOOD", "052400 cdb 2.5", "052600 list 8" or "0e1d00 at 17".
func summary(result scsitest.Result) string {
	if result.Status != scsi.StatusCheckCondition {
		return map[scsi.Status]string{
			scsi.StatusGood: statusGood, scsi.StatusReservationConflict: statusConflict,
			scsi.StatusTaskAborted: statusAborted, scsi.StatusBusy: "BUSY",
		}[result.Status]
	}
	sense := scsitest.ParseSense(result.Sense)
	text := fmt.Sprintf("%06x", uint32(sense.Code))
	if sense.HasPointer {
		text += fmt.Sprintf(" %s %d", map[bool]string{true: "cdb", false: "list"}[sense.InCDB], sense.Byte)
		if sense.Bit >= 0 {
			text += fmt.Sprint(".", sense.Bit)
		}
	}
	if sense.HasInformation {
		text += fmt.Sprint(" at ", sense.Information)
	}
	return text
}

func (r *rig) want(c *scsitest.Conn, request scsitest.Request, want string) {
	r.t.Helper()
	if got := summary(c.Do(request)); got != want {
		r.t.Errorf("CDB %x: got %s, want %s", request.CDB, got, want)
	}
}

func (r *rig) wantEnd(command *scsitest.Command, want string) {
	r.t.Helper()
	if got := summary(command.Await()); got != want {
		r.t.Errorf("got %s, want %s", got, want)
	}
}

func (r *rig) wantData(c *scsitest.Conn, request scsitest.Request, want string) {
	r.t.Helper()
	if got := c.Must(request); !bytes.Equal(got, unhex(want)) {
		r.t.Errorf("CDB %x:\n got %x\nwant %x", request.CDB, got, unhex(want))
	}
}

func (r *rig) wantBlocks(c *scsitest.Conn, lba uint64, want []byte) {
	r.t.Helper()
	for piece := range slices.Chunk(want, scsi.MaxTransfer) {
		if !bytes.Equal(c.Must(sector.Read(lba, uint32(len(piece)/512))), piece) {
			r.t.Errorf("the blocks from %d hold the wrong data", lba)
		}
		lba += scsi.MaxTransfer / 512
	}
}

func (r *rig) wantAttentions(c *scsitest.Conn, want ...scsitest.Code) {
	r.t.Helper()
	if got := c.Attentions(0); !slices.Equal(got, want) {
		r.t.Errorf("got unit attentions %v, want %v", got, want)
	}
}

func (r *rig) wantPending(those ...interface{ Answered() bool }) {
	r.t.Helper()
	r.Settle()
	for i, one := range those {
		if one.Answered() {
			r.t.Fatalf("number %d was answered too early", i)
		}
	}
}

// counted returns blocks in which no two words are alike.
func counted(blocks int) []byte {
	data := make([]byte, 0, blocks*512)
	for i := range blocks * 64 {
		data = binary.BigEndian.AppendUint64(data, uint64(i+1))
	}
	return data
}

func register(key uint64) scsitest.Request {
	return scsitest.ReserveOut(scsitest.RegisterAndIgnore, 0, 0, key)
}

func reserveAs(kind scsitest.ReserveType, key uint64) scsitest.Request {
	return scsitest.ReserveOut(scsitest.Reserve, kind, key, 0)
}

func persisting(r scsitest.Request) scsitest.Request { return patched(r, 20, "01") }

// extended appends to the list of a PERSISTENT RESERVE OUT.
func extended(r scsitest.Request, parts ...[]byte) scsitest.Request {
	r.Out, r.CDB = append(slices.Clone(r.Out), slices.Concat(parts...)...), slices.Clone(r.CDB)
	binary.BigEndian.PutUint32(r.CDB[5:], uint32(len(r.Out)))
	return r
}

// moveTo is REGISTER AND MOVE to a host on target port 1.
func moveTo(host string, key, actionKey uint64) scsitest.Request {
	return patched(extended(scsitest.ReserveOut(7, 0, key, actionKey), scsitest.TransportID(host)), 18, "0001 00000018")
}

// registerWith is REGISTER with SPEC_I_PT.
func registerWith(key uint64, hosts ...string) scsitest.Request {
	ids := binary.BigEndian.AppendUint32(nil, uint32(24*len(hosts)))
	for _, host := range hosts {
		ids = append(ids, scsitest.TransportID(host)...)
	}
	return patched(extended(scsitest.ReserveOut(scsitest.Register, 0, 0, key), ids), 20, "08")
}

func copyWithin(segments ...scsitest.Segment) scsitest.Request {
	return sector.ExtendedCopy(scsitest.NAA("d"), scsitest.NAA("d"), segments...)
}

const (
	controlDefault    = "0a0a 22 10 00 40 0000 ffff 0000"
	controlProtected  = "0a0a 22 10 08 40 0000 ffff 0000"
	controlDescriptor = "0a0a 26 10 00 40 0000 ffff 0000"
	cachingOff        = "0812 00 0000000000000000000000000000000000"
	cachingOn         = "0812 04 0000000000000000000000000000000000"
)

// selecting is MODE SELECT(6) with no block descriptor.
func selecting(pages string) scsitest.Request {
	list := unhex("00000000" + pages)
	return scsitest.Request{CDB: []byte{0x15, 0x10, 0, 0, byte(len(list)), 0}, Out: list}
}
