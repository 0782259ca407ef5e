//go:build guest && rbd

package upgrade

import (
	"fmt"
	"os"

	"github.com/srptd/srptd/internal/admin"
	"github.com/srptd/srptd/internal/api"
	"github.com/srptd/srptd/internal/api/rest"
	"github.com/srptd/srptd/tests/lab"
)

// goBackWithAManagedDisk follows the steps in docs/backup.md, there and back.
func (s *site) goBackWithAManagedDisk(released, today release) {
	const name = "managed"
	lab.Must(s, os.Mkdir(s.dir+"/pool", 0o700))
	inPool := map[string]string{name: fmt.Sprintf("[[pool]]\nname = 'p'\npath = '%s/pool'\n", s.dir)}

	s.Log("today's makes a managed disk")
	s.tables = inPool
	s.start(today, offline, "file", name)
	s.command("disk", "create", name, "--pool", "p", "--size", "2MiB", "--block-size", "4096")
	s.command("map", name, "db1", "--lun", "2", "--force") // The host has logged out since it had another disk there.
	made, err := rest.NewClient(admin.NewClient(s.daemon.Socket).Do).Disk(s.Context(), api.Caller{}, name)
	lab.Must(s, err)
	h := s.login()
	h.change("e5")
	seen := h.look()
	h.stop()

	s.Log("the released srptd, with a table for it")
	s.tables = map[string]string{name: fmt.Sprintf("[[disk]]\nname = %q\npath = %q\ncache = %q\n", name, made.Path, made.Cache)}
	s.start(released, s.disks...)
	h = s.login()
	h.expect(seen)
	h.change("f6")
	seen = h.look()
	h.stop()

	s.Log("today's, with the pool again")
	s.tables = inPool
	s.start(today, s.disks...)
	h = s.login()
	h.expect(seen)
	h.stop()
}
