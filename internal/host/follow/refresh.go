package follow

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"slices"

	"github.com/srptd/srptd/config"
	"github.com/srptd/srptd/internal/host/bsg"
)

// refresh has the kernel read a disk's size and modes again, but only if its size or write
// protection has changed: a kernel that has learnt of a write cache can send a flush, from which srptd caches
// all the host's writes, even those of a volume that drops flushes. The disk must be ready, or the kernel would give it the size 0 under its users.
func (m *Machine) refresh(ctx context.Context, d device, report *Report) error {
	const cdrom, noMedium = "5", 0x3a
	b := m.blockOf(d)
	// The kernel follows the media of a drive by itself.
	if b == "" || read(m.deviceDir(d), "type") == cdrom {
		return nil
	}
	size, err := m.capacity(d)
	if key, code := senseOf(err); key == notReady && code == noMedium {
		return nil
	}
	if err != nil {
		return err
	}
	now, err := m.modesOf(d)
	if errors.Is(err, bsg.ErrConflict) {
		// Another host's reservation hides the modes.
		now, err = modes{protected: m.readOnly(b), cache: true}, nil
	}
	if err != nil {
		return err
	}
	before, hostsChoice := m.size(b), m.noteOf(d).SetReadOnly && m.readOnly(b)
	if size != before || now.protected != m.readOnly(b) && !hostsChoice {
		if now.cache {
			if err := m.checkHoldersWillFlush(ctx, d); err != nil {
				return fmt.Errorf("its new size or write protection was not taken: %w", err)
			}
		}
		if err := m.write(filepath.Join(m.deviceDir(d), "rescan"), "1"); err != nil {
			return err
		}
	}
	if now.cache {
		if err := m.showHoldersTheCache(ctx, d, report); err != nil {
			return err
		}
	}
	if after := m.size(b); after != before {
		report.changed("%s: resized from %s to %s", m.describe(d), config.Size(before), config.Size(after))
	} else if size != before {
		return fmt.Errorf("the kernel has not taken the new size of %s; see dmesg", config.Size(size))
	}
	return errors.Join(m.growMap(ctx, m.mapOf(d), report),
		m.note(ctx, d, func(n *deviceNote) { n.SetReadOnly = m.readOnly(b) && !now.protected }))
}

func (m *Machine) readOnly(b block) bool { return read(m.blockDir(b), "ro") == "1" }

// dropsFlushes reports whether the kernel takes a block device to have no write cache.
func (m *Machine) dropsFlushes(b block) bool {
	return read(m.blockDir(b), "queue/write_cache") == "write through"
}

// stackedOn returns the holders of a block device and of its partitions, and theirs in turn.
func (m *Machine) stackedOn(whole block) (stack []block) {
	for _, b := range m.withPartitions(whole) {
		for _, holder := range m.related(b, "holders") {
			stack = append(append(stack, holder), m.stackedOn(holder)...)
		}
	}
	slices.Sort(stack)
	return slices.Compact(stack)
}

const cacheAdvice = "stop all that is stacked on the disk and run `srptd rescan`, or set cache = \"writethrough\" on the target"

// checkHoldersWillFlush fails if telling the kernel of a disk's write cache would leave a device
// above it dropping flushes. Device mapper looks for a cache only when it loads a table.
func (m *Machine) checkHoldersWillFlush(ctx context.Context, d device) error {
	b, multipath := m.blockOf(d), m.mapOf(d)
	stack := m.stackedOn(b)
	if len(stack) == 0 || !m.dropsFlushes(b) && !slices.ContainsFunc(stack, m.dropsFlushes) {
		return nil
	}
	others := slices.DeleteFunc(stack, func(holder block) bool { return holder == multipath })
	if len(others) > 0 {
		return fmt.Errorf("the disk has a write cache that %s would not learn of, so a power cut could lose flushed writes; %s", m.shown(others[0]), cacheAdvice)
	}
	// A trial, since the kernel cannot be made to forget the cache if the reload that counts fails.
	if err := m.insist(ctx, nil, "reload", "map", m.mapName(multipath)); err != nil {
		return fmt.Errorf("%s must be reloaded to learn of the disk's write cache; run `srptd rescan` once that works: %w", m.shown(multipath), err)
	}
	return nil
}

// showHoldersTheCache looks for devices that drop the flushes which the disk's own would
// send. It reloads a multipath map that has nothing stacked on it, and warns of any other.
func (m *Machine) showHoldersTheCache(ctx context.Context, d device, report *Report) error {
	b, multipath := m.blockOf(d), m.mapOf(d)
	stack := m.stackedOn(b)
	unaware := slices.IndexFunc(stack, m.dropsFlushes)
	if unaware < 0 || m.dropsFlushes(b) {
		return nil
	}
	if !slices.Equal(stack, []block{multipath}) {
		report.warn("%s does not flush its disk's write cache, so a power cut could lose flushed writes; %s", m.shown(stack[unaware]), cacheAdvice)
		return nil
	}
	flushes := func() bool { return !m.dropsFlushes(multipath) }
	if err := m.insist(ctx, flushes, "reload", "map", m.mapName(multipath)); err != nil {
		return fmt.Errorf(`%s does not flush the disk's write cache; set cache = "writethrough" on the target until it is reloaded: %w`, m.shown(multipath), err)
	}
	report.changed("%s: reloaded, so that it flushes the disk's write cache", m.shown(multipath))
	// The map has dropped the flushes of whatever was written until the reload.
	if _, err := m.insistOn(d, []byte{0: 0x35, 9: 0}, 0); err != nil {
		return fmt.Errorf("SYNCHRONIZE CACHE: %w", err)
	}
	return nil
}

// growMap waits for the last path to show the new size, and never shrinks a map.
func (m *Machine) growMap(ctx context.Context, multipath block, report *Report) error {
	if multipath == "" {
		return nil
	}
	var sizes []uint64
	for _, path := range m.related(multipath, "slaves") {
		sizes = append(sizes, m.size(path))
	}
	before := m.size(multipath)
	if len(slices.Compact(sizes)) != 1 || sizes[0] <= before {
		return nil
	}
	grown := func() bool { return m.size(multipath) >= sizes[0] }
	if err := m.insist(ctx, grown, "resize", "map", m.mapName(multipath)); err != nil {
		return err
	}
	report.changed("%s: resized from %s to %s", m.shown(multipath), config.Size(before), config.Size(sizes[0]))
	return nil
}
