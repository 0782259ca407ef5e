package mmc

import (
	"bytes"
	"testing"

	"github.com/srptd/srptd/scsi/internal/sense"
)

// FuzzCheckSelect holds that whatever is taken has only the drive's own pages.
func FuzzCheckSelect(f *testing.F) {
	drive := Drive{Disc: 100}
	for _, ten := range []bool{false, true} {
		list, _ := drive.ModeSense(&[16]byte{2: 0x3f}, ten)
		if problem := drive.CheckSelect(list, ten); problem.Failed() {
			f.Fatalf("the drive refuses its own pages with %06x", problem.Code)
		}
		f.Add(list, ten)
		f.Add(list[:len(list)-1], ten)
		f.Add(append(list[:len(list)-1:len(list)-1], 1), ten)
	}
	f.Add([]byte{0, 0, 0, 8, 0, 0, 0, 0, 0, 0, 8, 0}, false)
	f.Fuzz(func(t *testing.T, list []byte, ten bool) {
		if drive.CheckSelect(list, ten).Failed() {
			return
		}
		header := map[bool]int{false: 4, true: 8}[ten]
		for rest := list[header+int(list[header-1]):]; len(rest) > 0; rest = rest[2+int(rest[1]):] {
			page, problem := drive.ModeSense(&[16]byte{2: rest[0] & 0x3f}, false)
			if problem.Failed() || !bytes.HasPrefix(rest[1:], page[5:]) {
				t.Fatalf("%x was taken", list)
			}
		}
	})
}

// FuzzAnswers holds that any CDB gets an answer or a refusal, and that an answer knows its own length.
func FuzzAnswers(f *testing.F) {
	for _, blocks := range []uint32{1, longestCD, longestCD + 1, 1<<32 - 1} {
		f.Add([]byte{}, blocks)
		f.Add([]byte{0, 2, 2, 0, 0, 0, 1}, blocks)
		f.Add([]byte{0, 1, 0, 0, 0, 1, 0, 0xff, 0, 0x40}, blocks)
	}
	f.Fuzz(func(t *testing.T, start []byte, blocks uint32) {
		var cdb [16]byte
		copy(cdb[:], start)
		disc := Disc(blocks)
		drive := Drive{Disc: disc}
		for i, c := range []struct {
			answer    func(*[16]byte) ([]byte, sense.Data)
			lengthEnd int
		}{{disc.Contents, 2}, {disc.Information, 2}, {disc.Track, 2}, {disc.Structure, 2}, {disc.SubChannel, 4}, {disc.Capacities, 4}, {drive.Configuration, 4}} {
			data, problem := c.answer(&cdb)
			if problem.Failed() != (data == nil) || data != nil && int(be.Uint16(data[c.lengthEnd-2:])) != len(data)-c.lengthEnd {
				t.Errorf("command %d answers %x and %06x", i, data, problem.Code)
			}
		}
		if data, problem := drive.Performance(&cdb); !problem.Failed() && len(data) > int(be.Uint32(data))+4 {
			t.Errorf("the performance is %x", data)
		}
	})
}
