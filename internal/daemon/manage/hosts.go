package manage

import (
	"bytes"
	"cmp"
	"context"
	"encoding/binary"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/srptd/srptd/config"
	"github.com/srptd/srptd/internal/api"
	"github.com/srptd/srptd/internal/daemon/catalog"
)

// The most entries in a managed host's allow list, and the most hosts that one token makes.
const maxAllows, maxTokenHosts = 64, 1024

// Hosts implements api.Service.
func (m *Manager) Hosts(_ context.Context, by api.Caller) ([]api.Host, error) {
	c, err := m.target.Catalog()
	if err != nil {
		return nil, err
	}
	hosts := []api.Host{}
	for _, name := range c.HostNames() {
		if entry := c.HostEntry(name); entry != nil && mayUseHost(by, c, name) {
			hosts = append(hosts, describeHost(by, c, entry))
		}
	}
	slices.SortFunc(hosts, func(a, b api.Host) int { return cmp.Compare(a.Name, b.Name) })
	return hosts, nil
}

func describeHost(by api.Caller, c *catalog.Catalog, entry *config.Host) api.Host {
	info := api.Host{Name: entry.Name, Managed: entry.Pos == catalog.Source, Allow: spell(entry.Allow)}
	if !info.Managed && by.Grant == nil {
		info.Source = entry.Pos.String()
	}
	info.Maps = mapsOf(c.LinksOfHost(entry.Name), func(l catalog.Link) bool {
		d, _ := c.Disk(l.Disk)
		return maySeeDisk(by, &d)
	})
	return info
}

// spell returns an allow list in the one form in which it is recorded.
func spell(allows []config.Allow) (texts []string) {
	for _, allow := range allows {
		texts = append(texts, allow.String())
	}
	slices.Sort(texts)
	return slices.Compact(texts)
}

func parseAllows(texts []string) (allows []config.Allow, err error) {
	if len(texts) == 0 || len(texts) > maxAllows {
		return nil, api.Invalid.Errorf("a host needs 1 to %d allow entries, such as its address or its adapter's GUID", maxAllows)
	}
	for _, text := range texts {
		allow, err := config.ParseAllow(clip(text))
		if err != nil {
			return nil, api.Invalid.Errorf("%v", err)
		}
		allows = append(allows, allow)
	}
	return allows, nil
}

// CreateHost implements api.Service.
func (m *Manager) CreateHost(ctx context.Context, by api.Caller, request api.CreateHost) (outcome api.HostOutcome, err error) {
	name, nameErr := parseNewName("host", request.Name)
	allows, err := parseAllows(request.Allow)
	if err = cmp.Or(mayChange(by), nameErr, err); err != nil {
		return outcome, err
	}
	want := catalog.Host{Name: name, Maker: makerOf(by), Allow: spell(allows)}
	err = m.change(ctx, func(c *catalog.Catalog) error {
		h, found := c.Host(name)
		switch {
		case confined(by) && (found && !owns(by, h.Maker) || c.FileHost(name) != nil):
			return api.Conflict.Errorf("the name %s is taken", name)
		case found && !slices.Equal(h.Allow, want.Allow):
			return api.Conflict.Errorf("there is a host %s already, which allows %s; choose another name, or delete it first", name, strings.Join(h.Allow, ", "))
		case found:
			outcome.Outcome = unchanged(fmt.Sprintf("host %s exists already", name))
		default:
			if err := cmp.Or(checkTokenHostName(by, c, name), checkTokenHost(by, c, allows), c.CheckNewHost(want), m.checkNoneTaken(ctx, by, allows)); err != nil {
				return err
			}
			if err := c.AddHost(want); err != nil {
				return err
			}
			m.target.SyncHost(name)
			outcome.Outcome = m.changed(by, fmt.Sprintf("created host %s, which allows %s", name, strings.Join(want.Allow, ", ")))
		}
		outcome.Host = describeHost(by, c, c.HostEntry(name))
		return nil
	})
	return outcome, err
}

// checkTokenHostName refuses a name by which a token's host would catch what is meant for another:
// the maps of a token that is granted a host of that name, or the block of an address.
func checkTokenHostName(by api.Caller, c *catalog.Catalog, name string) error {
	if !confined(by) {
		return nil
	}
	if _, err := config.ParseAllow(name); err == nil {
		return api.Forbidden.Errorf("a token's host cannot have a name that reads as an allow entry; choose another than %s", name)
	}
	tokens, err := c.Dir().Tokens()
	for _, t := range tokens {
		if api.Owner(t.Owner) != by.Grant.Owner && slices.Contains(t.Hosts, name) {
			return api.Conflict.Errorf("the name %s is taken", name)
		}
	}
	return err
}

