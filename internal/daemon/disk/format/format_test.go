package format_test

import (
	"bytes"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"testing"

	"github.com/srptd/srptd/internal/daemon/disk/format"
)

func detect(t *testing.T, data []byte) *format.Container {
	t.Helper()
	container, err := format.Detect(bytes.NewReader(data), int64(len(data)))
	if err != nil {
		t.Fatal(err)
	}
	return container
}

// Each container is made by its own tool, and its refusal's command must give back the disk.
func TestContainersAreKnownAndTheAdviceWorks(t *testing.T) {
	const image = "it's an image"
	raw := bytes.Repeat([]byte("data"), 1<<18)
	convert := func(options string) string { return "qemu-img convert -O " + options + ` disk "$1"; rm disk` }
	for _, c := range []struct{ name, suffix, script string }{
		{"qcow", "", convert("qcow")},
		{"qcow2", "", convert("qcow2")},
		{"qcow2", "", convert("qcow2 -o compat=0.10")},
		{"QED", "", convert("qed")},
		{"VMDK", "", convert("vmdk")},
		{"VMDK", "", convert("vmdk -o subformat=streamOptimized")},
		{"VMDK", "", convert("vmdk -o subformat=monolithicFlat")},
		{"VHDX", "", convert("vhdx")},
		{"VHD", "", convert("vpc -o force_size=on")},
		{"VHD", "", convert("vpc -o subformat=fixed,force_size=on")},
		{"VDI", "", convert("vdi")},
		{"Parallels", "", convert("parallels")},
		{"gzip", ".gz", `mv disk "$1"; gzip "$1"`},
		{"xz", ".xz", `mv disk "$1"; xz "$1"`},
		{"Zstandard", ".zst", `mv disk "$1"; zstd --rm "$1"`},
		{"tar or OVA", ".tar", `mv disk "$1"; tar --remove-files -cf "$1.tar" "$1"`},
	} {
		t.Run(c.name, func(t *testing.T) {
			dir := t.TempDir()
			run := func(script, result string) []byte {
				command := exec.CommandContext(t.Context(), "sh", "-ec", script, "sh", image)
				command.Dir = dir
				out, err := command.CombinedOutput()
				data, readErr := os.ReadFile(filepath.Join(dir, result))
				if err != nil || readErr != nil {
					t.Fatalf("%s: %v, %v\n%s", script, err, readErr, out)
				}
				return data
			}
			if err := os.WriteFile(filepath.Join(dir, "disk"), raw, 0o600); err != nil {
				t.Fatal(err)
			}
			container := detect(t, run(c.script, image+c.suffix))
			if container == nil || container.Name != c.name {
				t.Fatalf("found %+v", container)
			}
			result := "out"
			if c.suffix != "" {
				result = image
			}
			advice := regexp.MustCompile("`(.*)`").FindStringSubmatch(container.Refusal(image+c.suffix, "out").Error())[1]
			if got := run(advice, result); !bytes.Equal(got, raw) || detect(t, got) != nil {
				t.Errorf("%s does not give the disk back", advice)
			}
		})
	}
}

func FuzzDetect(f *testing.F) {
	f.Add([]byte{})
	f.Add([]byte("conectix"))
	f.Add([]byte("LUKS\xba\xbe"))
	f.Fuzz(func(t *testing.T, data []byte) {
		detect(t, data)
		blank := make([]byte, 512)
		if found := detect(t, bytes.Join([][]byte{blank, data, blank}, nil)); found != nil {
			t.Errorf("a disk's inside made it %s", found.Name)
		}
	})
}
