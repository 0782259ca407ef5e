// Package importer turns the configuration of a kernel target, targetcli's
// saveconfig.json or SCST's scst.conf, into one for srptd that shows hosts the
// same disks.
package importer

import (
	"fmt"
	"io"
	"io/fs"
	"strings"

	"github.com/srptd/srptd/config"
	"github.com/srptd/srptd/internal/text"
)

const maxInput = 16 << 20

// Format is the kind of file that was imported.
type Format string

// The formats that Import reads.
const (
	LIO  Format = "targetcli"
	SCST Format = "SCST"
)

// Options supplies what neither format records.
type Options struct {
	// GUID is the ioc_guid that hosts log in with, if the operator gave it.
	GUID config.GUID
	// Port is the old target's rdma_cm_port, if the operator gave it.
	Port uint16
	// Sys is the running machine's /sys, or nil. While the old target is loaded,
	// it holds the GUID, the port and LIO's edited vendor, model and company IDs.
	Sys fs.FS
	// Dev is its /dev, or nil. It holds the lasting names of tape drives and changers.
	Dev fs.FS
	// Stat, if set, looks at a disk's file.
	Stat func(path string) (fs.FileInfo, error)
}

// Result is a converted configuration. Each note is one printable line.
type Result struct {
	Format Format
	// TOML is a file that config.Parse accepts. It repeats the notes as comments.
	TOML string
	// Disks and Hosts count the tables in TOML.
	Disks, Hosts int
	// NotCarried lists what was left out or works differently.
	NotCarried []string
	// HostChanges lists what to change or check on hosts.
	HostChanges []string
}

// Import converts a file of either format, which it tells apart by content.
func Import(r io.Reader, opts Options) (*Result, error) {
	data, err := io.ReadAll(io.LimitReader(r, maxInput+1))
	switch {
	case err != nil:
		return nil, err
	case len(data) > maxInput:
		return nil, fmt.Errorf("the file is larger than %s; is it the right one?", config.Size(maxInput))
	}
	p := newPlan(opts)
	switch content := text.Decode(data); {
	case strings.ContainsRune(content, 0):
		err = text.ErrZeroBytes
	case strings.HasPrefix(strings.TrimSpace(content), "{"):
		err = p.readLIO(content)
	default:
		err = p.readSCST(content)
	}
	if err != nil {
		return nil, err
	}
	return p.result()
}

// sysText returns the content of a file under /sys, or nothing.
func (o Options) sysText(name string) string {
	if o.Sys == nil {
		return ""
	}
	data, _ := fs.ReadFile(o.Sys, name)
	return strings.TrimSpace(string(data))
}
