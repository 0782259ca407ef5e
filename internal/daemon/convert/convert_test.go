package convert

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"
)

const mib = 1 << 20

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func wantError(t *testing.T, err, want error, phrase string) {
	t.Helper()
	if err == nil || want != nil && !errors.Is(err, want) || !strings.Contains(err.Error(), phrase) {
		t.Errorf("got the error %v, want %v with %q", err, want, phrase)
	}
}

func qemuImg(t *testing.T, args string) {
	t.Helper()
	if out, err := exec.Command("qemu-img", strings.Fields(args)...).CombinedOutput(); err != nil {
		t.Fatalf("qemu-img %s: %v\n%s", args, err, out)
	}
}

// rawDisk writes disk.raw in a new working directory. It has data, a hole, and zeros that are stored.
func rawDisk(t *testing.T) (content []byte, dataBytes int) {
	t.Chdir(t.TempDir())
	content = make([]byte, 8*mib)
	random := rand.NewChaCha8([32]byte{})
	for _, part := range [][]byte{content[4096:][:128<<10], content[8*mib-4096:]} {
		_, _ = random.Read(part[:len(part)/2])
		copy(part[len(part)/2:], bytes.Repeat([]byte("text"), len(part)))
		dataBytes += len(part)
	}
	file, err := os.OpenFile("disk.raw", os.O_CREATE|os.O_WRONLY, 0o600)
	must(t, err)
	_, err = file.Write(content[:mib])
	must(t, err)
	_, err = file.WriteAt(content[7*mib:], 7*mib)
	must(t, errors.Join(err, file.Close()))
	return content, dataBytes
}

type volume func(p []byte, offset int64) error

func (v volume) WriteAt(p []byte, offset int64) (int, error) { return len(p), v(p, offset) }

func importTo(ctx context.Context, path, helper string, v volume) error {
	image, err := Open(ctx, path, "", helper)
	if err != nil {
		return err
	}
	defer image.Close()
	return image.CopyTo(ctx, v)
}

func discard([]byte, int64) error { return nil }

func startHelper(t *testing.T) (socket string) {
	dir, err := os.MkdirTemp("", "convert") // The test's own folder can be too long for a socket's name.
	must(t, err)
	socket = filepath.Join(dir, "socket")
	listener, err := net.ListenUnix("unix", &net.UnixAddr{Name: socket})
	must(t, err)
	var running sync.WaitGroup
	running.Go(func() {
		for conn, err := listener.AcceptUnix(); err == nil; conn, err = listener.AcceptUnix() {
			_ = Serve(context.Background(), conn) // It must end because its client has.
		}
	})
	t.Cleanup(func() {
		must(t, errors.Join(listener.Close(), os.RemoveAll(dir)))
		running.Wait()
	})
	return socket
}

var kinds = []string{"raw", "qcow2", "qcow2 -c", "qcow2 -o compat=0.10", "qcow2 -o extended_l2=on", "qcow2 -o preallocation=metadata",
	"vhdx -o block_size=1M", "vhdx -o subformat=fixed", "vmdk", "vmdk -o subformat=streamOptimized"}

func TestEachKindArrivesWithItsHoles(t *testing.T) {
	want, dataBytes := rawDisk(t)
	helpers := []string{"absent.sock", startHelper(t)}
	for n, kind := range kinds {
		name := fmt.Sprintf("-a:b,\"c%d", n) // qemu-img would take this for an option, or a protocol.
		qemuImg(t, "convert -f raw -O "+kind+" disk.raw made")
		must(t, errors.Join(os.Chmod("made", 0o600), os.Rename("made", name)))
		image, err := Open(t.Context(), name, "", helpers[n%2])
		must(t, err)
		got, written := make([]byte, image.Size), 0
		must(t, image.CopyTo(t.Context(), volume(func(p []byte, offset int64) error {
			written += copy(got[offset:], p)
			return nil
		})))
		must(t, image.Close())
		if string(image.Format) != strings.Fields(kind)[0] || !bytes.Equal(got, want) || written != dataBytes {
			t.Errorf("%s: got %s of %d bytes, equal: %v; wrote %d, want %d", kind, image.Format, image.Size, bytes.Equal(got, want), written, dataBytes)
		}
	}
}

