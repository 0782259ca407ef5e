package scsi_test

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"math/rand/v2"
	"path/filepath"
	"slices"
	"testing"

	"github.com/srptd/srptd/backing"
	"github.com/srptd/srptd/internal/testing/scsitest"
	"github.com/srptd/srptd/internal/testing/self"
	"github.com/srptd/srptd/scsi"
)

// modelDiskSize is enough for commands that the server and the stores do in pieces.
const modelDiskSize = 5 << 20

// modelSubject is a kind of store.
type modelSubject struct {
	open    func(t *testing.T) backing.Store
	noRing  bool
	forgets bool
}

// model is two disks and what they must hold: a slice of bytes each.
type model struct {
	t        *testing.T
	random   *rand.Rand
	source   *rand.ChaCha8
	target   *scsitest.Target
	conns    [2]*scsitest.Conn // on different lanes
	size     scsitest.BlockSize
	blocks   uint64
	forgets  bool
	content  [2][]byte
	features backing.Features

	// What the disks say of themselves.
	thin, unmappedIsZero bool
	maxCompare           int
}

func newModel(t *testing.T, subject modelSubject, seed uint64) *model {
	t.Helper()
	source := rand.NewChaCha8([32]byte{byte(seed)})
	m := &model{t: t, source: source, random: rand.New(source), forgets: subject.forgets}
	stores := []backing.Store{subject.open(t), subject.open(t)}
	m.size = scsitest.BlockSize(max(stores[0].Info().LogicalBlock, 512<<(seed%2*3)))
	m.blocks = modelDiskSize / uint64(m.size)
	target := scsitest.New(t, scsitest.Options{Lanes: 2, NoRing: subject.noRing})
	m.target = target
	var disks []*scsi.Disk
	for i, store := range stores {
		cfg := scsitest.Config(fmt.Sprint(i), target.Own(store))
		cfg.BlockSize, cfg.Writeback = int(m.size), (seed%2 == 0) == subject.noRing
		disks, m.content[i] = append(disks, target.Disk(fmt.Sprint(i), cfg)), make([]byte, modelDiskSize)
	}
	m.conns = [2]*scsitest.Conn{target.Host("a", disks...).Connect(0, 2), target.Host("b", disks...).Connect(1, 2)}
	capacity := m.conns[0].Must(scsitest.Request{CDB: scsitest.BlockCDB(0x9e, 0x10, 0, 32), In: 32})
	m.thin, m.unmappedIsZero = capacity[14]&0x80 != 0, capacity[14]&0x40 != 0
	m.maxCompare = int(m.conns[0].Must(scsitest.Inquiry(0xb0))[5])
	m.features = stores[0].Info().Features
	if m.thin != m.features.Has(backing.CanDiscard) || m.maxCompare == 0 {
		t.Fatalf("a store with features %#x is shown as thin: %t, comparing %d blocks", m.features, m.thin, m.maxCompare)
	}
	return m
}

// span is a range of one of the disks. It may reach past the end.
type span struct {
	lun    scsi.LUN
	lba    uint64
	blocks int
}

// someSpan favours short ranges near the ends of the disk, so that they often meet.
func (m *model) someSpan(mostBytes int) span {
	most := min(mostBytes/int(m.size), 20)
	if m.random.IntN(16) == 0 {
		most = mostBytes / int(m.size)
	}
	s := span{lun: scsi.LUN(m.random.IntN(2)), blocks: 1 + m.random.IntN(most), lba: m.random.Uint64N(64)}
	switch m.random.IntN(8) {
	case 0:
		s.lba = m.blocks - s.lba - 1
	case 1:
		s.lba = m.random.Uint64N(m.blocks)
	}
	return s
}

// at returns the model's bytes of s, or nil if it leaves the disk.
func (m *model) at(s span) []byte {
	if s.lba+uint64(s.blocks) > m.blocks {
		return nil
	}
	return m.content[s.lun][s.lba*uint64(m.size):][:s.blocks*int(m.size)]
}

