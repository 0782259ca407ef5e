package pair

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/sirupsen/logrus"

	"github.com/srptd/srptd/internal/admin"
	"github.com/srptd/srptd/internal/daemon/state"
	"github.com/srptd/srptd/scsi"
)

// testdata has each stored file and message as the first release with pairs wrote it.
func sample(t testing.TB, name string) []byte {
	t.Helper()
	data, err := os.ReadFile(filepath.Join("testdata", name))
	if err != nil {
		t.Fatal(err)
	}
	return data
}

func TestFilesOfFormat1Open(t *testing.T) {
	path := t.TempDir()
	if err := os.CopyFS(path, os.DirFS("testdata/v1")); err != nil {
		t.Fatal(err)
	}
	dir, err := state.Open(path)
	if err != nil {
		t.Fatal(err)
	}
	defer dir.Close()
	var kept memory
	if err := state.Standby(dir, &kept, (*memory).validate); err != nil {
		t.Fatal(err)
	}
	record, err := dir.Pair()
	disk := kept.Picture.Disks[0]
	got := fmt.Sprintln(kept.Side, kept.PeerPorts, kept.Picture.Blocked, kept.Picture.Hosts, disk.Name, disk.Appearance.Store.Size, record.Promotions, record == kept.record(), err)
	if want := "1 [1] [192.0.2.12] [{all [any] [{0 a false}]}] a 1048576 1 true <nil>\n"; got != want {
		t.Errorf("got %swant %s", got, want)
	}
}

func TestNewsThatMakesNoSenseIsRefused(t *testing.T) {
	good := string(sample(t, "news-v1.json"))
	if err := decode(strings.NewReader(good), new(news)); err != nil {
		t.Fatal(err)
	}
	for _, edit := range [][2]string{
		{`"side":0`, `"side":2`}, {`"side":0`, `"side":1`}, {`"role":"active"`, `"role":"unreachable"`}, {`"version":1`, `"version":2`},
		{`"disk":"a"`, `"disk":"b"`}, {`"lun":0`, `"lun":16384`}, {`"any"`, `"anyone"`}, {`"block_size":512`, `"block_size":0`}, {`"name":"a"`, `"name":""`},
	} {
		if err := decode(strings.NewReader(strings.Replace(good, edit[0], edit[1], 1)), new(news)); err == nil {
			t.Errorf("it accepts %s in place of %s", edit[1], edit[0])
		}
	}
}

// onlooker is a daemon that checks what it is asked to show.
type onlooker struct {
	Daemon
	t *testing.T
}

func (o onlooker) ShowPicture(picture *Picture, units map[string]*scsi.Disk, _ bool) {
	for _, host := range picture.Hosts {
		for _, m := range host.Entry().LUNs {
			if units[m.Disk] == nil {
				o.t.Errorf("LUN %d has no unit", m.LUN)
			}
		}
	}
}

// What a standby accepts it must be able to show, and to read again at its next start.
func FuzzNews(f *testing.F) {
	f.Add(sample(f, "news-v1.json"))
	f.Fuzz(func(t *testing.T, data []byte) {
		var n news
		if decode(bytes.NewReader(data), &n) != nil || n.Update == nil || n.Update.Picture == nil {
			return
		}
		log := logrus.New()
		log.SetOutput(io.Discard)
		m := &Machine{daemon: onlooker{t: t}, server: scsi.NewServer(), log: log, role: admin.RoleStandby}
		m.server.SetPeerPorts(n.Ports)
		for range 2 { // It makes the units, and then finds them.
			_ = m.reflectLocked(n.Update.Picture, n.Update.Reservations, false) // The reservations may be damaged.
		}
		saved, err := json.Marshal(n.Update.Picture)
		if err == nil {
			err = decode(bytes.NewReader(saved), new(Picture))
		}
		if err != nil {
			t.Errorf("the picture would not be read again: %v", err)
		}
	})
}

// What the active machine accepts from a standby, a disk must be able to start from.
func FuzzProposal(f *testing.F) {
	var n news
	if err := decode(bytes.NewReader(sample(f, "news-v1.json")), &n); err != nil {
		f.Fatal(err)
	}
	f.Add(n.Update.Reservations["a"].Data)
	f.Fuzz(func(t *testing.T, next []byte) {
		_, _, _ = decode(bytes.NewReader(next), new(proposal)), decode(bytes.NewReader(next), new(verdict)), decode(bytes.NewReader(next), new(question))
		if (&proposal{Next: next}).validate() != nil {
			return
		}
		saved, err := scsi.ReservationDocument{Data: next}.Lasting()
		if err == nil {
			saved, err = scsi.Takeover{Twin: func(p scsi.PortID) scsi.PortID { return p % state.PortsPerTarget }}.Apply(saved)
		}
		if err == nil {
			_, err = scsi.NewLocalReservations(func() ([]byte, error) { return saved, nil }, nil)
		}
		if err != nil {
			t.Error(err)
		}
	})
}
