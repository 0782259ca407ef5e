package main

import (
	"fmt"
	"runtime"

	"github.com/spf13/cobra"

	"github.com/srptd/srptd/internal/version"
)

func newVersionCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "version",
		Short: "Print the version",
		Args:  noArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			_, err := fmt.Fprintln(cmd.OutOrStdout(), versionLine())
			return err
		},
	}
}

func versionLine() string {
	with := ""
	if version.HasCeph {
		with = ", with Ceph"
	}
	return fmt.Sprintf("srptd %s (%s %s/%s%s)", version.String(), runtime.Version(), runtime.GOOS, runtime.GOARCH, with)
}