func (m *model) put(s span, data []byte) {
	if !m.forgets {
		copy(m.at(s), data)
	}
}

func (m *model) noise(blocks int) []byte {
	data := m.size.Fill(0, blocks)
	_, _ = m.source.Read(data) // it never fails
	return data
}

func (m *model) send(lun scsi.LUN, request scsitest.Request) scsitest.Result {
	request.Immediate = m.random.IntN(2) == 0
	return m.conns[m.random.IntN(2)].Do(request.On(lun))
}

// run sends a command that works on spans, checks that it fails if and only if
// one leaves the disk, and returns its data-in and whether it succeeded.
func (m *model) run(request scsitest.Request, spans ...span) ([]byte, bool) {
	const outOfRange = 0x052100
	got := m.send(spans[0].lun, request)
	fits := !slices.ContainsFunc(spans, func(s span) bool { return m.at(s) == nil })
	if fits && !got.Good() || !fits && got.Code() != outOfRange {
		m.t.Fatalf("CDB % x on %+v: %v", request.CDB, spans, got)
	}
	return got.Data, fits
}

// someSize gives a 16-byte CDB the form of one of the opcodes that can hold s.
func (m *model) someSize(request scsitest.Request, s span, opcodes ...byte) scsitest.Request {
	if opcode := opcodes[m.random.IntN(len(opcodes))]; opcode >= 0x20 || s.blocks <= 256 {
		request.CDB = scsitest.BlockCDB(opcode, request.CDB[1], s.lba, uint32(s.blocks))
	}
	return request
}

func (m *model) check(s span) {
	got, ok := m.run(m.someSize(m.size.Read(s.lba, uint32(s.blocks)), s, 0x08, 0x28, 0xa8, 0x88), s)
	if ok && !bytes.Equal(got, m.at(s)) {
		m.t.Fatalf("%+v differs from the model", s)
	}
}

func (m *model) read() { m.check(m.someSpan(scsi.MaxTransfer)) }

// write also uses WRITE AND VERIFY.
func (m *model) write() {
	s := m.someSpan(scsi.MaxTransfer)
	data := m.noise(s.blocks)
	if _, ok := m.run(m.someSize(m.size.Write(s.lba, data), s, 0x0a, 0x2a, 0xaa, 0x8a, 0x2e, 0xae, 0x8e), s); ok {
		m.put(s, data)
	}
}

func (m *model) orWrite() {
	s := m.someSpan(scsi.MaxTransfer)
	data := m.noise(s.blocks)
	if _, ok := m.run(m.size.ORWrite(s.lba, data), s); ok {
		for i, old := range m.at(s) {
			data[i] |= old
		}
		m.put(s, data)
	}
}

func (m *model) writeSame() {
	s, block := m.someSpan(modelDiskSize), m.noise(1)
	if m.random.IntN(2) == 0 {
		clear(block)
	}
	request := scsitest.WriteSame(s.lba, uint32(s.blocks), block, m.thin && m.random.IntN(2) == 0)
	if _, ok := m.run(m.someSize(request, s, 0x41, 0x93), s); ok {
		m.put(s, bytes.Repeat(block, s.blocks))
	}
}

func (m *model) unmap() {
	if !m.thin {
		return
	}
	spans := make([]span, 1+m.random.IntN(3))
	for i := range spans {
		spans[i] = m.someSpan(scsi.MaxTransfer)
		spans[i].lun = spans[0].lun
	}
	m.unmapSpans(spans...)
}

func (m *model) unmapSpans(spans ...span) {
	var ranges []scsitest.Range
	for _, s := range spans {
		ranges = append(ranges, scsitest.Range{LBA: s.lba, Blocks: uint32(s.blocks)})
	}
	if _, ok := m.run(scsitest.Unmap(ranges...), spans...); !ok {
		return
	}
	for _, s := range spans {
		if m.unmappedIsZero {
			clear(m.at(s))
		} else { // the blocks may hold anything, but must keep to it
			data, _ := m.run(m.size.Read(s.lba, uint32(s.blocks)), s)
			m.put(s, data)
		}
	}
}

