package importer

import (
	"encoding/binary"
	"errors"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/BurntSushi/toml"

	"github.com/srptd/srptd/config"
	"github.com/srptd/srptd/internal/text"
)

func isText(s string) bool { return utf8.ValidString(s) && !strings.ContainsFunc(s, unicode.IsControl) }

// quote returns a TOML string that is safe on a terminal. The library escapes
// ASCII's control characters; for all others, Go's escapes are also TOML's.
func quote(s string) string {
	quoted, _ := toml.Marshal(s) // cannot fail for a string
	return text.Printable(string(quoted))
}

// oneLine makes text safe in a comment and on a terminal.
func oneLine(s string) string {
	const limit = 600
	if len(s) > limit {
		s = s[:limit] + "..."
	}
	return text.Printable(s)
}

// config takes any value in quotes, but these read better without.
var (
	unquotedKeys = []string{"block_size", "physical_block_size", "thin", "read_only", "removable", "keep_reservations"}
	numberOrBool = regexp.MustCompile(`^([1-9][0-9]{0,8}|true|false)$`)
)

func (d disk) toml() string {
	var b strings.Builder
	b.WriteString("\n[[disk]]\n")
	if d.comment != "" {
		fmt.Fprintf(&b, "# %s\n", oneLine(d.comment))
	}
	for _, s := range d.settings {
		value := quote(s.value)
		if slices.Contains(unquotedKeys, s.key) && numberOrBool.MatchString(s.value) {
			value = s.value
		}
		fmt.Fprintf(&b, "%s = %s\n", s.key, value)
	}
	return b.String()
}

func (luns lunMap) toml() string {
	if len(luns) == 0 {
		return "luns = {}\n"
	}
	var b strings.Builder
	for _, n := range slices.Sorted(maps.Keys(luns)) {
		value := quote(luns[n].Disk)
		if luns[n].ReadOnly {
			value = "{ disk = " + value + ", read_only = true }"
		}
		fmt.Fprintf(&b, "luns.%d = %s\n", n, value)
	}
	return b.String()
}

func quoteAll(items []string) string {
	quoted := make([]string, len(items))
	for i, item := range items {
		quoted[i] = quote(item)
	}
	return "[" + strings.Join(quoted, ", ") + "]"
}

// hostsTOML joins the initiators that had one name and the same LUNs.
func (p *plan) hostsTOML() string {
	type host struct{ name, luns string }
	var hosts []host
	allow := map[host][]string{}
	for _, g := range p.grants {
		h := host{g.host, g.luns.toml()}
		if allow[h] == nil {
			hosts = append(hosts, h)
		}
		allow[h] = append(allow[h], g.allow.String())
		if g.targets < p.targets {
			p.notef("%q was admitted on only some of the ports; srptd admits it on all that it uses", g.allow)
		}
	}
	var b strings.Builder
	for _, h := range hosts {
		fmt.Fprintf(&b, "\n[[host]]\nname = %s\nallow = %s\n%s", quote(p.uniqueName("host", h.name)), quoteAll(allow[h]), h.luns)
	}
	if len(hosts) == 0 {
		p.notef("no SRP host was admitted, so nobody can log in until you add a [[host]] table")
	}
	return b.String()
}

// guid returns the target's GUID, or zero, and what hosts must do about it.
func (p *plan) guid() (guid config.GUID, advice string) {
	guid = p.opts.GUID
	if guid == 0 {
		guid, _ = config.ParseGUID(p.opts.sysText("module/ib_srpt/parameters/srpt_service_guid"))
	}
	if guid == 0 && len(p.ports) > 0 {
		guid = p.ports[0]
		if p.format == SCST { // it clears the byte that service IDs reserve
			guid &= 1<<56 - 1
		}
		advice = fmt.Sprintf("the file does not record the target's GUID, so guid = %q is a guess from its first port; "+
			"compare it with a host's /sys/class/scsi_host/host*/ioc_guid and correct it if they differ", guid)
	}
	if _, err := config.Parse("", fmt.Appendf(nil, "target.guid = %q", guid)); err != nil {
		return 0, "the old target's GUID is unknown or cannot be kept; log in with the id_ext and ioc_guid that srptd serve prints"
	}
	return guid, advice
}

