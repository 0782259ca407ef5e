package dm

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"time"

	"github.com/sirupsen/logrus"
)

const (
	// portBitDevice belongs to the optional module in packaging/dkms. A descriptor to
	// which a port is written keeps that port's IsDeviceManagementSupported bit set.
	portBitDevice = "/dev/srptd_dm"

	// portBitRenewal is how often the bit is asked for. The module may be loaded at any
	// time, and an ib_srpt that finds the port taken clears the bit at every port event.
	portBitRenewal = 5 * time.Second
)

// withPortBit returns a machine whose ports carry the bit that srp_daemon looks
// for, for as long as an agent has them open.
func withPortBit(m machine, log logrus.FieldLogger) machine {
	open := m.open
	m.open = func(p Port, r role) (conn, error) {
		c, err := open(p, r)
		if err != nil {
			return nil, err
		}
		return &markedConn{conn: c, port: p, log: log.WithField("port", p.String())}, nil
	}
	return m
}

// A markedConn keeps its port's bit set while it waits for requests.
type markedConn struct {
	conn
	port Port
	log  logrus.FieldLogger

	device  *os.File // nil unless the bit is held
	renewed time.Time
	warned  string
}

func (c *markedConn) receive(timeout time.Duration) (*packet, error) {
	if time.Since(c.renewed) >= portBitRenewal {
		c.renew()
	}
	if due := max(0, portBitRenewal-time.Since(c.renewed)); timeout == forever || timeout > due {
		timeout = due
	}
	return c.conn.receive(timeout)
}

// close lets the bit go first, or it might be taken from the port's next agent.
func (c *markedConn) close() {
	c.release()
	c.conn.close()
}

func (c *markedConn) renew() {
	held := c.device != nil
	err := c.hold()
	c.renewed = time.Now()
	switch {
	case err == nil && !held:
		c.warned = ""
		c.log.Info("srp_daemon can find the target on this port")
	case err == nil, errors.Is(err, fs.ErrNotExist):
	case err.Error() != c.warned:
		c.warned = err.Error()
		c.log.WithError(err).Warn("srp_daemon cannot find the target on this port; still trying")
	}
}

func (c *markedConn) hold() error {
	if c.device == nil {
		device, err := os.OpenFile(portBitDevice, os.O_WRONLY, 0)
		if err != nil {
			return err
		}
		c.device = device
	}
	_, err := fmt.Fprintln(c.device, c.port.Device, c.port.Number)
	if err != nil {
		c.release()
	}
	return err
}

func (c *markedConn) release() {
	if c.device != nil {
		_ = c.device.Close()
		c.device = nil
	}
}
