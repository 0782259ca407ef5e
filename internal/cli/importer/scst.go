package importer

import (
	"cmp"
	"errors"
	"fmt"
	"hash/crc32"
	"net/netip"
	"path"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/srptd/srptd/config"
)

func (p *plan) readSCST(text string) error {
	p.format = SCST
	root, err := parseStanzas(text)
	if err != nil {
		return err
	}
	if root.all("HANDLER") == nil {
		return errors.New("this is neither targetcli's saveconfig.json nor an scst.conf with a HANDLER block")
	}
	setupID, err := strconv.ParseUint(cmp.Or(root.value("setup_id"), "0"), 0, 32)
	if err != nil {
		return fmt.Errorf("setup_id %q is not a 32-bit number, and the disks' WWIDs depend on it", cut(root.value("setup_id"), 40))
	}
	standby := scstStandby(root)
	for _, handler := range root.all("HANDLER") {
		for _, device := range handler.all("DEVICE") {
			switch name := device.word(1); {
			case device.mayBeOn("dummy"):
				p.hidden[name] = true
				p.notef("the placeholder %q and its LUNs are left out: hosts never saw it, and srptd needs no LUN 0", name)
			case device.off("active") || standby[name]:
				p.leaveOutStandby(name)
			default:
				p.addSCSTDisk(strings.ToLower(handler.word(1)), device, setupID)
			}
		}
	}
	served := map[string]bool{}
	for _, driver := range root.all("TARGET_DRIVER") {
		switch strings.ToLower(driver.word(1)) {
		case "copy_manager": // SCST's own means of EXTENDED COPY
		case "ib_srpt":
			for _, target := range driver.all("TARGET") {
				p.addSCSTTarget(target)
				served[target.word(1)] = target.on("enabled")
			}
		default:
			p.notef("the %q targets are left out, since srptd serves only SRP; no other target may go on serving the disks below", driver.word(1))
		}
	}
	for _, group := range root.all("DEVICE_GROUP") {
		p.markSCSTPorts(group, served)
	}
	return nil
}

// scstStandby returns the devices whose ALUA state barred I/O through all of this machine's targets.
func scstStandby(root *stanza) map[string]bool {
	local := map[string]bool{}
	for _, driver := range root.all("TARGET_DRIVER") {
		for _, target := range driver.all("TARGET") {
			local[target.word(1)] = true
		}
	}
	standby := map[string]bool{}
	for _, devices := range root.all("DEVICE_GROUP") {
		var active, barred bool
		for _, group := range devices.all("TARGET_GROUP") {
			switch {
			case !slices.ContainsFunc(group.all("TARGET"), func(t *stanza) bool { return local[t.word(1)] }):
			case slices.Contains([]string{"", "active", "nonoptimized"}, strings.ToLower(group.value("state"))):
				active = true
			default:
				barred = true
			}
		}
		for _, device := range devices.all("DEVICE") {
			standby[device.word(1)] = barred && !active
		}
	}
	return standby
}

// scstCarried lists the device attributes that the import reads.
var scstCarried = []string{
	"filename", "size", "size_mb", "blocksize", "read_only", "write_through", "nv_cache", "o_direct", "thin_provisioned",
	"t10_vend_id", "prod_id", "usn", "t10_dev_id", "vend_specific_id", "eui64_id", "naa_id",
	"dummy", "active", "cluster_mode", "lb_per_pb_exp", "removable",
}

