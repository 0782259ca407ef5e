package pool

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"strings"
)

// logicalVolume is a row of lvs.
type logicalVolume struct {
	Name      string `json:"lv_name"`
	Attr      string `json:"lv_attr"`
	Size      int64  `json:"lv_size,string"`
	Pool      string `json:"pool_lv"`
	Tags      string `json:"lv_tags"`
	ThinID    string `json:"thin_id"`
	Data      string `json:"data_percent"`
	Metadata  string `json:"metadata_percent"`
	Zero      string `json:"zero"`
	Health    string `json:"lv_health_status"`
	Suspended string `json:"lv_suspended"`

	Extent         int64  `json:"vg_extent_size,string"`
	GroupID        string `json:"vg_uuid"`
	MissingDevices string `json:"vg_missing_pv_count"`
}

const lvFields = "lv_name,lv_attr,lv_size,pool_lv,lv_tags,thin_id,data_percent,metadata_percent,zero,lv_health_status,lv_suspended," +
	"vg_extent_size,vg_uuid,vg_missing_pv_count"

// view confines lvm to the devices of one group. Left alone, every command asks every
// block device of the machine, and so waits for any pool or disk that hangs.
type view struct {
	groupID string
	devices []string
}

// confine adds the view to a command. A nil view leaves it as it is.
func (v *view) confine(args ...string) []string {
	if v == nil {
		return args
	}
	return slices.Concat(args[:1], []string{"--devices", strings.Join(v.devices, ",")}, args[1:])
}

// report returns the thin pool, and all of its volume group.
func (l *lvm) report(ctx context.Context) (pool logicalVolume, all []logicalVolume, err error) {
	all, whole := l.listIfWhole(ctx, l.view.Load())
	if !whole && ctx.Err() == nil { // A device may have been added, or have another name.
		l.view.Store(nil)
		v := l.findView(ctx)
		all, whole = l.listIfWhole(ctx, v)
		if whole {
			l.view.Store(v)
		}
	}
	if !whole {
		all, err = l.list(ctx, nil)
	}
	if err != nil {
		return pool, nil, err
	}
	i := slices.IndexFunc(all, func(lv logicalVolume) bool { return lv.Name == l.pool && strings.HasPrefix(lv.Attr, "t") })
	if i < 0 {
		return pool, nil, fmt.Errorf("%w: the volume group has no thin pool of that name", ErrUnavailable)
	}
	return all[i], all, nil
}

// listIfWhole checks that a view still shows all of the group, since lvm would take a device outside it for a lost one.
func (l *lvm) listIfWhole(ctx context.Context, v *view) (_ []logicalVolume, whole bool) {
	if v == nil {
		return nil, false
	}
	all, err := l.list(ctx, v)
	if says(err, "unrecognized option") { // LVM before 2.03.12
		l.noViews.Store(true)
	}
	return all, err == nil && len(all) > 0 && all[0].GroupID == v.groupID && all[0].MissingDevices == "0"
}

// findView returns nil if it cannot. A command without a view then says what is wrong.
func (l *lvm) findView(ctx context.Context) *view {
	if l.noViews.Load() {
		return nil
	}
	out, err := ask(ctx, "lvm", "vgs", "--noheadings", "--separator", " ", "--options", "vg_uuid,pv_name", l.group)
	if err != nil || out == "" {
		return nil
	}
	v := new(view)
	for line := range strings.Lines(out) {
		fields := strings.Fields(line)
		if len(fields) != 2 || !strings.HasPrefix(fields[1], "/") {
			return nil
		}
		v.groupID, v.devices = fields[0], append(v.devices, fields[1])
	}
	return v
}

func (l *lvm) list(ctx context.Context, v *view) (all []logicalVolume, _ error) {
	out, err := ask(ctx, "lvm", v.confine("lvs", "--reportformat", "json", "--binary", "--units", "b", "--nosuffix", "--options", lvFields, l.group)...)
	if says(err, "not found") {
		err = fmt.Errorf("%w: %w", ErrUnavailable, err)
	}
	if err != nil {
		return nil, err
	}
	var reply struct {
		Report []struct{ LV []logicalVolume }
	}
	if err := json.Unmarshal([]byte(out), &reply); err != nil {
		return nil, fmt.Errorf("read the output of lvs: %w", err)
	}
	for _, report := range reply.Report {
		all = append(all, report.LV...)
	}
	return all, nil
}
