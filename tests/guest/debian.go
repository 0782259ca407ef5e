package guest

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"strings"
)

// debianRoot unpacks packages of Debian's suites, and all that they depend on,
// into root. The last suite is preferred. It reads the archive through an apt
// state of its own, so the machine's sources and packages stay as they are, and
// it runs no package's scripts.
func debianRoot(ctx context.Context, root string, arch Arch, suites []string, packages ...string) error {
	state := filepath.Join(root, "apt")
	for _, dir := range []string{"apt/lists/partial", "apt/archives/partial", "usr/bin", "usr/sbin", "usr/lib", "usr/lib64", "tmp"} {
		if err := os.MkdirAll(filepath.Join(root, dir), 0o755); err != nil {
			return err
		}
	}
	for _, merged := range []string{"bin", "sbin", "lib", "lib64"} {
		if err := os.Symlink("usr/"+merged, filepath.Join(root, merged)); err != nil {
			return err
		}
	}
	sources := "Types: deb\nURIs: http://deb.debian.org/debian\nComponents: main\nTargets: Packages\n" +
		"Signed-By: /usr/share/keyrings/debian-archive-keyring.gpg\nSuites: " + strings.Join(suites, " ") + "\n"
	for name, text := range map[string]string{"debian.sources": sources, "status": ""} {
		if err := os.WriteFile(filepath.Join(state, name), []byte(text), 0o644); err != nil {
			return err
		}
	}
	var options []string
	for _, option := range []string{
		"Dir::Etc::SourceList=/dev/null", "Dir::Etc::SourceParts=" + state, "Dir::State=" + state,
		"Dir::State::status=" + state + "/status", "Dir::Cache=" + state, "APT::Default-Release=" + suites[len(suites)-1],
		"APT::Architecture=" + string(arch), "APT::Architectures=" + string(arch),
	} {
		options = append(options, "-o", option)
	}
	download := append([]string{"install", "--download-only", "--no-install-recommends", "--yes"}, packages...)
	for _, command := range [][]string{{"update", "--error-on=any"}, download} {
		if _, err := tool(ctx, "", "apt-get", append(command, options...)...); err != nil {
			return err
		}
	}
	// dpkg-deb -x would replace the links made above with folders.
	const extract = `for deb in apt/archives/*.deb; do dpkg-deb --fsys-tarfile "$deb" | tar -x --keep-directory-symlink; done`
	if _, err := tool(ctx, root, "bash", "-e", "-o", "pipefail", "-c", extract); err != nil {
		return err
	}
	return os.RemoveAll(state)
}

// Arch is a kind of processor, by Debian's name for it.
type Arch string

// The processors.
const (
	AMD64   Arch = "amd64"
	ARM64   Arch = "arm64"
	PPC64EL Arch = "ppc64el"
)

// foreign describes the processors that programs can be cross-compiled for.
var foreign = map[Arch]struct {
	goarch, compiler, emulator string
	programs                   string // the packages that its tests run, besides srptd's libraries
}{
	ARM64: {"arm64", "aarch64-linux-gnu-gcc", "qemu-aarch64", ""},
	PPC64EL: {"ppc64le", "powerpc64le-linux-gnu-gcc", "qemu-ppc64le",
		"bash coreutils kmod iproute2 util-linux mount e2fsprogs fio sg3-utils"},
}

// root returns a folder with Debian 12's libraries and programs for a foreign processor.
func (a Arch) root(ctx context.Context) (string, error) {
	machine, ok := foreign[a]
	if !ok {
		return "", fmt.Errorf("cannot cross-compile for %q: want %s or %s", a, ARM64, PPC64EL)
	}
	return cached("root-"+string(a), func(dir string) error {
		notef("unpacking Debian 12 for %s into %s (once)", a, dir)
		const libraries = "libc6-dev libibverbs-dev librdmacm-dev libibumad-dev ibverbs-providers "
		return debianRoot(ctx, dir, a, []string{"bookworm"}, strings.Fields(libraries+machine.programs)...)
	})
}

// CrossCompile sets this process's environment so that the go command builds for
// a foreign processor. $EMULATOR then names the program that runs the result.
func CrossCompile(ctx context.Context, arch Arch) error {
	root, err := arch.root(ctx)
	if err != nil {
		return err
	}
	machine := foreign[arch]
	for name, value := range map[string]string{
		"GOARCH": machine.goarch, "CGO_ENABLED": "1", "CC": machine.compiler + " --sysroot=" + root,
		"EMULATOR": machine.emulator, "QEMU_LD_PREFIX": root,
	} {
		if err := os.Setenv(name, value); err != nil {
			return err
		}
	}
	return nil
}
