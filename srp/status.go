package srp

import (
	"time"

	"github.com/srptd/srptd/scsi"
)

// Status is a picture of a running target.
type Status struct {
	Devices []DeviceStatus
	// Channels are the open ones, by device and poller.
	Channels []ChannelStatus
	// LostPaths are oldest first. One goes when its host logs in again, when Disconnect
	// matches it, or a minute after the last other path of its host entry has logged out.
	LostPaths []LostPath
	// Refusals are the latest, newest first.
	Refusals []Refusal
	// Memory is the registered memory in bytes.
	Memory, MemoryLimit int

	// The rest are counted from the target's start.
	Logins uint64
	// Refused has every cause, also those that have not occurred.
	Refused map[Cause]uint64
	// Stats forgets a host or disk that Policy.Hosts does not name, once its last command has ended.
	Stats  map[scsi.StatsKey]*scsi.Stats
	Stalls Stalls
}

// DeviceStatus describes an adapter.
type DeviceStatus struct {
	DeviceInfo
	Pollers int
	// Closing says that the device is gone and its channels are draining.
	Closing bool
}

// ChannelStatus describes a channel.
type ChannelStatus struct {
	// Serial is the channel's number in the log.
	Serial uint64
	Host   string
	Peer   Peer
	Nexus  scsi.NexusID
	Device string
	Port   int
	Link   LinkKind
	Native bool
	Poller int
	Since  time.Time

	Asked, Granted Depths
	MaxRequest     int
	Immediate      bool
	Credits        int
	// InFlight counts the requests that have not been answered.
	InFlight int
}

// Stalls counts the times that work had to wait for something scarce.
type Stalls struct {
	// Buffers counts commands that found the pool of data buffers empty.
	Buffers uint64
	// PoolFull counts the times that a pool could get no more memory.
	PoolFull uint64
	// SendQueue and ReadDepth count batches that were cut short.
	SendQueue, ReadDepth uint64
}

// Status asks every poller for its counters and hands the whole to done. No
// store can delay it.
func (t *Target) Status(done func(Status)) { t.mail.Post(func() { t.gatherStatus(done) }) }
