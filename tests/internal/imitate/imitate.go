// Package imitate plays an initiator that cannot be run here, such as Windows,
// over a real RDMA device, and checks the data that it moves.
package imitate

import (
	"bytes"
	"cmp"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"slices"

	"github.com/srptd/srptd/internal/host/addtarget"
	"github.com/srptd/srptd/internal/host/initiator"
	"github.com/srptd/srptd/srp"
	"github.com/srptd/srptd/srp/rdma"
	"github.com/srptd/srptd/srp/wire"
)

// Login logs in to the target of an add_target line, which gives opts its IDs.
func Login(ctx context.Context, text string, opts initiator.Options) (*initiator.Channel, error) {
	line, err := addtarget.Parse(text)
	if err != nil {
		return nil, err
	}
	opts.Target, opts.Extension = wire.NewPortID(line.IDExt, line.IOCGUID), line.InitiatorExt
	return initiator.Login(ctx, func(ctx context.Context, deliver func(srp.Event)) (initiator.Link, error) {
		if line.Native() {
			return rdma.DialNative(ctx, rdma.Service{GID: line.DGID, PKey: line.PKey, ID: line.ServiceID}, deliver)
		}
		return rdma.DialIP(ctx, line.Dest, deliver)
	}, opts)
}

const (
	block = 512
	page  = 4096
)

// sizes include Windows's longest list, of 255 pieces, and the 1 MiB that it must
// split. The tail keeps more commands in flight than any read depth.
var sizes = append([]int{block, page + block, 255 * page, 256 * page}, slices.Repeat([]int{3 * page}, 20)...)

// CheckData overwrites the first 3 MiB of LUN 0, whose blocks have 512 bytes, with
// as many commands at once as the channel allows. It requires the same data in
// the disk's image, and from reading it back.
func CheckData(ctx context.Context, c *initiator.Channel, image string) error {
	if err := c.Ready(ctx, 0); err != nil {
		return err
	}
	total := 0
	for _, size := range sizes {
		total += size
	}
	want, got := make([]byte, total), make([]byte, total)
	for i := 0; i < total; i += 8 {
		binary.LittleEndian.PutUint64(want[i:], rand.Uint64())
	}
	if err := transfer(ctx, c, initiator.Write16, want); err != nil {
		return fmt.Errorf("write: %w", err)
	}
	if err := readStart(image, got); err != nil {
		return err
	}
	if !bytes.Equal(got, want) {
		return fmt.Errorf("%s does not hold what was written", image)
	}
	clear(got)
	if err := transfer(ctx, c, initiator.Read16, got); err != nil {
		return fmt.Errorf("read: %w", err)
	}
	if !bytes.Equal(got, want) {
		return errors.New("the data read differs from the data written")
	}
	return nil
}

type command func(lun wire.LUN, lba uint64, blocks, blockSize int) initiator.Request

func transfer(ctx context.Context, c *initiator.Channel, request command, data []byte) error {
	var tasks []*initiator.Task
	offset := 0
	for _, size := range sizes {
		for piece := range slices.Chunk(data[offset:offset+size], c.Grant().MaxTransfer) {
			task, err := c.Start(ctx, request(0, uint64(offset/block), len(piece)/block, block), piece)
			if err != nil {
				return fmt.Errorf("%d bytes: %w", len(piece), err)
			}
			tasks, offset = append(tasks, task), offset+len(piece)
		}
	}
	for i, task := range tasks {
		result, err := c.Await(ctx, task)
		if err = cmp.Or(err, result.Err()); err != nil {
			return fmt.Errorf("command %d: %w", i, err)
		}
	}
	return nil
}

func readStart(path string, data []byte) error {
	f, err := os.Open(path)
	if err != nil {
		return err
	}
	defer f.Close()
	_, err = f.ReadAt(data, 0)
	return err
}
