package state

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
)

// The files under testdata/format1 must stay readable for good. Never regenerate them.
func openSample(t *testing.T) *Dir {
	t.Helper()
	dir := t.TempDir()
	check(os.CopyFS(dir, os.DirFS("testdata/format1")))
	return open(t, dir)
}

var sampleKey = NameKey("vm-store")

func TestFormat1(t *testing.T) {
	d := openSample(t)
	got := fmt.Sprintf("%016x %d %v %s\n%+v\n%+v", must(d.TargetGUID()), must(d.PortID(0x0002c90300a1b2c3, 2)), must(d.Blocked()),
		must(d.Reservations(sampleKey).Load()), must(d.Claim(sampleKey, Pins{})), must(d.Claim(BareKey("/srv/My Disk.img"), Pins{})))
	want := `a21b2c3d4e5f6071 2 [db2] {"generation":7}
{Identity:{Serial:0123456789abcdef0123 NAA:[49 2 3 4 5 6 7 8] BlockSize:4096} saved:{Serial:0123456789abcdef0123 NAA:[49 2 3 4 5 6 7 8] BlockSize:0} HasStore:true Store:{Fingerprint:uuid:1234 Volume: Path: Size:1099511627776 LogicalBlock:0 Standing:0 ShowsCache:false} CapPhysicalBlock:false AlwaysWriteback:false FlushFailed:true Offline:false Moved:{From: To:}}
{Identity:{Serial:fedcba9876543210fedc NAA:[50 2 3 4 5 6 7 8] BlockSize:512} saved:{Serial:fedcba9876543210fedc NAA:[50 2 3 4 5 6 7 8] BlockSize:0} HasStore:false Store:{Fingerprint: Volume: Path: Size:0 LogicalBlock:0 Standing:0 ShowsCache:false} CapPhysicalBlock:true AlwaysWriteback:false FlushFailed:false Offline:true Moved:{From: To:}}`
	if got != want {
		t.Errorf("got:\n%s\nwant:\n%s", got, want)
	}
	if id := must(d.Claim(sampleKey, Pins{Serial: "pinned"})).ID(); id != "0123456789abcdef0123/3102030405060708/4096" {
		t.Errorf("the ID is %s", id)
	}
}

func TestAnyFlippedBitOrCutIsNoticed(t *testing.T) {
	good := must(os.ReadFile("testdata/format1/disks/name-vm-store.disk"))
	must(decode(kindDisk, good))
	for bit := range 8 * len(good) {
		bad := slices.Clone(good)
		bad[bit/8] ^= 1 << (bit % 8)
		if errOf(decode(kindDisk, bad)) == nil || errOf(decode(kindDisk, good[:bit/8])) == nil {
			t.Fatalf("damage at bit %d went unnoticed", bit)
		}
	}
}

func TestBadFilesAreNamedAndLeftAlone(t *testing.T) {
	d := openSample(t)
	must(d.Claim(sampleKey, Pins{}))
	reservations := d.Reservations(sampleKey)
	for name, use := range map[string]func() []error{
		"target":  func() []error { return []error{errOf(d.TargetGUID())} },
		"ports":   func() []error { return []error{errOf(d.PortID(1, 1))} },
		"blocked": func() []error { return []error{errOf(d.Blocked()), d.SetBlocked("h", true)} },
		"luns":    func() []error { return []error{errOf(d.Initiators()), d.SetInitiators(nil)} },
		"disks/name-vm-store.disk": func() []error {
			return []error{errOf(d.Claim(sampleKey, Pins{})), d.SetOffline(sampleKey, true), errOf(d.Adopt(sampleKey, Store{}, NewIdentity))}
		},
		"disks/name-vm-store.reservations": func() []error {
			return []error{errOf(reservations.Load()), reservations.Save([]byte("1")), reservations.Clear(), errOf(d.Adopt(sampleKey, Store{}, NewIdentity))}
		},
	} {
		path := filepath.Join(d.path, name)
		good := must(os.ReadFile(path))
		for bad, want := range map[string]error{"": ErrDamaged, string(good) + " ": ErrDamaged, strings.Replace(string(good), " 1 ", " 3 ", 1): ErrNewer} {
			check(os.WriteFile(path, []byte(bad), 0o600))
			for _, err := range use() {
				if e, ok := errors.AsType[*FileError](err); !ok || e.Path != path || !errors.Is(err, want) {
					t.Errorf("%s: got %v, want %v", name, err, want)
				}
			}
			if string(must(os.ReadFile(path))) != bad {
				t.Errorf("%s was overwritten", name)
			}
			must(d.Claim(keyB, Pins{}))
		}
		check(os.WriteFile(path, good, 0o600))
	}
}

func TestAChangeIsSyncedBeforeAndAfterItsRename(t *testing.T) {
	d := open(t, t.TempDir())
	must(d.Claim(keyA, Pins{}))
	var synced []string
	var failing string
	fsync = func(f *os.File) error {
		saved := must(os.ReadFile(filepath.Join(d.path, keyA.fileName(kindDisk))))
		synced = append(synced, fmt.Sprint(filepath.Base(f.Name()), " ", bytes.Contains(saved, []byte(`"offline": true`))))
		if filepath.Base(f.Name()) == failing {
			return syscall.EIO
		}
		return nil
	}
	t.Cleanup(func() { fsync = (*os.File).Sync })

	failing = "name-a.disk.tmp"
	wantErr(t, d.SetOffline(keyA, true), syscall.EIO)
	failing = disksDir
	wantErr(t, d.SetOffline(keyA, true), syscall.EIO)
	failing = ""
	check(d.SetOffline(keyA, true))
	if want := []string{"name-a.disk.tmp false", "name-a.disk.tmp false", "disks true", "disks true"}; !slices.Equal(synced, want) {
		t.Errorf("synced %q, want %q", synced, want)
	}
}

func FuzzFiles(f *testing.F) {
	for _, name := range []string{"target", "ports", "blocked", "luns", "disks/name-vm-store.disk"} {
		data := must(os.ReadFile("testdata/format1/" + name))
		_, body, _ := bytes.Cut(data, []byte("\n"))
		f.Add(data, false)
		f.Add(body, true)
	}
	path := filepath.Join(f.TempDir(), "file")
	f.Fuzz(func(t *testing.T, data []byte, addHeader bool) {
		for k, r := range map[kind]record{kindTarget: new(targetRecord), kindPorts: new(portsRecord), kindBlocked: new(blockedRecord), kindDisk: new(diskRecord), kindLUNs: new(lunsRecord)} {
			content := data
			if addHeader {
				content = encode(k, data)
			}
			check(os.WriteFile(path, content, 0o600))
			found, err := file{path: path, kind: k}.load(r)
			if _, typed := errors.AsType[*FileError](err); found == typed {
				t.Errorf("as a %s file: found %v, error %v", k, found, err)
			}
		}
	})
}