func (p *plan) addSCSTDisk(handler string, dev *stanza, setupID uint64) {
	name := dev.word(1)
	d := oldDisk{
		id: name, name: name, path: dev.value("filename"),
		blockSize: cmp.Or(dev.value("blocksize"), "512"), physicalBlock: "4096", readOnly: dev.mayBeOn("read_only"),
		cache: config.WriteBack, vendor: "SCST_FIO", removable: dev.on("removable"),
	}
	if n, ok := dev.number("blocksize"); ok {
		d.blockSize = strconv.FormatInt(n, 10)
	}
	switch handler {
	case "vdisk_fileio":
		d.thin = boolText(false)
	case "vdisk_blockio":
		d.vendor = "SCST_BIO"
	case "vdisk_nullio":
		// Only this handler takes its size from the configuration.
		d.store, d.size = "null:", cmp.Or(scstSize(dev), "2560GiB")
	case "vcdrom":
		d = oldDisk{id: name, name: name, kind: config.TypeCDROM, path: d.path, vendor: d.vendor}
	case "dev_tape", "dev_changer", "dev_cdrom": // A device's name is its address.
		for _, attribute := range dev.block {
			p.notef("device %q loses its setting %q", name, strings.Join(attribute.words, " "))
		}
		p.addPassthrough(oldDisk{id: name, name: strings.TrimPrefix(handler, "dev_") + "-" + name}, name)
		return
	case "dev_disk":
		p.notef("disk %q is left out: srptd passes no disk through; add its block device as an ordinary disk", name)
		return
	default:
		p.notef("disk %q is left out: srptd has nothing like the %q handler", name, handler)
		return
	}
	for _, attribute := range dev.block {
		if len(attribute.words) > 2 {
			p.notef("disk %q is left out: the value on line %d has spaces and no quotes", name, attribute.line)
			return
		}
		if !slices.ContainsFunc(scstCarried, attribute.is) {
			p.notef("disk %q loses its setting %q", name, strings.Join(attribute.words, " "))
		}
	}
	if dev.off("lb_per_pb_exp") { // Despite its name it is a flag, which says whether the store's physical block is reported.
		d.physicalBlock = d.blockSize
	} else if handler == "vdisk_blockio" {
		d.physicalBlock = p.devicePhysicalBlock(d)
	}
	if dev.mayBeOn("cluster_mode") {
		p.notef("disk %q loses its cluster_mode, which shared reservations with other machines; %s", name, oneMachine)
	}
	if dev.mayBeOn("write_through") || dev.on("nv_cache") {
		d.cache = config.WriteThrough
	}
	if dev.on("nv_cache") {
		p.notef(`disk %q had nv_cache, which ignores flushes; it becomes writethrough, and cache = "writeback" is faster`, name)
	}
	if dev.on("o_direct") {
		d.direct = config.On
	}
	if dev.value("thin_provisioned") != "" {
		d.thin = boolText(dev.on("thin_provisioned"))
	}
	if handler != "vdisk_nullio" {
		p.checkSCSTStore(d, scstSize(dev))
	}
	setSCSTIdentity(&d, dev, setupID)
	p.addDisk(d)
}

// checkSCSTStore notes a size that the device was given, and a store that is not there.
func (p *plan) checkSCSTStore(d oldDisk, size string) {
	if size != "" {
		p.notef("disk %q loses its size or size_mb, %q: srptd serves the whole store, so check that it is as long", d.name, size)
	}
	if d.path == "" || p.opts.Stat == nil {
		return
	}
	if _, err := p.opts.Stat(d.path); err != nil {
		p.notef("the store of disk %q, %q, cannot be seen from here; check the path", d.name, d.path)
	}
}

func scstSize(dev *stanza) string {
	if mib, err := strconv.ParseInt(dev.value("size_mb"), 0, 43); err == nil {
		return sizeText(mib << 20)
	}
	if bytes, err := strconv.ParseInt(dev.value("size"), 0, 64); err == nil {
		return sizeText(bytes)
	}
	return cmp.Or(dev.value("size"), dev.value("size_mb")) // for config to object to
}

// setSCSTIdentity derives what vdisk_dev_id_vpd reports in SCST 3.
func setSCSTIdentity(d *oldDisk, dev *stanza, setupID uint64) {
	// The kernel's crc32c inverts neither its seed nor its result, as Go's does.
	sum := ^crc32.Update(^uint32(0), crc32.MakeTable(crc32.Castagnoli), []byte(d.name+"\x00"))
	number := fmt.Sprintf("%x", setupID<<32|uint64(sum))
	defaultID := cut(number+"-"+d.name, 25)

	d.vendor = cmp.Or(dev.value("t10_vend_id"), d.vendor)
	d.model = cmp.Or(dev.value("prod_id"), cut(d.name, 16))
	d.serial = cmp.Or(dev.value("usn"), number)
	// t10_dev_id, despite its name, changes only the EUI-64 below.
	d.t10 = fmt.Sprintf("%-8s%s", d.vendor, cmp.Or(dev.value("vend_specific_id"), defaultID))
	d.eui64, d.naa = dev.value("eui64_id"), cmp.Or(dev.value("naa_id"), "none")
	if d.eui64 == "" && d.naa == "none" {
		var eui64 [8]byte
		copy(eui64[:], cmp.Or(dev.value("t10_dev_id"), defaultID))
		d.eui64 = fmt.Sprintf("%x", eui64)
	}
}

