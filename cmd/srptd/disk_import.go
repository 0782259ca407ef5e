package main

import (
	"context"
	"io"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/spf13/cobra"

	"github.com/srptd/srptd/internal/api"
	"github.com/srptd/srptd/internal/api/rest"
)

func newDiskImportCommand(daemon connector) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "import NAME [--pool POOL] IMAGE|-",
		Short: "Make a disk from an image or a backup, or apply an incremental backup",
		Long: "Make a disk from a raw, qcow2, VHDX or VMDK image, or from the stream of `srptd snapshot export`,\n" +
			"in a file or, with -, on standard input. An incremental stream brings a disk that exists up to date.",
		Example: "  srptd disk import web --pool fast debian.qcow2\n" +
			"  srptd snapshot export db@monday | ssh backup srptd disk import db --pool big -",
		Args: twoArgs(aDisk + ", and an image or - for standard input"),
	}
	var request api.Import
	flags := cmd.Flags()
	flags.StringVar(&request.Pool, "pool", "", "make a new disk in this `POOL`")
	flags.StringVar(&request.Format, "format", "", "the image's `FORMAT`: raw, qcow2, vhdx or vmdk (default by its first bytes)")
	flags.BoolVar(&request.Unchecked, "unchecked", false, "accept a stream without a checksum, as rbd export-diff writes")
	flags.IntVar(&request.BlockSize, "block-size", 0, "a new disk's block size in `BYTES`: 512 or 4096; a backup has its own")
	return managing(cmd, daemon, (*screen).diskOutcome, func(ctx context.Context, c *rest.Client, args []string) (none api.DiskOutcome, err error) {
		request.Name = args[0]
		source := os.Stdin
		if args[1] != "-" {
			source, err = os.Open(args[1])
			if err != nil {
				return none, api.Invalid.Errorf("%v", err)
			}
			defer source.Close()
		}
		switch {
		case isTerminal(source):
			return none, api.Invalid.Errorf("a backup cannot be typed; pipe the stream in, or name its file")
		case args[1] != "-" && isImage(source, request.Format):
			request.Image, err = imagePath(args[1])
			if err != nil {
				return none, err
			}
		case request.Format != "":
			return none, api.Invalid.Errorf("--format is for an image, which must be a file or a block device; only a backup stream can come by a pipe")
		}
		return c.Import(ctx, me, request, source)
	})
}

// isImage is false for a pipe, and for a saved backup stream, which would otherwise pass for a raw image.
func isImage(file *os.File, format string) bool {
	info, err := file.Stat()
	if err == nil && info.Mode()&(fs.ModeNamedPipe|fs.ModeSocket) != 0 {
		return false
	}
	const banner = "rbd diff v"
	start, _ := io.ReadAll(io.NewSectionReader(file, 0, int64(len(banner)))) // The daemon reports what cannot be read.
	return format != "" || string(start) != banner
}

// imagePath follows links, since those such as /dev/stdin would lead the daemon elsewhere.
func imagePath(path string) (string, error) {
	path, err := filepath.EvalSymlinks(path)
	if err != nil {
		return "", api.Invalid.Errorf("%v", err)
	}
	if !filepath.IsAbs(path) {
		path = "./" + path // A file may be named like a Ceph image.
	}
	return absolute(path)
}
