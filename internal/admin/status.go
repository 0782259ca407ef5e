package admin

import "time"

// Status is the answer of GET /v1/status, and the output of `srptd status --json`.
type Status struct {
	Version string `json:"version"`
	// PID and Started are those of the process, which an upgrade replaces.
	PID     int       `json:"pid"`
	Started time.Time `json:"started"`
	// Uptime is read from a steady clock, for computing rates.
	Uptime Seconds `json:"uptime_seconds"`
	// ConfigFile is empty if the configuration came from flags.
	ConfigFile string `json:"config_file"`
	IDExt      string `json:"id_ext"`
	IOCGUID    string `json:"ioc_guid"`
	// AddTarget has a line for each address at which a host can log in now.
	AddTarget []string `json:"add_target"`
	// Problems is empty unless the target is degraded. Each says what to do.
	Problems []string `json:"problems"`

	// Pair is left out unless the configuration has a [pair] table.
	Pair *Pair `json:"pair,omitempty"`

	Ports    []Port    `json:"ports"`
	Disks    []Disk    `json:"disks"`
	Space    []Space   `json:"space"`
	Hosts    []Host    `json:"hosts"`
	Blocked  []string  `json:"blocked"`
	Refusals []Refusal `json:"refusals"`
	Memory   Memory    `json:"memory"`
	Counters Counters  `json:"counters"`
}

// Seconds is a length of time.
type Seconds float64

// Depths are RDMA READ depths, as the target sees them.
type Depths struct {
	Incoming int `json:"incoming"`
	Outgoing int `json:"outgoing"`
}

// Port is a port of an adapter, with the adapter's limits.
type Port struct {
	Device    string   `json:"device"`
	Number    int      `json:"number"`
	Link      string   `json:"link"`
	State     string   `json:"state"`
	Active    bool     `json:"active"`
	GID       string   `json:"gid"`
	Addresses []string `json:"addresses"`
	// Used is false for a port that the configuration leaves out.
	Used bool `json:"used"`
	// RelativeID is the SCSI target port number, or 0 if the port is not used.
	RelativeID int `json:"relative_id"`
	// Access is the ALUA state that hosts are told, such as "active/optimized". It is empty if the port is not used.
	Access    string `json:"access"`
	Preferred bool   `json:"preferred"`
	// Discovery is "answering", or why not. It is empty off InfiniBand.
	Discovery string `json:"discovery"`

	ReadDepths Depths `json:"read_depths"`
	MaxWork    int    `json:"max_work_requests"`
	MaxCQ      int    `json:"max_cq_entries"`
	MaxSRQ     int    `json:"max_srq_entries"`
	Pollers    int    `json:"pollers"`
}

// Disk is a logical unit.
type Disk struct {
	Name  string    `json:"name"`
	Path  string    `json:"path"`
	State DiskState `json:"state"`
	// Problem says what is wrong and how to resume. An online disk may have one.
	Problem     string `json:"problem"`
	Size        int64  `json:"size_bytes"`
	BlockSize   int    `json:"block_size"`
	ReadOnly    bool   `json:"read_only"`
	Cache       string `json:"cache"`
	Serial      string `json:"serial"`
	NAA         string `json:"naa"`
	FlushFailed bool   `json:"flush_failed"`
	// Allocated is what a plain file takes of its file system. It is left out for other disks.
	Allocated *int64 `json:"allocated_bytes,omitempty"`
	// Drive is left out unless the disk is a CD-ROM drive or removable.
	Drive *Drive `json:"drive,omitempty"`
	// LastError is the store's latest failure since it was opened, if any.
	LastError *StoreError `json:"last_error"`
	// FailedCommands are the last that failed for more than a routine reason, the newest first.
	FailedCommands []FailedCommand `json:"failed_commands"`
	// Reservation is the type of the reservation held, if any.
	Reservation   string         `json:"reservation"`
	Registrations []Registration `json:"registrations"`
	// Ceph is set for a disk on an RBD image.
	Ceph *Ceph `json:"ceph"`
	// Passthrough is left out for other types of disk.
	Passthrough *Passthrough `json:"passthrough,omitempty"`
}

// StoreError is a failed request.
type StoreError struct {
	Error string    `json:"error"`
	Time  time.Time `json:"time"`
}

// Registration is a nexus with a reservation key, or the holder of a RESERVE(6) or (10).
type Registration struct {
	Initiator  string `json:"initiator"`
	TargetPort int    `json:"target_port"`
	Key        string `json:"key"`
	Holder     bool   `json:"holder"`
}

