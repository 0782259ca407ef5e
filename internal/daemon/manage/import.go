package manage

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"

	"github.com/srptd/srptd/config"
	"github.com/srptd/srptd/internal/api"
	"github.com/srptd/srptd/internal/daemon/catalog"
	"github.com/srptd/srptd/internal/daemon/convert"
	"github.com/srptd/srptd/internal/daemon/stream"
)

var importing = activity{doing: "being imported", lengthy: true}

// importer is one import.
type importer struct {
	*Manager
	by      api.Caller
	request api.Import
	// want is the record of a new disk, without a store.
	want catalog.Disk
	// wanted also ends when the caller goes away. What must not be left half done runs under the operation's context.
	wanted context.Context
}

// Import implements api.Service.
func (m *Manager) Import(ctx context.Context, by api.Caller, request api.Import, body io.Reader) (api.DiskOutcome, error) {
	want, err := newDisk(by, request.Name, request.BlockSize, "")
	if request.Pool != "" && err == nil {
		request.Pool, err = parseName("pool", request.Pool)
	}
	if err = cmp.Or(socketOnly(by, "a disk can be imported"), err); err != nil {
		return api.DiskOutcome{}, err
	}
	if err := m.fetchShared(ctx, by, want.Name, request.Pool); err != nil {
		return api.DiskOutcome{}, err
	}
	term, err := m.take(ctx, activity{})
	if err != nil {
		return api.DiskOutcome{}, err
	}
	wanted, end := term.whileWanted(ctx)
	defer end()
	i := &importer{Manager: m, by: by, request: request, want: want, wanted: wanted}

	// The body is read here, and the work done apart, so that a stop does not wait for a client that has stalled.
	out, in := io.Pipe()
	context.AfterFunc(wanted, func() { in.CloseWithError(context.Cause(wanted)) })
	var outcome api.Outcome
	result := make(chan error, 1)
	go func() {
		defer term.end()
		defer out.Close()
		var err error
		outcome, err = i.run(out)
		result <- err
	}()
	if request.Image == "" && body != nil {
		_, err = io.Copy(in, body)
	}
	in.CloseWithError(err)
	if err := <-result; err != nil {
		return api.DiskOutcome{}, importError(err)
	}
	return m.withDisk(ctx, by, want.Name, outcome)
}

func (i *importer) run(body io.Reader) (api.Outcome, error) {
	switch {
	case i.request.Image != "":
		return i.image()
	case i.request.Format != "":
		return api.Outcome{}, api.Invalid.Errorf("a format is for an image, and not for a stream")
	}
	return i.stream(body)
}

// importError gives the errors of a stream and an image their codes.
func importError(err error) error {
	switch {
	case errors.Is(err, stream.ErrNoTrailer):
		return api.Invalid.Errorf("%v; if `rbd export-diff` wrote it, add --unchecked", err)
	case errors.Is(err, stream.ErrDamaged), errors.Is(err, stream.ErrTooLarge), errors.Is(err, convert.ErrRefused):
		return api.Invalid.Errorf("%v", err)
	case errors.Is(err, convert.ErrUnavailable):
		return api.Unavailable.Errorf("%v", err)
	}
	return coded(err)
}

// destination returns the disk of the import's name, if there is one. The caller has taken it.
func (i *importer) destination() (d catalog.Disk, exists bool, err error) {
	d, err = i.managedDisk(i.by, i.want.Name)
	if hasCode(err, api.NotFound) {
		return d, false, nil
	} else if err != nil {
		return d, false, err
	}
	block := d.BlockSize
	if k := i.target.Disk(d.Name); k != nil {
		_, block = k.Face()
	}
	switch {
	case !d.Pooled():
		err = api.Conflict.Errorf("there is a disk %s already, which is in no pool; choose another name", d.Name)
	case i.request.Pool != "" && i.request.Pool != d.Volume.Pool:
		err = api.Conflict.Errorf("there is a disk %s already, which is in pool %s", d.Name, d.Volume.Pool)
	case i.want.BlockSize != 0 && i.want.BlockSize != block:
		err = api.Conflict.Errorf("there is a disk %s already, which has %d-byte blocks", d.Name, block)
	}
	return d, true, err
}

