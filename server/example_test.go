package server_test

import (
	"fmt"
	"io"
	"log"
	"os"
	"path/filepath"

	"github.com/srptd/srptd/backing"
	"github.com/srptd/srptd/config"
	"github.com/srptd/srptd/server"
)

const exampleConfig = `
state_dir = "%[1]s/state"
socket = "%[1]s/admin.sock"

[target]
listen = ["127.0.0.1:5555"]

[[disk]]
name = "scratch"
path = "/my-program/scratch"

[[host]]
name = "db1"
allow = ["192.0.2.11"]
luns = { 0 = "scratch" }
`

// A program serves a disk from a store that it opens itself.
func Example() {
	dir, err := os.MkdirTemp("", "example")
	if err != nil {
		log.Fatal(err)
	}
	file := filepath.Join(dir, "srptd.toml")
	if err := os.WriteFile(file, fmt.Appendf(nil, exampleConfig, dir), 0o600); err != nil {
		log.Fatal(err)
	}

	target, err := server.Start(server.Options{
		Load: func() (*config.Config, error) { return config.Load(file) },
		Log:  io.Discard,
		Stores: map[string]server.OpenFunc{
			"scratch": func(disk config.Disk, _ backing.Options) (backing.Store, error) {
				fmt.Println("opening", disk.Path)
				return backing.NewRAM(1 << 20) // or any backing.Store of your own
			},
		},
	})
	if err != nil {
		log.Fatal(err)
	}
	// Hosts are served until the program has had enough.
	fmt.Println("stopped:", target.Stop(), os.RemoveAll(dir))
	// Output:
	// opening /my-program/scratch
	// stopped: <nil> <nil>
}