// Host is an entry of the configuration.
type Host struct {
	Name     string    `json:"name"`
	Allow    []string  `json:"allow"`
	Blocked  bool      `json:"blocked"`
	LUNs     []LUN     `json:"luns"`
	Channels []Channel `json:"channels"`
	// Paths counts the nexuses that have channels.
	Paths int `json:"paths"`
	// LostPaths have failed rather than logged out, and have not come back.
	LostPaths []LostPath `json:"lost_paths"`
	// NoReconnect marks a host with a Windows initiator logged in, which does not
	// come back by itself after a restart of the target.
	NoReconnect bool `json:"no_reconnect"`
}

// LostPath is a nexus whose channels have failed.
type LostPath struct {
	Initiator string    `json:"initiator"`
	Source    string    `json:"source"`
	Device    string    `json:"device"`
	Port      int       `json:"port"`
	Since     time.Time `json:"since"`
	Reason    string    `json:"reason"`
}

// LUN is a disk as a host sees it.
type LUN struct {
	LUN      int    `json:"lun"`
	Disk     string `json:"disk"`
	ReadOnly bool   `json:"read_only"`
}

// Channel is one connection of a host.
type Channel struct {
	ID        uint64 `json:"id"`
	Initiator string `json:"initiator"`
	// Source is an IP address, or the GID of a native login.
	Source    string    `json:"source"`
	Native    bool      `json:"native"`
	Device    string    `json:"device"`
	Port      int       `json:"port"`
	Poller    int       `json:"poller"`
	Since     time.Time `json:"since"`
	Asked     Depths    `json:"asked_depths"`
	Granted   Depths    `json:"granted_depths"`
	Immediate bool      `json:"immediate_data"`
	Credits   int       `json:"credits"`
	InFlight  int       `json:"in_flight"`
}

// Refusal stands for the logins of one peer that were refused for one cause.
type Refusal struct {
	Last      time.Time `json:"last"`
	Count     int       `json:"count"`
	Initiator string    `json:"initiator"`
	Source    string    `json:"source"`
	Cause     string    `json:"cause"`
	Reason    string    `json:"reason"`
	// Admit is the line of a [[host]] that would let the peer in, if one would.
	Admit string `json:"admit"`
}

// Memory is the memory registered with adapters.
type Memory struct {
	Used  int `json:"used_bytes"`
	Limit int `json:"limit_bytes"`
}

// Counters run from the daemon's start.
type Counters struct {
	Logins uint64 `json:"logins"`
	// Refused is by cause.
	Refused map[string]uint64 `json:"refused_logins"`
	Stalls  Stalls            `json:"stalls"`
	// LatencyBounds are the upper bounds of all but the last bucket of Traffic.Latency.
	LatencyBounds []Seconds `json:"latency_bounds_seconds"`
	Flows         []Flow    `json:"flows"`
}

// Stalls counts the waits for each scarce thing.
type Stalls struct {
	Buffers   uint64 `json:"buffers"`
	Memory    uint64 `json:"memory"`
	SendQueue uint64 `json:"send_queue"`
	ReadDepth uint64 `json:"read_depth"`
}

// Flow counts the commands of one host to one disk.
type Flow struct {
	Disk  string  `json:"disk"`
	Host  string  `json:"host"`
	Read  Traffic `json:"read"`
	Write Traffic `json:"write"`
	Flush Traffic `json:"flush"`
	Other Traffic `json:"other"`
	// These three split the commands' time. Waiting is for buffers, for a limit or behind other commands.
	Waiting  Seconds `json:"waiting_seconds"`
	InStore  Seconds `json:"store_seconds"`
	OnFabric Seconds `json:"fabric_seconds"`
	// ShareStalls counts the waits for the flow's, disk's or host's share of the buffers.
	ShareStalls uint64 `json:"share_stalls"`
	// Throttled counts the waits for max_iops or max_bandwidth.
	Throttled   uint64 `json:"throttled"`
	StoreErrors uint64 `json:"store_errors"`
	InFlight    int    `json:"in_flight"`
	// StoreWait is how long the oldest request that is in the store has been there.
	StoreWait Seconds `json:"store_wait_seconds"`
}

// Traffic counts ended commands of one kind.
type Traffic struct {
	Commands uint64 `json:"commands"`
	// Failed counts those whose status was not GOOD, unit attentions included.
	Failed uint64  `json:"failed"`
	Bytes  uint64  `json:"bytes"`
	Time   Seconds `json:"seconds"`
	// Latency has a count for each bucket; they are not cumulative.
	Latency []uint64 `json:"latency"`
}
