//go:build guest

package packaging

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/srptd/srptd/tests/guest"
)

// These tests run on the host, as root, and use the last commit.

const module = "github.com/srptd/srptd"

func scratch(t *testing.T) string {
	t.Helper()
	dir, err := guest.ScratchDir()
	must(t, err)
	t.Cleanup(func() { must(t, os.RemoveAll(dir)) })
	return dir
}

func only(t *testing.T, pattern string) string {
	t.Helper()
	files, err := filepath.Glob(pattern)
	if len(files) != 1 {
		t.Fatalf("%s matches %v (%v)", pattern, files, err)
	}
	return files[0]
}

// freshRoot copies a minimal system of this machine's release, which is made once.
func freshRoot(t *testing.T) string {
	t.Helper()
	cache, err := os.UserCacheDir()
	must(t, err)
	release := run(t, "sh", "-c", ". /etc/os-release; echo $VERSION_CODENAME")
	pristine := filepath.Join(cache, "srptd", "roots", release)
	if _, err := os.Stat(pristine + ".done"); err != nil {
		must(t, os.RemoveAll(pristine))
		must(t, os.MkdirAll(pristine, 0o755))
		run(t, "debootstrap", "--variant=minbase", "--include=systemd,kmod", release, pristine)
		must(t, os.WriteFile(pristine+".done", nil, 0o644))
	}
	root := filepath.Join(scratch(t), "root")
	run(t, "cp", "-a", pristine, root)
	run(t, "cp", "/etc/resolv.conf", "/etc/hosts", root+"/etc")
	return root
}

func TestPackagesFromAClone(t *testing.T) {
	if os.Getuid() != 0 {
		t.Fatal("debootstrap and chroot need root")
	}
	clone := filepath.Join(t.TempDir(), "clone")
	run(t, "git", "clone", "--quiet", source, clone)
	build := func(tag, version string) (deb, rpm string) {
		run(t, "git", "-C", clone, "tag", tag)
		run(t, "make", "-C", clone, "package")
		run(t, "git", "-C", clone, "tag", "--delete", tag)
		return only(t, clone+"/dist/srptd_"+version+"-1_*.deb"), only(t, clone+"/dist/srptd-"+version+"-1.*.rpm")
	}
	run(t, "sh", "-c", `cd "$0" && git tag | xargs git tag --delete`, clone)
	oldDeb, oldRPM := build("v1.0.0-rc1", "1.0.0~rc1")
	// The next release has another default configuration, which must not replace the operator's.
	run(t, "sh", "-c", `echo "# A new setting." >>"$0"`, clone+"/packaging/srptd.toml")
	newDeb, newRPM := build("v1.0.0", "1.0.0")

	t.Run("rpm", func(t *testing.T) { checkRPM(t, oldRPM, newRPM) })
	t.Run("deb", func(t *testing.T) { checkDeb(t, oldDeb, newDeb) })
}

// checkRPM installs without dependencies or scripts, as there is no RPM system to run them in.
func checkRPM(t *testing.T, older, newer string) {
	root := t.TempDir()
	rpm := func(args ...string) string { return run(t, "rpm", append([]string{"--root", root}, args...)...) }
	contains(t, rpm("-K", older), "digests OK")
	contains(t, rpm("-qp", "--requires", older), "libibverbs.so.1()(64bit)", "libc.so.6(GLIBC_2.")
	contains(t, rpm("-qp", "--suggests", older), "lvm2", "qemu-img")
	contains(t, rpm("-qp", "--list", older), "/srptd-pool-helper.socket", "/srptd-convert@.service", "/12-srptd-pools.rules")
	contains(t, rpm("-qp", "--scripts", older), "preuninstall", "daemon-reload")
	rpm("--install", "--force-debian", "--nodeps", "--noscripts", older)
	contains(t, run(t, root+"/usr/bin/srptd", "version"), "srptd 1.0.0~rc1 ")

	const mine = "log_level = \"debug\"\n"
	config := root + "/etc/srptd/srptd.toml"
	must(t, os.WriteFile(config, []byte(mine), 0o644))
	rpm("--upgrade", "--force-debian", "--nodeps", "--noscripts", newer)
	contains(t, run(t, root+"/usr/bin/srptd", "version"), "srptd 1.0.0 ")
	if now := read(t, config); now != mine {
		t.Errorf("the upgrade made the configuration\n%s", now)
	}
}

