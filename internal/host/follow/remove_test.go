package follow

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/srptd/srptd/scsi"
)

func TestPathsWhoseLUNIsGone(t *testing.T) {
	for _, c := range []struct {
		name         string
		second       string // what becomes of the second path
		inUse        bool
		wantCommands []string
		wantLUNs     []lun // of the first
	}{
		{"another works", "works", true, []string{"del path sd1a"}, nil},
		{"the other may return", "blocked", true, nil, []lun{0}},
		{"unused, and the other may return", "blocked", false, []string{"del path sd1a"}, nil},
		{"both gone", "gone", true, nil, []lun{0}},
		{"unused, and both gone", "gone", false, []string{"disablequeueing map big", "del map big"}, nil},
		{"the other is another disk", "replaced", true, nil, []lun{0}},
	} {
		t.Run(c.name, func(t *testing.T) {
			h := newFakeHost(t)
			disk := h.disk("a", "a")
			h.logIn(1, 2, disk)
			h.logIn(2, 3, disk)
			h.put(h.blockDir("dm-0"), map[string]string{"dm/name": "big", "dm/uuid": "mpath-1", "dev": "254:0", "size": "2048", "slaves/sd1a": "", "slaves/sd2a": ""})
			h.put(h.blockDir("sd1a"), map[string]string{"holders/dm-0": ""})
			if c.inUse {
				h.put(h.proc, map[string]string{"self/mountinfo": "1 1 254:0 / /srv rw - ext4 /dev/mapper/big rw"})
			}
			var commands []string
			h.multipathd = func(_ context.Context, args ...string) error {
				commands = append(commands, strings.Join(args, " "))
				if args[0] == "del" {
					h.must(os.RemoveAll(h.blockDir("sd1a") + "/holders"))
				}
				if args[0] == "del" && args[1] == "map" {
					h.bury(h.blockDir("dm-0"))
				}
				return errors.New("timeout receiving packet") // as from a busy daemon
			}
			h.show(1)
			h.show(2, map[string][]*scsi.Disk{"works": {disk}, "blocked": {disk}, "replaced": {h.disk("b", "b")}}[c.second]...)
			if c.second == "blocked" {
				h.put(h.portDir(2), map[string]string{"state": "blocked"})
			}
			report, err := h.Attend(t.Context(), "1:0:0:0")
			h.must(err)
			h.wantLUNs(1, c.wantLUNs...)
			if !slices.Equal(commands, c.wantCommands) || strings.Contains(fmt.Sprint(report), "big is mounted on /srv") != (c.wantLUNs != nil) {
				t.Errorf("gave multipathd %q, and said %v", commands, report)
			}
		})
	}
}