// checkTokenHost holds a token to hosts whose entries overlap no other's.
func checkTokenHost(by api.Caller, c *catalog.Catalog, allows []config.Allow) error {
	if !confined(by) {
		return nil
	}
	if slices.ContainsFunc(allows, func(a config.Allow) bool { return a.Kind == config.AllowAny }) {
		return api.Forbidden.Errorf("a token's host cannot allow everyone")
	}
	var own int
	for _, name := range c.HostNames() {
		if h, _ := c.Host(name); owns(by, h.Maker) {
			own++
		}
		for _, theirs := range c.HostEntry(name).Allow {
			if i := slices.IndexFunc(allows, func(ours config.Allow) bool { return overlap(ours, theirs) }); i >= 0 {
				return api.Forbidden.Errorf("%s overlaps what another host allows", allows[i])
			}
		}
	}
	if own >= maxTokenHosts {
		return api.Full.Errorf("the token has made %d hosts, which is the limit", own)
	}
	return nil
}

// overlap reports whether two entries show that one login matches both. An address and a GUID
// do not, although one machine may have both.
func overlap(a, b config.Allow) bool {
	if a.Kind > b.Kind {
		a, b = b, a
	}
	switch {
	case a.Kind == config.AllowAny:
		return true
	case a.Kind == config.AllowGUID && b.Kind == config.AllowID:
		guid := binary.BigEndian.AppendUint64(nil, uint64(a.GUID))
		return bytes.Equal(b.ID[:8], guid) || bytes.Equal(b.ID[8:], guid)
	case a.Kind == config.AllowID: // A port ID and a GID of one adapter end alike.
		return bytes.Equal(a.ID[8:], b.ID[8:])
	}
	return a == b || a.Prefix.Overlaps(b.Prefix)
}

// checkNoneTaken refuses a new host that would take an initiator from the host whose disks it is using.
// A token's host may match none that another admits, logged in or not.
func (m *Manager) checkNoneTaken(ctx context.Context, by api.Caller, allows []config.Allow) error {
	ctx, cancel := context.WithTimeout(ctx, storeWait)
	defer cancel()
	initiators, err := m.target.Initiators(ctx)
	if err != nil {
		return err
	}
	for _, in := range initiators {
		switch {
		case in.Host == "":
		case confined(by) && slices.ContainsFunc(allows, in.Matches):
			return api.Forbidden.Errorf("that would match a machine that another host admits")
		case in.LoggedIn && slices.ContainsFunc(allows, in.Prefers):
			return api.Conflict.Errorf("the machine at %s is logged in as host %s, and would lose those disks; log it out first, or map to that host", in.Source, in.Host)
		}
	}
	return nil
}

// DeleteHost implements api.Service.
func (m *Manager) DeleteHost(ctx context.Context, by api.Caller, name string) (outcome api.Outcome, err error) {
	name, err = parseName("host", name)
	if err = cmp.Or(mayChange(by), err); err != nil {
		return outcome, err
	}
	err = m.change(ctx, func(c *catalog.Catalog) error {
		h, found := c.Host(name)
		switch {
		case mayUseHost(by, c, name) && c.HostDamage(name) != nil:
			return c.HostDamage(name)
		case !mayUseHost(by, c, name), !found && c.FileHost(name) == nil:
			outcome = absent("host", name)
			return nil
		case !owns(by, h.Maker):
			return api.Forbidden.Errorf("the token did not make host %s", name)
		case !found:
			return api.Conflict.Errorf("host %s comes from %s; change it there, and run `srptd reload`", name, c.FileHost(name).Pos)
		}
		if err := c.RemoveHost(name); err != nil {
			return err
		}
		m.target.SyncHost(name)
		outcome = m.changed(by, "deleted host "+name)
		return nil
	})
	return outcome, err
}

// awaitDrain waits for the channel of SyncHost.
func awaitDrain(ctx context.Context, drained <-chan struct{}) (warnings []string) {
	select {
	case <-drained:
		return nil
	case <-time.After(storeWait):
	case <-ctx.Done():
	}
	return []string{"commands that are no longer allowed are still in a store that is not answering, and may yet take effect"}
}
