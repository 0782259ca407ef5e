package pool

import (
	"bytes"
	"cmp"
	"context"
	"encoding/xml"
	"errors"
	"fmt"
	"io"
	"slices"
	"strconv"
	"strings"

	"github.com/srptd/srptd/internal/daemon/stream"
)

// A live pool's maps can be read only from a metadata snapshot. A pool has one, which outlasts
// a kill and a boot, and the kernel does not say whose it is. So readingTag is put on the
// snapshot that is being listed before that is reserved, and taken off after it is released.
const readingTag = "srptd.reading"

// mapperName is the name of one of the pool's hidden devices.
func (l *lvm) mapperName(suffix string) string {
	escape := strings.NewReplacer("-", "--").Replace
	return escape(l.group) + "-" + escape(l.pool) + suffix
}

func (l *lvm) message(ctx context.Context, message string) error {
	return l.step.run(ctx, "dmsetup", "message", l.mapperName("-tpool"), "0", message)
}

func (l *lvm) metadataIsReserved(ctx context.Context) (bool, error) {
	status, err := ask(ctx, "dmsetup", "status", "--noflush", l.mapperName("-tpool"))
	if err != nil {
		return false, err
	}
	// start, length, "thin-pool", transaction, metadata, data, and the metadata snapshot's root
	fields := strings.Fields(status)
	if len(fields) < 7 {
		return false, fmt.Errorf("the kernel gives the pool's status as %q", status)
	}
	return fields[6] != "-", nil
}

func (l *lvm) releaseMetadata(ctx context.Context, tagged string) error {
	reserved, err := l.metadataIsReserved(ctx)
	if reserved {
		err = l.message(ctx, "release_metadata_snap")
	}
	if err != nil {
		return err
	}
	return l.run(ctx, "lvchange", "--deltag", readingTag, l.full(tagged))
}

// withMetadataTurn releases what a killed call had reserved, and then calls f.
func (l *lvm) withMetadataTurn(ctx context.Context, f func() error) error {
	giveBack, err := l.metadata.take(ctx, "metadata")
	if err != nil {
		return err
	}
	defer giveBack()
	_, all, err := l.report(ctx)
	if err != nil {
		return err
	}
	for _, lv := range all {
		if lv.Pool == l.pool && slices.Contains(lv.tags(), readingTag) {
			if err := l.releaseMetadata(ctx, lv.Name); err != nil {
				return err
			}
		}
	}
	return f()
}

// changes can be trusted because both snapshots are read-only and keep their blocks,
// so a block that they share has the same bytes in both.
func (l *lvm) changes(ctx context.Context, v *entry, s Snapshot, since ID) ([]stream.Extent, error) {
	name := lvNameOf(Ref{v.ID, s.ID})
	tool, args := "thin_dump", []string{"--dev-id", v.lvs[name].ThinID}
	if since != "" {
		tool, args = "thin_delta", []string{"--snap1", v.lvs[lvNameOf(Ref{v.ID, since})].ThinID, "--snap2", v.lvs[name].ThinID}
	}
	var out bytes.Buffer
	err := l.withMetadataTurn(ctx, func() error {
		reserved, err := l.metadataIsReserved(ctx)
		if reserved {
			err = fmt.Errorf("%w: another program holds its metadata snapshot", ErrNoChangeList)
		}
		if err != nil {
			return err
		}
		err = l.run(ctx, "lvchange", "--addtag", readingTag, l.full(name))
		if err == nil {
			err = l.message(ctx, "reserve_metadata_snap")
		}
		release := undoer(func(ctx context.Context) error { return l.releaseMetadata(ctx, name) })
		if says(err, "busy") { // Another program was quicker, so only the tag is ours.
			return cmp.Or(l.run(ctx, "lvchange", "--deltag", readingTag, l.full(name)), fmt.Errorf("%w: %w", ErrNoChangeList, err))
		}
		if err == nil {
			err = runTool(ctx, &out, tool, append(args, "--metadata-snap", "/dev/mapper/"+l.mapperName("_tmeta"))...)
		}
		return cmp.Or(err, release.run(ctx, defaultTimeout))
	})
	if err != nil {
		return nil, err
	}
	extents, err := parseThinMaps(&out)
	if err != nil {
		return nil, fmt.Errorf("%w: the output of %s: %w", ErrNoChangeList, tool, err)
	}
	return extents, nil
}

// parseThinMaps reads the XML of thin_dump for one device, or of thin_delta. It refuses
// any element that it does not know, since that could stand for data.
func parseThinMaps(r io.Reader) (extents []stream.Extent, _ error) {
	var blockSize int64
	devices := 0
	for decoder := xml.NewDecoder(r); ; {
		token, err := decoder.Token()
		if errors.Is(err, io.EOF) {
			break
		}
		if err != nil {
			return nil, err
		}
		element, ok := token.(xml.StartElement)
		if !ok {
			continue
		}
		var first, count int64
		switch element.Name.Local {
		case "superblock":
			blockSize = 512 * attribute(element, "data_block_size", 1<<21)
			continue
		case "device", "diff":
			devices++
			continue
		case "same":
			continue
		case "single_mapping":
			first, count = attribute(element, "origin_block", maxSize), 1
		case "range_mapping":
			first, count = attribute(element, "origin_begin", maxSize), attribute(element, "length", maxSize)
		case "different", "left_only", "right_only":
			first, count = attribute(element, "begin", maxSize), attribute(element, "length", maxSize)
		default:
			return nil, fmt.Errorf("the element %q is unknown", element.Name.Local)
		}
		if blockSize <= 0 || first < 0 || count < 0 || first+count > maxSize/blockSize {
			return nil, fmt.Errorf("the element %q has no valid range", element.Name.Local)
		}
		extents = append(extents, stream.Extent{Offset: first * blockSize, Length: count * blockSize})
	}
	if devices != 1 {
		return nil, fmt.Errorf("it describes %d devices, not one", devices)
	}
	return extents, nil
}

// attribute returns a number from 0 to most, or else -1.
func attribute(element xml.StartElement, name string, most int64) int64 {
	for _, a := range element.Attr {
		if n, err := strconv.ParseInt(a.Value, 10, 64); a.Name.Local == name && err == nil && n >= 0 && n <= most {
			return n
		}
	}
	return -1
}
