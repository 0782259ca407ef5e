package main

import (
	"strings"
	"testing"

	"github.com/srptd/srptd/cm/dm"
	"github.com/srptd/srptd/internal/host/addtarget"
)

func TestDiscoverPrintsAFileForConnect(t *testing.T) {
	first := dm.Target{
		Profile: dm.Profile{IOCGUID: 1, IDExt: 2, ServiceID: 3, Name: "a\nid_ext=9"},
		Via:     dm.Port{Device: "mlx5_0", Number: 1}, PKey: 0xffff, IOClass: 0xff00, SendSize: 4148,
	}
	again, second := first, first
	again.Via.Number, second.GID[15] = 2, 1
	var out strings.Builder
	if err := printDiscovered(&out, describeDiscovered([]dm.Target{first, again, second}), false); err != nil {
		t.Fatal(err)
	}
	lines, err := addtarget.Read(strings.NewReader(out.String()))
	if err != nil || len(lines) != 2 || lines[0].InitiatorExt != 0 || lines[1].InitiatorExt == 0 ||
		lines[0].Options != "io_class=ff00,max_it_iu_size=4148" || !strings.Contains(out.String(), "mlx5_0:1 and mlx5_0:2") {
		t.Errorf("%v in\n%s", err, &out)
	}
}

func TestConnectTakesLinesAsTyped(t *testing.T) {
	const line = "id_ext=1,ioc_guid=2,dest=192.0.2.1:5555"
	for want, args := range map[int][]string{
		0: {line, "oops"},
		1: strings.Fields("id_ext=1, ioc_guid=2, dest=192.0.2.1:5555"),
		2: {line, line + ",initiator_ext=1"},
		3: {"-"},
	} {
		stdin := strings.NewReader(line + "\n" + line + ",initiator_ext=1\n" + line + ",initiator_ext=2")
		if lines, err := readLogins(args, "", stdin); (err != nil) != (want == 0) || err == nil && len(lines) != want {
			t.Errorf("%q gave %v, %v", args, lines, err)
		}
	}
}
