//go:build guest

package rig

import (
	"context"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/srptd/srptd/internal/admin"
	"github.com/srptd/srptd/tests/lab"
)

// Patience bounds a wait for the target.
const Patience = 3 * time.Minute

// Disk is a disk's path, and any more lines of its table.
type Disk struct{ Path, Keys string }

// Name is what Tables calls the disk at a LUN.
func Name(lun int) string { return fmt.Sprint("d", lun) }

// Tables configures the disks, from LUN 0, for every host.
func Tables(disks ...Disk) string {
	var text strings.Builder
	var luns []string
	for lun, disk := range disks {
		fmt.Fprintf(&text, "[[disk]]\nname = %q\npath = %q\n%s\n", Name(lun), disk.Path, disk.Keys)
		luns = append(luns, fmt.Sprintf("%d = %q", lun, Name(lun)))
	}
	return text.String() + fmt.Sprintf("[[host]]\nname = 'all'\nallow = 'any'\nluns = { %s }\n", strings.Join(luns, ", "))
}

// Status asks the daemon for its status.
func Status(t testing.TB, daemon *lab.Srptd) admin.Status {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), Patience)
	defer cancel()
	status, err := admin.NewClient(daemon.Socket).Status(ctx)
	lab.Must(t, err)
	return status
}

// HoldOn makes a session keep its commands while the target is away, and look for it every second.
func HoldOn(t testing.TB, session *lab.Session) *lab.Session {
	t.Helper()
	lab.Write(t, session.PortFile("fast_io_fail_tmo"), "off")
	lab.Write(t, session.PortFile("reconnect_delay"), "1")
	return session
}
