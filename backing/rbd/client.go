//go:build rbd

package rbd

// #cgo LDFLAGS: -lrbd -lrados
// #include "glue.h"
import "C"

import (
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"os"
	"slices"
	"strings"
	"syscall"
	"time"
	"unsafe"
)

// Options name an image and the way to its cluster.
type Options struct {
	// Config is Ceph's configuration file, which must set mon_host. No other is read.
	Config string
	// User is the Ceph user, without "client.". It is "admin" by default.
	User string
	// Keyring, if set, replaces the one that Ceph would look for.
	Keyring                string
	Pool, Namespace, Image string
	ReadOnly               bool
	// MaxHold, unless 0, is how long a change may wait while a snapshot is taken.
	// Then it fails, unsent, with an error that matches syscall.EAGAIN.
	MaxHold time.Duration
}

// spec names the image as the rbd command does.
func (o Options) spec() string { return o.poolSpec() + "/" + o.Image }

func (o Options) poolSpec() string {
	if o.Namespace == "" {
		return o.Pool
	}
	return o.Pool + "/" + o.Namespace
}

// essential are the settings on which the data's safety rests. They override the
// configuration file, and an image that overrides them in turn is refused.
var essential = map[string]string{
	"rbd_cache":                        "false",
	"rbd_read_from_replica_policy":     "default",
	"rbd_non_blocking_aio":             "true",
	"rbd_discard_on_zeroed_write_same": "false",
}

// imposed are the other settings that override the configuration file.
var imposed = map[string]string{
	"rados_osd_op_timeout": "0", // a write that timed out could still land
	"rados_mon_op_timeout": "15",
	"client_mount_timeout": "15",
	"rbd_io_scheduler":     "none",
	"log_to_stderr":        "false",
	"err_to_stderr":        "false",
}

// text gives C a string for the length of one call.
func text(s string) *C.char { return bytesOf(append([]byte(s), 0)) }

func bytesOf(b []byte) *C.char { return (*C.char)(unsafe.Pointer(unsafe.SliceData(b))) }

// errorOf turns Ceph's result into an error.
func errorOf(result C.int) error {
	if result < 0 {
		return syscall.Errno(-result)
	}
	return nil
}

// client is a connection to one pool.
type client struct {
	cluster C.rados_t
	io      C.rados_ioctx_t
}

func connect(opts Options) (*client, error) {
	var cluster C.rados_t
	if err := errorOf(C.rados_create(&cluster, text(opts.User))); err != nil {
		return nil, fmt.Errorf("starting a Ceph client: %w", err)
	}
	c := &client{cluster: cluster}
	for _, step := range []func(Options) error{c.configure, c.logIn, c.openPool} {
		if err := step(opts); err != nil {
			c.close()
			return nil, err
		}
	}
	return c, nil
}

func (c *client) configure(opts Options) error {
	if _, err := os.ReadFile(opts.Config); err != nil {
		return fmt.Errorf("cannot read Ceph's configuration: %w; `ceph config generate-minimal-conf` prints one", err)
	}
	if strings.ContainsAny(opts.Config+opts.Keyring, ",; \t") {
		return errors.New("the path of Ceph's configuration or keyring has a space, comma or semicolon, which Ceph takes for a list; rename it")
	}
	settings := maps.Clone(essential)
	maps.Copy(settings, imposed)
	if opts.Keyring != "" {
		if _, err := os.ReadFile(opts.Keyring); err != nil {
			return fmt.Errorf("cannot read the Ceph keyring: %w; `ceph auth get client.%s` prints one", err, opts.User)
		}
		settings["keyring"] = opts.Keyring
	}
	for key, value := range settings {
		if err := errorOf(C.rados_conf_set(c.cluster, text(key), text(value))); err != nil {
			return fmt.Errorf("setting Ceph's %s: %w", key, err)
		}
	}
	if err := errorOf(C.rados_conf_read_file(c.cluster, text(opts.Config))); err != nil {
		return fmt.Errorf("%q is not a Ceph configuration (%w); `ceph config generate-minimal-conf` prints one", opts.Config, err)
	}
	if c.setting("mon_host") == "" {
		return fmt.Errorf("%q names no monitor; add mon_host, as `ceph config generate-minimal-conf` prints it", opts.Config)
	}
	return nil
}

