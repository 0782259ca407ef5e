package manage

import (
	"bytes"
	"strings"
	"testing"
)

// firstEntry is of format 1, which every later release must read.
const firstEntry = `{"format":1,"version":7,"board":"B","epoch":2,"disk":{"name":"d","made_by":"uid 0","made_at":"2026-01-02T03:04:05Z",` +
	`"volume":{"pool":"ceph","place":"rbd:disks","id":"dx1"},"path":"rbd:disks/srptd.dx1","size":1048576,"cache":"writethrough"},"wwid":"36001",` +
	`"claims":[{"id":"2-X","number":2,"host":"b"}],"lock":{"by":{"id":"1-Y","number":1,"host":"a"},"doing":"being moved","lengthy":true,"exclusive":true,"moving":true}}`

func TestEntryOfTheFirstFormatIsRead(t *testing.T) {
	e, err := decodeEntry("d", []byte(firstEntry))
	if err != nil {
		t.Fatal(err)
	}
	if again, err := e.encode(); err != nil || string(again) != firstEntry {
		t.Errorf("it is written back as %s, %v", again, err)
	}
	for want, text := range map[string]string{
		"upgrade it":   strings.Replace(firstEntry, `"format":1`, `"format":2`, 1),
		"no such disk": strings.Replace(firstEntry, `"name":"d"`, `"name":"e"`, 1),
		"damaged":      firstEntry[:100],
	} {
		if _, err := decodeEntry("d", []byte(text)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}

// An entry must be written as it is read, or gateways would rewrite it for ever.
func FuzzDecodeEntry(f *testing.F) {
	f.Add([]byte(firstEntry))
	f.Fuzz(func(t *testing.T, data []byte) {
		e, err := decodeEntry("d", data)
		if err != nil {
			return
		}
		once, err := e.encode()
		if err != nil {
			return
		}
		e, err = decodeEntry("d", once)
		if err != nil {
			t.Fatal(err)
		}
		if twice, _ := e.encode(); !bytes.Equal(once, twice) {
			t.Errorf("%s becomes %s", once, twice)
		}
	})
}