// compare sends a command that compares s with what build is given, which is
// wrong half the time, and reports whether it succeeded.
func (m *model) compare(s span, build func(expected []byte) scsitest.Request) bool {
	const miscompare = 0x0e1d00
	expected := m.size.Fill(0, s.blocks)
	if copy(expected, m.at(s)) == 0 || m.random.IntN(2) == 0 {
		_, ok := m.run(build(expected), s)
		return ok
	}
	wrong := m.random.IntN(len(expected))
	expected[len(expected)-1] ^= 0x80
	expected[wrong] ^= 1
	request := build(expected)
	got := scsitest.ParseSense(m.send(s.lun, request).Sense)
	if got.Code != miscompare || !got.HasInformation || got.Information != uint64(wrong) {
		m.t.Fatalf("CDB % x with byte %d wrong: %+v", request.CDB, wrong, got)
	}
	return false
}

func (m *model) verify() {
	s := m.someSpan(scsi.MaxTransfer)
	m.compare(s, func(expected []byte) scsitest.Request {
		return m.someSize(m.size.Verify(s.lba, expected), s, 0x2f, 0xaf, 0x8f)
	})
}

func (m *model) compareAndWrite() {
	s := m.someSpan(m.maxCompare * int(m.size))
	data := m.noise(s.blocks)
	if m.compare(s, func(expected []byte) scsitest.Request { return m.size.CompareAndWrite(s.lba, expected, data) }) {
		m.put(s, data)
	}
}

// extendedCopy copies segments in order, each as if through a buffer of its own.
func (m *model) extendedCopy() {
	source, destination := scsi.LUN(m.random.IntN(2)), scsi.LUN(m.random.IntN(2))
	var segments []scsitest.Segment
	for range 1 + m.random.IntN(3) {
		from, to := m.someSpan(3<<20), m.someSpan(int(m.size))
		from.lun, to.lun, to.blocks = source, destination, from.blocks
		if m.at(from) != nil && m.at(to) != nil {
			segments = append(segments, scsitest.Segment{From: from.lba, To: to.lba, Blocks: uint16(from.blocks)})
			m.put(to, m.at(from))
		}
	}
	request := m.size.ExtendedCopy(scsitest.NAA(fmt.Sprint(source)), scsitest.NAA(fmt.Sprint(destination)), segments...)
	if got := m.send(scsi.LUN(m.random.IntN(2)), request); !got.Good() {
		m.t.Fatalf("copy %+v from disk %d to %d: %v", segments, source, destination, got)
	}
}

// deallocated returns how many blocks GET LBA STATUS calls deallocated, from
// start on. They must be blocks that hold nothing.
func (m *model) deallocated(start span) (blocks int) {
	const header, descriptor, isDeallocated = 8, 16, 1
	data, _ := m.run(scsitest.GetLBAStatus(start.lba, 1+m.random.IntN(8)), start)
	if len(data) < header+descriptor {
		m.t.Fatalf("the status of %+v has no descriptor: % x", start, data)
	}
	next := start.lba
	for d := range slices.Chunk(data[header:], descriptor) {
		s := span{lun: start.lun, lba: binary.BigEndian.Uint64(d), blocks: int(binary.BigEndian.Uint32(d[8:]))}
		if s.lba != next || s.blocks == 0 || m.at(s) == nil {
			m.t.Fatalf("the status of %+v has %+v where LBA %d is due", start, s, next)
		}
		next += uint64(s.blocks)
		if d[12] != isDeallocated {
			continue
		}
		blocks += s.blocks
		if m.unmappedIsZero && !bytes.Equal(m.at(s), m.size.Fill(0, s.blocks)) {
			m.t.Fatalf("%+v holds data but is called deallocated", s)
		}
	}
	return blocks
}

