package catalog

// Intent is an operation on a disk that has begun and not ended. It is recorded before the pool
// is touched, so that after a kill the operation can be finished or undone. Zero is none.
type Intent struct {
	Kind IntentKind `json:"kind"`
	// Size is what Resizing grows the volume to.
	Size int64 `json:"size,omitempty"`
}

// IntentKind names an operation. It is also the disk's state, while the disk is not served.
type IntentKind string

// The operations.
const (
	Idle     IntentKind = ""
	Creating IntentKind = "creating"
	Resizing IntentKind = "resizing"
	Deleting IntentKind = "deleting"
)

// servedDuring says of each operation whether the disk is served meanwhile.
var servedDuring = map[IntentKind]bool{
	Idle:     true,
	Creating: false,
	Resizing: true,
	Deleting: false,
}

func (k IntentKind) served() bool { return servedDuring[k] }

func (k IntentKind) known() bool {
	_, known := servedDuring[k]
	return known
}
