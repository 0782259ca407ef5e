//go:build rbd

// Package cephlab runs a Ceph cluster of one monitor and one OSD, on loopback and
// in memory. Every daemon and client is given the cluster's own configuration file.
package cephlab

/*
#cgo LDFLAGS: -lrados
#include <stdlib.h>
#include <rados/librados.h>

// command sends the monitors a command in JSON, as the administrator. The ceph
// program would take seconds to start.
static int command(const char *config, const char *json) {
	rados_t cluster;
	int rc = rados_create(&cluster, "admin");
	if (rc < 0)
		return rc;
	if ((rc = rados_conf_read_file(cluster, config)) == 0 && (rc = rados_connect(cluster)) == 0)
		rc = rados_mon_command(cluster, &json, 1, NULL, 0, NULL, NULL, NULL, NULL);
	rados_shutdown(cluster);
	return rc;
}
*/
import "C"

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"
	"unsafe"
)

// Pool holds the images, and User may use it with the rights that the manual asks for.
const (
	Pool = "disks"
	User = "srptd"
)

const (
	fsid    = "5e1f0c3a-7a55-4d2b-9c41-0d6b1e2f3a4b"
	osdUUID = "9b7d2e64-1c08-4f5e-8a37-6c5d4e3f2a1b"
	// Key is that of every user.
	Key = "AQAAAAAAAAAAABAAc3JwdGQgdGVzdCBrZXkhIQ=="
)

const configText = `[global]
fsid = ` + fsid + `
mon_host = v2:$MON
public_addr = 127.0.0.1
cluster_addr = 127.0.0.1
ms_bind_msgr1 = false
keyring = $DIR/keyring
run_dir = $DIR
crash_dir = $DIR
admin_socket =
log_file = /dev/null
mon_cluster_log_file = /dev/null
mon_data = $DIR/mon
mon_data_avail_crit = 0
mon_data_avail_warn = 0
mon_warn_on_pool_no_redundancy = false
auth_allow_insecure_global_id_reclaim = false
paxos_propose_interval = 0.05
objecter_tick_interval = 1
osd_data = $DIR/osd
osd_objectstore = memstore
memstore_device_bytes = 8G
osd_pool_default_size = 1
osd_pool_default_pg_num = 8
# A placement group on one OSD never serves again if its read lease runs out while a test stops the OSD.
osd_pool_default_read_lease_ratio = 100
osd_op_num_shards = 2
osd_op_num_threads_per_shard = 1
crush_location = root=default host=lab
debug_ms = 0/0
debug_osd = 0/0
`

const keyringText = `[mon.]
key = ` + Key + `
caps mon = "allow *"
[client.admin]
key = ` + Key + `
caps mon = "allow *"
caps osd = "allow *"
[osd.0]
key = ` + Key + `
caps mon = "allow profile osd"
caps osd = "allow *"
[client.` + User + `]
key = ` + Key + `
caps mon = "profile rbd"
caps osd = "profile rbd pool=` + Pool + `"
`

// Cluster is a running cluster.
type Cluster struct {
	// Config is the path of its configuration file, which names its keyring.
	Config   string
	Mon, OSD *exec.Cmd

	dir   string
	names atomic.Int32 // makes each new name unique
}

// New returns a cluster that ends with the test.
func New(t testing.TB) *Cluster {
	t.Helper()
	c, err := Start()
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		log, _ := os.ReadFile(filepath.Join(c.dir, "log"))
		c.Stop()
		if t.Failed() {
			t.Logf("the monitor: %v; the OSD: %v; they printed:\n%s", c.Mon.ProcessState, c.OSD.ProcessState, log)
		}
	})
	return c
}

// Start returns a cluster with Pool. The caller must Stop it.
func Start() (*Cluster, error) {
	dir, err := os.MkdirTemp("", "ceph")
	if err != nil {
		return nil, err
	}
	c := &Cluster{Config: filepath.Join(dir, "ceph.conf"), dir: dir}
	if err := c.start(); err != nil {
		log, _ := os.ReadFile(filepath.Join(dir, "log"))
		c.Stop()
		return nil, fmt.Errorf("starting Ceph (scripts/deps.sh cluster installs it): %w\n%s", err, log)
	}
	return c, nil
}

func (c *Cluster) start() error {
	listener, err := new(net.ListenConfig).Listen(context.Background(), "tcp", "127.0.0.1:0")
	if err != nil {
		return err
	}
	mon, monmap, keyring := listener.Addr().String(), filepath.Join(c.dir, "monmap"), filepath.Join(c.dir, "keyring")
	if err := errors.Join(
		listener.Close(),
		os.WriteFile(c.Config, []byte(strings.NewReplacer("$DIR", c.dir, "$MON", mon).Replace(configText)), 0o600),
		os.WriteFile(keyring, []byte(keyringText), 0o600),
		os.Mkdir(filepath.Join(c.dir, "osd"), 0o700),
	); err != nil {
		return err
	}
	for _, step := range []func() error{
		c.step("monmaptool", "--create", "--fsid", fsid, "--addv", "a", "[v2:"+mon+"]", monmap),
		c.step("ceph-mon", "-i", "a", "--mkfs", "--monmap", monmap, "--keyring", keyring),
		func() (err error) { c.Mon, err = c.daemon("ceph-mon", "-i", "a"); return err },
		c.step("ceph-osd", "-i", "0", "--mkfs", "--osd-uuid", osdUUID, "--no-mon-config"),
		func() error { return c.Command(`{"prefix":"osd create","uuid":"` + osdUUID + `"}`) },
		func() (err error) { c.OSD, err = c.daemon("ceph-osd", "-i", "0"); return err },
		func() error { return c.Command(`{"prefix":"osd pool create","pool":"` + Pool + `"}`) },
		c.step("rbd", "pool", "init", Pool),
	} {
		if err := step(); err != nil {
			return err
		}
	}
	return nil
}

