package scsi

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/srptd/srptd/internal/activity"
	"github.com/srptd/srptd/scsi/internal/reserve"
)

// What changes the shared state, other than a command.
const (
	actionReset    = "LOGICAL UNIT RESET"
	actionLogout   = "its holder has gone"
	actionOperator = "cleared by the operator"
)

type fields = map[string]string

func (d *Disk) tell(e activity.Event) {
	e.Disk = d.name
	d.server.feed.Tell(e)
}

// tellManagement logs a function when it is asked for, since a hung store may keep it from ever ending. The unit may be nil.
func (s *Session) tellManagement(function Function, lun LUN, u *unit, tag Tag) {
	e := activity.Event{
		Kind: activity.Abort, Message: "abort", Unusual: true, By: s.nexus.source.Load(), Fields: fields{"lun": strconv.Itoa(int(lun))},
	}
	switch function {
	case AbortTask:
		e.Fields["action"], e.Fields["tag"] = "ABORT TASK", fmt.Sprintf("%#x", uint64(tag))
		for _, t := range s.lane.tasks {
			if t.session == s && t.Tag == tag {
				e.Victim = &activity.Command{}
				t.describe(e.Victim, s.lane.Now())
			}
		}
	case AbortTaskSet:
		e.Fields["action"] = "ABORT TASK SET"
	case ClearTaskSet:
		e.Fields["action"] = "CLEAR TASK SET"
	case LogicalUnitReset:
		e.Kind, e.Message = activity.Reset, "reset"
	default:
		return
	}
	if u != nil {
		e.Disk = u.disk.name
	}
	s.lane.server.feed.Tell(e)
}

// tellResetFailed is for a reset that the reservation store has refused.
func (d *Disk) tellResetFailed(by *Nexus, err error) {
	d.tell(activity.Event{Kind: activity.Reset, Message: "reset failed", Unusual: true, By: by.source.Load(), Fields: fields{"reason": err.Error()}})
}

// tellMode logs a change of a mode that is not in the shared state.
func (t *Task) tellMode(changed fields) {
	changed["action"] = t.spec.name
	t.unit.disk.tell(activity.Event{Kind: activity.Mode, Message: "mode changed", By: t.session.nexus.source.Load(), Fields: changed})
}

// account returns what a change by this cause records of itself.
func (c cause) account() reserve.Account {
	a := reserve.Account{Action: c.action, Host: c.host}
	if n := cmp.Or(c.nexus, c.resetter); n != nil {
		a.By, a.Host = new(n.id.key()), n.source.Load().Host
	}
	return a
}