func TestAGivenFormat(t *testing.T) {
	t.Chdir(t.TempDir())
	qemuImg(t, "create -f qcow2 -F raw -u -b absent image 1G")
	must(t, os.Truncate("image", mib))
	image, err := Open(t.Context(), "image", Raw, "")
	must(t, err)
	must(t, image.Close())
	if image.Size != mib {
		t.Errorf("as raw it has %d bytes", image.Size)
	}
	qemuImg(t, "create -f raw plain 1M")
	_, err = Open(t.Context(), "plain", VMDK, "")
	wantError(t, err, ErrRefused, `is raw, and not "vmdk"`)
}

func TestALargeBlankImageWritesNothing(t *testing.T) {
	t.Chdir(t.TempDir())
	for _, kind := range []string{"raw", "qcow2", "vhdx"} {
		qemuImg(t, "create -f "+kind+" "+kind+" 64G")
		must(t, importTo(t.Context(), kind, "", func([]byte, int64) error { return errors.New("it wrote") }))
	}
}

func TestACutImageIsRefused(t *testing.T) {
	rawDisk(t)
	for _, kind := range kinds[1:] {
		qemuImg(t, "convert -f raw -O "+kind+" disk.raw cut")
		content, err := os.ReadFile("cut")
		must(t, err)
		must(t, os.Truncate("cut", int64(len(bytes.TrimRight(content, "\x00"))-1024)&^511))
		t.Run(kind, func(t *testing.T) { wantError(t, importTo(t.Context(), "cut", "", discard), ErrRefused, "") })
	}
}

func edit(t *testing.T, name string, change func([]byte)) {
	content, err := os.ReadFile(name)
	must(t, err)
	change(content)
	must(t, os.WriteFile(name, content, 0o600))
}

func TestRefusalsComeBeforeQemuImg(t *testing.T) {
	rawDisk(t)
	for _, args := range []string{
		"qcow2 -F raw -b disk.raw backed", "qcow2 -o data_file=data split 1M", "qcow2 encrypted 1M", "qcow2 corrupt 1M", "qcow2 good 1M",
		"vmdk parent.vmdk 1M", "vmdk -F vmdk -b parent.vmdk child.vmdk", "vmdk hollow.vmdk 1M", "vmdk -o subformat=monolithicFlat flat.vmdk 1M",
		"vmdk -o subformat=twoGbMaxExtentSparse parts.vmdk 1M", "vhdx differencing 1M", "vhdx 4k 1M", "vdi vdi 1M", "raw served 1M", "raw running 1M",
	} {
		qemuImg(t, "create -f "+args)
	}
	edit(t, "encrypted", func(b []byte) { b[35] = 2 })
	edit(t, "corrupt", func(b []byte) { b[79] = 2 })
	edit(t, "hollow.vmdk", func(b []byte) { clear(b[12:20]) })
	item := func(b []byte, guid string) []byte {
		return b[bytes.Index(b, []byte("metadata"))+int(little.Uint32(b[bytes.Index(b, []byte(guid))+16:])):]
	}
	edit(t, "differencing", func(b []byte) { item(b, vhdxParameters)[4] |= 2 })
	edit(t, "4k", func(b []byte) { little.PutUint32(item(b, vhdxSectorSize), 4096) })
	for name, content := range map[string]string{"empty": "", "odd": "text", "stream": "rbd diff v1\n", "delta": "COWD"} {
		must(t, os.WriteFile(name, []byte(content), 0o600))
	}
	must(t, unix.Mkfifo("fifo", 0o600))
	for name, lock := range map[string]func(fd uintptr) error{
		"served": func(fd uintptr) error { return unix.Flock(int(fd), unix.LOCK_EX) },
		"running": func(fd uintptr) error {
			return unix.FcntlFlock(fd, unix.F_OFD_SETLK, &unix.Flock_t{Type: unix.F_RDLCK, Start: 100, Len: 2})
		},
	} {
		file, err := os.Open(name)
		must(t, err)
		defer file.Close()
		must(t, lock(file.Fd()))
	}

	t.Setenv("PATH", "")
	for name, phrase := range map[string]string{
		"backed": "backing file", "split": "data in another file", "encrypted": "is encrypted", "corrupt": "as corrupt",
		"child.vmdk": "has a parent", "hollow.vmdk": "other extents", "flat.vmdk": "other files", "parts.vmdk": "other files",
		"parts-s001.vmdk": "other extents", "delta": "to a parent", "differencing": "differencing disk", "4k": "4096 bytes", "vdi": "VDI",
		"empty": "0 bytes", "odd": "multiple of 512", "stream": "backup stream", "fifo": "neither", ".": "neither", "absent": "no such file",
		"served": "open for writing", "running": "open for writing",
	} {
		wantError(t, importTo(t.Context(), name, "", discard), ErrRefused, phrase)
	}
	wantError(t, importTo(t.Context(), "good", "", discard), ErrUnavailable, "install qemu-utils")
	wantError(t, importTo(t.Context(), "good", startHelper(t), discard), ErrUnavailable, "install qemu-utils")
	must(t, importTo(t.Context(), "flat-flat.vmdk", "", discard))
}

