package daemon

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/srptd/srptd/internal/admin"
	"github.com/srptd/srptd/internal/daemon/disk"
	"github.com/srptd/srptd/internal/daemon/ledger"
	"github.com/srptd/srptd/internal/daemon/state"
	"github.com/srptd/srptd/internal/daemon/turn"
)

// danger is a part of a reload that may hurt a host or lose data, and so needs --force.
type danger struct {
	what string
	// instead says what to do about it. It may be empty.
	instead string
}

// refusal lists the first few dangers.
func refusal(dangers []danger) error {
	const most = 8
	var parts []string
	for _, danger := range dangers[:min(most, len(dangers))] {
		parts = append(parts, strings.TrimSuffix(danger.what+"; "+danger.instead, "; "))
	}
	if len(dangers) > most {
		parts = append(parts, fmt.Sprintf("%d more such changes, which `srptd reload --dry-run --force` lists", len(dangers)-most))
	}
	return admin.Reject("nothing was applied: %s. `srptd reload --force` applies it all the same", strings.Join(parts, ". Also, "))
}

// dangers makes the checks that --force overrides.
func (d *Daemon) dangers(old, next *generation, force bool) []danger {
	return slices.Concat(d.passingLUNs(old, next, force), d.brokenStores(old, next), d.lostFiles(old, next), lockedDiscs(old, next))
}

// plannedID is the ID that a disk will have, or "" if its record is damaged.
func (g *generation) plannedID(k *disk.Disk) state.DiskID {
	record, damage := g.claims.Disk(k.Key())
	if damage != nil {
		return ""
	}
	return k.PlannedID(g.entry(k.Name()), record)
}

// passingLUNs leaves out those that are withheld already and stay so, for they need hold up no other change.
func (d *Daemon) passingLUNs(old, next *generation, force bool) (dangers []danger) {
	withheld := map[ledger.Clash]bool{}
	for _, clash := range d.ledger.Clashes(old.offers(old.plannedOrLabelID)) {
		withheld[clash] = !force
	}
	for _, clash := range d.ledger.Clashes(next.offers(next.plannedID)) {
		if !withheld[clash] {
			dangers = append(dangers, danger{clash.String(), "use another LUN, or first delete the old device on the host"})
		}
	}
	return dangers
}

// plannedOrLabelID is labelID, with a stand-in for a disk that has never had a store.
func (g *generation) plannedOrLabelID(k *disk.Disk) state.DiskID {
	return cmp.Or(labelID(k), g.plannedID(k))
}

// brokenStores finds the served disks whose stores would be closed, and could not be opened as the new entries say.
func (d *Daemon) brokenStores(old, next *generation) (dangers []danger) {
	var reopened []*disk.Disk
	for i, k := range next.disks {
		if old.named[k.Name()] == k && k.Reopens(next.cfg.Disks[i]) {
			reopened = append(reopened, k)
		}
	}
	for i, preview := range d.previews(reopened, next) {
		if preview.Shape.State == admin.DiskOnline {
			continue
		}
		name := reopened[i].Name()
		found := danger{what: fmt.Sprintf("disk %s is being served, and would become %s: %v", name, preview.Shape.State, preview.Problem)}
		switch preview.Shape.State {
		case admin.DiskMissing: // The usual advice is for a disk whose store has gone, and this one's has not.
			found = danger{fmt.Sprintf("disk %s is being served, and would become missing: nothing is at %q", name, next.entry(name).Path), "check the path"}
		case admin.DiskDifferent:
			found.instead = fmt.Sprintf("to move a disk, run `srptd disk offline %s` before you copy its data", name)
		}
		dangers = append(dangers, found)
	}
	return dangers
}

// lostFiles finds the disks that would be removed while they hold a deleted file. One that does not answer keeps its last word.
func (d *Daemon) lostFiles(old, next *generation) (dangers []danger) {
	gone := old.without(next)
	losses, answered := askDisks(gone, (*disk.Disk).WouldLoseData, storeWait/5, d.stopping)
	for i, k := range gone {
		if !answered[i] && k.HoldsDeleted() {
			losses[i] = errors.New(k.Status().Problem)
		}
		if losses[i] != nil {
			dangers = append(dangers, danger{fmt.Sprintf("removing disk %s would lose its data, since its file is deleted", k.Name()), losses[i].Error()})
		}
	}
	return dangers
}

// cutOff names the hosts that are logged in and would be put out, as by a slip in an allow list. That needs
// no force: it is how access is taken away, and must work at once.
func (d *Daemon) cutOff(next *generation) (changes []string) {
	ctx, cancel := context.WithTimeout(context.Background(), storeWait)
	defer cancel()
	target, _ := d.targetStatus(ctx) // Without an answer there is nothing to say.
	policy := next.policy(nil)
	hostOf := policy.Matcher()
	for _, c := range target.Channels {
		if hostOf(c.Peer) == nil {
			changes = append(changes, fmt.Sprintf("host %s: %s is logged in, and is cut off", c.Host, sourceText(c.Peer)))
		}
	}
	slices.Sort(changes)
	return slices.Compact(changes)
}

// previews tries next's entries for some of its disks.
func (d *Daemon) previews(disks []*disk.Disk, next *generation) []disk.Preview {
	silent := disk.Preview{Shape: disk.Shape{State: admin.DiskOpening}, Problem: errors.New("its store is not answering")}
	hung, _ := d.sortOutHung(disks)
	previews, answered := askDisks(disks, func(k *disk.Disk) disk.Preview {
		if slices.Contains(hung, k) {
			return silent
		}
		record, damage := next.claims.Disk(k.Key())
		return turn.Do(func() disk.Preview { return k.Preview(next.entry(k.Name()), record, damage) })
	}, storeWait, d.stopping)
	for i := range previews {
		if !answered[i] {
			previews[i] = silent
		}
	}
	return previews
}

// preview returns what commit would.
func (d *Daemon) preview(old, next *generation, force bool) (report admin.Report) {
	before := shapesOf(old)
	for i, preview := range d.previews(next.disks, next) {
		k := next.disks[i]
		report.Changes = append(report.Changes, before.changeOf(k, preview.Shape)...)
		if err := k.Explain(preview); err != nil {
			report.Warnings = append(report.Warnings, err.Error())
		}
		report.Warnings = append(report.Warnings, troublesOf(k)...)
	}
	if !force {
		report.Warnings = append(report.Warnings, listOf(d.ledger.Clashes(next.offers(next.plannedID)), ledger.Clash.Withheld)...)
	}
	return report
}
