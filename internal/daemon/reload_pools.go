package daemon

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/srptd/srptd/config"
)

// missingPools warns of new or changed pools whose directories are not there. Status watches the others.
func missingPools(old, next *config.Config) (warnings []string) {
	for _, table := range next.Pools {
		if !filepath.IsAbs(table.Path) || slices.ContainsFunc(old.Pools, func(p config.Pool) bool { return p.Path == table.Path }) {
			continue
		}
		result := make(chan error, 1)
		go func() {
			_, err := os.Stat(table.Path + "/")
			result <- err
		}()
		select {
		case err := <-result:
			if err != nil {
				warnings = append(warnings, fmt.Sprintf("pool %s can hold no disk until %q is a directory: %v", table.Name, table.Path, err))
			}
		case <-time.After(briefWait):
			warnings = append(warnings, fmt.Sprintf("the directory of pool %s is not answering", table.Name))
		}
	}
	return warnings
}

// asPlaced returns g's configuration, in which the disks that next lacks have the paths that they have moved to.
func (g *generation) asPlaced(next *generation) *config.Config {
	cfg := *g.cfg
	cfg.Disks = slices.Clone(cfg.Disks)
	for i := range cfg.Disks {
		entry := &cfg.Disks[i]
		if k := g.named[entry.Name]; k != nil && next.named[entry.Name] == nil && k.Path() != entry.Path {
			if placed, err := config.NewDisk(entry.Name, k.Path()); err == nil {
				entry.Path, entry.Kind = placed.Path, placed.Kind
			}
		}
	}
	return &cfg
}
