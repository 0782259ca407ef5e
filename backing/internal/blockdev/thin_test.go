package blockdev

import (
	"os"
	"testing"
	"testing/fstest"
)

// Below any other device, a flush that fails for lack of space may have lost data.
func TestOnlyAThinVolumeRestsOnAPool(t *testing.T) {
	for uuid, want := range map[string]bool{"LVM-abc-tpool": true, "": true, "mpath-3600140": false, "LVM-abc": false} {
		dir := t.TempDir()
		err := os.CopyFS(dir, fstest.MapFS{
			"dm/name": {Data: []byte("top")}, "slaves/dm-1/dm/name": {Data: []byte("below")}, "slaves/dm-1/dm/uuid": {Data: []byte(uuid)},
			"slaves/dm-1/slaves/sda": {}, "slaves/dm-1/slaves/sdb": {},
		})
		if got := Dir(dir).restsOnThinPool(); err != nil || got != want {
			t.Errorf("over the UUID %q: %t, %v", uuid, got, err)
		}
	}
}
