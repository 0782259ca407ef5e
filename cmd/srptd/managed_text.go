package main

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"strconv"
	"strings"
	"text/tabwriter"
	"time"

	"github.com/spf13/cobra"

	"github.com/srptd/srptd/internal/admin"
	"github.com/srptd/srptd/internal/api"
	"github.com/srptd/srptd/internal/api/rest"
	"github.com/srptd/srptd/internal/text"
)

// screen lays the API's answers out for a person, and lets nothing unprintable through.
type screen struct {
	out strings.Builder
	// notes go to standard error.
	notes []string
}

func (s *screen) print(cmd *cobra.Command) error {
	_, err := io.WriteString(cmd.OutOrStdout(), s.out.String())
	return errors.Join(err, printLines(cmd.ErrOrStderr(), "", s.notes))
}

func (s *screen) line(line string) { s.out.WriteString(text.Printable(line) + "\n") }

func (s *screen) warn(warning string) { s.notes = append(s.notes, "warning: "+warning) }

func (s *screen) columns(rows [][]string) {
	w := tabwriter.NewWriter(&s.out, 0, 0, 2, ' ', 0)
	for _, row := range rows {
		for i, cell := range row {
			row[i] = text.Printable(cmp.Or(cell, "-"))
		}
		_, _ = fmt.Fprintln(w, strings.Join(row, "\t")) // A strings.Builder cannot fail.
	}
	_ = w.Flush()
}

// table has a row for each item. Without items it prints only a note.
func table[Item any](s *screen, header, ifEmpty string, items []Item, row func(Item) []string) {
	if len(items) == 0 {
		s.notes = append(s.notes, ifEmpty)
		return
	}
	rows := [][]string{strings.Split(header, "|")}
	for _, item := range items {
		rows = append(rows, row(item))
	}
	s.columns(rows)
}

func sizeText(bytes int64) string { return admin.Bytes(float64(bytes)) }

func timeText(t time.Time) string {
	if t.IsZero() {
		return ""
	}
	return t.Local().Format(time.DateTime)
}

// mapsText lists maps, each as form writes it.
func mapsText(maps []api.Map, form func(api.Map) string) string {
	var words []string
	for _, m := range maps {
		word := form(m)
		if m.ReadOnly {
			word += "(ro)"
		}
		words = append(words, word)
	}
	return strings.Join(words, " ")
}

func hostAndLUN(m api.Map) string { return fmt.Sprintf("%s:%d", m.Host, m.LUN) }

func (s *screen) outcome(o api.Outcome) {
	s.line(o.Message)
	for _, warning := range o.Warnings {
		s.warn(warning)
	}
}

func (s *screen) diskOutcome(o api.DiskOutcome)           { s.outcome(o.Outcome) }
func (s *screen) hostOutcome(o api.HostOutcome)           { s.outcome(o.Outcome) }
func (s *screen) snapshotsOutcome(o api.SnapshotsOutcome) { s.outcome(o.Outcome) }

func (s *screen) mapOutcome(o api.MapOutcome) {
	s.outcome(o.Outcome)
	rows := [][]string{{"WWID", o.WWID}, {"LUN", strconv.Itoa(o.LUN)}}
	for _, line := range o.Logins {
		rows = append(rows, []string{"Login", line})
	}
	s.columns(rows)
}

// tokenOutcome keeps standard output for the secret, so that it can be sent to a file.
func (s *screen) tokenOutcome(o api.TokenOutcome) {
	if o.Secret != "" {
		s.line(o.Secret)
	}
	s.notes = append(s.notes, o.Message)
}

