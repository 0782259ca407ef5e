//go:build guest

package power

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"sync"
	"testing"
	"time"

	"github.com/srptd/srptd/tests/guest"
	"github.com/srptd/srptd/tests/internal/rig"
	"github.com/srptd/srptd/tests/lab"
)

const (
	floating   = "192.0.2.100"
	targetGUID = "0002c90300a1b2c3"
)

// The host and the initiator take turns through files in its share.
type signal string

const (
	writing signal = "writing" // the initiator is ready for the cut
	dark    signal = "dark"    // the target is gone
	noted   signal = "noted"   // the initiator trusts no more flushes of earlier writes
)

func (s signal) file(dir string, cut int) string { return filepath.Join(dir, fmt.Sprint(s, cut)) }

func (s signal) send(t *testing.T, dir string, cut int) {
	lab.Must(t, os.WriteFile(s.file(dir, cut), nil, 0o644))
}

func (s signal) await(ctx context.Context, t *testing.T, dir string, cut int) {
	t.Helper()
	for ; ctx.Err() == nil; time.Sleep(100 * time.Millisecond) {
		if _, err := os.Stat(s.file(dir, cut)); err == nil {
			return
		}
	}
	t.Fatalf("cut %d: no signal %q: %v", cut, s, context.Cause(ctx))
}

// Two machines with different adapters and host names share a volume and an
// address. After the first cut the standby takes over, after the second it comes
// back itself, and so on.
func TestPowerCuts(t *testing.T) {
	if role(t, writeThroughCuts) {
		return
	}
	initiator := guestConfig(t, fmt.Sprint("-cuts=", *cuts), "-test.v")
	target := targetConfig(t, initiator)
	var err error
	initiator.Host = 2
	initiator.Cable, target.Cable, err = guest.NewCable()
	lab.Must(t, err)
	defer initiator.Cable.Close()
	defer target.Cable.Close()

	var guests sync.WaitGroup
	defer guests.Wait()
	ctx, cancel := context.WithTimeout(t.Context(), time.Duration(*cuts+2)*5*time.Minute)
	defer cancel()
	guests.Go(func() {
		defer cancel()
		if status, err := guest.Run(ctx, initiator); status != 0 || err != nil {
			t.Errorf("the initiator ended with status %d: %v", status, err)
		}
	})
	for cut := 1; ; cut++ {
		target.Host = []uint8{1, 3}[cut/2%2]
		cutPower := boot(ctx, t, &guests, target)
		if cut > *cuts {
			<-ctx.Done()
			return
		}
		writing.await(ctx, t, initiator.Share, cut)
		cutPower()
		dark.send(t, initiator.Share, cut)
		noted.await(ctx, t, initiator.Share, cut)
	}
}

func targetConfig(t *testing.T, config guest.Config) guest.Config {
	volume := blankImage(t, 64*lab.MiB)
	run(t, "mkfs.ext4", "-q", "-b", "4096", volume)
	var disks []rig.Disk
	for lun, lane := range lanes {
		disks = append(disks, rig.Disk{Path: "/mnt/" + rig.Name(lun), Keys: fmt.Sprintf("size = %d\ncache = %q", diskSize, lane.cache)})
	}
	file := filepath.Join(config.Bin, "srptd.toml")
	head := fmt.Sprintf("state_dir = '/mnt/state'\nlog_level = 'warn'\n[target]\nguid = %q\nlisten = %q\n", targetGUID, floating)
	lab.Must(t, os.WriteFile(file, []byte(head+rig.Tables(disks...)), 0o644))
	config.Share, config.Disks = "", []string{volume}
	config.Command = []string{"sh", "-ec", `mount -t ext4 /dev/vda /mnt; ip address add "$1/24" dev fabric0; exec srptd serve --config "$2"`, "sh", floating, file}
	return config
}

// boot starts a guest that must run until its power is cut.
func boot(ctx context.Context, t *testing.T, guests *sync.WaitGroup, config guest.Config) (cutPower func()) {
	powered, cancel := context.WithCancel(ctx)
	gone := make(chan struct{})
	guests.Go(func() {
		defer close(gone)
		if status, err := guest.Run(powered, config); !errors.Is(err, context.Canceled) {
			t.Errorf("the target ended with status %d: %v", status, err)
		}
	})
	return func() {
		cancel()
		<-gone
	}
}
