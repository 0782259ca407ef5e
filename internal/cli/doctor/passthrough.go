package doctor

import (
	"io/fs"
	"os"

	"github.com/srptd/srptd/config"
	"github.com/srptd/srptd/internal/sg"
)

// checkPassthrough sends the device nothing. Whether the daemon has CAP_SYS_RAWIO shows once it runs.
func (e *exam) checkPassthrough(disk config.Disk) {
	machine := sg.Machine{Sys: os.DirFS(e.path("/sys")), Stat: func(name string) (fs.FileInfo, error) { return os.Stat(e.path(name)) }}
	node, err := machine.Find(disk.Path)
	if err != nil {
		e.add(Failure, "ls -l "+quote(disk.Path)+" /dev/tape/by-id", "%s: %v", disk.Name, err)
	} else if err := node.CheckType(); err != nil {
		e.add(Failure, e.editConfig(), "%s: %v", disk.Name, err)
	} else if node.Generic == "" {
		e.add(Failure, "modprobe sg", "%s: %s has no /dev/sg node", disk.Name, disk.Path)
	} else if err := e.Access(e.path(node.Generic), readWrite); err != nil {
		e.add(Failure, e.grant("rw", node.Generic), "%s: user %d may not open %s", disk.Name, e.UID, node.Generic)
	} else {
		e.ok("%s: %s is a %s, for which the daemon needs CAP_SYS_RAWIO", disk.Name, disk.Path, node.Type)
	}
}
