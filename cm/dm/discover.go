package dm

import (
	"cmp"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"slices"
	"syscall"
	"time"
)

// A Target is one way to an SRP target port: through one local port, to one of
// the target's InfiniBand ports, in one partition. Its strings come from the
// peer, with unprintable characters replaced.
type Target struct {
	Profile
	Via      Port
	Node     string // the node description of the target's adapter
	LID      uint16
	GID      [16]byte
	PKey     uint16 // with the full-member bit set
	IOClass  uint16 // 0x0100, or 0xff00 for a target that follows revision 10 of SRP
	SendSize uint32 // the longest information unit that it takes
}

// Discover lists the SRP targets that the given local ports can reach; no ports
// means every active InfiniBand port. Like Windows it asks every channel adapter
// in the subnet, and it does so in each partition that the local port is in.
// Whatever it found is returned even with an error.
func Discover(ctx context.Context, ports ...Port) ([]Target, error) {
	return discover(ctx, thisMachine(), limits{
		sa:    patience{2 * time.Second, 3},
		table: patience{5 * time.Second, 2},
		node:  patience{250 * time.Millisecond, 5}, // as Windows does
	}, ports)
}

type limits struct{ sa, table, node patience }

func discover(ctx context.Context, m machine, l limits, selection []Port) ([]Target, error) {
	ports, err := m.activePorts(selection)
	if err != nil {
		return nil, err
	}
	var (
		targets []Target
		errs    []error
	)
	for _, p := range ports {
		s := sweep{port: p, limits: l}
		err := s.run(ctx, m)
		targets = append(targets, s.targets...)
		if ctx.Err() != nil {
			return targets, context.Cause(ctx)
		}
		if err := errors.Join(append(s.troubles, err)...); err != nil {
			errs = append(errs, fmt.Errorf("port %s: %w", p, err))
		}
	}
	return targets, errors.Join(errs...)
}

func (m machine) activePorts(selection []Port) ([]Port, error) {
	all := m.ports(nil)
	if len(all) == 0 {
		return nil, errors.New("this machine has no InfiniBand port, and RoCE and iWARP have no discovery; " +
			"use the lines that the target prints")
	}
	for _, want := range selection {
		if len(m.ports([]Port{want})) == 0 {
			return nil, fmt.Errorf("%q is not an InfiniBand port of this machine, which has %v", want, all)
		}
	}
	selected := m.ports(selection)
	active := slices.DeleteFunc(slices.Clone(selected), func(p Port) bool { return !m.isActive(p) })
	if len(active) == 0 {
		return nil, fmt.Errorf("no port is active among %v; check the cable and that a subnet manager runs", selected)
	}
	return active, nil
}

// A sweep is the discovery of one local port's subnet.
type sweep struct {
	client
	limits     limits
	port       Port
	lid        lid
	sa         address
	saGID      [16]byte
	partitions []partition

	targets  []Target
	troubles []error // failures of single nodes, which do not end the sweep
}

// A peer is an adapter's port as seen in one partition.
type peer struct {
	node
	partition
	path
	needsGRH bool // the local port does
}

func (p peer) query(a attribute, modifier uint32) query {
	return query{
		to: address{
			lid: p.lid, qp: generalQP, sl: p.sl, pkeyIndex: p.index,
			global: p.needsGRH || p.hopLimit > 0, gid: p.gid, hopLimit: p.hopLimit, trafficClass: p.class, flowLabel: p.flowLabel,
		},
		mad: newHeader(classDM, methodGet, a, modifier).mad(),
	}
}

func (s *sweep) run(ctx context.Context, m machine) (err error) {
	if err := s.readPort(m); err != nil {
		return err
	}
	s.conn, err = m.open(s.port, roleClient)
	if err != nil {
		return err
	}
	defer s.conn.close()
	defer interruptOn(ctx, s.conn)()

	nodes, err := s.adapters()
	if err != nil {
		return fmt.Errorf("ask the subnet manager for the adapters: %w", err)
	}
	peers, err := s.reachable(nodes)
	if err != nil {
		return fmt.Errorf("ask the subnet manager for paths: %w", err)
	}
	return s.askUnits(peers)
}