func checkDeb(t *testing.T, older, newer string) {
	root := freshRoot(t)
	run(t, "cp", older, root+"/older.deb")
	run(t, "cp", newer, root+"/newer.deb")
	inside := func(script string) string {
		return run(t, "chroot", root, "env", "-u", "TMPDIR", "LC_ALL=C", "DEBIAN_FRONTEND=noninteractive", "bash", "-ec", script)
	}
	inside("apt-get update; apt-get install -y --no-install-recommends /older.deb")
	contains(t, inside("srptd version; srptd check"), "srptd 1.0.0~rc1 ", "OK")
	contains(t, inside("zcat /usr/share/man/man8/srptd.8.gz"), ".SS srptd serve")
	contains(t, inside(". /usr/share/bash-completion/completions/srptd; complete -p srptd"), "__start_srptd")
	contains(t, inside("cat /usr/share/zsh/vendor-completions/_srptd /usr/share/fish/vendor_completions.d/srptd.fish"), "#compdef srptd", "complete -c srptd")
	if out := run(t, "systemd-analyze", "verify", "--man=no", "--root", root, "srptd.service", "srptd-connect.service",
		"srptd-pool-helper.socket", "srptd-pool-helper.service", "srptd-convert.socket", "srptd-convert@.service"); out != "" {
		t.Errorf("systemd-analyze verify says:\n%s", out)
	}

	// The suggested packages are all that pools and images need. udev runs only while the pool is in use.
	inside("systemctl mask systemd-udevd.service systemd-udevd-control.socket systemd-udevd-kernel.socket systemd-udev-trigger.service")
	inside("apt-get install -y --no-install-recommends udev $(dpkg-query --show --showformat '${Suggests}' srptd | tr -d ,)")

	runner := exec.CommandContext(t.Context(), "go", "run", "../cmd/guest", "-cpus", "1", "-srptd", "none", "-timeout", "30m", "-v", "-env", "INSTALLED_ROOT="+root, "./booted")
	runner.Stdout, runner.Stderr = t.Output(), t.Output()
	must(t, runner.Run())
}

// TestGoInstall offers the commit to the go command as a released module.
func TestGoInstall(t *testing.T) {
	const version = "v0.0.1"
	proxy, bin := t.TempDir(), t.TempDir()
	at := filepath.Join(proxy, module, "@v")
	must(t, os.MkdirAll(at, 0o755))
	run(t, "git", "-C", source, "archive", "--prefix", module+"@"+version+"/", "--output", at+"/"+version+".zip", "HEAD")
	for name, text := range map[string]string{
		"list": version, version + ".info": `{"Version":"` + version + `"}`, version + ".mod": run(t, "git", "show", "HEAD:go.mod") + "\n",
	} {
		must(t, os.WriteFile(filepath.Join(at, name), []byte(text), 0o644))
	}
	run(t, "go", "mod", "download")
	proxies := []string{"file://" + proxy, "file://" + run(t, "go", "env", "GOMODCACHE") + "/cache/download"}
	run(t, "env", "GOPROXY="+strings.Join(proxies, ","), "GONOSUMDB=*", "GOMODCACHE="+t.TempDir(), "GOBIN="+bin, "GOTOOLCHAIN=local",
		filepath.Join(run(t, "go", "env", "GOROOT"), "bin", "go"), "install", "-trimpath", "-modcacherw", module+"/cmd/srptd@"+version)
	contains(t, run(t, bin+"/srptd", "version"), "srptd "+version+" ")
}
