// Command cross runs a command in an environment in which Go and cgo build for
// another processor, against Debian 12's libraries.
package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"syscall"

	"github.com/srptd/srptd/tests/guest"
)

func main() {
	fmt.Fprintln(os.Stderr, "cross:", run(os.Args[1:]))
	os.Exit(2)
}

// run returns only if it fails.
func run(args []string) error {
	if len(args) < 2 {
		return errors.New("usage: cross arm64|ppc64el COMMAND [ARGUMENT...]")
	}
	if err := guest.CrossCompile(context.Background(), guest.Arch(args[0])); err != nil {
		return err
	}
	program, err := exec.LookPath(args[1])
	if err != nil {
		return err
	}
	return syscall.Exec(program, args[1:], os.Environ())
}
