package pool

import "context"

// Board is a small table in a pool, through which the targets that share the pool keep in step.
// Its calls are linearizable, and return when their context ends. A write that failed may still land.
type Board interface {
	// Get returns nil for a key that is not set.
	Get(ctx context.Context, key string) ([]byte, error)
	// Swap replaces a value if it is still old, and reports whether it did. nil stands for no value.
	Swap(ctx context.Context, key string, old, value []byte) (bool, error)
	// Stamp returns a text that changes with each Swap.
	Stamp(ctx context.Context) (string, error)
	// All returns every key.
	All(ctx context.Context) (map[string][]byte, error)

	// Beat shows that a target is alive, and LastBeat returns a text that changes with each of its beats.
	Beat(ctx context.Context, target string) error
	LastBeat(ctx context.Context, target string) (string, error)
	// Users returns the addresses of the clients that have a volume open.
	Users(ctx context.Context, id ID) ([]string, error)

	// Disconnect frees what the board keeps open between calls. The next call connects again.
	Disconnect()
}

// BoardOf returns the board of a pool that several targets can share, and otherwise nil.
func BoardOf(p Pool) Board {
	if m, local := p.(*manager); local {
		if d, shared := m.driver.(interface{ board() Board }); shared {
			return d.board()
		}
	}
	return nil
}