// interruptOn interrupts c when ctx ends, but never once release has returned.
func interruptOn(ctx context.Context, c conn) (release func()) {
	done := make(chan struct{})
	stop := context.AfterFunc(ctx, func() { c.interrupt(); close(done) })
	return func() {
		if !stop() {
			<-done
		}
	}
}

func (s *sweep) readPort(m machine) error {
	own, err1 := m.number(s.port.file("lid"))
	smLID, err2 := m.number(s.port.file("sm_lid"))
	smSL, err3 := m.number(s.port.file("sm_sl"))
	if err := errors.Join(err1, err2, err3); err != nil {
		return err
	}
	s.partitions = m.partitions(s.port)
	if len(s.partitions) == 0 {
		return errors.New("the subnet manager has put the port in no partition")
	}
	s.lid = lid(own)
	s.sa = address{lid: lid(smLID), qp: generalQP, sl: uint8(smSL), pkeyIndex: s.partitions[0].index}
	s.saGID = m.gid(s.port)
	binary.BigEndian.PutUint64(s.saGID[8:], saGUID)
	return nil
}

// adapters returns the ports of the subnet's channel adapters, by GUID.
func (s *sweep) adapters() ([]node, error) {
	replies, err := s.ask(s.limits.table, query{s.sa, allAdaptersQuery()})
	if err == nil && errors.Is(replies[0].err, syscall.EINVAL) {
		// Some ports, such as mlx5's virtual ones, send nothing without a GRH. Sysfs does not say which.
		s.sa.global, s.sa.gid = true, s.saGID
		replies, err = s.ask(s.limits.table, query{s.sa, allAdaptersQuery()})
	}
	if err != nil {
		return nil, err
	}
	nodes, whole, err := parseNodeTable(replies[0].mad)
	if err != nil || !whole {
		nodes, err = s.nodesOneByOne()
		if err != nil {
			return nil, err
		}
	}
	nodes = slices.DeleteFunc(nodes, func(n node) bool { return !n.isAdapter })
	slices.SortStableFunc(nodes, func(a, b node) int { return cmp.Compare(a.portGUID, b.portGUID) })
	return slices.CompactFunc(nodes, func(a, b node) bool { return a.portGUID == b.portGUID }), nil
}

// nodesOneByOne asks for each node by its LID. It is for ports without RMPP, the
// protocol that carries a table longer than one datagram.
func (s *sweep) nodesOneByOne() ([]node, error) {
	replies, err := s.ask(s.limits.sa, query{s.sa, allSwitchesQuery()})
	if err != nil {
		return nil, err
	}
	var (
		queries []query
		nodes   []node
	)
	for l := range parseTopLID(replies[0].mad) {
		queries = append(queries, query{s.sa, nodeQuery(l + 1)})
	}
	err = s.askSA(queries, func(_ int, mad []byte) error {
		n, err := parseNode(mad)
		nodes = append(nodes, n)
		return err
	})
	return nodes, err
}

// reachable returns a peer for each partition that the port shares with a node.
func (s *sweep) reachable(nodes []node) ([]peer, error) {
	var (
		candidates, peers []peer
		queries           []query
	)
	for _, part := range s.partitions {
		for _, n := range nodes {
			candidates = append(candidates, peer{node: n, partition: part, needsGRH: s.sa.global})
			queries = append(queries, query{s.sa, pathQuery(s.lid, n.lid, part.pkey)})
		}
	}
	err := s.askSA(queries, func(i int, mad []byte) (err error) {
		candidates[i].path, err = parsePath(mad)
		peers = append(peers, candidates[i])
		return err
	})
	return peers, err
}

// askSA calls found for each query that matches a record. It gives up within one
// window if the SA falls silent.
func (s *sweep) askSA(queries []query, found func(index int, mad []byte) error) error {
	const noRecords = statusError(0x0300)
	refused := false
	for first := 0; first < len(queries); first += window {
		replies, err := s.ask(s.limits.sa, queries[first:min(first+window, len(queries))]...)
		if err != nil {
			return err
		}
		for i, r := range replies {
			if r.err == nil {
				r.err = found(first+i, r.mad)
			}
			switch {
			case r.err == nil || errors.Is(r.err, noRecords):
			case !errors.As(r.err, new(statusError)):
				return r.err
			case !refused:
				refused = true
				s.troubles = append(s.troubles, fmt.Errorf("nodes may be missing: the subnet manager %w", r.err))
			}
		}
	}
	return nil
}
