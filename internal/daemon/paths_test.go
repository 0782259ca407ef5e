package daemon_test

import (
	"encoding/json"
	"net/netip"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/srptd/srptd/internal/daemon/state"
	"github.com/srptd/srptd/internal/host/initiator"
	"github.com/srptd/srptd/internal/testing/memfabric"
	"github.com/srptd/srptd/srp"
	"github.com/srptd/srptd/srp/wire"
)

const oneOpenDisk = "[[disk]]\nname = 'a'\npath = 'ram:1MiB'\n[[host]]\nname = 'big'\nallow = 'any'\nluns = { 0 = 'a' }\n"

// channelsFor logs a path in as Linux does, and returns how many of 12 channels it gets.
func (r *rig) channelsFor(path byte, port int) (channels int) {
	host := r.memory.NewHost(memfabric.HostConfig{IP: netip.AddrFrom4([4]byte{198, 18, 0, path}), GUID: srp.GUID(path) << 8})
	for ; channels < 12; channels++ {
		c, err := initiator.Login(r.ctx, host.Dialer(r.device, port),
			initiator.Options{Target: wire.NewPortID(guid, guid), KeepChannels: channels > 0, Depth: 1})
		if err != nil {
			break
		}
		r.channels = append(r.channels, c)
	}
	return channels
}

func TestPathKeepsItsChannelsAcrossRestarts(t *testing.T) {
	r := newRig(t, oneOpenDisk).start()
	want := func(path byte, want int) {
		t.Helper()
		if got := r.channelsFor(path, 1); got != want {
			t.Fatalf("path %d has %d channels, want %d", path, got, want)
		}
	}
	r.restart() // With no login so far, this is still no upgrade.
	want(1, 8)
	r.configure(oneOpenDisk + "[target]\nchannels_per_path = 2\n")
	r.restart()
	want(1, 8)
	want(2, 2)

	r.stop() // A ledger without the numbers is from a srptd that set no limit.
	dir, err := state.Open(r.path("state"))
	r.must(err)
	initiators, err := dir.Initiators()
	r.must(err)
	for i := range initiators {
		initiators[i].Channels = nil
	}
	r.must(dir.SetInitiators(initiators))
	r.must(dir.Close())
	r.start()
	want(3, 2) // This saves the others' numbers too.
	r.restart()
	want(1, 12)
	want(3, 2)

	r.stop() // The first release kept no ledger at all.
	r.must(os.Remove(r.path("state/luns")))
	r.start()
	want(4, 12)
	r.restart()
	want(4, 12)
	want(5, 2)
}

func TestStatusShowsALostPath(t *testing.T) {
	r := newRig(t, oneOpenDisk).start()
	r.channelsFor(1, 1)
	r.channelsFor(2, 2)
	r.device.Readdress(2)
	status := r.status()
	for ; len(status.Hosts[0].LostPaths) == 0; status = r.status() {
		time.Sleep(10 * time.Millisecond)
	}
	encoded, err := json.Marshal(status.Hosts[0])
	r.must(err)
	for _, want := range []string{"connected, LOST 1 of 2 paths", "the port has a new address", `"paths":1,"lost_paths":[{`, `"source":"198.18.0.2"`} {
		if got := status.Text() + string(encoded); !strings.Contains(got, want) {
			t.Errorf("%q is not in %s", want, got)
		}
	}
	if len(status.Problems) > 0 {
		t.Errorf("problems %q", status.Problems)
	}
}
