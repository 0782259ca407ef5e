//go:build rbd

package rbd

// #include "glue.h"
import "C"

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"

	"github.com/srptd/srptd/backing"
)

const (
	sector = 512
	// physicalBlock is the least that Ceph's usual object store writes without reading first.
	physicalBlock = 4096
	// maxCompare is what every release of librbd compares and writes atomically.
	maxCompare = 512

	features = backing.CanDiscard | backing.DiscardZeroes | backing.CanZero | backing.CanMapExtents |
		backing.CanWriteSame | backing.CanCompareAndWrite
)

// ErrUnshareable is matched by the errors for an image that is set up for one user at a time.
var ErrUnshareable = errors.New("gateways cannot share it")

// Store is an open image.
type Store struct {
	opts       Options
	client     *client
	image      C.rbd_image_t
	id         string
	objectSize int64
	info       atomic.Pointer[backing.Info]
	gate       Gate
	peers      *Peers
	quiescer   quiescer
	header     *headerWatch
	lookups    chan struct{} // has a token for each that is under way

	events, posts *os.File // the ends of the pipe from Ceph's threads
	tag           uintptr  // of slot 0
	reaped        chan struct{}

	mu    sync.Mutex
	slots []*slot
	free  []*slot
}

// Open connects to the cluster and opens an image. While the monitors answer and
// the image's OSDs do not, it blocks.
func Open(opts Options) (*Store, error) {
	opts.User = cmp.Or(opts.User, "admin")
	client, err := connect(opts)
	if err != nil {
		return nil, err
	}
	s := &Store{opts: opts, client: client, gate: openGate{}, lookups: make(chan struct{}, lookupsAtOnce)}
	for _, step := range []func() error{
		s.openImage, s.describe, s.checkSettings, s.checkRights, s.startReaping, s.findPeers, s.watchSnapshots,
	} {
		if err := step(); err != nil {
			return nil, errors.Join(err, s.Close())
		}
	}
	return s, nil
}

// openImage opens for writing even if nothing will be written, since librbd
// follows a resize only then.
func (s *Store) openImage() error {
	var image C.rbd_image_t
	err := errorOf(C.rbd_open(s.client.io, text(s.opts.Image), &image, nil))
	switch {
	case errors.Is(err, syscall.ENOENT):
		return fmt.Errorf("there is no RBD image %q; look for it with `rbd ls %s` and `rbd trash ls %[2]s`, or for a new, empty disk "+
			"run `rbd create --image-feature layering --size SIZE %s`", s.opts.spec(), word(s.opts.poolSpec()), word(s.opts.spec()))
	case errors.Is(err, os.ErrPermission):
		return s.explainDenial()
	case err != nil:
		return s.explain(err)
	}
	s.image = image
	return nil
}

func (s *Store) explain(err error) error { return fmt.Errorf("RBD image %q: %w", s.opts.spec(), err) }

func (s *Store) describe() error {
	var stat C.rbd_image_info_t
	id := make([]byte, 128)
	if err := cmp.Or(
		errorOf(C.rbd_stat(s.image, &stat, C.sizeof_rbd_image_info_t)),
		errorOf(C.rbd_get_id(s.image, bytesOf(id), C.size_t(len(id)))),
	); err != nil {
		return s.explain(err)
	}
	s.id, s.objectSize = C.GoString(bytesOf(id)), int64(stat.obj_size)
	s.info.Store(&backing.Info{
		LogicalBlock: sector, PhysicalBlock: physicalBlock, DiscardUnit: physicalBlock, MaxCompare: maxCompare,
		Features: features, ReadOnly: s.opts.ReadOnly, Shared: true,
	})
	_, err := s.Refresh()
	return err
}

// checkSettings finds the essential settings that the image or its pool overrides.
func (s *Store) checkSettings() error {
	count := C.int(0)
	C.rbd_config_image_list(s.image, nil, &count) // It fails, and gives the count.
	options := make([]C.rbd_config_option_t, count+1)
	if err := errorOf(C.rbd_config_image_list(s.image, &options[0], &count)); err != nil {
		return s.explain(err)
	}
	defer C.rbd_config_image_list_cleanup(&options[0], count)
	for _, option := range options[:count] {
		name, value := C.GoString(option.name), C.GoString(option.value)
		if want, matters := essential[name]; matters && value != want {
			fix := fmt.Sprintf("rbd config image remove %s %s", word(s.opts.spec()), name)
			if option.source == C.RBD_CONFIG_SOURCE_POOL {
				fix = fmt.Sprintf("rbd config image set %s %s %s", word(s.opts.spec()), name, want)
			}
			return s.explain(fmt.Errorf("%w with %s set to %q; run `%s`", ErrUnshareable, name, value, fix))
		}
	}
	return nil
}

// checkFeatures refuses the features that let one client write at a time.
func (s *Store) checkFeatures(present C.uint64_t) error {
	var names []string
	for _, feature := range []struct {
		bit  C.uint64_t
		name string
	}{
		{C.RBD_FEATURE_JOURNALING, "journaling"}, {C.RBD_FEATURE_FAST_DIFF, "fast-diff"},
		{C.RBD_FEATURE_OBJECT_MAP, "object-map"}, {C.RBD_FEATURE_EXCLUSIVE_LOCK, "exclusive-lock"},
	} {
		if present&feature.bit != 0 {
			names = append(names, feature.name)
		}
	}
	if names == nil {
		return nil
	}
	// The lock is what keeps two other writers apart, and a mirror is fed from the journal.
	caution := "no other program uses it"
	if present&C.RBD_FEATURE_JOURNALING != 0 {
		caution += " and it is not mirrored, since this would end the mirroring and remove the mirror's copy"
	}
	return fmt.Errorf("%w, since they would fight over its lock; if %s, run `rbd feature disable %s %s`",
		ErrUnshareable, caution, word(s.opts.spec()), strings.Join(names, " "))
}

// Fingerprint tells the image from every other, in any cluster and whatever its name.
func (s *Store) Fingerprint() string {
	fsid := make([]byte, 64)
	C.rados_cluster_fsid(s.client.cluster, bytesOf(fsid), C.size_t(len(fsid))) // It fails only for lack of room.
	return fmt.Sprintf("rbd:%s/%d/%s", C.GoString(bytesOf(fsid)), C.rados_ioctx_get_id(s.client.io), s.id)
}

// Info implements backing.Store.
func (s *Store) Info() backing.Info { return *s.info.Load() }

// Refresh implements backing.Store. It asks the cluster only after the image has changed.
func (s *Store) Refresh() (backing.Info, error) {
	var size, present C.uint64_t
	info := s.Info()
	if err := cmp.Or(errorOf(C.rbd_get_size(s.image, &size)), errorOf(C.rbd_get_features(s.image, &present)), s.checkFeatures(present)); err != nil {
		return info, s.explain(err)
	}
	info.Size = int64(size - size%sector)
	s.info.Store(&info)
	return info, nil
}

// Close implements backing.Store. No call of the store or of its Peers may be
// under way. It blocks while the cluster does not answer.
func (s *Store) Close() (err error) {
	if s.peers != nil {
		s.peers.close()
	}
	if s.header != nil {
		err = s.header.close()
	}
	if s.image != nil {
		// A fenced client has nothing left to flush.
		if failure := errorOf(C.rbd_close(s.image)); !errors.Is(failure, errBlocklisted) {
			err = errors.Join(err, failure)
		}
	}
	s.client.close()
	if s.posts != nil {
		err = errors.Join(err, s.posts.Close())
		<-s.reaped
		err = errors.Join(err, s.events.Close())
	}
	return err
}
