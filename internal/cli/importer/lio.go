package importer

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"path"
	"slices"
	"strconv"
	"strings"

	"github.com/srptd/srptd/config"
)

// lioConfig is the part of rtslib's dump that matters here.
type lioConfig struct {
	Storage []lioStorage `json:"storage_objects"`
	Targets []struct {
		Fabric string   `json:"fabric"`
		WWN    string   `json:"wwn"`
		TPGs   []lioTPG `json:"tpgs"`
	} `json:"targets"`
}

type lioStorage struct {
	Name       string        `json:"name"`
	Plugin     string        `json:"plugin"`
	Dev        string        `json:"dev"`
	Size       int64         `json:"size"`
	WWN        string        `json:"wwn"`
	WriteBack  bool          `json:"write_back"`
	ReadOnly   bool          `json:"readonly"`
	AIO        bool          `json:"aio"`
	NullIO     bool          `json:"nullio"`
	Attributes lioAttributes `json:"attributes"`
	ALUA       []lioGroup    `json:"alua_tpgs"`
}

// id is how LUNs refer to the storage object.
func (s lioStorage) id() string { return "/backstores/" + s.Plugin + "/" + s.Name }

// lioGroup is an ALUA target port group.
type lioGroup struct {
	Name      string    `json:"name"`
	State     aluaState `json:"alua_access_state"`
	Preferred int       `json:"preferred"`
}

const lioDefaultGroup = "default_tg_pt_gp"

// aluaState is an asymmetric access state of SPC-4. All but these two bar some I/O.
type aluaState int

const (
	aluaOptimized    aluaState = 0
	aluaNonOptimized aluaState = 1
)

type lioTPG struct {
	Enable     *bool         `json:"enable"`
	Attributes lioAttributes `json:"attributes"`
	LUNs       []struct {
		Index   int    `json:"index"`
		Storage string `json:"storage_object"`
		Group   string `json:"alua_tg_pt_gp_name"`
	} `json:"luns"`
	ACLs []lioACL `json:"node_acls"`
}

type lioACL struct {
	WWN    string `json:"node_wwn"`
	Tag    string `json:"tag"`
	Mapped []struct {
		Index        int  `json:"index"`
		TPGLUN       int  `json:"tpg_lun"`
		WriteProtect bool `json:"write_protect"`
	} `json:"mapped_luns"`
}

// lioAttributes holds numbers and strings.
type lioAttributes map[string]json.RawMessage

func (a lioAttributes) text(key string) string { return strings.Trim(string(a[key]), `"`) }

func (a lioAttributes) on(key string) bool { return a.text(key) != "" && a.text(key) != "0" }

func (p *plan) readLIO(text string) error {
	p.format = LIO
	var c lioConfig
	if err := json.Unmarshal([]byte(text), &c); err != nil {
		return jsonError(text, err)
	}
	if c.Storage == nil {
		return errors.New(`this JSON has no "storage_objects"; give the file that "targetcli saveconfig" writes`)
	}
	groups, storage := c.groupsInUse(), map[string]lioStorage{}
	for _, s := range c.Storage {
		storage[s.id()] = s
		if s.isStandby(groups[s.id()]) {
			p.leaveOutStandby(s.Name)
		} else {
			p.addLIODisk(s)
		}
	}
	for _, t := range c.Targets {
		if t.Fabric != "srpt" {
			p.notef("the %q target %q is left out, since srptd serves only SRP; no other target may go on serving the disks below", t.Fabric, t.WWN)
			continue
		}
		for _, tpg := range t.TPGs {
			if tpg.Enable != nil && !*tpg.Enable {
				p.notef("the target %q was disabled, so its hosts are left out", t.WWN)
				continue
			}
			p.addTarget(t.WWN)
			p.addLIOHosts(tpg)
			p.markLIOPorts(storage, t.WWN, tpg)
		}
	}
	return nil
}

// groupsInUse returns, for each storage object, the ALUA groups of its LUNs on this machine.
func (c *lioConfig) groupsInUse() map[string]map[string]bool {
	groups := map[string]map[string]bool{}
	for _, t := range c.Targets {
		for _, tpg := range t.TPGs {
			for _, lun := range tpg.LUNs {
				if groups[lun.Storage] == nil {
					groups[lun.Storage] = map[string]bool{}
				}
				groups[lun.Storage][cmp.Or(lun.Group, lioDefaultGroup)] = true
			}
		}
	}
	return groups
}

// isStandby reports whether the ALUA state barred I/O in all the groups in use.
func (s lioStorage) isStandby(inUse map[string]bool) bool {
	barred := 0
	for _, group := range s.ALUA {
		if inUse[group.Name] && group.State != aluaOptimized && group.State != aluaNonOptimized {
			barred++
		}
	}
	return barred > 0 && barred >= len(inUse)
}

func jsonError(text string, err error) error {
	var offset int64
	if syntax, ok := errors.AsType[*json.SyntaxError](err); ok {
		offset = syntax.Offset
	} else if mismatch, ok := errors.AsType[*json.UnmarshalTypeError](err); ok {
		offset = mismatch.Offset
		err = fmt.Errorf("%s cannot be a %s", mismatch.Field, mismatch.Value)
	}
	return fmt.Errorf("line %d: %s", 1+strings.Count(cut(text, int(offset)), "\n"), oneLine(err.Error()))
}

