package guest

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
)

// Kernels that come from Debian's archive, whatever the machine runs.
const (
	// Backports is the newest kernel of trixie-backports.
	Backports Series = "7.x"
	// Power is Debian 12's kernel for ppc64el, which has pages of 64 KiB.
	// Its guests need CrossCompile, and have no rigs.
	Power Series = "ppc64el"
)

var backportsSuites = []string{"trixie", "trixie-backports"}

// fetchBackports also unpacks the compiler that built the kernel, and the C
// library that its build tools need, since both are newer than Debian 12's.
func fetchBackports(ctx context.Context) (*Kernel, error) {
	dir, err := cached("linux-"+string(Backports), func(dir string) error {
		notef("unpacking the kernel of trixie-backports and its compiler into %s (once; they are not installed)", dir)
		err := debianRoot(ctx, dir, AMD64, backportsSuites,
			"linux-image-amd64", "linux-headers-amd64",
			"binutils", "make", "mawk", "dash", "coreutils", "sed", "grep", "findutils", "diffutils")
		if err != nil {
			return err
		}
		if err := os.Symlink("mawk", filepath.Join(dir, "usr/bin/awk")); err != nil { // as its package's script would
			return err
		}
		k, err := unpackedKernel(dir)
		if err != nil {
			return err
		}
		if err := k.expandImage(ctx, filepath.Join(k.moduleTree(), "vmlinuz")); err != nil {
			return err
		}
		if err := k.expandModules(ctx); err != nil {
			return err
		}
		return k.skipBTF()
	})
	if err != nil {
		return nil, err
	}
	k, err := unpackedKernel(dir)
	if err == nil {
		k.Toolchain = dir
	}
	return k, err
}

func fetchPower(ctx context.Context) (*Kernel, error) {
	programs, err := PPC64EL.root(ctx)
	if err != nil {
		return nil, err
	}
	dir, err := cached("linux-"+string(Power), func(dir string) error {
		notef("unpacking a kernel for %s into %s (once)", PPC64EL, dir)
		if err := debianRoot(ctx, dir, PPC64EL, []string{"bookworm"}, "linux-image-powerpc64le"); err != nil {
			return err
		}
		k, err := unpackedKernel(dir)
		if err != nil {
			return err
		}
		if err := os.Symlink("boot/vmlinux-"+k.Release, k.image()); err != nil {
			return err
		}
		return k.expandModules(ctx)
	})
	if err != nil {
		return nil, err
	}
	k, err := unpackedKernel(dir)
	if err == nil {
		k.powerPrograms = programs
	}
	return k, err
}

// unpackedKernel returns the one kernel in dir.
func unpackedKernel(dir string) (*Kernel, error) {
	trees, err := os.ReadDir(filepath.Join(dir, "lib/modules"))
	if err != nil {
		return nil, err
	}
	if len(trees) != 1 {
		return nil, fmt.Errorf("%s has %d kernels, want one", dir, len(trees))
	}
	return &Kernel{Release: trees[0].Name(), dir: dir}, nil
}

// kbuildInToolchain builds the module in dir with the kernel's Toolchain as the root.
func (k *Kernel) kbuildInToolchain(ctx context.Context, dir string, variables []string) error {
	const script = `root=$0 headers=$1; shift
mount --bind . "$root/tmp"
for dir in dev proc; do mkdir -p "$root/$dir"; mount --rbind /$dir "$root/$dir"; done
PATH=` + searchPath + ` TMPDIR=/tmp chroot "$root" make -C "$headers" M=/tmp modules "$@"`
	args := []string{"--map-root-user", "--mount", "sh", "-ec", script, k.Toolchain, "/usr/src/linux-headers-" + k.Release}
	_, err := tool(ctx, dir, "unshare", append(args, variables...)...)
	return err
}