func (p *plan) addSCSTTarget(target *stanza) {
	if !target.on("enabled") {
		p.notef("the target %q was not enabled, so its hosts are left out", target.word(1))
		return
	}
	p.addTarget(target.word(1))
	everyone := config.Allow{Kind: config.AllowAny}
	seen := map[config.Allow]bool{}
	// SCST takes the first group that matches, in the order of their names, and srptd the closest entry.
	groups := slices.Clone(target.all("GROUP"))
	slices.SortStableFunc(groups, func(a, b *stanza) int { return strings.Compare(a.word(1), b.word(1)) })
	var patterns []string // of earlier groups
	for _, group := range groups {
		luns, earlier := p.scstLUNs(group), patterns
		for _, initiator := range group.all("INITIATOR") {
			name := initiator.word(1)
			if i := slices.IndexFunc(earlier, func(pattern string) bool { return scstMatches(pattern, name) }); i >= 0 {
				p.notef("the initiator %q is left out of group %q, since %q in an earlier group matched it first", name, group.word(1), earlier[i])
				continue
			}
			switch {
			case !strings.ContainsAny(name, "*?!"):
			case len(patterns) < maxPatterns:
				patterns = append(patterns, name)
			default:
				p.notef("a target has more than %d patterns; check that the others hide no initiator of a later group", maxPatterns)
			}
			if allow, ok := p.scstAllow(name); ok && !seen[allow] {
				seen[allow] = true
				p.addGrant(group.word(1), allow, luns)
			}
		}
	}
	// The target's own LUNs are for the initiators that no group names.
	if luns := p.scstLUNs(target); len(luns) > 0 && !seen[everyone] {
		p.addGrant("everyone", everyone, luns)
	}
}

func (p *plan) scstLUNs(owner *stanza) lunMap {
	luns := lunMap{}
	if method := owner.value("addr_method"); method != "" && !strings.EqualFold(method, "PERIPHERAL") {
		p.notef("%q loses its addr_method %q, so hosts may give its LUNs other numbers", owner.word(1), method)
	}
	for _, lun := range owner.all("LUN") {
		if n, err := strconv.ParseInt(lun.word(1), 0, 32); err != nil {
			p.notef("line %d is left out: %q is not a LUN", lun.line, lun.word(1))
		} else {
			p.mapLUN(luns, owner.word(1), int(n), lun.word(2), lun.mayBeOn("read_only"))
		}
	}
	return luns
}

// maxPatterns bounds the work of comparing every initiator with the patterns before it.
const maxPatterns = 256

// scstMatches compares without regard to case. A leading "!" turns the result round.
func scstMatches(pattern, name string) bool {
	pattern, negated := strings.CutPrefix(strings.ToLower(pattern), "!")
	matched, _ := path.Match(pattern, strings.ToLower(name))
	return matched != negated
}

var wildIPv4 = regexp.MustCompile(`^((?:\d+\.){1,3})\*$`)

// scstAllow converts a session name or pattern: a GID, or an address in full.
func (p *plan) scstAllow(name string) (config.Allow, bool) {
	text := name
	if m := wildIPv4.FindStringSubmatch(name); m != nil {
		octets := strings.Count(m[1], ".")
		text = fmt.Sprintf("%s%s0/%d", m[1], strings.Repeat("0.", 3-octets), 8*octets)
	}
	allow, err := config.ParseAllow(text)
	if addr, addrErr := netip.ParseAddr(name); err != nil && addrErr == nil && !addr.IsUnspecified() {
		allow, err = config.ParseAllow(addr.String() + "/128")
	}
	switch {
	case name == "*":
		return config.Allow{Kind: config.AllowAny}, true
	case err != nil || allow.Kind == config.AllowAny || strings.Contains(name, "/"):
		p.notef(`the initiator %q is left out, since no allow entry means the same; its hosts get only what "any" gets`, name)
		return allow, false
	case allow.Prefix.IsValid():
		p.notef("SCST compares the initiator %q with the target's own address, and srptd with the host's; check that it is the host's", name)
	default:
		p.notef("SCST matched a GID only in logins with dgid=; srptd gives that host the same LUNs with dest= too")
	}
	return allow, true
}
