//go:build rbd

package rbd

// #include "glue.h"
import "C"

import (
	"errors"
	"fmt"
	"os"
	"regexp"
	"strings"
	"syscall"
)

// plainName matches the names that need no quotes in a shell, in sed or in a Ceph capability.
var plainName = regexp.MustCompile(`^\w[\w.-]*$`)

// word makes a name or a pool/image one word of a shell command.
func word(name string) string {
	if plainName.MatchString(strings.ReplaceAll(name, "/", "")) {
		return name
	}
	return "'" + strings.ReplaceAll(name, "'", `'\''`) + "'"
}

// place is a pool and a namespace in it, which is usually empty.
type place struct{ pool, namespace string }

// grantAdvice says how to let a user into a place. It avoids `ceph auth caps`, which
// replaces all that a user has, and so would cut off the disks in other pools.
func grantAdvice(user string, at place, profile string) string {
	grant, names := fmt.Sprintf("profile %s pool=%s", profile, at.pool), []string{user, at.pool}
	if at.namespace != "" {
		grant, names = grant+" namespace="+at.namespace, append(names, at.namespace)
	}
	for _, name := range names {
		if !plainName.MatchString(name) {
			return fmt.Sprintf("add %q to the user's OSD capabilities, and keep those that it has", grant)
		}
	}
	return fmt.Sprintf("add to its rights on a Ceph node with `ceph auth get client.%s | sed '/caps osd/s/\"$/, %s\"/' | ceph auth import -i -`", user, grant)
}

// denied reports whether the user may not read, or write, the objects whose names
// start with prefix. It asks about one that does not exist, so nothing changes.
func denied(io C.rados_ioctx_t, prefix string, write bool) bool {
	object := text(prefix + ".srptd-probe")
	return errors.Is(errorOf(C.rados_stat(io, object, nil, nil)), os.ErrPermission) ||
		write && errors.Is(errorOf(C.rados_remove(io, object)), os.ErrPermission)
}

// explainDenial finds out why the user may not open the image.
func (s *Store) explainDenial() error {
	o := s.opts
	advice := grantAdvice(o.User, place{o.Pool, o.Namespace}, "rbd")
	if !denied(s.client.io, "rbd_header", true) {
		advice = fmt.Sprintf("it may use that pool, so the image's parent is probably in another, which `rbd info %s` names; "+
			"add \"profile rbd-read-only pool=POOL\" to the user's OSD capabilities, and keep those that it has", word(o.spec()))
	}
	return fmt.Errorf("client.%s may not open RBD image %q; %s", o.User, o.spec(), advice)
}

// checkRights refuses an image whose data the user may not reach. librbd opens
// it, since its header can be in another pool than its data, or its parents' data.
func (s *Store) checkRights() error {
	return s.checkRightsTo(s.image, s.opts.Namespace, "its data", !s.opts.ReadOnly)
}

func (s *Store) checkRightsTo(image C.rbd_image_t, namespace, what string, write bool) error {
	prefix := make([]byte, 256)
	if err := errorOf(C.rbd_get_block_name_prefix(image, bytesOf(prefix), C.size_t(len(prefix)))); err != nil {
		return s.explain(err)
	}
	io, pool, err := s.client.openPoolByID(C.rbd_get_data_pool_id(image), namespace)
	if err != nil {
		return s.explain(fmt.Errorf("opening the pool that holds %s: %w", what, err))
	}
	defer C.rados_ioctx_destroy(io)
	if denied(io, C.GoString(bytesOf(prefix)), write) {
		profile := "rbd"
		if image != s.image {
			profile = "rbd-read-only"
		}
		return s.explain(fmt.Errorf("client.%s may not use pool %q, which holds %s; %s",
			s.opts.User, pool, what, grantAdvice(s.opts.User, place{pool, namespace}, profile)))
	}
	return s.checkRightsToParent(image)
}

func (s *Store) checkRightsToParent(child C.rbd_image_t) error {
	var (
		spec     C.rbd_linked_image_spec_t
		snapshot C.rbd_snap_spec_t
		parent   C.rbd_image_t
	)
	err := errorOf(C.rbd_get_parent(child, &spec, &snapshot))
	if errors.Is(err, syscall.ENOENT) {
		return nil
	} else if err != nil {
		return s.explain(fmt.Errorf("looking for its parent: %w", err))
	}
	defer C.rbd_linked_image_spec_cleanup(&spec)
	defer C.rbd_snap_spec_cleanup(&snapshot)
	namespace := C.GoString(spec.pool_namespace)
	io, _, err := s.client.openPoolByID(spec.pool_id, namespace)
	if err != nil {
		return s.explain(fmt.Errorf("opening its parent's pool: %w", err))
	}
	defer C.rados_ioctx_destroy(io)
	if err := errorOf(C.rbd_open_by_id_read_only(io, spec.image_id, &parent, nil)); err != nil {
		return s.explain(fmt.Errorf("opening its parent: %w", err))
	}
	defer C.rbd_close(parent)
	// A parent that has been flattened still needs its own parent for its older snapshots.
	if err := errorOf(C.rbd_snap_set_by_id(parent, snapshot.id)); err != nil {
		return s.explain(fmt.Errorf("opening its parent's snapshot: %w", err))
	}
	return s.checkRightsTo(parent, namespace, "its parent's data", false)
}