func nameTaken(d catalog.Disk) error {
	return api.Conflict.Errorf("there is a disk %s already, and an image or a whole stream makes a new one; choose another name", d.Name)
}

// seededAlready is the outcome for a disk that an earlier import of the same thing has made.
func seededAlready(d catalog.Disk, what string) api.Outcome {
	outcome := unchanged(fmt.Sprintf("disk %s was made from that %s already", d.Name, what))
	outcome.Warnings = []string{"what has been written to it since stays; for a fresh copy, import under another name"}
	return outcome
}

// create makes a new disk that can hold size bytes. fill makes its volume, as for makeDisk.
func (i *importer) create(ctx context.Context, size int64, from string, fill func(*catalog.Disk) (warnings []string, err error)) (api.Outcome, error) {
	d := i.want
	if i.request.Pool == "" {
		return api.Outcome{}, api.Invalid.Errorf("there is no disk %s, and a new one needs --pool; `srptd pool list` shows the pools", d.Name)
	}
	volume, p, err := i.newVolume(i.by, i.request.Pool, d.Name)
	if err != nil {
		return api.Outcome{}, err
	}
	d.Volume = volume
	d.Size, err = p.roundSize(ctx, max(size, minSize))
	if err != nil {
		return api.Outcome{}, err
	}
	var found []string
	warnings, err := i.makeDisk(ctx, i.by, d, func(d *catalog.Disk) (err error) {
		found, err = fill(d)
		return err
	})
	if err != nil {
		return api.Outcome{}, err
	}
	message := fmt.Sprintf("created disk %s, of %s, in pool %s, from %s", d.Name, config.Size(d.Size), d.Volume.Pool, from)
	return i.changed(i.by, message, slices.Concat(warnings, found, padded(d, size))...), nil
}

// padded warns of a disk that is larger than what it is a copy of.
func padded(d catalog.Disk, size int64) []string {
	if d.Size == size {
		return nil
	}
	return []string{fmt.Sprintf("disk %s has %d bytes where the original had %d, so it ends in zeros", d.Name, d.Size, size)}
}

func (i *importer) image() (api.Outcome, error) {
	path, format := i.request.Image, convert.Format(i.request.Format)
	switch {
	case !filepath.IsAbs(path):
		return api.Outcome{}, api.Invalid.Errorf("the image's path %q is not absolute", clip(path))
	case !slices.Contains([]convert.Format{"", convert.Raw, convert.QCOW2, convert.VHDX, convert.VMDK}, format):
		return api.Outcome{}, api.Invalid.Errorf("the format %q is not raw, qcow2, vhdx or vmdk", clip(i.request.Format))
	}
	op, err := i.take(i.wanted, importing, i.want.Name)
	if err != nil {
		return api.Outcome{}, err
	}
	defer op.end()
	d, exists, err := i.destination()
	if err != nil {
		return api.Outcome{}, err
	}
	image, err := convert.Open(i.wanted, path, format, convert.HelperSocket)
	if err != nil {
		return api.Outcome{}, err
	}
	defer image.Close()
	info, err := os.Stat(path)
	if err != nil {
		return api.Outcome{}, err
	}
	// A device's time does not show whether it has changed, so no import of one counts as a repeat.
	if info.Mode().IsRegular() {
		i.want.Seed.ID = fmt.Sprintf("%s image %+q of %d bytes, changed at %d", image.Format, path, info.Size(), info.ModTime().UnixNano())
	}
	switch {
	case exists && d.Seed.ID != "" && d.Seed == i.want.Seed:
		return seededAlready(d, "image"), nil
	case exists:
		return api.Outcome{}, nameTaken(d)
	}
	return i.create(op.ctx, image.Size, fmt.Sprintf("the %s image %q", image.Format, path), func(d *catalog.Disk) ([]string, error) {
		return nil, i.fillVolume(i.wanted, *d, func(v *openVolume) error { return image.CopyTo(i.wanted, v) })
	})
}