// port returns the port to listen on, and what hosts must do about it.
func (p *plan) port() (port uint16, advice string) {
	if p.opts.Port != 0 {
		return p.opts.Port, ""
	}
	for _, file := range []string{"kernel/config/target/srpt/discovery_auth/rdma_cm_port", "module/ib_srpt/parameters/rdma_cm_port"} {
		// SCST prints the port as a signed short.
		if n, err := strconv.ParseInt(p.opts.sysText(file), 10, 17); err == nil && uint16(n) != 0 {
			return uint16(n), ""
		}
	}
	return config.DefaultPort, fmt.Sprintf("the file does not record rdma_cm_port; hosts that log in with dest= must use port %d, or put their port in listen", config.DefaultPort)
}

func (p *plan) targetTOML() (table string, hostChanges []string) {
	guid, guidAdvice := p.guid()
	port, portAdvice := p.port()
	table = "\n[target]\n"
	if guid != 0 {
		table += fmt.Sprintf("guid = %q\n", guid)
	}
	table += fmt.Sprintf("listen = [\":%d\"]\n", port)
	if p.unnamedPort {
		p.notef("a target's name does not tell its port, so srptd will use every port; set ports to confine it")
	} else if len(p.ports) > 0 {
		var ports []string
		for _, g := range p.ports {
			ports = append(ports, config.Port{GUID: g}.String())
		}
		table += "# The ports that the old target served. Remove this line on other adapters.\nports = " + quoteAll(ports) + "\n"
	}
	table += p.marksTOML()
	const nativeServiceBase = 0x13f0000
	hostChanges = []string{
		guidAdvice, portAdvice,
		fmt.Sprintf("hosts that log in with dgid= must use service_id=%016x; their other login options stay", nativeServiceBase+int(port)),
		"srp_daemon finds srptd only if the target has srptd-dkms; without it, Linux hosts use srptd discover and srptd connect",
		p.extensionAdvice(),
	}
	return table, slices.DeleteFunc(hostChanges, func(s string) bool { return s == "" })
}

// extensionAdvice is for hosts that sent an initiator_ext, as srp_daemon's usual service does.
func (p *plan) extensionAdvice() string {
	const linkLocal = 0xfe80 << 48 // starts a GID
	for _, g := range p.grants {
		if first := binary.BigEndian.Uint64(g.allow.ID[:8]); g.allow.Kind == config.AllowID && first != 0 && first != linkLocal {
			return fmt.Sprintf("an allow entry such as %q admits its host only with initiator_ext=%016x, which srptd discover does not print; "+
				"add that option to the host's line, or shorten the entry to its last 16 digits", g.allow, first)
		}
	}
	return ""
}

func (p *plan) result() (*Result, error) {
	if len(p.disks) == 0 {
		return nil, errors.New(strings.Join(append([]string{"the file has no disk that srptd can serve"}, p.notCarried...), "\n"))
	}
	target, hostChanges := p.targetTOML()
	hosts := p.hostsTOML()
	p.notef("persistent reservations are not in the file; cluster nodes must register again, and a fenced node can write until they have, so keep it switched off")

	var b strings.Builder
	fmt.Fprintf(&b, "# Imported from %s by srptd import. Stop the old target before starting srptd.\n", p.format)
	fmt.Fprintf(&b, "# Hosts know each disk by its serial and designators: keep them as they are.\n")
	fmt.Fprintf(&b, "#\n# Not carried over:\n#  - %s\n", strings.Join(p.notCarried, "\n#  - "))
	fmt.Fprintf(&b, "#\n# On the hosts:\n#  - %s\n", strings.Join(hostChanges, "\n#  - "))
	b.WriteString(target)
	for _, d := range p.disks {
		b.WriteString(d.toml())
	}
	b.WriteString(hosts)
	c, err := config.Parse("the result", []byte(b.String()))
	if err != nil {
		return nil, fmt.Errorf("srptd cannot hold this configuration: %w", err)
	}
	return &Result{
		Format: p.format, TOML: b.String(), Disks: len(c.Disks), Hosts: len(c.Hosts),
		NotCarried: p.notCarried, HostChanges: hostChanges,
	}, nil
}
