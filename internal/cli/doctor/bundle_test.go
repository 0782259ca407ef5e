package doctor

import (
	"context"
	"encoding/base64"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/srptd/srptd/config"
	"github.com/srptd/srptd/internal/admin"
)

// Every planted secret has this in it, apart from the reservation keys.
const (
	planted = "Planted"
	cephKey = "AQBSdFhlAAAAABAA" + planted + "u3k+Zb/0Qx1vT9w=="
)

// withPrograms makes PATH hold only scripts that print these texts.
func withPrograms(t *testing.T, outputs map[string]string) {
	dir := t.TempDir()
	for name, text := range outputs {
		if err := os.WriteFile(filepath.Join(dir, name), []byte("#!/bin/sh\nprintf '%s\\n' "+quote(text)+"\n"), 0o700); err != nil {
			t.Fatal(err)
		}
	}
	t.Setenv("PATH", dir)
}

func (f *fake) bundle(ctx context.Context, file string) string {
	subject := Subject{File: "my.conf", Daemon: f.daemon, DaemonErr: f.daemonErr}
	subject.Config, subject.FileErr = config.Parse(subject.File, []byte(file))
	if subject.FileErr != nil {
		subject.Config, _ = Defaults(nil)
	}
	return Bundle(ctx, f.Machine, subject, "srptd 1.2.3")
}

func wantInBundle(t *testing.T, bundle string, wanted ...string) {
	t.Helper()
	for _, want := range wanted {
		if !strings.Contains(bundle, want) {
			t.Errorf("no %q in\n%s", want, bundle)
		}
	}
}

func TestBundleHasTheFactsAndNoSecret(t *testing.T) {
	withPrograms(t, map[string]string{
		"journalctl": `srptd[7]: level=info msg=listening target="pkey=ffff,service_id=0x13f15b3" p_key=0x8002
srptd[7]: level=error msg="auth: error setting modifier for [client.a] type=key val=` + cephKey + `"
srptd[7]: level=error msg="reload refused" reason="/etc/srptd/conf.d/a b.toml:3: \"Planted1\" is not a size\nx.toml:4: Planted2"
srptd[7]: {"level":"warning","secret":"Planted 3","msg":"api_key = \"Planted 4\" password: Planted5 at https://me:Planted6@example.org"}
srptd[7]: level=info msg="about 0x00C0FFEE12345678"
srptd[7]: srptd: my.conf:9: text needs quotes: pin = "Planted7"
srptd[7]: scsi.(*Task).register(0xc000123456, {0xfeedface99, 0x8})
srptd[7]: 	/src/scsi/pr_out.go:88 +0x1d
srptd[7]: rax    0xfeedface99` + "\x1b[2J",
		"dmesg": "Kernel command line: root=/dev/sda pin=Planted8\nmlx4_core 0000:03:00.0: command 0x24 timed out\nlibceph: rdma secret=Planted9",
	})
	f := newFake(t)
	f.write(deviceClass+"/mlx4_0/fw_ver", "2.42.5000", ib+"counters/symbol_error", "17", "/proc/version", "Linux version 6.12.1",
		"/proc/cmdline", planted, "/srv/a.img", strings.Repeat(planted, 99), "/etc/ceph/keyring", planted,
		"/proc/7/comm", "srptd", "/proc/7/limits", "Max locked memory 65536", "/proc/7/environ", planted, "/proc/7/cmdline", planted,
		"/proc/7/task/8/wchan", "io_schedule")
	f.daemon = running(1 << 30)
	f.daemon.Problems = []string{"the last reload was refused: /etc/srptd/srptd.toml:2: Planted10"}
	f.daemon.Disks[0].Registrations = []admin.Registration{{Initiator: "node1", Key: "0xc0ffee12345678"}, {Key: "0xabc1"}}
	const disk = "[[disk]]\nname = 'a'\npath = '/srv/a.img' # Planted11\n"

	for file, want := range map[string]string{
		"[target]\nceph_keyring = '/" + cephKey + "'\n" + disk: `"Path": "/srv/a.img"`,
		"pin = Planted12\n":           "my.conf:1: " + removed,
		disk + "size = 'Planted13'\n": "my.conf:4: " + removed,
	} {
		bundle := f.bundle(t.Context(), file)
		wantInBundle(t, bundle, want, bundleHeading, "srptd 1.2.3", "Linux version 6.12.1", "fw_ver: 2.42.5000", "symbol_error: 17",
			"mlx4_0:1 is active", `"initiator": "node1"`, "Max locked memory 65536", `"io_schedule": 1`, "reload refused",
			"pkey=ffff,service_id=0x13f15b3", "p_key=0x8002", "(*Task).register", "pr_out.go:88 +0x1d", "command 0x24 timed out")
		for line := range strings.Lines(strings.ToLower(bundle)) {
			for _, secret := range []string{"planted", "c0ffee", "abc1", "feedface", "\x1b"} {
				if strings.Contains(line, secret) {
					t.Errorf("a secret is left in %q", line)
				}
			}
		}
	}
}

func TestNoCephKeySurvives(t *testing.T) {
	random := rand.NewChaCha8([32]byte{})
	for range 500 {
		// The type, a time, the length and 16 bytes.
		raw := make([]byte, 28)
		_, _ = random.Read(raw)
		raw[0], raw[1], raw[10], raw[11] = 1, 0, 16, 0
		key := base64.StdEncoding.EncodeToString(raw)
		if got := secrets.clean("cannot read <" + key + ">"); got != "cannot read <"+removed+">\n" {
			t.Fatalf("%s became %q", key, got)
		}
	}
}

func TestBundleOutlastsWhatHangsOrIsMissing(t *testing.T) {
	withPrograms(t, nil)
	f := newFake(t)
	f.daemonErr = context.DeadlineExceeded
	f.write("/proc/version", "Linux version 6.12.1")
	firmware := filepath.Join(f.Root, deviceClass, "mlx4_0/fw_ver")
	if err := unix.Mkfifo(firmware, 0o600); err != nil {
		t.Fatal(err)
	}
	ctx, cancel := context.WithTimeout(t.Context(), 3*time.Second)
	defer cancel()
	wantInBundle(t, f.bundle(ctx, ""), "== adapters ==\nnot available: reading it did not finish", "Linux version 6.12.1",
		"== status ==\nnot available: context deadline", `"journalctl": executable file not found`)
	if writer, err := os.OpenFile(firmware, os.O_WRONLY|unix.O_NONBLOCK, 0); err == nil { // Frees the reader.
		_ = writer.Close()
	}
}
