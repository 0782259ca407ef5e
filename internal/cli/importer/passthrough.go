package importer

import (
	"fmt"
	"io/fs"
	"path"
	"regexp"
	"strings"

	"github.com/srptd/srptd/config"
	"github.com/srptd/srptd/internal/sg"
)

var scsiAddress = regexp.MustCompile(`^\d+:\d+:\d+:\d+$`)

// addPassthrough adds a device that the old target knew by a path, or by an address such as 2:0:1:0.
// Hosts go on seeing the device's own identity.
func (p *plan) addPassthrough(d oldDisk, device string) {
	d.kind, d.path = config.TypePassthrough, device
	_, unstable := check(setting{"name", "new"}, setting{"type", string(d.kind)}, setting{"path", device})
	node, found := p.opts.findDevice(device)
	if found && unstable != "" {
		d.path = p.opts.machine().StablePath(node)
	}
	switch {
	case found && node.CheckType() != nil:
		p.notef("device %q is left out: %v", d.name, node.CheckType())
	case found && d.path == "":
		p.notef("device %q is left out: %q may be another device after a boot, and udev has made no link to it; give it one, and add it with type = \"passthrough\"", d.name, device)
	case !found && unstable != "":
		p.notef("device %q is left out: no lasting path for %q can be found from here; import on its machine while the old target runs, or add it with type = \"passthrough\"", d.name, device)
	default:
		if !found {
			p.notef("device %q cannot be seen from here; srptd serves it only if it is a tape drive, a changer or an optical drive", d.name)
		} else if d.path != device {
			d.comment = fmt.Sprintf("This was %s, which is now the %s %s %s. Check that it is the one you mean.", device, node.Type, node.Vendor, node.Model)
		}
		p.notef("pass-through needs CAP_SYS_RAWIO, which /usr/share/srptd/passthrough.conf grants, and gives a tape to one path of one host at a time")
		p.addDisk(d)
	}
}

func (o Options) machine() sg.Machine { return sg.Machine{Sys: o.Sys, Dev: o.Dev, Stat: o.Stat} }

func (o Options) findDevice(device string) (node sg.Node, found bool) {
	if o.Sys == nil || o.Dev == nil || o.Stat == nil {
		return node, false
	}
	find := o.machine().Find
	if scsiAddress.MatchString(device) {
		find = o.machine().FindAddress
	}
	node, err := find(device)
	return node, err == nil
}

var pscsiInfo = regexp.MustCompile(`Channel ID: (\d+) Target ID: (\d+) LUN: (\d+) Host ID: (\d+)`)

// pscsiDevice returns the device of a pscsi backstore. For one that was made from an address,
// rtslib saves the path of its block device, and so none for a tape; only the running LIO knows then.
func (p *plan) pscsiDevice(s lioStorage) string {
	if s.Dev != "" || p.opts.Sys == nil || strings.ContainsAny(s.Name, `/*?[\`) {
		return s.Dev
	}
	files, _ := fs.Glob(p.opts.Sys, path.Join("kernel/config/target/core/pscsi_*", s.Name, "info"))
	for _, file := range files {
		if m := pscsiInfo.FindStringSubmatch(p.opts.sysText(file)); m != nil {
			return strings.Join([]string{m[4], m[1], m[2], m[3]}, ":")
		}
	}
	return ""
}