func (c *Cluster) step(name string, args ...string) func() error {
	return func() error {
		_, err := c.run(name, args...)
		return err
	}
}

func (c *Cluster) program(ctx context.Context, name string, args ...string) *exec.Cmd {
	cmd := exec.CommandContext(ctx, name, append([]string{"--conf", c.Config}, args...)...)
	cmd.Env, cmd.SysProcAttr = []string{"PATH=" + os.Getenv("PATH")}, &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	return cmd
}

func (c *Cluster) run(name string, args ...string) (string, error) {
	ctx, cancel := context.WithTimeout(context.Background(), 4*time.Minute)
	defer cancel()
	out, err := c.program(ctx, name, args...).CombinedOutput()
	if err != nil {
		err = fmt.Errorf("%s %s: %w\n%s", name, strings.Join(args, " "), err, out)
	}
	return string(out), err
}

func (c *Cluster) daemon(name string, args ...string) (*exec.Cmd, error) {
	log, err := os.OpenFile(filepath.Join(c.dir, "log"), os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
	if err != nil {
		return nil, err
	}
	defer log.Close()
	cmd := c.program(context.Background(), name, append(args, "-f")...)
	cmd.Stdout, cmd.Stderr = log, log
	return cmd, cmd.Start()
}

// Command sends the monitor a command in JSON.
func (c *Cluster) Command(json string) error {
	config, text := C.CString(c.Config), C.CString(json)
	defer C.free(unsafe.Pointer(config))
	defer C.free(unsafe.Pointer(text))
	if rc := C.command(config, text); rc < 0 {
		return fmt.Errorf("%s: %w", json, syscall.Errno(-rc))
	}
	return nil
}

// Stop ends the daemons and removes their files.
func (c *Cluster) Stop() {
	for _, daemon := range []*exec.Cmd{c.OSD, c.Mon} {
		if daemon != nil && daemon.Process != nil {
			_ = daemon.Process.Kill() // It may have ended already.
			_ = daemon.Wait()
		}
	}
	_ = os.RemoveAll(c.dir)
}

// RBD runs the rbd program and returns its output.
func (c *Cluster) RBD(t testing.TB, args ...string) string {
	t.Helper()
	out, err := c.run("rbd", args...)
	if err != nil {
		t.Fatal(err)
	}
	return out
}

// Export returns the contents of an image or snapshot. It goes through a file, since rbd fails when a pipe is full.
func (c *Cluster) Export(t testing.TB, spec string) []byte {
	t.Helper()
	file := filepath.Join(t.TempDir(), "export")
	c.RBD(t, "export", spec, file)
	data, err := os.ReadFile(file)
	if err != nil {
		t.Fatal(err)
	}
	return data
}

// StartRBD starts the rbd program. The caller must wait for it.
func (c *Cluster) StartRBD(t testing.TB, output io.Writer, args ...string) *exec.Cmd {
	t.Helper()
	cmd := c.program(t.Context(), "rbd", args...)
	cmd.Stdout, cmd.Stderr = output, output
	if err := cmd.Start(); err != nil {
		t.Fatal(err)
	}
	return cmd
}

// Shell runs a command line as an administrator of the cluster would, and returns its output.
func (c *Cluster) Shell(t testing.TB, line string) string {
	t.Helper()
	cmd := exec.CommandContext(t.Context(), "bash", "-e", "-o", "pipefail", "-c", line)
	cmd.Dir, cmd.Env = t.TempDir(), []string{"PATH=" + os.Getenv("PATH"), "CEPH_CONF=" + c.Config}
	out, err := cmd.CombinedOutput()
	if err != nil {
		t.Fatalf("%s: %v\n%s", line, err, out)
	}
	return string(out)
}

// NewPool makes a pool that User may not use, and returns its name.
func (c *Cluster) NewPool(t testing.TB) string {
	t.Helper()
	name := fmt.Sprint("pool", c.names.Add(1))
	if err := c.Command(`{"prefix":"osd pool create","pool":"` + name + `","pg_num":1}`); err != nil {
		t.Fatal(err)
	}
	return name
}

// Image makes an image that gateways can share, and returns its name within Pool.
func (c *Cluster) Image(t testing.TB, size int64, args ...string) string {
	t.Helper()
	name := fmt.Sprint("image", c.names.Add(1))
	c.RBD(t, append([]string{"create", Pool + "/" + name, "--size", fmt.Sprint(size, "B"), "--image-feature", "layering"}, args...)...)
	return name
}

// ID returns the ID of an image in Pool.
func (c *Cluster) ID(t testing.TB, image string) string {
	t.Helper()
	var info struct{ ID string }
	if err := json.Unmarshal([]byte(c.RBD(t, "info", "--format", "json", Pool+"/"+image)), &info); err != nil {
		t.Fatal(err)
	}
	return info.ID
}

// ConfigWith returns the path of a copy of the configuration with more lines.
func (c *Cluster) ConfigWith(t testing.TB, lines string) string {
	t.Helper()
	text, err := os.ReadFile(c.Config)
	path := filepath.Join(c.dir, fmt.Sprint("client", c.names.Add(1), ".conf"))
	if err := errors.Join(err, os.WriteFile(path, fmt.Appendf(text, "[client]\n%s\n", lines), 0o600)); err != nil {
		t.Fatal(err)
	}
	return path
}
