package state

import (
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"net/netip"
	"os"
	"path/filepath"
	"time"
)

// Initiator is a port of a host, with the disk that it last saw at each LUN.
type Initiator struct {
	// PortID, GUID, Source and SourceGID are what its last login showed.
	PortID    [16]byte
	GUID      uint64
	Source    netip.Addr
	SourceGID [16]byte
	LastLogin time.Time
	LUNs      map[uint16]SeenDisk
	// Channels is how many it may need to reconnect. It is nil if a release that set no limit saved the file.
	Channels *int
}

// SeenDisk is a disk as an initiator saw it.
type SeenDisk struct {
	ID DiskID `json:"id"`
	// Name is for messages.
	Name string `json:"name"`
}

// lunsRecord lists each disk and each LUN map once, since many initiators share them.
type lunsRecord struct {
	Disks []SeenDisk `json:"disks"`
	// Maps lead from a LUN to an index of Disks.
	Maps       []map[uint16]int  `json:"maps"`
	Initiators []initiatorRecord `json:"initiators"`
}

type initiatorRecord struct {
	PortID    wideID     `json:"port_id"`
	GUID      guid       `json:"guid"`
	Source    netip.Addr `json:"source"`
	SourceGID wideID     `json:"source_gid"`
	LastLogin time.Time  `json:"last_login"`
	// Map is an index of Maps.
	Map      int  `json:"map"`
	Channels *int `json:"channels,omitempty"`
}

// wideID is a port ID or GID, written in hex.
type wideID [16]byte

func (id wideID) MarshalText() ([]byte, error) { return hex.AppendEncode(nil, id[:]), nil }

func (id *wideID) UnmarshalText(text []byte) error {
	if len(text) != 2*len(id) {
		return fmt.Errorf("%q is not 32 hex digits", text)
	}
	_, err := hex.Decode(id[:], text)
	return err
}

func (r *lunsRecord) validate() error {
	for _, luns := range r.Maps {
		for _, disk := range luns {
			if disk < 0 || disk >= len(r.Disks) {
				return errors.New("a LUN has no disk")
			}
		}
	}
	for _, initiator := range r.Initiators {
		if initiator.Map < 0 || initiator.Map >= len(r.Maps) {
			return errors.New("an initiator has no LUN map")
		}
	}
	return nil
}

// Initiators returns what SetInitiators last saved. Several may share one LUNs map.
func (d *Dir) Initiators() ([]Initiator, error) {
	var r lunsRecord
	err := d.with("luns", kindLUNs, func(f file) error {
		_, err := f.load(&r)
		return err
	})
	if err != nil {
		return nil, err
	}
	lunMaps := make([]map[uint16]SeenDisk, len(r.Maps))
	for i, luns := range r.Maps {
		lunMaps[i] = make(map[uint16]SeenDisk, len(luns))
		for lun, disk := range luns {
			lunMaps[i][lun] = r.Disks[disk]
		}
	}
	initiators := make([]Initiator, len(r.Initiators))
	for i, in := range r.Initiators {
		initiators[i] = Initiator{
			PortID: in.PortID, GUID: uint64(in.GUID), Source: in.Source, SourceGID: in.SourceGID, LastLogin: in.LastLogin, LUNs: lunMaps[in.Map],
			Channels: in.Channels,
		}
	}
	return initiators, nil
}

// HasInitiators reports whether SetInitiators has ever saved, and whether the directory has been in
// service at all. The first release numbered its ports, and remembered no initiators.
func (d *Dir) HasInitiators() (saved, served bool) {
	_, lunsErr := os.Stat(filepath.Join(d.path, "luns"))
	_, portsErr := os.Stat(filepath.Join(d.path, "ports"))
	return lunsErr == nil, portsErr == nil
}

// SetInitiators replaces the initiators that are remembered.
func (d *Dir) SetInitiators(initiators []Initiator) error {
	var r lunsRecord
	diskIndex, mapIndex := map[SeenDisk]int{}, map[string]int{}
	for _, in := range initiators {
		luns := make(map[uint16]int, len(in.LUNs))
		for lun, disk := range in.LUNs {
			luns[lun] = intern(&r.Disks, diskIndex, disk, disk)
		}
		r.Initiators = append(r.Initiators, initiatorRecord{
			PortID: in.PortID, GUID: guid(in.GUID), Source: in.Source, SourceGID: in.SourceGID, LastLogin: in.LastLogin,
			Channels: in.Channels,
			Map:      intern(&r.Maps, mapIndex, fmt.Sprint(luns), luns), // fmt sorts the keys
		})
	}
	body, err := json.Marshal(r)
	if err != nil {
		return err
	}
	return d.with("luns", kindLUNs, func(f file) error {
		if _, err := f.read(); err != nil {
			return err
		}
		return f.write(append(body, '\n'))
	})
}

// intern returns the place of item in list, where it adds it if index lacks its key.
func intern[K comparable, V any](list *[]V, index map[K]int, key K, item V) int {
	place, known := index[key]
	if !known {
		place = len(*list)
		index[key], *list = place, append(*list, item)
	}
	return place
}