func TestFailuresKeepTheirCause(t *testing.T) {
	rawDisk(t)
	qemuImg(t, "convert -f raw -O qcow2 disk.raw image")
	qemuImg(t, "convert -f raw -O qcow2 disk.raw damaged")
	edit(t, "damaged", func(b []byte) { b[23] = 99 })
	for _, helper := range []string{"", startHelper(t)} {
		wantError(t, importTo(t.Context(), "damaged", helper, discard), ErrRefused, "open it: Unsupported cluster size")
		for _, name := range []string{"disk.raw", "image"} {
			wantError(t, importTo(t.Context(), name, helper, func([]byte, int64) error { return syscall.ENOSPC }), syscall.ENOSPC, "")
			ctx, cancel := context.WithCancel(t.Context())
			wantError(t, importTo(ctx, name, helper, func([]byte, int64) error { cancel(); return nil }), context.Canceled, "")
			touch := func([]byte, int64) error { return os.Chtimes(name, time.Time{}, time.Now().Add(time.Hour)) }
			wantError(t, importTo(t.Context(), name, helper, touch), ErrRefused, "changed")
		}
	}
}

// standIn puts a script in qemu-img's place, where any user can run it.
func standIn(t *testing.T, script string) {
	dir, err := os.MkdirTemp("/tmp", "convert")
	must(t, err)
	t.Cleanup(func() { must(t, os.RemoveAll(dir)) })
	must(t, errors.Join(os.WriteFile(dir+"/qemu-img", []byte("#!/bin/sh\n"+script), 0o755), os.Chmod(dir, 0o755), os.Chmod(dir+"/qemu-img", 0o755)))
	t.Setenv("PATH", dir+":"+os.Getenv("PATH"))
}

func TestQemuImgIsConfined(t *testing.T) {
	t.Chdir(t.TempDir())
	qemuImg(t, "create -f qcow2 image 1M")
	standIn(t, `echo "user $(id -u), memory $(ulimit -v), files $(ulimit -f), $(readlink /proc/self/fd/3)" >&2; exit 1`)
	user := os.Geteuid()
	if user == 0 {
		user = nobody
	}
	wantError(t, importTo(t.Context(), "image", "", discard), ErrRefused, fmt.Sprintf("user %d, memory %d, files 0, socket:", user, maxMemory>>10))

	standIn(t, "exec sleep 1000")
	defer func(was time.Duration) { patience = was }(patience)
	patience = 200 * time.Millisecond
	for _, helper := range []string{"", startHelper(t)} {
		wantError(t, importTo(t.Context(), "image", helper, discard), nil, "200ms")
	}
}

func TestTheCheckedHeaderIsTheOneDecoded(t *testing.T) {
	content := make([]byte, 2*headSize)
	s, err := newSource(bytes.NewReader(content))
	must(t, err)
	content[15] = 1
	if got, err := s.read(8, 8); err != nil || got[7] != 0 {
		t.Errorf("read %v, %v", got, err)
	}
}

func FuzzRecognise(f *testing.F) {
	for _, head := range []string{"", "QFI\xfb\x00\x00\x00\x03", "KDMV", "vhdxfile"} {
		f.Add([]byte(head), []byte("regi\x00\x00\x00\x00\x01\x00\x00\x00\x00\x00\x00\x00"+vhdxMetadata))
	}
	f.Fuzz(func(t *testing.T, head, table []byte) {
		content := make([]byte, 256<<10)
		copy(content, head)
		copy(content[192<<10:], table)
		s, err := newSource(bytes.NewReader(content))
		must(t, err)
		if _, err := s.recognise(); err != nil && !errors.As(err, new(refusal)) {
			t.Errorf("%v is not a refusal", err)
		}
	})
}
