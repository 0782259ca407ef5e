package dm

import "fmt"

// The Device Management half of a sweep.

// askUnits finds the peers that are I/O units and records their targets. Most
// adapters are not I/O units, and refuse the first query or stay silent.
func (s *sweep) askUnits(peers []peer) error {
	var queries []query
	for _, p := range peers {
		queries = append(queries, p.query(attrIOUnitInfo, 0))
	}
	replies, err := s.ask(s.limits.node, queries...)
	for i, r := range replies {
		if r.err != nil {
			continue
		}
		if err := s.askUnit(peers[i], r.mad); err != nil {
			p := peers[i]
			s.troubles = append(s.troubles, fmt.Errorf("the target at LID %d (%q): %w", p.lid, p.description, err))
		}
	}
	return err
}

func (s *sweep) askUnit(p peer, unitInfo []byte) error {
	slots, err := parseUnitInfo(unitInfo)
	if err != nil {
		return err
	}
	for _, slot := range slots {
		if err := s.askController(p, slot); err != nil {
			return fmt.Errorf("controller %d: %w", slot, err)
		}
	}
	return nil
}

func (s *sweep) askController(p peer, slot uint8) error {
	mad, err := s.get(p, attrIOCProfile, uint32(slot))
	if err != nil {
		return err
	}
	c, err := parseController(mad)
	if err != nil || !c.isSRP() {
		return err
	}
	for first := 0; first < int(c.services); first += servicesPerMAD {
		services, err := s.askServices(p, slot, first, min(servicesPerMAD, int(c.services)-first))
		if err != nil {
			return fmt.Errorf("services: %w", err)
		}
		for _, svc := range services {
			s.targets = append(s.targets, Target{
				Profile: Profile{IOCGUID: c.guid, IDExt: svc.idExt, ServiceID: svc.id, Name: c.name},
				Via:     s.port, Node: p.description, LID: uint16(p.lid), GID: p.gid, PKey: p.pkey | fullMember,
				IOClass: c.class, SendSize: c.sendSize,
			})
		}
	}
	return nil
}

func (s *sweep) askServices(p peer, slot uint8, first, count int) ([]service, error) {
	r := serviceRange{slot: uint16(slot), first: uint8(first), last: uint8(first + count - 1)}
	mad, err := s.get(p, attrServiceEntries, r.modifier())
	if err != nil {
		return nil, err
	}
	return parseServices(mad, count)
}

func (s *sweep) get(p peer, a attribute, modifier uint32) ([]byte, error) {
	replies, err := s.ask(s.limits.node, p.query(a, modifier))
	if err != nil {
		return nil, err
	}
	return replies[0].mad, replies[0].err
}