// tellChanges logs the steps from one revision to a later one, whichever gateway has made them. It needs d.adopting.
func (d *Disk) tellChanges(old, now *sharedState) {
	steps, kept := now.revision-old.revision, uint64(len(now.Recent))
	if steps > kept {
		d.tell(activity.Event{Kind: activity.Fence, Message: "changes were missed; the logs of the other targets have them", Unusual: true,
			Fields: describeHold(&now.State, fields{"changes": strconv.FormatUint(steps-kept, 10)})})
	}
	for _, effects := range now.Last(min(steps, kept)) {
		d.tellChange(effects, &old.State, &now.State)
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	if len(d.hostNames) > len(now.Registrations) {
		registered := map[reserve.Nexus]bool{}
		for _, r := range now.Registrations {
			registered[anyPort(r.Nexus)] = true
		}
		maps.DeleteFunc(d.hostNames, func(n reserve.Nexus, _ string) bool { return !registered[n] })
	}
}

// tellChange logs one of the steps between two states.
func (d *Disk) tellChange(effects reserve.Effects, old, now *reserve.State) {
	a := effects.Account
	if a == nil { // An older release has made the change, or it only saves what there is.
		a = &reserve.Account{Type: now.Type, Registrations: len(now.Registrations), Modes: now.Modes, Held: !now.HeldAs(old)}
	}
	var by *activity.Source
	if a.By != nil {
		by = sourceOf(*a.By, a.Host)
		d.nameHost(*a.By, a.Host)
	} else if a.Host != "" {
		by = &activity.Source{Host: a.Host}
	}
	action := cmp.Or(a.Action, "not known")
	// This server has logged its own hosts' resets as they arrived.
	if effects.Reset && (a.By == nil || !d.knows(*a.By)) {
		d.tell(activity.Event{Kind: activity.Reset, Message: "reset", Unusual: true, By: by})
	}
	if effects.ModesBy != nil || effects.Reset && old.WriteProtect {
		d.tell(activity.Event{Kind: activity.Mode, Message: "mode changed", By: by, Fields: fields{
			"action": action, "write_protect": strconv.FormatBool(a.Modes.WriteProtect), "cache_off": strconv.FormatBool(a.Modes.CacheOff),
		}})
	}
	// A PERSISTENT RESERVE OUT that leaves all keys as they were still changes the generation, or APTPL.
	if a.Held || a.Key != 0 || a.ActionKey != 0 {
		e := activity.Event{Kind: activity.Reservation, Message: "reservation changed", By: by, Fields: fields{
			"action": action, "reservation": holdName(a.Type, a.Reserved), "registrations": strconv.Itoa(a.Registrations),
		}}
		d.describeKeys(&e, a, effects, old)
		d.tell(e)
	}
}

// describeKeys adds the keys of a change, and those from whom it has taken theirs.
func (d *Disk) describeKeys(e *activity.Event, a *reserve.Account, effects reserve.Effects, old *reserve.State) {
	if a.Key != 0 {
		e.Fields["key"] = keyText(a.Key)
	}
	if strings.HasPrefix(a.Action, "REGISTER") {
		e.Fields["new_key"] = keyText(a.ActionKey)
	}
	victims := slices.Concat(effects.Preempted, effects.Cleared)
	if len(victims) == 0 {
		return
	}
	var hosts, keys, initiators []string
	for _, n := range victims {
		hosts, initiators = append(hosts, cmp.Or(d.hostOf(n), "?")), append(initiators, sourceOf(n, "").Initiator)
		if r := old.Find(n); len(effects.Preempted) != 0 && a.ActionKey != 0 {
			keys = append(keys, keyText(a.ActionKey))
		} else if r != nil {
			keys = append(keys, keyText(r.Key))
		}
	}
	e.Fields["victim"], e.Fields["victim_key"], e.Fields["victim_initiator"] = listText(hosts), listText(keys), listText(initiators)
	e.Kind, e.Unusual = activity.Fence, true
	switch {
	case len(effects.Cleared) != 0:
		e.Message = "reservations cleared"
	case e.Fields["victim"] == a.Host && e.Fields["victim_key"] == e.Fields["key"]: // A host moves its reservation to another of its paths.
		e.Kind, e.Unusual = activity.Reservation, false
	case a.Type == reserve.None:
		e.Message = "host preempted, but not fenced: there is no reservation"
	default:
		e.Message = "host fenced"
	}
}

// tellReplaced logs reservations that have come whole from another store, as at a start or a promotion.
func (d *Disk) tellReplaced(old, now *sharedState) {
	if now.HeldAs(&old.State) {
		return
	}
	d.tell(activity.Event{Kind: activity.Reservation, Message: "reservations loaded", Fields: describeHold(&now.State, fields{})})
}

func describeHold(s *reserve.State, f fields) fields {
	var keys []string
	for _, r := range s.Registrations {
		keys = append(keys, keyText(r.Key))
	}
	f["reservation"], f["registrations"], f["keys"] = holdName(s.Type, s.Reserver != nil), strconv.Itoa(len(keys)), listText(keys)
	return f
}

func holdName(kind reserve.Type, reserved bool) string {
	if reserved {
		return "RESERVE"
	}
	return cmp.Or(kind.String(), "none")
}

func keyText(key reserve.Key) string { return fmt.Sprintf("%#x", uint64(key)) }

// listText joins the distinct items, as many as suit a line of the log.
func listText(items []string) string {
	const most = 16
	items = slices.Compact(slices.Sorted(slices.Values(items)))
	if len(items) > most {
		items = append(items[:most], fmt.Sprintf("and %d more", len(items)-most))
	}
	return strings.Join(items, ",")
}

// anyPort stands for an initiator, whichever port it comes through.
func anyPort(n reserve.Nexus) reserve.Nexus {
	n.Port = 0
	return n
}

// nameHost remembers whose an initiator is, while it is registered. A host that is fenced is often long gone.
func (d *Disk) nameHost(n reserve.Nexus, host string) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.hostNames == nil {
		d.hostNames = map[reserve.Nexus]string{}
	}
	d.hostNames[anyPort(n)] = host
}

// hostOf returns the name of an initiator's host, or "".
func (d *Disk) hostOf(n reserve.Nexus) string {
	d.mu.Lock()
	defer d.mu.Unlock()
	for _, at := range d.attached {
		if sameInitiator(at.nexus.id.key(), n) {
			return at.nexus.source.Load().Host
		}
	}
	return d.hostNames[anyPort(n)]
}

// knows reports whether the nexus is one of this server's.
func (d *Disk) knows(n reserve.Nexus) bool {
	d.mu.Lock()
	defer d.mu.Unlock()
	return slices.ContainsFunc(d.attached, func(at *attachment) bool { return at.nexus.id.key() == n })
}
