package convert

import (
	"errors"
	"os"
	"path/filepath"
	"testing"
)

func TestOnlyAWritableLoopDeviceOnTheImageCounts(t *testing.T) {
	sys := t.TempDir()
	put := func(name, text string) string {
		path := filepath.Join(sys, name)
		if err := errors.Join(os.MkdirAll(filepath.Dir(path), 0o700), os.WriteFile(path, []byte(text+"\n"), 0o600)); err != nil {
			t.Fatal(err)
		}
		return path
	}
	image := put("image", "")
	info, err := os.Stat(image)
	if err != nil {
		t.Fatal(err)
	}
	put("loop0/ro", "0")
	put("loop1/loop/backing_file", put("other", ""))
	put("loop2/loop/backing_file", image)
	for readOnly, want := range map[string]string{"1": "", "0": "/dev/loop2"} {
		put("loop2/ro", readOnly)
		if got := writableLoop(sys, info); got != want {
			t.Errorf("with ro = %s it finds %q", readOnly, got)
		}
	}
}
