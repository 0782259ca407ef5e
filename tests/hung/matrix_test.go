//go:build guest

package hung

import (
	"fmt"
	"strings"
	"testing"

	"github.com/srptd/srptd/tests/internal/rig"
)

// TestMatrix has a subtest for each kind of store, mode of the daemon and way to hang. In each, all the cells hang side by side.
func TestMatrix(t *testing.T) {
	var all, hung int
	for _, k := range kinds {
		t.Run(k.name, func(t *testing.T) {
			g := newGrid(t, k.make, cellsOf(operations, k.directs))
			for _, m := range modes {
				t.Run(m.name, func(t *testing.T) {
					for _, w := range g.ways {
						t.Run(w.name, func(t *testing.T) { all, hung = all+len(g.cells), hung+g.try(t, m, w) })
					}
				})
			}
		})
	}
	t.Logf("%d of %d cells hung; the other %d prove nothing", hung, all, all-hung)
}

// grid is some cells, and their stores.
type grid struct {
	stores
	cells  []*cell
	layout layout
}

func newGrid(t *testing.T, makeStores func(*testing.T, int) stores, cells []*cell) grid {
	g := grid{stores: makeStores(t, len(cells)), cells: cells}
	var disks []rig.Disk
	for i, c := range cells {
		disks = append(disks, c.disk(g.paths[i]))
	}
	g.layout = newLayout(t, disks...)
	g.layout.keys = g.keys
	return g
}

func (g grid) serve(t *testing.T, m mode) (*target, sickHost) {
	x := g.layout.serve(t, m)
	identities := x.identities(t)
	for _, c := range g.cells {
		c.identity = identities[c.lun]
	}
	return x, x.login(t, x.sickLUNs()...)
}

// prepare gives each store its data, and makes it cold.
func (g grid) prepare(t *testing.T, host sickHost) {
	for _, c := range g.cells {
		c.renew(t, host)
	}
	g.chill(t)
	for _, c := range g.cells {
		if c.before != nil {
			host.do(t, c.before(c))
		}
	}
}

// try returns how many cells hung. It starts a new daemon, since one that has seen a store hang is wary of it.
func (g grid) try(t *testing.T, m mode, w way) (hung int) {
	x, host := g.serve(t, m)
	g.prepare(t, host)
	x.whileHung(t, w.hang, func(r *round) {
		for _, c := range g.cells {
			r.send(host, c.commandUnder(w))
		}
	})
	var names []string
	spared := map[string]int{}
	for _, c := range g.cells {
		c.check(t, host)
		if c.command.hung {
			hung++
			continue
		}
		if spared[c.name] == 0 {
			names = append(names, c.name)
		}
		spared[c.name]++
	}
	for i, name := range names {
		names[i] = fmt.Sprint(spared[name], "× ", name)
	}
	if len(names) > 0 {
		t.Log("these did not hang:", strings.Join(names, ", "))
	}
	return hung
}
