package guest

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
)

// Series is a kernel's major and minor version, such as "6.12".
type Series string

// The series that the suites run on.
const (
	OldSeries Series = "6.1"
	NewSeries Series = "6.12"
)

func (s Series) has(release string) bool { return strings.HasPrefix(release, string(s)+".") }

// Kernel is a distribution kernel, unpacked in the cache.
type Kernel struct {
	Release string
	// Toolchain is a root with the programs that build its modules. It is empty if the host's do.
	Toolchain string

	dir           string
	powerPrograms string // the root of a ppc64el guest; empty for x86-64
}

func (k *Kernel) image() string      { return filepath.Join(k.dir, "kernel") }
func (k *Kernel) moduleTree() string { return filepath.Join(k.dir, "lib/modules", k.Release) }
func (k *Kernel) headers() string    { return filepath.Join(k.dir, "usr/src/linux-headers-"+k.Release) }

var seriesSyntax = regexp.MustCompile(`^\d+\.\d+$`)

// FetchKernel returns a kernel of the series, downloading it on first use.
// Where apt lacks OldSeries or NewSeries it takes another and says so.
func FetchKernel(ctx context.Context, series Series) (*Kernel, error) {
	switch {
	case series == Backports:
		return fetchBackports(ctx)
	case series == Power:
		return fetchPower(ctx)
	case !seriesSyntax.MatchString(string(series)):
		return nil, fmt.Errorf("kernel %q: want a series such as %s, or %s or %s", series, NewSeries, Backports, Power)
	}
	dir, err := cached("linux-"+string(series), func(dir string) error {
		release, err := chooseRelease(series, offeredReleases(ctx, series))
		if err != nil {
			return err
		}
		notef("unpacking Linux %s into %s (once; it is not installed)", release, dir)
		return (&Kernel{Release: release, dir: dir}).prepare(ctx)
	})
	if err != nil {
		return nil, err
	}
	release, err := os.ReadFile(filepath.Join(dir, "release"))
	if err != nil {
		return nil, err
	}
	if !series.has(string(release)) {
		notef("apt offers no Linux %s here; using %s in its place", series, release)
	}
	return &Kernel{Release: string(release), dir: dir}, nil
}

func (k *Kernel) prepare(ctx context.Context) error {
	if err := unpack(ctx, k.dir, kernelPackages(ctx, k.Release)...); err != nil {
		return err
	}
	if !exists(k.moduleTree()) { // a release with merged /usr
		if err := os.Symlink("usr/lib", filepath.Join(k.dir, "lib")); err != nil {
			return err
		}
	}
	return errors.Join(
		k.expandImage(ctx, filepath.Join(k.dir, "boot/vmlinuz-"+k.Release)),
		k.expandModules(ctx),
		k.relocateHeaders(),
		os.WriteFile(filepath.Join(k.dir, "release"), []byte(k.Release), 0o644),
	)
}

// expandImage takes the ELF kernel out of the bzImage. QEMU starts it by its
// PVH entry, which saves seconds of emulated decompression at every boot.
func (k *Kernel) expandImage(ctx context.Context, bzImage string) error {
	image, err := os.ReadFile(bzImage)
	if err != nil {
		return err
	}
	// The x86 boot protocol: setup_sects, payload_offset and payload_length.
	// The payload's last four bytes are its expanded size.
	start := (int(image[0x1f1])+1)*512 + int(binary.LittleEndian.Uint32(image[0x248:]))
	payload := image[start:][:binary.LittleEndian.Uint32(image[0x24c:])-4]
	for magic, suffix := range map[string]string{"\xfd7zXZ": ".xz", "\x28\xb5\x2f\xfd": ".zst"} {
		if bytes.HasPrefix(payload, []byte(magic)) {
			if err := os.WriteFile(k.image()+suffix, payload, 0o644); err != nil {
				return err
			}
			return expand(ctx, []string{k.image() + suffix})
		}
	}
	return os.WriteFile(k.image(), image, 0o644)
}

// usedModules matches the modules worth expanding ahead of time. The rest
// stay compressed, and load more slowly.
var usedModules = regexp.MustCompile(`/kernel/(arch|block|crypto|lib|net/(9p|core|ipv[46]|sched)|` +
	`fs/(9p|configfs|ext4|fscache|jbd2|netfs|overlayfs|xfs)|` +
	`drivers/(block|infiniband/(core|sw|ulp)|md|target|virtio))/|/kernel/(fs|drivers/(char|net|scsi))/[^/]+$`)

func (k *Kernel) expandModules(ctx context.Context) error {
	var files []string
	err := filepath.WalkDir(k.moduleTree(), func(path string, _ fs.DirEntry, err error) error {
		if usedModules.MatchString(path) {
			files = append(files, path)
		}
		return err
	})
	if err != nil {
		return err
	}
	if err := expand(ctx, files); err != nil {
		return err
	}
	_, err = tool(ctx, "", "depmod", "-b", k.dir, k.Release)
	return err
}

// expand replaces those of the files that are compressed by their contents.
func expand(ctx context.Context, files []string) error {
	for suffix, command := range map[string][]string{".xz": {"xz", "-d"}, ".zst": {"zstd", "-dq", "--rm"}} {
		chosen := slices.DeleteFunc(slices.Clone(files), func(f string) bool { return !strings.HasSuffix(f, suffix) })
		if len(chosen) == 0 {
			continue
		}
		if _, err := tool(ctx, "", command[0], append(command[1:], chosen...)...); err != nil {
			return err
		}
	}
	return nil
}

// relocateHeaders lets the headers build modules from inside the cache.
func (k *Kernel) relocateHeaders() error {
	makefile := filepath.Join(k.headers(), "Makefile")
	text, err := os.ReadFile(makefile)
	if err != nil {
		return err
	}
	text = bytes.ReplaceAll(text, []byte(" /usr/src/"), []byte(" "+k.dir+"/usr/src/"))
	return errors.Join(os.WriteFile(makefile, text, 0o644), k.skipBTF())
}

// skipBTF lets modules build without pahole.
func (k *Kernel) skipBTF() error { return os.RemoveAll(filepath.Join(k.headers(), "vmlinux")) }

// moduleFiles resolves module names to files in load order. A name that is
// built in, or that this kernel does not have, yields nothing.
func (k *Kernel) moduleFiles(names []string) ([]string, error) {
	text, err := os.ReadFile(filepath.Join(k.moduleTree(), "modules.dep"))
	if err != nil {
		return nil, err
	}
	needs := map[string][]string{}
	for line := range strings.Lines(string(text)) {
		files := strings.Fields(strings.Replace(line, ":", "", 1))
		name, _, _ := strings.Cut(filepath.Base(files[0]), ".")
		slices.Reverse(files)
		needs[strings.ReplaceAll(name, "-", "_")] = files
	}
	var ordered []string
	for _, name := range names {
		for _, file := range needs[name] {
			if path := filepath.Join(k.moduleTree(), file); !slices.Contains(ordered, path) {
				ordered = append(ordered, path)
			}
		}
	}
	return ordered, nil
}