func (c *client) setting(key string) string {
	value := make([]byte, 16<<10)
	if C.rados_conf_get(c.cluster, text(key), bytesOf(value), C.size_t(len(value))) < 0 {
		return ""
	}
	return C.GoString(bytesOf(value))
}

func (c *client) logIn(opts Options) error {
	err := errorOf(C.rados_connect(c.cluster))
	switch {
	case err == nil:
		return nil
	case errors.Is(err, syscall.ETIMEDOUT):
		return fmt.Errorf("no Ceph monitor answers at %s; check the cluster, the network and mon_host in %q", c.setting("mon_host"), opts.Config)
	case errors.Is(err, syscall.ENOENT), errors.Is(err, os.ErrPermission), errors.Is(err, syscall.EIO), errors.Is(err, syscall.EOPNOTSUPP):
		return fmt.Errorf("the key of client.%s in %q is missing or wrong; `ceph auth get client.%[1]s` prints the right one",
			opts.User, c.setting("keyring"))
	}
	return fmt.Errorf("connecting to Ceph as %q describes it: %w", opts.Config, err)
}

func (c *client) openPool(opts Options) error {
	var io C.rados_ioctx_t
	err := errorOf(C.rados_ioctx_create(c.cluster, text(opts.Pool), &io))
	if errors.Is(err, syscall.ENOENT) {
		return fmt.Errorf("there is no Ceph pool %q; `ceph osd pool ls` lists them", opts.Pool)
	}
	if err != nil {
		return fmt.Errorf("opening Ceph pool %q: %w", opts.Pool, err)
	}
	c.io = io
	C.rados_ioctx_set_namespace(io, text(opts.Namespace))
	C.rados_set_pool_full_try(io) // A full pool then fails writes, where it would hold them for ever.
	return nil
}

// openPoolByID opens another pool, which the caller must destroy.
func (c *client) openPoolByID(id C.int64_t, namespace string) (io C.rados_ioctx_t, name string, err error) {
	if err := errorOf(C.rados_ioctx_create2(c.cluster, id, &io)); err != nil {
		return nil, "", err
	}
	C.rados_ioctx_set_namespace(io, text(namespace))
	C.rados_set_pool_full_try(io)
	buffer := make([]byte, 4096)
	C.rados_ioctx_get_pool_name(io, bytesOf(buffer), C.uint(len(buffer))) // The name is only for messages.
	return io, C.GoString(bytesOf(buffer)), nil
}

func (c *client) close() {
	if c.io != nil {
		C.rados_ioctx_destroy(c.io)
	}
	C.rados_shutdown(c.cluster)
}

// Health asks the monitors for the cluster's status, such as "HEALTH_OK", and for
// the reasons of any other. It may block.
func (s *Store) Health() (status string, reasons []string, err error) {
	var (
		command         = C.CString(`{"prefix":"health","format":"json"}`)
		out, note       *C.char
		outLen, noteLen C.size_t
	)
	defer C.free(unsafe.Pointer(command))
	err = errorOf(C.rados_mon_command(s.client.cluster, &command, 1, nil, 0, &out, &outLen, &note, &noteLen))
	defer C.rados_buffer_free(out)
	defer C.rados_buffer_free(note)
	var report struct {
		Status string
		Checks map[string]struct{ Summary struct{ Message string } }
	}
	if err == nil {
		err = json.Unmarshal(C.GoBytes(unsafe.Pointer(out), C.int(outLen)), &report)
	}
	if err != nil {
		return "", nil, fmt.Errorf("asking for Ceph's health: %w", err)
	}
	for _, check := range report.Checks {
		reasons = append(reasons, check.Summary.Message)
	}
	slices.Sort(reasons)
	return report.Status, reasons, nil
}
