package scsitest

import (
	"bytes"
	"fmt"
	"testing"
)

func TestDataGoesBothWays(t *testing.T) {
	for _, threads := range []bool{false, true} {
		t.Run(fmt.Sprint("threads=", threads), func(t *testing.T) {
			target := New(t, Options{Lanes: 2, Threads: threads})
			host := target.Host("h", target.Disk("d", Config("d", target.RAM(1<<20))))
			writer, reader := host.Connect(0, 1), host.Open(1)
			request := Sector.Write(3, Sector.Fill(7, 2))
			request.HoldData = true
			write := writer.Start(request)
			if got := reader.Must(Sector.Read(3, 2)); !bytes.Equal(got, Sector.Fill(0, 2)) || write.Answered() {
				t.Fatal("the write ran before its data was delivered")
			}
			write.Deliver()
			if result := write.Await(); !result.Good() {
				t.Fatal(result)
			}
			if !bytes.Equal(reader.Must(Sector.Read(3, 2)), request.Out) {
				t.Fatal("the read does not return what was written")
			}
		})
	}
}

func TestParseSense(t *testing.T) {
	want := Sense{Code: 0x052400, HasInformation: true, Information: 9, HasPointer: true, InCDB: true, Byte: 2, Bit: 3}
	if got := ParseSense(Hex("f0 00 05 00000009 0a 00000000 2400 00 cb0002")); got != want {
		t.Errorf("fixed format: got %+v, want %+v", got, want)
	}
	want.Descriptor = true
	if got := ParseSense(Hex("72 052400 000000 14  000a8000 0000000000000009  02060000 cb0002 00")); got != want {
		t.Errorf("descriptor format: got %+v, want %+v", got, want)
	}
}
