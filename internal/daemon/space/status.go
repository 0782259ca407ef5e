package space

import (
	"cmp"
	"fmt"
	"maps"
	"strings"
	"time"

	"github.com/srptd/srptd/internal/admin"
	"github.com/srptd/srptd/internal/daemon/pool"
)

// Status describes the places, in the order of the plan. It leaves out a file system that has yet to be measured.
func (w *Watcher) Status() []admin.Space {
	w.mu.Lock()
	defer w.mu.Unlock()
	list, taken := []admin.Space{}, map[string]bool{}
	for _, p := range w.places {
		s := p.status(w.threshold)
		if p.Kind == admin.SpaceOfFiles && !s.Measured && s.Problem == "" {
			continue
		}
		// A file system can be mounted over another, and two series of one name would fail a scrape.
		if taken[s.Title()] {
			s.Name += fmt.Sprintf(" (%s)", p.Key)
		}
		taken[s.Title()] = true
		list = append(list, s)
	}
	return list
}

// NoteAllocated fills in what each disk takes of its place, where that is known.
func (w *Watcher) NoteAllocated(disks []admin.Disk) {
	w.mu.Lock()
	defer w.mu.Unlock()
	taken := map[string]int64{}
	for _, p := range w.places {
		if p.figures != nil {
			maps.Copy(taken, p.figures.Disks)
		}
	}
	for i := range disks {
		if bytes, known := taken[disks[i].Name]; known {
			disks[i].Allocated = &bytes
		}
	}
}

func (p *watched) status(threshold int) admin.Space {
	s := admin.Space{Kind: p.Kind, Name: p.name(), Disks: len(p.Units), Low: p.shortage.low(), Age: admin.Seconds(time.Since(p.added).Seconds())}
	if f := p.figures; f != nil {
		s.Measured, s.Age = true, admin.Seconds(time.Since(p.measured).Seconds())
		s.Size, s.Allocated, s.Free, s.Promised, s.Claimable = f.Allocated+f.Free, f.Allocated, f.Free, f.Promised, f.Claimable
		s.MetadataUsed = f.Metadata
	}
	s.Problem = also(p.silenceProblem(), p.lowProblem(threshold))
	return s
}

func also(first, second string) string {
	if first == "" || second == "" {
		return first + second
	}
	return first + ". Also, " + second
}

func (p *watched) name() string {
	name := p.Name
	if p.figures != nil {
		name = cmp.Or(p.figures.Name, name)
	}
	return strings.ToValidUTF8(name, "\ufffd")
}

func (p *watched) title() string { return admin.Space{Kind: p.Kind, Name: p.name()}.Title() }

// growth says how each kind of place gets more room.
var growth = map[string]string{
	admin.SpaceOfFiles:     "grow the file system or clear other files from it",
	string(pool.Directory): "grow its file system, delete snapshots or disks",
	string(pool.LVM):       "extend the thin pool with `lvextend`, delete snapshots or disks",
	string(pool.ZFS):       "add devices to the ZFS pool or raise the dataset's quota, delete snapshots or disks",
	string(pool.Ceph):      "add OSDs or raise the pool's quota, delete snapshots or disks",
}

func (p *watched) lowProblem(threshold int) string {
	var data, metadata string
	if f := p.figures; p.shortage.data {
		data = fmt.Sprintf("it is %d%% full, with %s free and %s promised to disks, and hosts' writes can fail once it is full; "+
			"%s, run `fstrim` on the hosts, or use `srptd disk move`, until it is less than %d%% full",
			admin.Percent(f.used()), admin.Bytes(float64(f.Free)), admin.Bytes(float64(f.Promised)), growth[p.Kind], release(threshold))
	}
	if p.shortage.metadata {
		metadata = fmt.Sprintf("its metadata is %d%% full, and all its disks can fail once that is full; "+
			"extend it with `lvextend --poolmetadatasize`, or delete snapshots, until it is less than %d%% full",
			admin.Percent(p.figures.Metadata), release(threshold))
	}
	return also(metadata, data)
}

// silenceProblem says why the figures are old or missing.
func (p *watched) silenceProblem() string {
	figures := "it has no figures"
	if p.figures != nil {
		figures = fmt.Sprintf("its figures are %s old", time.Since(p.measured).Round(time.Second))
	}
	switch {
	case p.overdue():
		return fmt.Sprintf("it has not said how full it is for %s, so %s and it could fill unnoticed; check its storage (dmesg)",
			p.waiting().Round(time.Second), figures)
	case p.failure != nil:
		return fmt.Sprintf("it cannot be measured, so %s and it could fill unnoticed: %v", figures, p.failure)
	}
	return ""
}