func (s *screen) pools(list rest.PoolList) {
	const none = "there are no pools; add a [[pool]] table to the configuration, and run `srptd reload`"
	table(s, "POOL|KIND|DISKS|SIZE|ALLOCATED|FREE|PROMISED|PATH", none, list.Pools, func(p api.Pool) []string {
		if p.Problem != "" {
			s.warn(fmt.Sprintf("pool %s: %s", p.Name, p.Problem))
		} else if p.Low {
			s.warn(fmt.Sprintf("pool %s is low on space", p.Name))
		}
		for _, path := range p.Unused {
			s.warn(fmt.Sprintf("pool %[1]s has a volume that no disk uses; `srptd disk create NAME --pool %[1]s --path %[2]q` takes it back", p.Name, path))
		}
		size, allocated, free := sizeText(p.Size), sizeText(p.Allocated), sizeText(p.Free)
		if p.Size == 0 { // It has not answered, which is not the same as being full.
			size, allocated, free = "", "", ""
		}
		return []string{p.Name, p.Kind, strconv.Itoa(p.Disks), size, allocated, free, sizeText(p.Promised), p.Path}
	})
}

func (s *screen) disks(list rest.DiskList) {
	table(s, "DISK|STATE|SIZE|POOL|SNAPSHOTS|WWID|MAPS", "there are no disks", list.Disks, func(d api.Disk) []string {
		if d.Problem != "" {
			s.warn(fmt.Sprintf("disk %s: %s", d.Name, d.Problem))
		}
		state := d.State
		if d.Move != nil && d.Move.State == api.MoveCopying {
			state += ",moving"
		}
		return []string{d.Name, state, sizeText(d.Size), d.Pool, strconv.Itoa(len(d.Snapshots)), d.WWID, mapsText(d.Maps, hostAndLUN)}
	})
}

func (s *screen) disk(d api.Disk) {
	var rows [][]string
	add := func(title, value string) {
		if value != "" {
			rows = append(rows, []string{title, value})
		}
	}
	add("Name", d.Name)
	add("State", d.State)
	add("Problem", d.Problem)
	add("Size", fmt.Sprintf("%s (%d bytes)", sizeText(d.Size), d.Size))
	if d.BlockSize != 0 {
		add("Block size", strconv.Itoa(d.BlockSize))
	}
	add("Cache", d.Cache)
	add("WWID", d.WWID)
	add("Pool", d.Pool)
	add("Path", d.Path)
	add("Defined in", d.Source)
	add("Cloned from", d.Origin)
	add("Created", timeText(d.Created))
	add("Created by", d.CreatedBy)
	add("Maps", mapsText(d.Maps, hostAndLUN))
	if m := d.Move; m != nil {
		add("Move", strings.TrimSuffix(fmt.Sprintf("to %s: %s, %s of %s; %s", m.To, m.State, sizeText(m.Copied), sizeText(m.Total), m.Message), "; "))
	}
	s.columns(rows)
	if len(d.Snapshots) > 0 {
		s.line("")
		s.snapshots(rest.SnapshotList{Snapshots: d.Snapshots})
	}
}

func (s *screen) snapshots(list rest.SnapshotList) {
	table(s, "SNAPSHOT|SIZE|CREATED|ID", "there are no snapshots", list.Snapshots, func(p api.Snapshot) []string {
		return []string{p.String(), sizeText(p.Size), timeText(p.Created), p.ID}
	})
}

func (s *screen) hosts(list rest.HostList) {
	table(s, "HOST|ALLOW|DEFINED IN|LUNS", "there are no hosts", list.Hosts, func(h api.Host) []string {
		luns := mapsText(h.Maps, func(m api.Map) string { return fmt.Sprintf("%d=%s", m.LUN, m.Disk) })
		return []string{h.Name, strings.Join(h.Allow, ","), h.Source, luns}
	})
}

func (s *screen) tokens(list rest.TokenList) {
	table(s, "TOKEN|POOLS|QUOTA|HOSTS|CREATED|BY|ROTATED", "there are no tokens", list.Tokens, func(t api.Token) []string {
		quota := sizeText(t.Quota)
		if t.ReadOnly {
			quota = "read-only"
		}
		return []string{t.Name, strings.Join(t.Pools, ","), quota, strings.Join(t.Hosts, ","), timeText(t.Created), t.CreatedBy, timeText(t.Rotated)}
	})
}
