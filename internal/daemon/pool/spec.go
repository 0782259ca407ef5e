package pool

import (
	"cmp"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"time"
	"unicode"
)

// Kind is a kind of pool.
type Kind string

const (
	Directory Kind = "directory"
	LVM       Kind = "lvm"
	ZFS       Kind = "zfs"
	Ceph      Kind = "rbd"
)

// NeedsHelper reports whether the kind's tools need more rights than the daemon has. Use Dial for those.
func (k Kind) NeedsHelper() bool { return k == LVM || k == ZFS }

// Spec says where a pool is. ParseSpec makes one.
type Spec struct {
	kind  Kind
	place string
}

// No name starts with a dash, so no tool can take it for an option.
var placeForms = map[Kind]struct {
	form    *regexp.Regexp
	example string
}{
	LVM:  {regexp.MustCompile(`^\w[\w.+-]{0,47}/\w[\w.+-]{0,63}$`), `"lvm:group/thinpool"`},
	ZFS:  {regexp.MustCompile(`^[A-Za-z][\w.:-]*(/\w[\w.:-]*)*$`), `"zfs:pool/dataset"`},
	Ceph: {regexp.MustCompile(`^[^/@\pC]+(/[^/@\pC]+)?$`), `"rbd:pool" or "rbd:pool/namespace"`},
}

// maxPlace leaves room for a volume's and a snapshot's name in the 255 bytes of a ZFS name.
const maxPlace = 160

// ParseSpec reads "/srv/pool", "lvm:vg0/thin", "zfs:tank/srp", "rbd:disks" or "rbd:disks/namespace".
func ParseSpec(text string) (Spec, error) {
	if filepath.IsAbs(text) && !strings.ContainsFunc(text, unicode.IsControl) {
		return Spec{Directory, filepath.Clean(text)}, nil
	}
	prefix, place, _ := strings.Cut(text, ":")
	want, known := placeForms[Kind(prefix)]
	switch {
	case !known:
		return Spec{}, fmt.Errorf("%w: the pool %q does not start with /, lvm:, zfs: or rbd:, or has a control character", ErrInvalid, text)
	case len(place) > maxPlace || !want.form.MatchString(place):
		return Spec{}, fmt.Errorf("%w: the pool %q is not like %s, or is too long", ErrInvalid, text, want.example)
	}
	return Spec{Kind(prefix), place}, nil
}

// Kind returns the pool's kind.
func (s Spec) Kind() Kind { return s.kind }

func (s Spec) String() string {
	if s.kind == Directory {
		return s.place
	}
	return string(s.kind) + ":" + s.place
}

const defaultTimeout = time.Minute

// Options configures New.
type Options struct {
	// Timeout bounds a call whose context has no deadline, and the undoing of one that failed. Zero is a minute.
	Timeout time.Duration
	// Step, if set, is called before each change to the pool, perhaps from several goroutines. It is meant for a log.
	Step func(description string)
	// Reflink, if set, fills a directory's snapshots and clones in place of the file system. It is meant for tests.
	Reflink func(to, from *os.File) error
	// CephConfig, CephUser and CephKeyring are as in config.Ceph. A Ceph pool needs the first two.
	CephConfig, CephUser, CephKeyring string
}

// New returns the pool at a place. It touches nothing, and a Pool holds nothing open between calls.
// Keep one for each place, since calls take turns only within it.
func New(spec Spec, opts Options) (Pool, error) {
	opts.Timeout = cmp.Or(opts.Timeout, defaultTimeout)
	step := stepper(opts.Step)
	var d driver
	switch spec.kind {
	case Directory:
		d = &directory{root: spec.place, step: step, share: opts.Reflink}
	case LVM:
		d = newLVM(spec.place, step)
	case ZFS:
		d = &zfs{parent: spec.place, step: step}
	case Ceph:
		c, err := newCeph(spec.place, opts)
		if err != nil {
			return nil, err
		}
		d = c
	default:
		return nil, fmt.Errorf("%w: the pool has no place", ErrInvalid)
	}
	return &manager{spec: spec, driver: d, timeout: opts.Timeout, slots: make(chan struct{}, maxCalls)}, nil
}
