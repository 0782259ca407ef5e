package guest

import (
	"bytes"
	"errors"
	"net"
	"os"
	"sync"
)

// Switch is an Ethernet switch between guests. The zero value is ready.
type Switch struct {
	mu    sync.Mutex
	ports map[uint8]chan []byte // by Config.Host, which is the last byte of a guest's MAC address
}

// switchQueue is how many frames wait for a guest before the switch drops more.
const switchQueue = 1024

// Plug returns a cable for Config.Cable of the guest with that Config.Host, and a
// function that pulls it out. Frames that were on their way to it are then lost.
func (s *Switch) Plug(host uint8) (cable *os.File, unplug func(), err error) {
	cable, ours, err := NewCable()
	if err != nil {
		return nil, nil, err
	}
	conn, err := net.FileConn(ours)
	if err = errors.Join(err, ours.Close()); err != nil {
		return nil, nil, errors.Join(err, cable.Close())
	}
	queue := make(chan []byte, switchQueue)
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.ports == nil {
		s.ports = map[uint8]chan []byte{}
	}
	s.ports[host] = queue
	go s.forwardFrom(host, conn)
	go func() {
		for frame := range queue {
			_, _ = conn.Write(frame) // Ethernet may lose a frame.
		}
	}()
	return cable, sync.OnceFunc(func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		delete(s.ports, host)
		close(queue)
		_, _ = conn.Close(), cable.Close()
	}), nil
}

func (s *Switch) forwardFrom(sender uint8, conn net.Conn) {
	buf := make([]byte, 1<<16)
	for {
		n, err := conn.Read(buf)
		if err != nil {
			return
		}
		frame, multicast, receiver := bytes.Clone(buf[:n]), buf[0]&1 != 0, buf[5]
		s.mu.Lock()
		for host, queue := range s.ports {
			if host != sender && (multicast || host == receiver) {
				select {
				case queue <- frame:
				default:
				}
			}
		}
		s.mu.Unlock()
	}
}
