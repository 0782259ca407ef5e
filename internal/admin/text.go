package admin

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"text/tabwriter"
	"time"

	"github.com/srptd/srptd/internal/text"
)

// Text lays the status out for a person.
func (s *Status) Text() string {
	var p page
	now := time.Now()
	health := "healthy"
	if len(s.Problems) > 0 {
		health = "DEGRADED"
	}
	p.line(fmt.Sprintf("srptd %s: %s, up %s, buffers %s of %s", s.Version, health, age(now, s.Started), Bytes(float64(s.Memory.Used)), Bytes(float64(s.Memory.Limit))))
	p.pair(s.Pair)
	p.list("Problems", s.Problems)
	p.list("Hosts log in with", s.AddTarget)
	p.ports(s.Ports)
	p.disks(s.Disks)
	p.failedCommands(s.Disks, now)
	p.drives(s.Disks)
	p.passthrough(s.Disks)
	p.space(s.Space)
	p.gateways(s.Disks, now)
	p.hosts(s.Hosts, now)
	p.list("Blocked", s.Blocked)
	p.refusals(s.Refusals, now)
	return p.String()
}

// Bytes rounds a size for display.
func Bytes(n float64) string {
	units := []string{"B", "KiB", "MiB", "GiB", "TiB", "PiB", "EiB"}
	for n >= 1024 && len(units) > 1 {
		n, units = n/1024, units[1:]
	}
	return strings.TrimSuffix(strconv.FormatFloat(n, 'f', 1, 64), ".0") + " " + units[0]
}

func (d Depths) String() string { return fmt.Sprintf("%d/%d", d.Incoming, d.Outgoing) }

func age(now, then time.Time) string { return max(now.Sub(then), 0).Round(time.Second).String() }

func choose(set bool, yes, no string) string {
	if set {
		return yes
	}
	return no
}

// page collects lines, and lets nothing unprintable into them.
type page struct{ strings.Builder }

func (p *page) line(line string) { p.WriteString(text.Printable(line) + "\n") }

func (p *page) list(title string, items []string) {
	if len(items) > 0 {
		p.line("")
		p.line(title)
	}
	for _, item := range items {
		for line := range strings.SplitSeq(item, "\n") {
			p.line("  " + line)
		}
	}
}

func (p *page) table(header string, rows [][]string) {
	if len(rows) == 0 {
		return
	}
	p.line("")
	w := tabwriter.NewWriter(p, 0, 0, 2, ' ', 0)
	for _, row := range append([][]string{strings.Split(header, "|")}, rows...) {
		for i, cell := range row {
			row[i] = text.Printable(cmp.Or(cell, "-"))
		}
		_, _ = fmt.Fprintln(w, strings.Join(row, "\t")) // A strings.Builder cannot fail.
	}
	_ = w.Flush()
}

func (p *page) ports(ports []Port) {
	var rows [][]string
	for _, port := range ports {
		rows = append(rows, []string{
			fmt.Sprintf("%s:%d", port.Device, port.Number), port.Link, port.stateText(),
			port.ReadDepths.String(), strconv.Itoa(port.MaxSRQ), strconv.Itoa(port.Pollers), port.Discovery,
			cmp.Or(strings.Join(port.Addresses, " "), port.GID),
		})
	}
	p.table("PORT|LINK|STATE|MAX READ DEPTH|MAX SRQ|POLLERS|DISCOVERY|ADDRESSES", rows)
}

// stateText is the link's state, with whatever sets the port apart from an ordinary one.
func (p Port) stateText() string {
	notes := slices.DeleteFunc([]string{
		choose(p.Used, "", "not used"), strings.TrimPrefix(p.Access, "active/"), choose(p.Preferred, "preferred", ""),
	}, func(note string) bool { return note == "" || note == "optimized" })
	if len(notes) == 0 {
		return p.State
	}
	return p.State + " (" + strings.Join(notes, ", ") + ")"
}

func (p *page) disks(disks []Disk) {
	var rows, keys [][]string
	for _, disk := range disks {
		rows = append(rows, []string{
			disk.Name, string(disk.State), Bytes(float64(disk.Size)), strconv.Itoa(disk.BlockSize),
			choose(disk.ReadOnly, "read-only", disk.Cache), disk.NAA, disk.Path,
		})
		if disk.Passthrough != nil {
			clear(rows[len(rows)-1][2:4]) // It has no size or blocks.
		}
		for _, r := range disk.Registrations {
			keys = append(keys, []string{disk.Name, r.Key, r.Initiator, strconv.Itoa(r.TargetPort), choose(r.Holder, disk.Reservation, "")})
		}
	}
	p.table("DISK|STATE|SIZE|BLOCK|MODE|NAA|PATH", rows)
	p.table("DISK|KEY|REGISTERED INITIATOR|TARGET PORT|RESERVATION", keys)
}

func (p *page) hosts(hosts []Host, now time.Time) {
	var rows, channels, lost [][]string
	var stranded []string
	for _, host := range hosts {
		var luns []string
		for _, lun := range host.LUNs {
			luns = append(luns, fmt.Sprintf("%d=%s%s", lun.LUN, lun.Disk, choose(lun.ReadOnly, "(ro)", "")))
		}
		state := choose(host.Blocked, "blocked", choose(len(host.Channels) > 0, "connected", "not connected"))
		if missing := len(host.LostPaths); missing > 0 {
			state += fmt.Sprintf(", LOST %d of %d paths", missing, missing+host.Paths)
		}
		for _, path := range host.LostPaths {
			lost = append(lost, []string{host.Name, path.Source, fmt.Sprintf("%s:%d", path.Device, path.Port), age(now, path.Since), path.Initiator, path.Reason})
		}
		rows = append(rows, []string{host.Name, state, strings.Join(host.Allow, " "), strings.Join(luns, " ")})
		for _, c := range host.Channels {
			channels = append(channels, []string{
				strconv.FormatUint(c.ID, 10), host.Name, c.Source, fmt.Sprintf("%s:%d", c.Device, c.Port),
				c.Asked.String(), c.Granted.String(), fmt.Sprintf("%d/%d", c.InFlight, c.Credits), age(now, c.Since), c.Initiator,
			})
		}
		if host.NoReconnect {
			stranded = append(stranded, host.Name)
		}
	}
	p.table("HOST|STATE|ALLOW|LUNS", rows)
	p.table("HOST|LOST PATH FROM|PORT|LOST FOR|INITIATOR|REASON", lost)
	p.table("CHANNEL|HOST|SOURCE|PORT|DEPTH ASKED|GRANTED|CREDITS USED|UP|INITIATOR", channels)
	p.list("These hosts run Windows, and will not come back by themselves after a restart, so use `srptd upgrade`", stranded)
}

func (p *page) refusals(refusals []Refusal, now time.Time) {
	var items []string
	for _, r := range refusals {
		items = append(items, fmt.Sprintf("%s (%s), %d in all, the last %s ago\n  %s", r.Source, r.Initiator, r.Count, age(now, r.Last), r.Reason))
	}
	p.list("Refused logins", items)
}
