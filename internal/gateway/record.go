package gateway

import (
	"encoding/json"
	"errors"
	"fmt"
	"slices"

	"github.com/srptd/srptd/scsi"
)

// Cluster is one client's way to the shared state of one disk. Its calls are
// linearizable, and may block for any time. Those of a client that has been fenced
// fail with syscall.ESHUTDOWN. The documentation of rbd.Peers describes each.
type Cluster interface {
	Address() string
	Read() ([]byte, error)
	Swap(version uint64, data []byte) (bool, error)
	SetBeat(address string, beat []byte) error
	Beat(address string) ([]byte, error)
	Watch() <-chan struct{}
	Nudge()
	Fence(address string) error
	AwaitFences() error
}

// Identity is what every gateway must tell hosts about the disk.
type Identity struct {
	Serial    string `json:"serial"`
	NAA       string `json:"naa"` // in hex, as is EUI64
	BlockSize int    `json:"block_size"`
	Vendor    string `json:"vendor"`
	Model     string `json:"model"`
	T10       string `json:"t10"`
	EUI64     string `json:"eui64"`
}

// A record has elsewhereFormat only while it has that mark, which the first release would overlook.
const recordFormat, elsewhereFormat = 1, 2

func (r *record) format() int {
	if r.Elsewhere != nil {
		return elsewhereFormat
	}
	return recordFormat
}

// record is the state that changes by compare-and-set. Members and reservations
// share it, so a gateway that joins either starts from a change or is awaited by it.
type record struct {
	Format   int      `json:"format"`
	Version  uint64   `json:"version"`
	Identity Identity `json:"identity"`
	// Members are in the order of joining.
	Members []entry `json:"members"`
	// Fences counts the members that were removed after being fenced.
	Fences uint64 `json:"fences"`
	// Ports are the target ports of all gateways that there have been.
	Ports []scsi.PortID `json:"ports"`
	// Elsewhere is set while the image may not hold the disk's data.
	Elsewhere *elsewhere `json:"elsewhere,omitempty"`

	Revision     uint64 `json:"revision"`
	Reservations []byte `json:"reservations"`
}

// entry is a member in the record.
type entry struct {
	Address string `json:"address"`
	Number  int    `json:"number"`
	Host    string `json:"host"`
	// Condemned is set before a member is fenced, and only by one that is not
	// condemned. So of two that suspect each other, one survives.
	Condemned bool `json:"condemned,omitempty"`
}

// beat is a heartbeat.
type beat struct {
	// Epoch is the sender's. The next begins once this beat has been stored.
	Epoch uint64 `json:"epoch"`
	// Settled says that every change admitted before that epoch began has ended.
	Settled uint64 `json:"settled"`
	// Applied is the newest revision of the reservations that is in force and drained.
	Applied uint64 `json:"applied"`
	// Marks are those of the sender's ports that have any.
	Marks map[scsi.PortID]scsi.PortMarks `json:"marks,omitempty"`
}

// ErrRecord is matched by the errors for a record that this program cannot use.
var ErrRecord = errors.New("the gateways' record in the pool cannot be used")

func decodeRecord(data []byte) (*record, error) {
	r := &record{}
	if data == nil {
		return r, nil
	}
	err := json.Unmarshal(data, r)
	switch {
	case r.Format > elsewhereFormat:
		return nil, fmt.Errorf("%w: it has format %d, and this program reads format %d; upgrade it", ErrRecord, r.Format, elsewhereFormat)
	case err != nil || r.Format != r.format() || r.Version == 0:
		return nil, fmt.Errorf("%w: it is damaged; stop every gateway and its hosts' I/O, and remove the image's srptd objects, "+
			"which keeps the data but forgets the reservations, so that hosts which were fenced can write again", ErrRecord)
	}
	return r, nil
}

// decodeBeat takes a beat that makes no sense for none.
func decodeBeat(data []byte) (b beat) {
	if json.Unmarshal(data, &b) != nil || b.Settled > b.Epoch {
		return beat{}
	}
	return b
}

func encode[T *record | beat](value T) []byte {
	data, err := json.Marshal(value)
	if err != nil {
		panic(err)
	}
	return data
}

func (r *record) find(address string) *entry {
	if at := slices.IndexFunc(r.Members, func(e entry) bool { return e.Address == address }); at >= 0 {
		return &r.Members[at]
	}
	return nil
}

func (r *record) admits(address string) bool {
	e := r.find(address)
	return e != nil && !e.Condemned
}

func (r *record) remove(address string) {
	r.Members = slices.DeleteFunc(r.Members, func(e entry) bool { return e.Address == address })
}

func (r *record) document() scsi.ReservationDocument {
	return scsi.ReservationDocument{Revision: r.Revision, Data: r.Reservations}
}

func read(c Cluster) (*record, error) {
	data, err := c.Read()
	if err != nil {
		return nil, err
	}
	return decodeRecord(data)
}

// ReadIdentity returns a disk's identity without joining, and whether a gateway has given it one.
func ReadIdentity(c Cluster) (id Identity, given bool, err error) {
	r, err := read(c)
	if err != nil {
		return Identity{}, false, err
	}
	return r.Identity, r.Version != 0, nil
}

// update applies edit to the newest record, again if another change gets in first.
// It returns the record, which it has stored if edit returned true.
func update(c Cluster, edit func(*record) bool) (*record, error) {
	const attempts = 100
	for range attempts {
		r, err := read(c)
		if err != nil || !edit(r) {
			return r, err
		}
		r.Format, r.Version = r.format(), r.Version+1
		if swapped, err := c.Swap(r.Version-1, encode(r)); swapped || err != nil {
			return r, err
		}
	}
	return nil, fmt.Errorf("the gateways' record could not be replaced in %d attempts", attempts)
}
