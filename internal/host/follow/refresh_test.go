package follow

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/srptd/srptd/internal/host/bsg"
	"github.com/srptd/srptd/scsi"
)

func writeback(c *scsi.DiskConfig) { c.Writeback = true }

func TestAnUnchangedDiskIsNotRevalidated(t *testing.T) {
	h := newFakeHost(t)
	h.logIn(1, 2, h.disk("a", "a", writeback))
	h.garble = func(cdb, data []byte) ([]byte, error) {
		if cdb[0] == 0x1a && cdb[2]>>6 != 2 {
			t.Errorf("asked for other than the default modes: %x", cdb)
		}
		return data, nil
	}
	_, err := h.Attend(t.Context(), "1:0:0:0")
	h.must(err)
	h.rescanned()
	if slices.Contains(h.writes, "rescan=1") {
		t.Errorf("wrote %q", h.writes)
	}
}

func TestWriteProtectionIsFollowed(t *testing.T) {
	h := newFakeHost(t)
	h.logIn(1, 2, h.disk("a", "a"))
	for _, protected := range []byte{1, 0, 1, 0} {
		h.garble = func(cdb, data []byte) ([]byte, error) {
			if cdb[0] == 0x1a {
				data[2] |= protected << 7
			}
			return data, nil
		}
		h.writes = nil
		h.rescanned()
		if !slices.Contains(h.writes, "rescan=1") {
			t.Errorf("write protection %d went unnoticed", protected)
		}
		h.put(h.blockDir("sd1a"), map[string]string{"ro": fmt.Sprint(protected)})
	}

	// A disk that the host itself has made read-only is looked at once.
	h.write = func(path, text string) error {
		defer h.put(h.blockDir("sd1a"), map[string]string{"ro": "1"})
		return h.store(path, text)
	}
	h.put(h.blockDir("sd1a"), map[string]string{"ro": "1"})
	h.rescanned()
	h.writes = nil
	h.rescanned()
	if slices.Contains(h.writes, "rescan=1") {
		t.Errorf("wrote %q", h.writes)
	}
}

// Reloading the map, or the flush after it, would have srptd cache the volume's writes.
func TestAVolumeThatDropsFlushesIsOnlyWarnedOf(t *testing.T) {
	h := newFakeHost(t)
	h.logIn(1, 2, h.disk("a", "a", writeback))
	h.put(h.blockDir(""), map[string]string{
		"sd1a/" + cacheFile: "write back", "sd1a/holders/dm-0": "", "dm-0/dm/uuid": "mpath-1", "dm-0/size": "2048",
		"dm-0/" + cacheFile: "write through", "dm-0/holders/dm-1": "", "dm-1/" + cacheFile: "write through",
	})
	if report := h.rescanned(); len(report.Changes) > 0 || !strings.Contains(fmt.Sprint(report.Warnings), "does not flush") {
		t.Errorf("said %v", report)
	}
}

func TestAGrownDiskRevealsNoCacheThatAHolderWouldMiss(t *testing.T) {
	const sd, mpath = "sd1a/", "dm-0/"
	mapped := map[string]string{
		sd + "holders/dm-0": "", mpath + "dm/uuid": "mpath-1", mpath + "dm/name": "big", mpath + "slaves/sd1a": "",
		mpath + "size": "2048", mpath + cacheFile: "write through",
	}
	volume := map[string]string{"dm-1/dm/name": "lv", "dm-1/" + cacheFile: "write through"}
	for _, c := range []struct {
		name               string
		files              []map[string]string
		noCache, noDaemon  bool
		wantRefusal, mapIs string
	}{
		{name: "no holder"},
		{name: "a volume, and no cache", files: []map[string]string{{sd + "holders/dm-1": ""}}, noCache: true},
		{name: "a volume", files: []map[string]string{{sd + "holders/dm-1": ""}}, wantRefusal: "/dev/mapper/lv"},
		{name: "a volume on a partition", files: []map[string]string{{sd + "sd1a1/x": "", "sd1a1/holders/dm-1": ""}}, wantRefusal: "/dev/mapper/lv"},
		{name: "a volume older than sd's knowledge", files: []map[string]string{{sd + "holders/dm-1": "", sd + cacheFile: "write back"}}, wantRefusal: "/dev/mapper/lv"},
		{name: "a volume that knows", files: []map[string]string{{sd + "holders/dm-1": "", sd + cacheFile: "write back", "dm-1/" + cacheFile: "write back"}}},
		{name: "a map", files: []map[string]string{mapped}, mapIs: "write back"},
		{name: "a map without multipathd", files: []map[string]string{mapped}, noDaemon: true, wantRefusal: "no multipathd", mapIs: "write through"},
		{name: "a volume on a map", files: []map[string]string{mapped, {mpath + "holders/dm-1": ""}}, wantRefusal: "/dev/mapper/lv", mapIs: "write through"},
	} {
		t.Run(c.name, func(t *testing.T) {
			h := newFakeHost(t)
			h.logIn(1, 2, h.disk("a", "a", func(d *scsi.DiskConfig) { d.Writeback = !c.noCache }))
			for _, files := range append([]map[string]string{volume, {sd + "size": "1024"}}, c.files...) {
				h.put(h.blockDir(""), files)
			}
			busy := true // at first, as while udev looks at the map
			h.multipathd = func(_ context.Context, args ...string) error {
				if busy {
					busy = false
					return errors.New("fail")
				}
				if c.noDaemon || !slices.Equal(args, []string{"reload", "map", "big"}) {
					return errors.New("no multipathd")
				}
				h.put(h.blockDir("dm-0"), map[string]string{cacheFile: read(h.blockDir("sd1a"), cacheFile)})
				return nil
			}
			_, err := h.Rescan(t.Context())
			if refused := c.wantRefusal != ""; (err != nil) != refused || slices.Contains(h.writes, "rescan=1") == refused ||
				!strings.Contains(fmt.Sprint(err), c.wantRefusal) || read(h.blockDir("dm-0"), cacheFile) != c.mapIs {
				t.Errorf("wrote %q, with error %v; the map is %q", h.writes, err, read(h.blockDir("dm-0"), cacheFile))
			}
		})
	}
}

func TestADiskWhoseModesAreReservedIsTakenToHaveACache(t *testing.T) {
	h := newFakeHost(t)
	h.logIn(1, 2, h.disk("a", "a"))
	h.garble = func(cdb, data []byte) ([]byte, error) {
		if cdb[0] == 0x1a {
			return nil, bsg.ErrConflict
		}
		return data, nil
	}
	h.put(h.blockDir("sd1a"), map[string]string{"holders/dm-1": ""})
	h.rescanned()
	h.put(h.blockDir("sd1a"), map[string]string{"size": "1024"})
	if _, err := h.Rescan(t.Context()); err == nil || slices.Contains(h.writes, "rescan=1") {
		t.Errorf("wrote %q, with error %v", h.writes, err)
	}
}

func TestOurCommandsWaitAsLongAsTheDevicesOwn(t *testing.T) {
	h := newFakeHost(t)
	h.logIn(1, 2, h.disk("a", "a"))
	for own, want := range map[string]time.Duration{"30": time.Minute, "61": 61 * time.Second} {
		h.put(h.deviceDir(device{1, 0}), map[string]string{"timeout": own})
		var got time.Duration
		h.ask = func(path string, cdb []byte, size int, timeout time.Duration) ([]byte, error) {
			got = timeout
			return h.answer(path, cdb, size, timeout)
		}
		h.rescanned()
		if got != want {
			t.Errorf("on a device with %s s, a command had %v", own, got)
		}
	}
}
