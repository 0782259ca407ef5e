package backing_test

import (
	"bufio"
	"bytes"
	"errors"
	"io"
	"os"
	"os/exec"
	"strings"
	"sync"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/srptd/srptd/backing"
)

var readOnly = backing.Options{ReadOnly: true}

// holdWithQEMU keeps an image open in qemu-io until letGo is called.
func holdWithQEMU(t *testing.T, path string, flags ...string) (letGo func()) {
	t.Helper()
	cmd := exec.Command("qemu-io", append(flags, "-f", "raw", path)...)
	in, inErr := cmd.StdinPipe()
	out, outErr := cmd.StdoutPipe()
	var complaint bytes.Buffer
	cmd.Stderr = &complaint
	must(t, errors.Join(inErr, outErr, cmd.Start()))
	if _, err := bufio.NewReader(out).ReadString('>'); err != nil { // its prompt
		t.Fatalf("qemu-io: %v: %s", cmd.Wait(), &complaint)
	}
	letGo = sync.OnceFunc(func() {
		must(t, in.Close())
		_, _ = io.Copy(io.Discard, out)
		must(t, cmd.Wait())
	})
	t.Cleanup(letGo)
	return letGo
}

// wantLockedOut requires that one of QEMU's tools fails for a lock.
func wantLockedOut(t *testing.T, tool string, args ...string) {
	t.Helper()
	out, err := exec.Command(tool, args...).CombinedOutput()
	if err == nil || !strings.Contains(string(out), "Failed to") || !strings.Contains(string(out), " lock") {
		t.Errorf("%s %q gave %v: %s", tool, args, err, out)
	}
}

// testLocksWithQEMU takes a file or device of 1 MiB.
func testLocksWithQEMU(t *testing.T, path string) {
	before, err := os.ReadFile(path)
	must(t, err)
	other := image(t, t.TempDir(), page)
	s := open(t, path, backing.Options{})
	_, err = backing.Examine(path, backing.Options{})
	must(t, err)
	wantLockedOut(t, "qemu-img", "convert", "-f", "raw", "-O", "raw", other, path)
	must(t, s.Close())

	s = open(t, path, readOnly)
	wantLockedOut(t, "qemu-io", "-f", "raw", "-c", "write 0 512", path)
	must(t, s.Close())
	if after, err := os.ReadFile(path); err != nil || !bytes.Equal(after, before) {
		t.Fatalf("QEMU changed the store (%v)", err)
	}

	letGo := holdWithQEMU(t, path)
	refused(t, path, backing.Options{}, backing.ErrLocked)
	refused(t, path, readOnly, backing.ErrLocked)
	letGo()
	must(t, open(t, path, backing.Options{}).Close())
}

func TestLocksWithQEMU(t *testing.T) {
	path := image(t, diskDir(t), mib)
	testLocksWithQEMU(t, path)

	s := open(t, path, backing.Options{})
	wantLockedOut(t, "qemu-img", "convert", "-f", "raw", "-O", "qcow2", image(t, t.TempDir(), page), path)
	wantLockedOut(t, "qemu-img", "resize", "-f", "raw", "--shrink", path, "4k")
	wantLockedOut(t, "qemu-img", "convert", "-f", "raw", path, path+".torn")
	if size := fileSize(t, path); size != mib {
		t.Errorf("QEMU left %d bytes", size)
	}
	must(t, s.Close())

	// Readers share, whichever comes first.
	open(t, path, readOnly)
	holdWithQEMU(t, path, "-r")
	open(t, path, readOnly)
}

// holdAsFirstRelease takes the one lock that the first release knows.
func holdAsFirstRelease(path string, flags, how int) (letGo func(), err error) {
	f, err := os.OpenFile(path, flags, 0)
	if err != nil {
		return nil, err
	}
	if err := unix.Flock(int(f.Fd()), how|unix.LOCK_NB); err != nil {
		return nil, errors.Join(err, f.Close())
	}
	return func() { _ = f.Close() }, nil
}

func testLocksWithFirstRelease(t *testing.T, path string) {
	for _, ours := range []backing.Options{{}, readOnly} {
		for how, flags := range map[int]int{unix.LOCK_EX: os.O_RDWR, unix.LOCK_SH: os.O_RDONLY} {
			shared := ours.ReadOnly && how == unix.LOCK_SH
			s := open(t, path, ours)
			letGo, err := holdAsFirstRelease(path, flags, how)
			if shared {
				must(t, err)
				letGo()
			} else {
				wantError(t, err, unix.EWOULDBLOCK)
			}
			must(t, s.Close())

			letGo, err = holdAsFirstRelease(path, flags, how)
			must(t, err)
			if shared {
				must(t, open(t, path, ours).Close())
			} else {
				refused(t, path, ours, backing.ErrLocked)
			}
			letGo()
		}
	}
}

func TestLocksWithFirstRelease(t *testing.T) {
	testLocksWithFirstRelease(t, image(t, diskDir(t), mib))
}
