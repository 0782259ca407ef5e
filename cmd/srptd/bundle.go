package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"time"

	"github.com/spf13/cobra"

	"github.com/srptd/srptd/internal/cli/doctor"
	"github.com/srptd/srptd/internal/text"
)

// bundleWait is how long the parts of a bundle may take, after the daemon has had its statusWait.
const bundleWait = 30 * time.Second

// writeBundle writes a new file that only its owner can read. An empty path stands
// for a name with the time, in the current directory.
func writeBundle(cmd *cobra.Command, subject doctor.Subject, path string) error {
	path = cmp.Or(path, time.Now().Format("srptd-bundle-20060102-150405.txt"))
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if errors.Is(err, fs.ErrExist) {
		return badInput(fmt.Errorf("%s exists, and a bundle replaces nothing; name a new file with --output", path))
	} else if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(cmd.Context(), bundleWait)
	defer cancel()
	_, err = file.WriteString(doctor.Bundle(ctx, doctor.This(), subject, versionLine()))
	if err := errors.Join(err, file.Close()); err != nil {
		return errors.Join(err, os.Remove(path))
	}
	_, err = fmt.Fprintf(cmd.OutOrStdout(), "wrote %s\nIt shows names, addresses and paths; read it before you send it.\n", text.Printable(path))
	return err
}
