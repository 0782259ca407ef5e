//go:build guest

package conformance

import (
	"errors"
	"fmt"
	"strings"
	"testing"

	"github.com/srptd/srptd/tests/lab"
)

// fenceConfig has a disk of that size at LUN 0, and a null disk at each further LUN.
func fenceConfig(image string, mebibytes, luns int) string {
	text := fmt.Sprintf("[[disk]]\nname = 'd0'\npath = %q\nsize = '%dMiB'\n", image, mebibytes)
	mapped := []string{"0 = 'd0'"}
	for lun := 1; lun < luns; lun++ {
		text += fmt.Sprintf("[[disk]]\nname = 'd%d'\npath = 'null:1MiB'\n", lun)
		mapped = append(mapped, fmt.Sprintf("%d = 'd%[1]d'", lun))
	}
	return text + fmt.Sprintf("[[host]]\nname = 'all'\nallow = ['any']\nluns = { %s }\n", strings.Join(mapped, ", "))
}

func TestFenceScsiGetsPastUnitAttentions(t *testing.T) {
	image, size, luns := lab.Image(t, 4*lab.MiB), 4, 1
	daemon := lab.NewSrptd(t).Configure(t, fenceConfig(image, size, luns)).Start(t)
	a, b := twoPaths(t, daemon)
	survivor, victim := a.Disk(t, 0), b.Disk(t, 0)
	fence := func(action, key string) {
		lab.Run(t, "fence_scsi", "--action="+action, "--key="+key, "--devices="+survivor.Block, "--power-timeout=150")
	}
	growAndAdd := func() {
		size, luns = size+1, luns+1
		daemon.Configure(t, fenceConfig(image, size, luns))
		lab.Run(t, "srptd", "reload", "--socket", daemon.Socket)
	}
	reset := func() { lab.Run(t, "sg_reset", "--device", "--no-esc", victim.Generic) }

	fence("on", "a")
	block := make([]byte, 4096)
	for _, events := range [][]func(){{growAndAdd, reset}, {reset, growAndAdd}} {
		persist(t, victim, "--out --register --param-sark=b")
		lab.Must(t, victim.WriteAt(block, 0))
		lab.Must(t, survivor.WriteAt(block, 0))
		for _, event := range events {
			event()
		}
		fence("off", "b")
		if err := victim.WriteAt(block, 0); !errors.Is(err, errConflict) {
			t.Fatalf("the fenced host's write: %v, want a reservation conflict", err)
		}
	}
}
