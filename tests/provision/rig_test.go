//go:build guest

package provision

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"

	"github.com/srptd/srptd/internal/admin"
	"github.com/srptd/srptd/internal/api"
	"github.com/srptd/srptd/internal/api/rest"
	"github.com/srptd/srptd/tests/lab"
)

// target is a daemon with pools, to which the kernel has logged in as the host "h".
type target struct {
	*lab.Srptd
	session *lab.Session
	// api does what the commands do, without the cost of a process. Its caller is me.
	api *rest.Client
}

var me api.Caller

func serve(t *testing.T, pools ...place) *target {
	lab.PatientFabric(t)
	keys, tables := "[target]\n", ""
	for _, p := range pools {
		keys += p.targetKeys
		tables += fmt.Sprintf("[[pool]]\nname = %q\npath = %q\n", p.name, p.path)
	}
	s := &target{Srptd: lab.NewSrptd(t).Configure(t, keys+tables).Start(t)}
	s.api = rest.NewClient(admin.NewClient(s.Socket).Do)
	s.run(t, "host create h --allow "+lab.IPv4)
	s.session = s.Login(t, "ch_count=1")
	return s
}

// try runs "srptd LINE". The line is for a shell, so it may redirect.
func (s *target) try(t *testing.T, line string) (output string, status int) {
	t.Helper()
	return lab.Try(t, "sh", "-c", "exec srptd "+line+" --socket "+s.Socket)
}

// run is try for a command that must succeed.
func (s *target) run(t *testing.T, line string) string {
	t.Helper()
	output, status := s.try(t, line)
	if status != 0 {
		t.Fatalf("srptd %s: status %d\n%s", line, status, output)
	}
	return output
}

// refuses is try for a command that must fail with these words.
func (s *target) refuses(t *testing.T, line string, words ...string) {
	t.Helper()
	output, status := s.try(t, line)
	if status == 0 {
		t.Fatalf("srptd %s succeeded:\n%s", line, output)
	}
	lab.Contains(t, output, words...)
}

// attach maps a disk, and has the kernel find it by the answer.
func (s *target) attach(t *testing.T, name string) lab.Disk {
	t.Helper()
	var mapped api.MapOutcome
	lab.Must(t, json.Unmarshal([]byte(s.run(t, "map "+name+" h --json")), &mapped))
	lab.Write(t, s.session.HostFile("scan"), fmt.Sprint("0 0 ", mapped.LUN))
	disk := s.session.Disk(t, mapped.LUN)
	if wwid := disk.Attribute(t, "device/wwid"); "3"+strings.TrimPrefix(wwid, "naa.") != mapped.WWID {
		t.Fatalf("the kernel finds %s where the map says %s", wwid, mapped.WWID)
	}
	return disk
}

// detach deletes the kernel's device, and unmaps the disk.
func (s *target) detach(t *testing.T, name string, disk lab.Disk) {
	t.Helper()
	lab.Write(t, disk.Sysfs+"/delete", "1")
	s.run(t, "unmap "+name+" h")
}