func (m *model) status() {
	if m.thin {
		m.deallocated(m.someSpan(int(m.size)))
	}
}

// standBy leaves the active state for a while, in which a write must change nothing.
func (m *model) standBy() {
	const notAccessible = 0x020400
	enter := func(state scsi.AccessState) {
		done := make(chan struct{})
		m.target.Server.SetAccess(state, func() { close(done) })
		m.target.Await(done, state.String())
		for _, c := range m.conns {
			c.Attentions(0)
			c.Attentions(1)
		}
	}
	enter(scsi.AccessStandby + scsi.AccessState(m.random.IntN(3)))
	s := m.someSpan(64 << 10)
	if got := m.send(s.lun, m.size.Write(s.lba, m.noise(s.blocks))); got.Code()&^0xff != notAccessible {
		m.t.Fatalf("a write through a port that is not active: %v", got)
	}
	enter(scsi.AccessState(m.random.IntN(2)))
	m.check(s)
}

// megabytes calls f for each MiB of both disks.
func (m *model) megabytes(f func(span)) {
	step := 1 << 20 / int(m.size)
	for lun := range scsi.LUN(2) {
		for lba := uint64(0); lba < m.blocks; lba += uint64(step) {
			f(span{lun: lun, lba: lba, blocks: step})
		}
	}
}

func (s modelSubject) agrees(t *testing.T, seeds, steps int) {
	t.Helper()
	for seed := range uint64(seeds) {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			m := newModel(t, s, seed)
			moves := []func(){m.read, m.read, m.write, m.write, m.orWrite, m.writeSame, m.unmap, m.verify, m.compareAndWrite, m.extendedCopy, m.status, m.standBy}
			for range steps {
				moves[m.random.IntN(len(moves))]()
			}
			m.megabytes(m.check)
			if !m.features.Has(backing.CanDiscard | backing.CanMapExtents) {
				return
			}
			m.megabytes(func(s span) { m.unmapSpans(s) })
			if got := m.deallocated(span{blocks: 1}); got != int(m.blocks) {
				t.Fatalf("%d of %d blocks are deallocated after all were unmapped", got, m.blocks)
			}
		})
	}
}

func modelStore(t *testing.T, path string, opts backing.Options) backing.Store {
	t.Helper()
	store, err := backing.Open(path, opts)
	if err != nil {
		t.Fatal(err)
	}
	return store
}

// plainStore hides a store's optional operations, so that the server does their work.
type plainStore struct{ backing.Store }

func (s plainStore) Info() backing.Info {
	info := s.Store.Info()
	info.Features = 0
	return info
}

func TestModelAgreesOnEveryStore(t *testing.T) {
	ram := func(t *testing.T) backing.Store {
		store, err := backing.NewRAM(modelDiskSize)
		if err != nil {
			t.Fatal(err)
		}
		return store
	}
	file := func(direct backing.DirectMode) func(*testing.T) backing.Store {
		return func(t *testing.T) backing.Store {
			if direct == backing.DirectOn && self.Emulated() {
				t.Skip("the emulator lacks the calls of direct I/O")
			}
			return modelStore(t, filepath.Join(t.TempDir(), "disk"), backing.Options{CreateSize: modelDiskSize, Direct: direct})
		}
	}
	for name, subject := range map[string]modelSubject{
		"RAM":                      {open: ram},
		"RAM without offloads":     {open: func(t *testing.T) backing.Store { return plainStore{ram(t)} }},
		"null":                     {open: func(*testing.T) backing.Store { return backing.NewNull(modelDiskSize) }, forgets: true},
		"buffered file on a ring":  {open: file(backing.DirectOff)},
		"buffered file on workers": {open: file(backing.DirectOff), noRing: true},
		"direct file on a ring":    {open: file(backing.DirectOn)},
		"direct file on workers":   {open: file(backing.DirectOn), noRing: true},
	} {
		t.Run(name, func(t *testing.T) { subject.agrees(t, 2, 400) })
	}
}