func (p *plan) addLIODisk(s lioStorage) {
	d := oldDisk{
		id: s.id(), name: s.Name, path: s.Dev, size: sizeText(s.Size),
		blockSize: s.Attributes.text("block_size"), readOnly: s.ReadOnly, cache: config.WriteThrough,
		thin:   boolText(s.Attributes.on("emulate_tpu") || s.Attributes.on("emulate_tpws")),
		vendor: "LIO-ORG", serial: s.WWN, keepReservations: s.Attributes.on("force_pr_aptpl"),
	}
	d.physicalBlock = d.blockSize // only the block backstore reports a larger one
	switch s.Plugin {
	case "fileio":
		d.model = "FILEIO"
		if s.AIO { // which LIO does with direct I/O
			d.direct = config.On
		}
	case "block":
		d.model, d.physicalBlock = "IBLOCK", p.devicePhysicalBlock(d)
		p.notef(`block disks become writethrough; LIO showed hosts the device's own cache, for which cache = "writeback" is faster`)
	case "pscsi":
		p.addPassthrough(oldDisk{id: d.id, name: d.name}, p.pscsiDevice(s))
		return
	case "ramdisk":
		d.model, d.store = "RAMDISK-MCP", "ram:"
		if s.NullIO {
			d.store = "null:"
		}
	default:
		p.notef("disk %q is left out: srptd has nothing like the %q backstore", s.Name, s.Plugin)
		return
	}
	if s.WriteBack {
		d.cache = config.WriteBack
	}
	if s.Attributes.on("emulate_model_alias") {
		d.model = cut(s.Name, 15) // the kernel keeps the 16th byte for a terminator
	}
	p.setLIODesignators(&d)
	if s.Attributes.on("pi_prot_type") {
		p.notef("disk %q loses its protection information (T10 DIF)", s.Name)
	}
	if slices.ContainsFunc(s.ALUA, lioGroup.edited) {
		p.notef("disk %q had ALUA groups; if any stood for another machine, mind that %s", s.Name, oneMachine)
	}
	p.addDisk(d)
}

// setLIODesignators derives what spc_emulate_evpd_83 reports.
func (p *plan) setLIODesignators(d *oldDisk) {
	if d.serial == "" {
		p.notef("disk %q had no serial, and so no WWID; it gets a new one", d.name)
		return
	}
	company := uint64(0x001405) // OpenFabrics
	if dir := p.lioLiveDir(d); dir != "" {
		d.vendor = cmp.Or(p.opts.sysText(dir+"/vendor_id"), d.vendor)
		d.model = cmp.Or(p.opts.sysText(dir+"/product_id"), d.model)
		if n, err := strconv.ParseUint(p.opts.sysText(dir+"/company_id"), 0, 24); err == nil {
			company = n
		}
	} else {
		p.notef("the file does not record a vendor_id, product_id or company_id set through configfs; if you set any, import while LIO is running")
	}
	digits := strings.Map(func(r rune) rune {
		if strings.ContainsRune("0123456789abcdef", r) {
			return r
		}
		return -1
	}, strings.ToLower(d.serial))
	d.naa = cut(fmt.Sprintf("6%06x%s%025d", company, digits, 0), 32)
	d.t10 = fmt.Sprintf("%-8s%s:%s", d.vendor, d.model, d.serial)
}

// lioLiveDir finds the running LIO's identity directory for this very disk.
func (p *plan) lioLiveDir(d *oldDisk) string {
	if p.opts.Sys == nil || strings.ContainsAny(d.name, `/*?[\`) {
		return ""
	}
	dirs, _ := fs.Glob(p.opts.Sys, path.Join("kernel/config/target/core/*", d.name, "wwn"))
	if i := slices.IndexFunc(dirs, func(dir string) bool {
		return strings.HasSuffix(p.opts.sysText(dir+"/vpd_unit_serial"), ": "+d.serial)
	}); i >= 0 {
		return dirs[i]
	}
	return ""
}

func (p *plan) addLIOHosts(tpg lioTPG) {
	storage := map[int]string{}
	for _, lun := range tpg.LUNs {
		storage[lun.Index] = lun.Storage
	}
	for _, acl := range tpg.ACLs {
		allow, err := config.ParseAllow(acl.WWN)
		if err != nil || allow.Kind != config.AllowID && allow.Kind != config.AllowGUID {
			p.notef("the ACL %q is left out: it is not a port ID or GUID", acl.WWN)
			continue
		}
		luns := lunMap{}
		for _, m := range acl.Mapped {
			p.mapLUN(luns, acl.WWN, m.Index, storage[m.TPGLUN], m.WriteProtect)
		}
		id := allow.String()
		p.addGrant(cmp.Or(acl.Tag, "host-"+id[len(id)-16:]), allow, luns)
	}
	if tpg.Attributes.on("generate_node_acls") {
		luns := lunMap{}
		for _, lun := range tpg.LUNs {
			p.mapLUN(luns, "demo mode", lun.Index, lun.Storage, tpg.Attributes.text("demo_mode_write_protect") != "0")
		}
		p.addGrant("everyone", config.Allow{Kind: config.AllowAny}, luns)
		p.notef(`demo mode becomes the host "everyone", which admits any login; remove it unless you mean that`)
	}
}
