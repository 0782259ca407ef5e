package guest

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
)

// buildRig returns the file of a rig, building it unless the cache has it:
// tests/rigs/NAME.c is a preload, tests/rigs/NAME/ with a Kbuild file is a
// kernel module, "siw" is the kernel's own Soft-iWARP driver, "srptd_dm" is the
// module of srptd-dkms, "zfs" is a folder with ZFS's modules and programs,
// and "released" is a folder with the srptd of the last release.
func (k *Kernel) buildRig(ctx context.Context, root, name string) (string, error) {
	source := filepath.Join(root, "tests/rigs", name)
	switch {
	case k.powerPrograms != "":
		return "", fmt.Errorf("the rig %s cannot be built for %s", name, Power)
	case name == "srptd_dm":
		return k.buildModule(ctx, name, filepath.Join(root, "packaging/dkms"))
	case name == "siw":
		return k.buildSoftIWARP(ctx)
	case name == "zfs":
		return k.buildZFS(ctx, source+".sh")
	case name == "released":
		return buildRelease(ctx, root)
	case exists(source + ".c"):
		return buildPreload(ctx, name, source+".c")
	case exists(filepath.Join(source, "Kbuild")):
		return k.buildModule(ctx, name, source)
	}
	return "", fmt.Errorf("no rig %q: want siw, srptd_dm, zfs, released, tests/rigs/%[1]s.c, or tests/rigs/%[1]s/Kbuild", name)
}

func digest(files ...string) (string, error) {
	sum := sha256.New()
	for _, file := range files {
		text, err := os.ReadFile(file)
		if err != nil {
			return "", err
		}
		sum.Write(text)
	}
	return fmt.Sprintf("%.6x", sum.Sum(nil)), nil
}

func buildPreload(ctx context.Context, name, source string) (string, error) {
	sum, err := digest(source)
	if err != nil {
		return "", err
	}
	dir, err := cached(name+"-"+sum, func(dir string) error {
		_, err := tool(ctx, dir, "gcc", "-shared", "-fPIC", "-O2", "-Wall", "-Werror", "-o", name+".so", source, "-ldl")
		return err
	})
	return filepath.Join(dir, name+".so"), err
}

func (k *Kernel) buildModule(ctx context.Context, name, source string) (string, error) {
	files, err := filepath.Glob(filepath.Join(source, "*"))
	if err != nil {
		return "", err
	}
	sum, err := digest(files...)
	if err != nil {
		return "", err
	}
	dir, err := cached(name+"-"+k.Release+"-"+sum, func(dir string) error {
		notef("building the module %s for Linux %s", name, k.Release)
		if err := os.CopyFS(dir, os.DirFS(source)); err != nil {
			return err
		}
		return k.kbuild(ctx, dir)
	})
	return filepath.Join(dir, name+".ko"), err
}

// buildSoftIWARP builds siw from the kernel's source, as Debian leaves it out.
func (k *Kernel) buildSoftIWARP(ctx context.Context) (string, error) {
	if shipped, err := k.moduleFiles([]string{"siw"}); err != nil {
		return "", err
	} else if len(shipped) > 0 {
		return shipped[len(shipped)-1], nil
	}
	dir, err := cached("siw-"+k.Release, func(dir string) error {
		source := "linux-source-" + strings.Join(strings.Split(k.Release, ".")[:2], ".")
		notef("building siw from %s", source)
		packages := filepath.Join(dir, "packages")
		if err := k.unpackSource(ctx, packages, source); err != nil {
			return err
		}
		_, err := tool(ctx, dir, "tar", "-xf", packages+"/usr/src/"+source+".tar.xz", "--strip-components=5",
			source+"/drivers/infiniband/sw/siw")
		if err != nil {
			return err
		}
		if err := os.RemoveAll(packages); err != nil {
			return err
		}
		return k.kbuild(ctx, dir, "CONFIG_RDMA_SIW=m")
	})
	return filepath.Join(dir, "siw.ko"), err
}

func (k *Kernel) buildZFS(ctx context.Context, script string) (string, error) {
	dir, err := cached("zfs-"+k.Release, func(dir string) error {
		notef("building ZFS for Linux %s (once; it takes some minutes)", k.Release)
		_, err := tool(ctx, dir, script, k.headers())
		return err
	})
	if err != nil {
		return "", err
	}
	// A rig is found by the name of its file.
	link := filepath.Join(dir, "zfs")
	if err := os.Symlink(".", link); err != nil && !errors.Is(err, fs.ErrExist) {
		return "", err
	}
	return link, nil
}

// unpackSource takes a package from the archive that the kernel came from.
func (k *Kernel) unpackSource(ctx context.Context, dir, pkg string) error {
	if err := os.Mkdir(dir, 0o755); err != nil {
		return err
	}
	if k.Toolchain != "" {
		return debianRoot(ctx, dir, AMD64, backportsSuites, pkg)
	}
	return unpack(ctx, dir, pkg)
}

func (k *Kernel) kbuild(ctx context.Context, dir string, variables ...string) error {
	if k.Toolchain != "" {
		return k.kbuildInToolchain(ctx, dir, variables)
	}
	_, err := tool(ctx, dir, "make", append([]string{"-j2", "-C", k.headers(), "M=" + dir, "modules"}, variables...)...)
	return err
}
